"""The configuration in a cluster: applying it, its versions and kube-scheduler's file."""
