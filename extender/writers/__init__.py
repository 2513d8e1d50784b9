"""The writers, which turn the planner's actions into writes to the API server."""
