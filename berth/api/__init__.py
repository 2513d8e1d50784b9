"""What people ask the leader. Each answer comes from the planner, and none changes anything."""
