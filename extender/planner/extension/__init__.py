"""The extension points: the logic behind kube-scheduler's calls to the extender."""
