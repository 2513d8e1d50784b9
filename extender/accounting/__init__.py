"""The record of use: resource-hours by day, and what became of each run. It has no I/O."""
