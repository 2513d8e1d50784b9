"""The fit searches, which find whether a queue entry fits, and where. They only read."""
