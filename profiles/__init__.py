"""What users declare, as pure code: the configuration, pod settings and routing."""
