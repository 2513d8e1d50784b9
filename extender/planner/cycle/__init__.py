"""The scheduling cycle, which decides what to do with one queue entry and then applies that."""
