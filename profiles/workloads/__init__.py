"""What a pod and its owners say about how it is to be scheduled."""
