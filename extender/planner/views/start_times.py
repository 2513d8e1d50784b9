"""When waiting work can be expected to start, as far as run-time limits tell.

The queue is played forwards on a view. Pods leave at their limits, and each entry starts as soon as
it fits, but not before one ahead of it that wants the same nodes or quota. One that an advance
reservation keeps out holds nobody up meanwhile.
"""

import heapq
import itertools
import math
from collections.abc import Sequence

from extender.planner.cache.calendar import NONE_CLOSED
from extender.planner.cache.charges import Usage
from extender.planner.cache.nodes import EligibleNodes, NodeInfo
from extender.planner.cache.precedence import closed_to
from extender.planner.cache.state import STUCK_MARGIN, ClusterState
from extender.planner.cache.workload import Plan, PodInfo, QueueEntry, ReservationKind
from extender.planner.fit.assigner import Assigner
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import clearing
from extender.planner.model.objects import Scope, Shape
from extender.planner.model.ordering import Tier
from extender.planner.slicing import Sliced
from profiles.policy import NO_QUEUE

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
    strict: dict[str, float] = {}
    ahead: dict[str, list[tuple[float, bool]]] = {}
    for entry in queued:
        yield
        reservation = entry.reservation
        if reservation and reservation.kind in (
            ReservationKind.KNOWN_START,
            ReservationKind.PREEMPTION,
        ):
            at = max((member.ends for member in reservation.awaits), default=now)
            ends = at + entry.equivalence_key.time_needed
            if reservation.kind is ReservationKind.PREEMPTION:
                found[entry] = at
            # Work that is ahead pushes a hold back, if it starts during it or has no hold yet.
            elif all(
                ends <= start or (is_held and start <= at)
                for start, is_held in ahead.get(entry.queue, ())
            ):
                # It may start sooner than that, in the room of work that starts before it.
                found[entry] = min(at, found.get(entry, at))
            else:
                found.setdefault(entry, at)
        is_strict = state.policy.queues.get(entry.queue, NO_QUEUE).is_strict_fifo
        if is_strict and entry.tier is not Tier.REPAIR:
            at = max(found.get(entry, math.inf), strict.get(entry.queue, now))
            found[entry] = strict[entry.queue] = at
        if entry in found:
            ahead.setdefault(entry.queue, []).append((found[entry], reservation is not None))
    return {entry: round(max(at, now), 3) for entry, at in found.items() if at < math.inf}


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
        self._found: dict[QueueEntry, float] = {}
        self._first: Assigner | None = None
        """The search for the entry that holds up the rest."""

    def play(self, entries: Sequence[QueueEntry]) -> Sliced[dict[QueueEntry, float]]:
        yield from self._add_reservations()
        for member in self._leavers:
            self._at_last.remove_pod(member)
            yield
        line = dict.fromkeys(entries, self._at)
        while (yield from self._start_all(line)) and self._ends and self._trials:
            self._trials -= 1
            yield from self._advance()
        return self._found

    def _start_all(self, line: dict[QueueEntry, float]) -> Sliced[bool]:
        """Starts what can start at this time, and returns whether any entry is left.

        `line` has the time before which each entry need not be tried.
        """
        for entry in [each for each, due in line.items() if due <= self._at]:
            yield
            if not entry.is_queued:
                del line[entry]
                continue
            closed, search = closed_to(self._state, entry, self._at), self._first
            if not (
                search and search.entry is entry and self._view.closed.bookings == closed.bookings
            ):
                self._at_last.closed, at_last = NONE_CLOSED, Assigner(entry, self._at_last)
                # One that waits for work with no limit has no estimate, and holds nobody up yet.
                if at_last.run() is None:
                    del line[entry]
                    continue
                self._at_last.closed = closed
                if closed.nodes and at_last.run() is None:
                    line[entry] = min(booking.spec.end for booking in closed.bookings)
                    continue
                self._view.closed, search = closed, Assigner(entry, self._view)
                self._first = search
            if (plan := search.run()) is None:
                break
            self._found[entry] = self._at
            self._start(entry, plan)
            del line[entry]
        return bool(line)

    def _add_reservations(self) -> Sliced[None]:
        """Adds the ends of advance reservations, and of the pods that their starts preempt."""
        state = self._state
        for booking in [b for b in state.calendar.bookings.values() if b.spec.end > self._at]:
            spec = booking.spec
            heapq.heappush(self._ends, (spec.end, next(self._tickets), []))
            for node in list(booking.nodes):
                for member in map(state.pods.__getitem__, node.pods):
                    may_go = member.admission or member.pod.scope is Scope.PASSTHROUGH
                    if may_go and clearing.queue_of(member) not in spec.queues:
                        at = spec.start + member.pod.grace
                        heapq.heappush(self._ends, (at, next(self._tickets), member))
                        self._leavers.append(member)
                yield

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
