"""What became of a run, in words, for the server's errors and for the commands."""

from profiles.keys import Json


def in_words(run: Json) -> str:
    """Returns a sentence on one run of `berth history`."""
    if run["started"] is None:
        return f"It was deleted at {run['ended']}, before it ran."
    counts = ", ".join(f"{n} {outcome.replace('_', ' ')}" for outcome, n in run["counts"].items())
    when = (
        f"It ran from {run['started']} to {run['ended']}"
        if run["ended"]
        else f"It has run since {run['started']}"
    )
    message = f" ({run['message'].rstrip('.')})" if run["message"] else ""
    return f"{when}. Pods: {counts}{message}."
