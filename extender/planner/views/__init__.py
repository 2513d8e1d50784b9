"""The views, which answer people's questions. None changes the live state."""
