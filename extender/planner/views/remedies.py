"""Changes that would let a waiting entry start.

The planner's search guesses how large each must be. It is given only once a trial has started the
entry with it.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from extender.planner.cache.precedence import closed_to, respected_by
from extender.planner.cache.state import ClusterState
from extender.planner.cache.strict_fifo import IN_LINE
from extender.planner.cache.workload import PodInfo, QueueEntry, Workload
from extender.planner.fit import limits
from extender.planner.fit.assigner import (
    Assigner,
    FitOptions,
    bookings_in_the_way,
    reservations_in_the_way,
)
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import enqueue
from extender.planner.model.objects import Pod
from extender.planner.model.ordering import Tier, queue_order
from extender.planner.planner import Planner
from extender.planner.preemption.candidates import Candidates
from extender.planner.preemption.targets import TargetSearch
from extender.planner.slicing import Effort, Sliced
from extender.planner.views.operator_remedies import OperatorRemedies
from extender.planner.views.trials import Change, Trials
from profiles import keys
from profiles.refusal import quote
from profiles.topology import Strategy, Topology

Remedy: TypeAlias = tuple[str, int]
"""A change in words, with the number of pods that it preempts."""

_MOST_EFFORT = 400_000
"""The effort after which no further search for victims is begun. It is some seconds' worth."""
_START_MARGIN = 60
"""Seconds left for the person to read this and submit again."""


class Remedies:
    """The search for one entry's remedies."""

    def __init__(
        self, state: ClusterState, entry: QueueEntry, now: float, max_priority: int, trials: Trials
    ) -> None:
        self._state, self._entry, self._now, self._trials = state, entry, now, trials
        self._max_priority, self._effort = max_priority, Effort()
        self._over = limits.exceeded(state, entry, now)
        self._pods = [member.pod for member in entry.workload.live()]

    def all(self) -> Sliced[list[str]]:
        """Returns the remedies, with the smallest and those in the submitter's own hands first."""
        ways: list[Callable[[], Sliced[Remedy | None]]] = [self._other_work]
        if not self._entry.workload.placed():
            ways += self._limit, self._priority, self._topology, self._size
        elif self._entry.tier is Tier.REPAIR:
            ways.append(self._restart)
        found = []
        for way in ways:
            found.append((yield from way()))
        found += yield from OperatorRemedies(
            self._state, self._entry, self._now, self._trials
        ).all()
        return [
            words + f", which preempts {count} pod{'s' * (count > 1)}" * (count > 0)
            for words, count in filter(None, found)
        ]

    def _other_work(self) -> Sliced[Remedy | None]:
        """Ends the user's own work, in the order that it would be preempted."""
        excess = self._over.excess if self._over and not self._over.is_final else None
        if excess is None or excess.user is None:
            return None
        pods, total = [], 0
        for _, workload in list(self._state.running.get(self._entry.queue, ())):
            own = [m.pod for m in workload.live() if m.pod.user == excess.user]
            amount = sum(excess.resource.read(pod.shape.charged) for pod in own)
            if amount and total < excess.amount and workload is not self._entry.workload:
                pods.append((str(workload.key), amount, own))
                total += amount
            yield
        for each in list(pods):
            if total - each[1] >= excess.amount:
                pods.remove(each)
                total -= each[1]
        uids = [pod.uid for _, _, own in pods for pod in own]

        def change(planner: Planner) -> Iterator[None]:
            for uid in uids:
                planner.drop_pod(uid, self._now)
                yield

        names = ", ".join(name for name, _, _ in pods)
        words = f"end {names}, which user {quote(excess.user)} also runs"
        return (yield from self._tried(words, change)) if total >= excess.amount else None

    def _limit(self) -> Sliced[Remedy | None]:
        seconds, why = self._longest_run()
        if (minutes := int(seconds) // 60) <= 0:
            return None

        def limited(pod: Pod) -> Pod:
            return pod._replace(max_runtime=minutes * 60)

        if not (yield from self._fits(self._as_if(limited))):
            return None
        words = f"set {keys.MAX_RUNTIME} to {minutes}m or less, to {why}"
        return (yield from self._tried(words, self._again(limited)))

    def _longest_run(self) -> tuple[float, str]:
        """Returns the run-time limit with which it could start, or 0, and what that achieves."""
        state, entry = self._state, self._entry
        if (excess := self._over and self._over.excess) and excess.user is None:
            pods = [member.pod for member in entry.members]
            rates = [(excess.resource.read(pod.shape.charged), pod.time_limit) for pod in pods]
            cost = sum(rate * limit for rate, limit in rates if limit < math.inf)
            return (cost - excess.amount) / sum(rate for rate, _ in rates), "stay within the budget"
        bookings = bookings_in_the_way(state, entry, self._now)
        starts = [booking.spec.start for booking in bookings]
        starts = starts or [r.starts_at for r in reservations_in_the_way(state, entry)]
        if max(starts, default=math.inf) == math.inf:
            return 0, ""
        grace = max(member.pod.grace for member in entry.members)
        before = f"reservation {quote(bookings[0].spec.name)}" if bookings else "the held start"
        return min(starts) - self._now - grace - _START_MARGIN, f"run before {before}"

    def _priority(self) -> Sliced[Remedy | None]:
        state, entry = self._state, self._entry
        if self._over and self._over.eased_by != IN_LINE:
            return None
        others = {each.priority for each in state.queue.heads()}
        others |= {reservation.owner.order.priority for reservation in state.reservations.yielding}
        others |= {order.priority for running in state.running.values() for order, _ in running}
        above = {p + step for p in others for step in (0, 1)}
        levels = sorted(p for p in above if entry.priority < p <= self._max_priority)
        low, high = 0, len(levels)
        while low < high:
            middle = (low + high) // 2
            works = yield from self._starts_at(levels[middle])
            low, high = (low, middle) if works else (middle + 1, high)

        def change(step: int, planner: Planner) -> Iterator[None]:
            for pod in filter(None, (planner.pod(each.uid) for each in self._pods)):
                planner.put_pod(pod._replace(priority=levels[step]), self._now)
                yield

        found = yield from self._trials.least(lambda n: partial(change, n), low, len(levels) - 1)
        if found is None:
            return None
        words = f"set {keys.PRIORITY} to {levels[found[0]]}"
        return words + ", to go ahead of other waiting work" * (not found[1]), found[1]

    def _starts_at(self, priority: int) -> Sliced[bool]:
        entry = self._as_if(lambda pod: pod._replace(priority=priority))
        if (yield from self._fits(entry)):
            return True
        if not (entry.preempts and (queue := self._state.policy.queues.get(entry.queue))):
            return False
        allowed = partial(Candidates, self._state, queue, [m.pod for m in entry.members], self._now)
        preemption = TargetSearch(
            self._state,
            entry.workload,
            lambda: self._assigner(entry),
            allowed,
            FitOptions(),
            self._effort,
        )
        if not preemption.has_candidates():
            return False
        if self._effort.spent >= _MOST_EFFORT:
            self._trials.is_cut_short = True
            return False
        return (yield from preemption.find()) is not None

    def _topology(self) -> Sliced[Remedy | None]:
        if (gang := self._entry.workload.gang) is None or self._over:
            return None
        levels = dict((*gang.topology.over_labels, (keys.NODE_ID, gang.topology.over_nodes)))
        for key, strategy in levels.items():
            looser = Strategy(strategy.removeprefix("STRICT_"))
            topology = Topology.read({k: str(s) for k, s in (levels | {key: looser}).items()})

            def change(pod: Pod, topology: Topology = topology) -> Pod:
                return pod._replace(gang=pod.gang and pod.gang._replace(topology=topology))

            if strategy.is_strict and (yield from self._fits(self._as_if(change))):
                words = f"use {looser} on {key}, in place of {strategy}"
                return (yield from self._tried(words, self._again(change)))
        return None

    def _size(self) -> Sliced[Remedy | None]:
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

        def kept(dropped: int) -> list[Pod]:
            own = pieces[: len(pieces) - 1 - dropped]
            return [member.pod for piece in own for member in piece if not member.expected]

        shapes = {member.pod.shape for member in members if not member.expected}
        last = {member.pod.shape: n for n, piece in [*enumerate(pieces)][::-1] for member in piece}
        most = len(pieces) - 2 - max(last[shape] for shape in shapes)
        found = yield from self._trials.least(
            lambda dropped: self._trials.resubmission(_as_a_gang(kept(dropped))),
            len(pieces) - 1 - low,
            most,
        )
        if found is None:
            return None
        size, left = len(kept(found[0])), pieces[: len(pieces) - 1 - found[0]]
        text = f"run {size} pod{'s' * (size > 1)}, in place of {self._entry.workload.size}"
        some, every = (sum(len(piece) > 1 for piece in each) for each in (left, pieces))
        return f"{text}: {some} of its {every} groups" if some < every else text, found[1]

    def _restart(self) -> Sliced[Remedy | None]:
        words = (
            "delete the gang's pods, so that it starts again elsewhere "
            "(repairTimeoutSeconds in its profile has Berth do that)"
        )
        return (yield from self._tried(words, self._again(lambda pod: pod)))

    def _tried(self, words: str, change: Change) -> Sliced[Remedy | None]:
        outcome = yield from self._trials.run(change)
        return (words, outcome.victims) if outcome and outcome.starts else None

    def _again(self, change: Callable[[Pod], Pod]) -> Change:
        return self._trials.resubmission(list(map(change, self._pods)))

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


def _as_a_gang(pods: Sequence[Pod]) -> list[Pod]:
    """Returns some members of a gang, with a spec that makes them the whole of it."""
    roles = Counter(pod.gang.role for pod in pods if pod.gang and pod.gang.spec.roles)

    def resized(pod: Pod) -> Pod:
        if pod.gang is None:
            return pod
        spec = pod.gang.spec._replace(size=len(pods), roles=tuple(roles.items()))
        return pod._replace(gang=pod.gang._replace(spec=spec))

    return list(map(resized, pods))
