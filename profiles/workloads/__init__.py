"""Readers of what a pod and its owners say about how the pod is to be scheduled."""
