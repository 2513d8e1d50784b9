"""All of the planner's mutable state, and its indexes."""
