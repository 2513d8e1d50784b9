"""The error that the commands and the SDK raise."""


class BerthError(Exception):
    """An error that the user can put right. Its text names the cause and the fix."""
