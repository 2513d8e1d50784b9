"""The informers, which turn the cluster's objects into events for the planner."""
