"""The choice of victims, and the issuing of their preemption."""
