"""Work that pauses, so that one event loop can answer calls during a long search.

Such work is a generator that yields every few milliseconds. Events may change the state at any
yield, so its result is validated before it is applied (`cycle.apply`).
"""

import heapq
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Sliced: TypeAlias = Generator[None, None, T]

_SLICE = 120
"""Units of effort, each some microseconds."""


def at_once(work: Sliced[T]) -> T:
    """Runs sliced work to its end, with no pause."""
    while True:
        try:
            next(work)
        except StopIteration as done:
            result: T = done.value
            return result


class Effort:
    """A count of the work that a search has done, which makes the search pause in time."""

    def __init__(self) -> None:
        self.spent = self.pauses = self._unpaused = 0

    def spend(self, amount: int) -> Sliced[None]:
        self.spent += amount
        return self.pause(amount)

    def pause(self, amount: int) -> Sliced[None]:
        """Pauses in time for work that is not counted as spent, since its result is kept."""
        self._unpaused += amount
        if self._unpaused > _SLICE:
            self._unpaused = 0
            self.pauses += 1
            yield


_RUN = 500
"""Items that are sorted at once, in about a millisecond."""


def in_order(items: Sequence[T], key: Callable[[T], Any]) -> Sliced[list[T]]:
    """Sorts as `sorted` does, with pauses. An item's key must not change meanwhile."""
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
