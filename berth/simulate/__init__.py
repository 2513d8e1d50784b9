"""`berth simulate`: past work, played again on the planner in virtual time."""
