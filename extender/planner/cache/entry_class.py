"""An equivalence class of queue entries: when its first does not fit, the rest would not either."""

import heapq
from collections.abc import Hashable
from dataclasses import dataclass, field

from extender.planner.cache.workload import QueueEntry
from extender.planner.model.reasons import UNPLANNED, Reason


@dataclass(slots=True, eq=False)
class EntryClass:
    """The queued entries that share one equivalence key."""

    heap: list[tuple[object, int, QueueEntry]] = field(default_factory=list)
    """It may hold entries that have left the queue."""
    size: int = 0
    reason: Reason = UNPLANNED
    turn: int | None = None
    """While it is due, the ticket of its place in line."""
    heights: tuple[int, ...] = ()
    """While it is due, how far away it may borrow in this cycle, and in each further one."""
    parked_on: Hashable = None
    """While it is over a limit, the key of that limit. No wake makes it due."""

    def first(self) -> QueueEntry:
        while not self.heap[0][2].is_queued:
            heapq.heappop(self.heap)
        return self.heap[0][2]
