"""The API server: reading it into the planner, and writing the planner's decisions to it."""
