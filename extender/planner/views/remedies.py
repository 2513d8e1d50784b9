"""Changes that would let a waiting entry start. Each is tried on the planner's own search."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from functools import partial

from extender.planner.cache.precedence import closed_to, respected_by
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, QueueEntry, Workload
from extender.planner.fit.assigner import (
    Assigner,
    FitOptions,
    bookings_in_the_way,
    reservations_in_the_way,
)
from extender.planner.fit.failures import Failure, NoNode, NoQuota, NoRoom, of_flavor
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import enqueue
from extender.planner.model.assignment import Choice
from extender.planner.model.objects import Pod
from extender.planner.model.ordering import queue_order
from extender.planner.preemption.candidates import Candidates
from extender.planner.preemption.targets import TargetSearch
from extender.planner.slicing import Effort, Sliced
from extender.planner.views import shortages
from profiles import keys, resources
from profiles.refusal import quote
from profiles.topology import Strategy, Topology

_MOST_EFFORT = 400_000
"""The effort after which no further search for victims is begun. It is some seconds' worth."""
_START_MARGIN = 60
"""Seconds left for the person to read this and submit again."""


class Remedies:
    """The search for one entry's remedies."""

    def __init__(
        self, state: ClusterState, entry: QueueEntry, now: float, max_priority: int
    ) -> None:
        self._state, self._entry, self._now = state, entry, now
        self._max_priority, self._effort = max_priority, Effort()
        self._is_whole = not entry.workload.placed()

    def all(self, view: ClusterView) -> Sliced[list[str]]:
        """Returns the remedies, with the smallest and those in the submitter's own hands first.

        For an entry that can never fit, the view is of an idle cluster.
        """
        found = []
        for way in (
            (self._limit, self._priority, self._topology, self._size) if self._is_whole else ()
        ):
            found.append((yield from way()))
        bookings = [] if view.is_idle else bookings_in_the_way(self._state, self._entry, self._now)
        names = " and ".join(quote(booking.spec.name) for booking in bookings)
        for remedy in [f"remove or narrow reservation {names}"] if names else self._capacity(view):
            found.append(remedy)
            yield
        return list(filter(None, found))

    def _limit(self) -> Sliced[str | None]:
        bookings = bookings_in_the_way(self._state, self._entry, self._now)
        starts = [booking.spec.start for booking in bookings]
        starts = starts or [r.starts_at for r in reservations_in_the_way(self._state, self._entry)]
        if max(starts, default=math.inf) == math.inf:
            return None
        grace = max(member.pod.grace for member in self._entry.members)
        minutes = int(min(starts) - self._now - grace - _START_MARGIN) // 60
        if minutes > 0 and (
            yield from self._fits(self._as_if(lambda p: p._replace(max_runtime=minutes * 60)))
        ):
            before = f"reservation {quote(bookings[0].spec.name)}" if bookings else "the held start"
            return f"set {keys.MAX_RUNTIME} to {minutes}m or less, to run before {before}"
        return None

    def _priority(self) -> Sliced[str | None]:
        state, entry = self._state, self._entry
        others = {reservation.owner.order.priority for reservation in state.reservations.yielding}
        others |= {order.priority for running in state.running.values() for order, _ in running}
        levels = sorted(p + 1 for p in others if entry.priority <= p < self._max_priority)
        found = None
        while levels:
            middle = len(levels) // 2
            if (outcome := (yield from self._at_priority(levels[middle]))) is None:
                levels = levels[middle + 1 :]
            else:
                found, levels = f"set {keys.PRIORITY} to {levels[middle]}{outcome}", levels[:middle]
        return found

    def _at_priority(self, priority: int) -> Sliced[str | None]:
        entry = self._as_if(lambda pod: pod._replace(priority=priority))
        if (yield from self._fits(entry)):
            return ", to go ahead of what is held"
        if not (entry.preempts and (queue := self._state.policy.queues.get(entry.queue))):
            return None
        allowed = partial(Candidates, self._state, queue, [m.pod for m in entry.members], self._now)
        preemption = TargetSearch(
            lambda: self._assigner(entry), allowed, FitOptions(), self._effort
        )
        is_affordable = self._effort.spent < _MOST_EFFORT and preemption.has_candidates()
        found = (yield from preemption.find()) if is_affordable else None
        count = sum(len(group.members) for group in found.groups if group.policy) if found else 0
        return f", which preempts {count} pod{'s' * (count > 1)}" if count else None

    def _topology(self) -> Sliced[str | None]:
        if (gang := self._entry.workload.gang) is None:
            return None
        levels = dict((*gang.topology.over_labels, (keys.NODE_ID, gang.topology.over_nodes)))
        for key, strategy in levels.items():
            looser = Strategy(strategy.removeprefix("STRICT_"))
            topology = Topology.read({k: str(s) for k, s in (levels | {key: looser}).items()})

            def change(pod: Pod, topology: Topology = topology) -> Pod:
                return pod._replace(gang=pod.gang and pod.gang._replace(topology=topology))

            if strategy.is_strict and (yield from self._fits(self._as_if(change))):
                return f"use {looser} on {key}, in place of {strategy}"
        return None

    def _size(self) -> Sliced[str | None]:
        entry = self._as_if(lambda pod: pod)
        members = sorted(entry.members, key=lambda member: member.pod.shape.accelerators > 0)
        # One host of a replica is no use alone.
        pieces, low = enqueue.in_groups(members), 0
        high = len(pieces)
        while high - low > 1:
            middle = (low + high) // 2
            fewer = [member for piece in pieces[:middle] for member in piece]
            fits = yield from self._fits(dataclasses.replace(entry, members=fewer))
            low, high = (middle, high) if fits else (low, middle)
        kept = [member for piece in pieces[:low] for member in piece]
        shapes = {member.pod.shape for member in members if not member.expected}
        size = sum(not member.expected for member in kept)
        if not (size and {member.pod.shape for member in kept} >= shapes):
            return None
        text = f"run {size} pod{'s' * (size > 1)}, in place of {self._entry.workload.size}"
        some, every = (sum(len(piece) > 1 for piece in each) for each in (pieces[:low], pieces))
        return f"{text}: {some} of its {every} groups" if some < every else text

    def _capacity(self, view: ClusterView) -> Iterator[str]:
        """Yields what to add for each shape, on the flavor that lacks the least."""
        for pod_set in Assigner(self._entry, view).pod_sets:
            alone = Assigner(dataclasses.replace(self._entry, members=pod_set.members), view)
            lacks = alone.shortages()
            choice, short = min(lacks, key=lambda pair: _gravity(pair[1]), default=((), []))
            yield ", and ".join(self._more(choice, each, view) for each in short)

    def _more(self, choice: Choice, failure: Failure, view: ClusterView) -> str:
        if isinstance(failure, NoQuota):
            key = failure.key
            resource = resources.QuotaResource.named(key.resource)
            lacking = resource.display(failure.need - int(failure.free))
            return (
                f"raise the quota of queue {quote(key.queue)} on flavor "
                f"{quote(key.flavor)} by {lacking} {resource.name}"
            )
        verb = "add" if view.is_idle else "add or empty"
        if isinstance(failure, NoRoom) and (apart := _kept_apart(failure)):
            which = f"nodes{of_flavor(choice)}"
            if apart == keys.NODE_ID:
                return f"{verb} {which}, as each of its pods needs one of its own"
            return f"{verb} {which} in another {apart}"
        if isinstance(failure, NoRoom) and (best := shortages.best_domain(failure, view)):
            (domain, nodes, fitting), wanted = best, failure.wanted[0]
            each = max((node.idle.capacity(wanted.shape) for node in nodes), default=0)
            if each and fitting < wanted.size and keys.NODE_ID not in dict(domain):
                count = math.ceil((wanted.size - fitting) / each)
                where = "".join(f" in {key}={value}" for key, value in domain)
                return f"{verb} {count} node{'s' * (count > 1)}{of_flavor(choice)}{where}"
        return f"add nodes{of_flavor(choice)} that suit it"

    def _as_if(self, change: Callable[[Pod], Pod]) -> QueueEntry:
        entry, workload = self._entry, Workload(self._entry.workload.key)
        workload.reservations = entry.workload.reservations
        members = [
            PodInfo(change(m.pod), m.arrival, workload, expected=m.expected) for m in entry.members
        ]
        workload.members = {member.pod.uid: member for member in members}
        order = queue_order(entry.tier, (m.pod for m in members), entry.members[0].age)
        return dataclasses.replace(entry, workload=workload, members=members, order=order)

    def _assigner(self, entry: QueueEntry, ends: float = math.inf, height: int = 0) -> Assigner:
        respects = respected_by(entry, self._state, height=height, ends=ends)
        closed = closed_to(self._state, entry, self._now)
        return Assigner(entry, ClusterView(self._state, respects, closed=closed))

    def _fits(self, entry: QueueEntry) -> Sliced[bool]:
        yield from self._assigner(entry).prepare(self._effort)
        yield
        ends = self._now + max(member.pod.time_needed for member in entry.members)
        plan = self._assigner(entry, ends).run()
        if plan and plan.borrows:
            yield
            plan = self._assigner(entry, ends, plan.borrows).run()
        return plan is not None


def _kept_apart(failure: NoRoom) -> str | None:
    """Returns the widest key on which the pods must differ, if any. More room may not help."""
    gang = failure.gang if failure.wanted[0].inside else None
    return next(iter(gang.topology.keys_with(Strategy.STRICT_SPREAD)), None) if gang else None


def _gravity(short: list[Failure]) -> tuple[bool, int]:
    return any(isinstance(each, NoNode) for each in short), len(short)
