"""The logic behind the extender's filter, prioritize, preempt and bind verbs."""
