"""Decides who starts, on which flavor and where. Deterministic: no I/O, and time is passed in."""
