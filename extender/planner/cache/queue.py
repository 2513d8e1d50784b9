"""The requests that wait, in order.

Alike requests share a lane. When a lane's first does not fit, the rest would not either, so a
change in the cluster costs one search for each lane and not one for each request.
"""

import heapq
import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.planner.cache.workload import QueueEntry


class Reason(NamedTuple):
    text: str
    detail: str = ""
    """What changes as the cluster churns, or names others' work. It is not written on pods."""

    def __str__(self) -> str:
        return self.text + self.detail


UNPLANNED = Reason("waiting for its turn to be planned")


@dataclass(slots=True, eq=False)
class _Class:
    heap: list[tuple[object, int, QueueEntry]] = field(default_factory=list)
    """May hold requests that have left the line."""
    size: int = 0
    is_due: bool = False
    reason: Reason = UNPLANNED

    def first(self) -> QueueEntry:
        while not self.heap[0][2].is_queued:
            heapq.heappop(self.heap)
        return self.heap[0][2]


class PendingQueue:
    def __init__(self) -> None:
        self._classes: dict[Hashable, _Class] = {}
        self._due: list[tuple[object, int, QueueEntry]] = []
        """Holds the first request of each lane that is due, among stale entries."""
        self._borrowers: dict[_Class, None] = {}
        """Lanes that have let all work within its nominal quota go first."""
        self._retold: dict[_Class, None] = {}
        self.precedents: dict[Hashable, tuple[QueueEntry, Reason | None]] = {}
        """Since the last wake, requests that did not fit: with why, or None if deferred."""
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
            self._retold.pop(alike, None)
            return
        if len(alike.heap) > 2 * alike.size:
            alike.heap = sorted(entry for entry in alike.heap if entry[2].is_queued)
        if was_first:
            self._make_due(alike)

    def wake(self) -> None:
        """Something has changed that may let any request fit."""
        self._woken = True

    def retry(self, entry: QueueEntry) -> None:
        if entry.is_queued and not (alike := self._classes[entry.equivalence_key]).is_due:
            self._make_due(alike)

    def firsts(self) -> list[QueueEntry]:
        return [alike.first() for alike in self._classes.values()]

    def __iter__(self) -> Iterator[QueueEntry]:
        """Every request, in order."""
        entries = sorted(entry for alike in self._classes.values() for entry in alike.heap)
        return (entry for _, _, entry in entries if entry.is_queued)

    def next(self) -> QueueEntry | None:
        """The first request that may fit. The caller removes, defers or blocks it."""
        if self._woken:
            self._woken = False
            self._due.clear()
            self.precedents.clear()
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
        """By priority, then by how little of its cohort the queue has borrowed, then by age."""
        firsts = [alike.first() for alike in self._borrowers]
        shares = {queue: share(queue) for queue in {entry.queue for entry in firsts}}
        return min(firsts, key=lambda r: (r.order[:2], shares[r.queue], r.order), default=None)

    def defer(self, entry: QueueEntry) -> None:
        alike = self._classes[entry.equivalence_key]
        alike.is_due = False
        self._borrowers[alike] = None

    def block(self, entry: QueueEntry, reason: Reason) -> None:
        alike = self._classes[entry.equivalence_key]
        if reason.text != alike.reason.text:
            self._retold[alike] = None
        alike.is_due, alike.reason = False, reason
        self._borrowers.pop(alike, None)

    def reason(self, entry: QueueEntry) -> Reason:
        return self._classes[entry.equivalence_key].reason

    @property
    def has_new_reasons(self) -> bool:
        return bool(self._retold)

    def take_retold(self) -> list[QueueEntry]:
        """The requests whose reason has changed since the last call."""
        classes, self._retold = self._retold, {}
        return [entry for alike in classes for _, _, entry in alike.heap if entry.is_queued]

    def _make_due(self, alike: _Class) -> None:
        entry = alike.first()
        alike.is_due = True
        self._borrowers.pop(alike, None)
        heapq.heappush(self._due, (entry.order, next(self._tickets), entry))
