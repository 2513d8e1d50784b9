"""The error that the commands and the SDK raise."""


class BerthError(Exception):
    """Something that its user can put right. The text names the cause and the fix."""
