"""Sorting that may be paused."""

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from extender.planner.fit.minimal_set import Sliced

T = TypeVar("T")

_RUN = 500
"""Items that are sorted at once, in about a millisecond."""


def in_order(items: Sequence[T], key: Callable[[T], Any]) -> Sliced[list[T]]:
    """As `sorted`. An item's key must not change meanwhile."""
    runs = []
    for run in _runs(items):
        runs.append(sorted(run, key=key))
        yield
    ordered: list[T] = []
    for run in _runs(heapq.merge(*runs, key=key)):
        ordered += run
        yield
    return ordered


def _runs(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while run := list(itertools.islice(rest, _RUN)):
        yield run
