"""Read-only searches: whether an entry fits, where, and who would have to leave."""
