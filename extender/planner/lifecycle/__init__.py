"""The life cycle: all that moves a pod or a workload from one phase to the next."""
