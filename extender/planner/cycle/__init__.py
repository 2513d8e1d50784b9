"""The scheduling cycle, which makes one decision about one queue entry and applies it."""
