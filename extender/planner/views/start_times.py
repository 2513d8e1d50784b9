"""When waiting work can be expected to start, as far as run-time limits tell.

The queue is played forwards on a view. Pods leave at their limits, and each entry starts as soon as
it fits, but not before one ahead of it that wants the same nodes or quota.
"""

import heapq
import itertools
import math
from collections.abc import Sequence

from extender.planner.cache.charges import Usage
from extender.planner.cache.nodes import EligibleNodes, NodeInfo
from extender.planner.cache.precedence import closed_to
from extender.planner.cache.state import STUCK_MARGIN, ClusterState
from extender.planner.cache.workload import Plan, PodInfo, QueueEntry, ReservationKind
from extender.planner.fit.assigner import Assigner
from extender.planner.fit.view import ClusterView
from extender.planner.model.objects import Shape
from extender.planner.slicing import Sliced

MAX_ENTRIES = 200
"""Estimates further down the queue would rest on too much else."""
_MAX_TRIALS = 2000


def estimate(
    state: ClusterState, queued: Sequence[QueueEntry], now: float
) -> Sliced[dict[QueueEntry, float]]:
    """Returns estimates in seconds since 1970. Early ends and higher priorities move them."""
    if not (state.ending or state.calendar.bookings):
        return {}
    found: dict[QueueEntry, float] = {}
    first = [entry for entry in queued[:MAX_ENTRIES] if not state.queue.is_parked(entry)]
    for rivals in (yield from _rivals(state, first)):
        found |= yield from _Future(state, now).play(rivals)
    for entry in queued:
        yield
        reservation = entry.reservation
        if reservation and reservation.kind in (
            ReservationKind.KNOWN_START,
            ReservationKind.PREEMPTION,
        ):
            at = max((member.ends for member in reservation.awaits), default=now)
            # It may start sooner than that, in the room of work that starts before it.
            is_known = reservation.kind is ReservationKind.KNOWN_START
            found[entry] = min(at, found.get(entry, at)) if is_known else at
    return {entry: round(max(at, now), 3) for entry, at in found.items()}


def _rivals(state: ClusterState, entries: Sequence[QueueEntry]) -> Sliced[list[list[QueueEntry]]]:
    """Splits the queue into parts that want none of the same nodes."""
    rivalries: list[tuple[set[EligibleNodes], list[QueueEntry]]] = []
    for entry in entries:
        yield
        if not entry.is_queued:
            continue
        node_sets, rivals = set(Assigner(entry, ClusterView(state)).node_sets()), [entry]
        for rivalry in list(rivalries):
            if any(
                a is b or not a.node_set.isdisjoint(b.node_set)
                for a in node_sets
                for b in rivalry[0]
            ):
                rivalries.remove(rivalry)
                node_sets, rivals = node_sets | rivalry[0], rivalry[1] + rivals
        rivalries.append((node_sets, rivals))
    return [sorted(rivals, key=entries.index) for _, rivals in rivalries]


class _Future:
    """The cluster played forwards in time, for one set of entries that compete for nodes."""

    def __init__(self, state: ClusterState, now: float) -> None:
        self._at, self._trials = now, _MAX_TRIALS
        self._view, self._at_last = ClusterView(state), ClusterView(state)
        self._ends: list[tuple[float, int, PodInfo | list[tuple[NodeInfo, Shape, Usage]]]] = [
            each for each in state.ending if now < each[0] + STUCK_MARGIN
        ]
        self._tickets = itertools.count(-1, -1)
        self._leavers = [
            member for _, _, member in state.ending[len(state.ending) - len(self._ends) :]
        ]
        self._state = state

    def play(self, entries: Sequence[QueueEntry]) -> Sliced[dict[QueueEntry, float]]:
        yield from self._add_reservations()
        for member in self._leavers:
            self._at_last.remove_pod(member)
            yield
        found = {}
        for entry in entries:
            yield
            # One that waits for work with no limit has no estimate, and holds nobody up yet.
            if not entry.is_queued or Assigner(entry, self._at_last).run() is None:
                continue
            if plan := (yield from self._first_fit(entry)):
                found[entry] = self._at
                self._start(entry, plan)
            elif entry.is_queued:
                break
        return found

    def _add_reservations(self) -> Sliced[None]:
        """Adds the ends of advance reservations, and of the pods that their starts preempt."""
        state = self._state
        for booking in [b for b in state.calendar.bookings.values() if b.spec.end > self._at]:
            spec = booking.spec
            heapq.heappush(self._ends, (spec.end, next(self._tickets), []))
            for node in list(booking.nodes):
                for member in map(state.pods.__getitem__, node.pods):
                    if member.admission and member.queue not in spec.queues:
                        at = spec.start + member.pod.grace
                        heapq.heappush(self._ends, (at, next(self._tickets), member))
                        self._leavers.append(member)
                yield

    def _first_fit(self, entry: QueueEntry) -> Sliced[Plan | None]:
        assigner = Assigner(entry, self._view)
        while entry.is_queued:
            self._view.closed = closed_to(self._state, entry, self._at)
            if (plan := assigner.run()) or not (self._ends and self._trials):
                return plan
            self._trials -= 1
            yield from self._advance()
        return None

    def _advance(self) -> Sliced[None]:
        self._at = max(self._at, self._ends[0][0])
        while self._ends and self._ends[0][0] <= self._at:
            _, _, leaver = heapq.heappop(self._ends)
            if isinstance(leaver, PodInfo):
                self._view.remove_pod(leaver)
            else:
                for assigned in leaver:
                    self._view.give_back(*assigned)
            yield

    def _start(self, entry: QueueEntry, plan: Plan) -> None:
        assignments = [
            (assigned.node, assigned.member.pod.shape, plan.charges if index == 0 else ())
            for index, assigned in enumerate(plan.assignments)
            if assigned.node
        ]
        ends = self._at + max(member.pod.time_needed for member in entry.members)
        for view in (self._view,) if ends < math.inf else (self._view, self._at_last):
            for assigned in assignments:
                view.take(*assigned)
        if ends < math.inf:
            heapq.heappush(self._ends, (ends, next(self._tickets), assignments))
