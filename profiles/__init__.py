"""The pure code for what users declare: the configuration, pod settings and routing."""
