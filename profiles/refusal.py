"""The error for a pod that Berth will not take, and helpers for wording messages."""

import difflib
from collections.abc import Iterable


class Refusal(Exception):
    """A refusal of a pod. Its text goes to the submitter, so it names the cause and the fix."""


def quote(text: object, limit: int = 80) -> str:
    """Returns a user's text for a message: quoted, escaped and cut to a readable length."""
    shown = str(text)
    return repr(shown if len(shown) <= limit else shown[:limit] + "...")


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that suggests the closest known word, or else lists them all."""
    by_lower = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word.lower()[:80], by_lower, n=1, cutoff=0.7):
        return f"Did you mean {by_lower[close[0]]!r}?"
    if not by_lower:
        return "None is defined."
    return f"Use one of: {', '.join(sorted(by_lower.values()))}."
