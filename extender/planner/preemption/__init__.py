"""Preemption: the choice of victims, and the marking of those chosen."""
