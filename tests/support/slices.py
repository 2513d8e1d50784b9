"""Measures work that pauses, in a way that no load on the machine can change."""

import sys


def calls_by_slice(work):
    """How many Python functions are called between each two pauses."""
    calls = [0]

    def count(*_):
        calls[-1] += 1

    before = sys.gettrace()
    sys.settrace(count)
    try:
        for _ in work:
            calls.append(0)
    finally:
        sys.settrace(before)
    return calls
