"""The cache, which is all of the planner's mutable state."""
