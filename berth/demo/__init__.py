"""`berth demo`: a short story on a sandbox, which checks its own outcome."""
