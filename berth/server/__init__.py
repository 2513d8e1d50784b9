"""`berth serve`: the webhook, the extender and what they need, in one process."""
