"""The conversion of Kueue's objects into a Berth configuration."""
