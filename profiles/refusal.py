"""The answer to a pod that Berth will not take."""

import difflib
from collections.abc import Iterable


class Refusal(Exception):
    """Its text goes to the submitter, so it names the cause and the fix."""


def quote(text: object, limit: int = 80) -> str:
    """A user's text inside a message: quoted, escaped and cut to a readable length."""
    shown = str(text)
    return repr(shown if len(shown) <= limit else shown[:limit] + "...")


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the likely one, or else all of them."""
    by_lower = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word.lower()[:80], by_lower, n=1, cutoff=0.7):
        return f"Did you mean {by_lower[close[0]]!r}?"
    if not by_lower:
        return "None is defined."
    return f"Use one of: {', '.join(sorted(by_lower.values()))}."
