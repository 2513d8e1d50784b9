"""The requests that wait, in order.

Alike requests share a lane. When a lane's first does not fit, the rest would not either, so a
change in the cluster costs one search for each lane and not one for each request.
"""

import heapq
import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.planner.cache.workload import Request


class Reason(NamedTuple):
    text: str
    detail: str = ""
    """What changes as the cluster churns, or names others' work. It is not written on pods."""

    def __str__(self) -> str:
        return self.text + self.detail


UNPLANNED = Reason("waiting for its turn to be planned")


@dataclass(slots=True, eq=False)
class _Lane:
    heap: list[tuple[object, int, Request]] = field(default_factory=list)
    """May hold requests that have left the line."""
    size: int = 0
    is_due: bool = False
    reason: Reason = UNPLANNED

    def first(self) -> Request:
        while not self.heap[0][2].in_line:
            heapq.heappop(self.heap)
        return self.heap[0][2]


class Line:
    def __init__(self) -> None:
        self._lanes: dict[Hashable, _Lane] = {}
        self._due: list[tuple[object, int, Request]] = []
        """Holds the first request of each lane that is due, among stale entries."""
        self._borrowers: dict[_Lane, None] = {}
        """Lanes that have let all work within its nominal quota go first."""
        self._retold: dict[_Lane, None] = {}
        self.precedents: dict[Hashable, tuple[Request, Reason | None]] = {}
        """Since the last wake, requests that did not fit: with why, or None if deferred."""
        self._woken = False
        self._tickets = itertools.count()

    def add(self, request: Request) -> None:
        lane = self._lanes.setdefault(request.likeness, _Lane())
        heapq.heappush(lane.heap, (request.order, next(self._tickets), request))
        lane.size += 1
        for member in request.members:
            member.request = request
        if lane.first() is request:
            self._make_due(lane)

    def remove(self, request: Request) -> None:
        if not request.in_line:
            return
        lane = self._lanes[request.likeness]
        was_first = lane.first() is request
        request.in_line = False
        lane.size -= 1
        for member in request.members:
            if member.request is request:
                member.request = None
        if not lane.size:
            del self._lanes[request.likeness]
            self._borrowers.pop(lane, None)
            self._retold.pop(lane, None)
            return
        if len(lane.heap) > 2 * lane.size:
            lane.heap = sorted(entry for entry in lane.heap if entry[2].in_line)
        if was_first:
            self._make_due(lane)

    def wake(self) -> None:
        """Something has changed that may let any request fit."""
        self._woken = True

    def retry(self, request: Request) -> None:
        if request.in_line and not (lane := self._lanes[request.likeness]).is_due:
            self._make_due(lane)

    def firsts(self) -> list[Request]:
        return [lane.first() for lane in self._lanes.values()]

    def __iter__(self) -> Iterator[Request]:
        """Every request, in order."""
        entries = sorted(entry for lane in self._lanes.values() for entry in lane.heap)
        return (request for _, _, request in entries if request.in_line)

    def next(self) -> Request | None:
        """The first request that may fit. The caller removes, defers or blocks it."""
        if self._woken:
            self._woken = False
            self._due.clear()
            self.precedents.clear()
            for lane in self._lanes.values():
                self._make_due(lane)
        while self._due:
            request = self._due[0][2]
            own = self._lanes[request.likeness] if request.in_line else None
            if own and own.is_due and own.first() is request:
                return request
            heapq.heappop(self._due)
        return None

    def next_borrower(self, share: Callable[[str], float]) -> Request | None:
        """By priority, then by how little of its cohort the queue has borrowed, then by age."""
        firsts = [lane.first() for lane in self._borrowers]
        shares = {queue: share(queue) for queue in {request.queue for request in firsts}}
        return min(firsts, key=lambda r: (r.order[:2], shares[r.queue], r.order), default=None)

    def defer(self, request: Request) -> None:
        lane = self._lanes[request.likeness]
        lane.is_due = False
        self._borrowers[lane] = None

    def block(self, request: Request, reason: Reason) -> None:
        lane = self._lanes[request.likeness]
        if reason.text != lane.reason.text:
            self._retold[lane] = None
        lane.is_due, lane.reason = False, reason
        self._borrowers.pop(lane, None)

    def reason(self, request: Request) -> Reason:
        return self._lanes[request.likeness].reason

    @property
    def has_new_reasons(self) -> bool:
        return bool(self._retold)

    def take_retold(self) -> list[Request]:
        """The requests whose reason has changed since the last call."""
        lanes, self._retold = self._retold, {}
        return [request for lane in lanes for _, _, request in lane.heap if request.in_line]

    def _make_due(self, lane: _Lane) -> None:
        request = lane.first()
        lane.is_due = True
        self._borrowers.pop(lane, None)
        heapq.heappush(self._due, (request.order, next(self._tickets), request))
