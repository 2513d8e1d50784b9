"""The scheduler extender: its verbs, the planner behind them and its view of the cluster."""
