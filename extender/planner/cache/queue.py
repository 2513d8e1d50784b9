"""The scheduling queue: the entries that wait, in order.

Entries with equal equivalence keys form a class. When the first of a class does not fit, the rest
would not either, so a change in the cluster costs one search for each class.
"""

import heapq
import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.planner.cache.workload import QueueEntry
from extender.planner.model.ordering import borrower_order
from extender.planner.model.reasons import UNPLANNED, Reason


@dataclass(slots=True, eq=False)
class _Class:
    """The queued entries that share one equivalence key."""

    heap: list[tuple[object, int, QueueEntry]] = field(default_factory=list)
    """It may hold entries that have left the queue."""
    size: int = 0
    is_due: bool = False
    reason: Reason = UNPLANNED

    def first(self) -> QueueEntry:
        while not self.heap[0][2].is_queued:
            heapq.heappop(self.heap)
        return self.heap[0][2]


class CachedResult(NamedTuple):
    """Why an entry did not fit. It serves classes that differ only in their run-time limits."""

    entry: QueueEntry
    reason: Reason | None


class PendingQueue:
    """The entries of all queues. A class is due, blocked, or deferred as a borrower."""

    def __init__(self) -> None:
        self._classes: dict[Hashable, _Class] = {}
        self._due: list[tuple[object, int, QueueEntry]] = []
        """A heap with the first entry of each class that is due, among stale ones."""
        self._borrowers: dict[_Class, None] = {}
        """The classes that are deferred until all work within its nominal quota has been tried."""
        self._new_reasons: dict[_Class, None] = {}
        self._results: dict[Hashable, CachedResult] = {}
        self._woken = False
        self._tickets = itertools.count()

    def add(self, entry: QueueEntry) -> None:
        alike = self._classes.setdefault(entry.equivalence_key, _Class())
        heapq.heappush(alike.heap, (entry.order, next(self._tickets), entry))
        alike.size += 1
        for member in entry.members:
            member.entry = entry
        if alike.first() is entry:
            self._make_due(alike)

    def remove(self, entry: QueueEntry) -> None:
        if not entry.is_queued:
            return
        alike = self._classes[entry.equivalence_key]
        was_first = alike.first() is entry
        entry.is_queued = False
        alike.size -= 1
        for member in entry.members:
            if member.entry is entry:
                member.entry = None
        if not alike.size:
            del self._classes[entry.equivalence_key]
            self._borrowers.pop(alike, None)
            self._new_reasons.pop(alike, None)
            return
        if len(alike.heap) > 2 * alike.size:
            alike.heap = sorted(item for item in alike.heap if item[2].is_queued)
        if was_first:
            self._make_due(alike)

    def wake(self) -> None:
        """Makes every class due, after a change that may let any entry fit."""
        self._woken = True

    def retry(self, entry: QueueEntry) -> None:
        if entry.is_queued and not (alike := self._classes[entry.equivalence_key]).is_due:
            self._make_due(alike)

    def firsts(self) -> list[QueueEntry]:
        return [alike.first() for alike in self._classes.values()]

    def startable(self) -> list[QueueEntry]:
        """Returns the entries that could start, in no order."""
        heaps = (alike.heap for alike in self._classes.values())
        return [e for heap in heaps for _, _, e in heap if e.is_queued and e.can_start]

    def __iter__(self) -> Iterator[QueueEntry]:
        """Yields every entry, in order."""
        entries = sorted(item for alike in self._classes.values() for item in alike.heap)
        return (entry for _, _, entry in entries if entry.is_queued)

    def next(self) -> QueueEntry | None:
        """Returns the first entry that may fit. The caller removes, defers or blocks it."""
        if self._woken:
            self._woken = False
            self._due.clear()
            self._results.clear()
            for alike in self._classes.values():
                self._make_due(alike)
        while self._due:
            entry = self._due[0][2]
            own = self._classes[entry.equivalence_key] if entry.is_queued else None
            if own and own.is_due and own.first() is entry:
                return entry
            heapq.heappop(self._due)
        return None

    def next_borrower(self, share: Callable[[str], float]) -> QueueEntry | None:
        firsts = [alike.first() for alike in self._borrowers]
        shares = {queue: share(queue) for queue in {entry.queue for entry in firsts}}
        return min(firsts, key=lambda e: borrower_order(e.order, shares[e.queue]), default=None)

    def cached_result(self, case: Hashable, entry: QueueEntry) -> CachedResult | None:
        """Returns how an earlier entry of this case has fared since the last wake, if one has."""
        cached = self._results.get(case)
        return (
            cached
            if cached and cached.entry.is_queued and cached.entry.order < entry.order
            else None
        )

    def block(self, entry: QueueEntry, reason: Reason | None, case: Hashable = None) -> None:
        """Sets the entry's class aside until a wake. With no reason, it is deferred instead."""
        alike = self._classes[entry.equivalence_key]
        alike.is_due = False
        if case and not self.cached_result(case, entry):
            self._results[case] = CachedResult(entry, reason)
        if reason is None:
            self._borrowers[alike] = None
            return
        if reason.text != alike.reason.text:
            self._new_reasons[alike] = None
        alike.reason = reason
        self._borrowers.pop(alike, None)

    def reason(self, entry: QueueEntry) -> Reason:
        return self._classes[entry.equivalence_key].reason

    def take_new_reasons(self) -> list[QueueEntry]:
        """Returns the entries whose reason has changed since the last call."""
        classes, self._new_reasons = self._new_reasons, {}
        return [entry for alike in classes for _, _, entry in alike.heap if entry.is_queued]

    def _make_due(self, alike: _Class) -> None:
        entry = alike.first()
        alike.is_due = True
        self._borrowers.pop(alike, None)
        heapq.heappush(self._due, (entry.order, next(self._tickets), entry))
