"""The requests that wait, in order.

Alike requests share a lane. When a lane's first does not fit, the rest would not either, so a
change in the cluster costs one search for each lane and not one for each request.
"""

import heapq
import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field

from extender.planner.workload import Request


@dataclass(slots=True, eq=False)
class _Lane:
    heap: list[tuple[object, int, Request]] = field(default_factory=list)
    """May hold requests that have left the line."""
    size: int = 0
    blocked: bool = False
    reason: str = "waiting for its turn to be planned"

    def first(self) -> Request:
        while not self.heap[0][2].in_line:
            heapq.heappop(self.heap)
        return self.heap[0][2]


class Line:
    def __init__(self) -> None:
        self._lanes: dict[Hashable, _Lane] = {}
        self._due: list[tuple[object, int, Request]] = []
        """Holds the first request of each lane that is not blocked, among stale entries."""
        self._woken = False
        self._tickets = itertools.count()

    def add(self, request: Request) -> None:
        lane = self._lanes.setdefault(request.likeness, _Lane())
        heapq.heappush(lane.heap, (request.order, next(self._tickets), request))
        lane.size += 1
        for member in request.members:
            member.request = request
        if not lane.blocked and lane.first() is request:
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
            return
        if len(lane.heap) > 2 * lane.size:
            lane.heap = sorted(entry for entry in lane.heap if entry[2].in_line)
        if was_first and not lane.blocked:
            self._make_due(lane)

    def wake(self) -> None:
        """Something has changed that may let any request fit."""
        self._woken = True

    def next(self) -> Request | None:
        """The first request that may fit. The caller either removes or blocks it."""
        if self._woken:
            self._woken = False
            self._due.clear()
            for lane in self._lanes.values():
                lane.blocked = False
                self._make_due(lane)
        while self._due:
            request = self._due[0][2]
            if request.in_line and not self._lanes[request.likeness].blocked:
                return request
            heapq.heappop(self._due)
        return None

    def block(self, request: Request, reason: str) -> None:
        lane = self._lanes[request.likeness]
        lane.blocked, lane.reason = True, reason

    def reason(self, request: Request) -> str:
        return self._lanes[request.likeness].reason

    def _make_due(self, lane: _Lane) -> None:
        request = lane.first()
        heapq.heappush(self._due, (request.order, next(self._tickets), request))
