"""Changes that would let a waiting request start. Each is tried on the planner's own search."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from functools import partial

from extender.planner.cache.reservations import heeded_by
from extender.planner.cache.state import Books
from extender.planner.cache.workload import Member, Request, Workload
from extender.planner.cycle import schedule_one
from extender.planner.fit.assigner import Search, Terms
from extender.planner.fit.failures import NoNode, NoQuota, NoRoom, Obstacle, of_flavor
from extender.planner.fit.minimal_set import Effort, at_once
from extender.planner.fit.view import Outlook
from extender.planner.lifecycle import enqueue
from extender.planner.model.assignment import Cause, Choice
from extender.planner.model.objects import Pod
from extender.planner.preemption.candidates import Victims
from extender.planner.preemption.targets import Preemption
from extender.planner.views import shortages
from profiles import keys, resources
from profiles.refusal import quote
from profiles.topology import Strategy, Topology

_START_MARGIN = 60
"""Seconds left for the person to read this and submit again."""


class Remedies:
    def __init__(self, books: Books, request: Request, now: float, max_priority: int) -> None:
        self._books, self._request, self._now = books, request, now
        self._max_priority = max_priority
        self._is_whole = not request.workload.placed()

    def all(self, outlook: Outlook) -> list[str]:
        """Those that change the least, and that are in the submitter's own hands, come first.
        For what can never fit, the outlook is of an idle cluster."""
        ways = (self._limit, self._priority, self._topology, self._size)
        own = [way() for way in ways] if self._is_whole else []
        return [*filter(None, own), *self._capacity(outlook)]

    def _limit(self) -> str | None:
        holds = schedule_one.holds_in_the_way(self._books, self._request)
        if not holds or any(hold.cause is not Cause.KNOWN_START for hold in holds):
            return None
        grace = max(member.pod.grace for member in self._request.members)
        minutes = int(min(hold.at for hold in holds) - self._now - grace - _START_MARGIN) // 60
        if minutes > 0 and self._fits(
            self._as_if(lambda pod: pod._replace(max_runtime=minutes * 60))
        ):
            return f"set {keys.MAX_RUNTIME} to {minutes}m or less, to run before the held start"
        return None

    def _priority(self) -> str | None:
        books, request = self._books, self._request
        others = {hold.request.priority for hold in books.holds.yielding}
        others |= {priority for running in books.running.values() for priority, *_ in running}
        levels = sorted(p + 1 for p in others if request.priority <= p < self._max_priority)
        found = None
        while levels:
            middle = len(levels) // 2
            if (outcome := self._at_priority(levels[middle])) is None:
                levels = levels[middle + 1 :]
            else:
                found, levels = f"set {keys.PRIORITY} to {levels[middle]}{outcome}", levels[:middle]
        return found

    def _at_priority(self, priority: int) -> str | None:
        request = self._as_if(lambda pod: pod._replace(priority=priority))
        if self._fits(request):
            return ", to go ahead of what is held"
        if not (request.preempts and (queue := self._books.policy.queues.get(request.queue))):
            return None
        allowed = partial(Victims, self._books, queue, [m.pod for m in request.members], self._now)
        preemption = Preemption(lambda: self._search(request), allowed, Terms(), Effort())
        found = at_once(preemption.find()) if preemption.has_candidates() else None
        count = sum(len(unit.members) for unit in found.units if unit.policy) if found else 0
        return f", which preempts {count} pod{'s' * (count > 1)}" if count else None

    def _topology(self) -> str | None:
        if (gang := self._request.workload.gang) is None:
            return None
        levels = dict((*gang.topology.over_labels, (keys.NODE_ID, gang.topology.over_nodes)))
        for key, strategy in levels.items():
            looser = Strategy(strategy.removeprefix("STRICT_"))
            topology = Topology.read({k: str(s) for k, s in (levels | {key: looser}).items()})

            def change(pod: Pod, topology: Topology = topology) -> Pod:
                return pod._replace(gang=pod.gang and pod.gang._replace(topology=topology))

            if strategy.is_strict and self._fits(self._as_if(change)):
                return f"use {looser} on {key}, in place of {strategy}"
        return None

    def _size(self) -> str | None:
        request = self._as_if(lambda pod: pod)
        members = sorted(request.members, key=lambda member: member.pod.shape.accelerators > 0)
        # One host of a replica is no use alone.
        pieces, low = enqueue.in_groups(members), 0
        high = len(pieces)
        while high - low > 1:
            middle = (low + high) // 2
            fewer = [member for piece in pieces[:middle] for member in piece]
            fits = self._fits(dataclasses.replace(request, members=fewer))
            low, high = (middle, high) if fits else (low, middle)
        kept = [member for piece in pieces[:low] for member in piece]
        shapes = {member.pod.shape for member in members if not member.expected}
        size = sum(not member.expected for member in kept)
        if not (size and {member.pod.shape for member in kept} >= shapes):
            return None
        text = f"run {size} pod{'s' * (size > 1)}, in place of {self._request.workload.size}"
        some, every = (sum(len(piece) > 1 for piece in each) for each in (pieces[:low], pieces))
        return f"{text}: {some} of its {every} groups" if some < every else text

    def _capacity(self, outlook: Outlook) -> Iterator[str]:
        """For each shape that has no flavor with all that it needs, the flavor that lacks least."""
        for part in Search(self._request, outlook).parts:
            alone = Search(dataclasses.replace(self._request, members=part.members), outlook)
            lacks = alone.shortages()
            choice, short = min(lacks, key=lambda pair: _gravity(pair[1]), default=((), []))
            if steps := [self._more(choice, each, outlook) for each in short]:
                yield ", and ".join(steps)

    def _more(self, choice: Choice, obstacle: Obstacle, outlook: Outlook) -> str:
        if isinstance(obstacle, NoQuota):
            account = obstacle.account
            meter = resources.Meter.named(account.resource)
            lacking = meter.display(obstacle.need - int(obstacle.free))
            return (
                f"raise the quota of queue {quote(account.queue)} on flavor "
                f"{quote(account.flavor)} by {lacking} {meter.name}"
            )
        verb = "add" if outlook.is_idle else "add or empty"
        if isinstance(obstacle, NoRoom) and (apart := _kept_apart(obstacle)):
            nodes = f"nodes{of_flavor(choice)}"
            if apart == keys.NODE_ID:
                return f"{verb} {nodes}, as each of its pods needs one of its own"
            return f"{verb} {nodes} in another {apart}"
        if isinstance(obstacle, NoRoom) and (best := shortages.best_domain(obstacle, outlook)):
            (domain, rooms, fitting), wanted = best, obstacle.wanted[0]
            each = max((room.idle.capacity(wanted.shape) for room in rooms), default=0)
            if each and fitting < wanted.size and keys.NODE_ID not in dict(domain):
                count = math.ceil((wanted.size - fitting) / each)
                where = "".join(f" in {key}={value}" for key, value in domain)
                return f"{verb} {count} node{'s' * (count > 1)}{of_flavor(choice)}{where}"
        return f"add nodes{of_flavor(choice)} that suit it"

    def _as_if(self, change: Callable[[Pod], Pod]) -> Request:
        request, workload = self._request, Workload(self._request.workload.key)
        workload.holds = request.workload.holds
        members = [
            Member(change(m.pod), m.arrival, workload, expected=m.expected) for m in request.members
        ]
        workload.members = {member.pod.uid: member for member in members}
        order = (request.rank, -max(m.pod.priority for m in members), *request.order[2:])
        return dataclasses.replace(request, workload=workload, members=members, order=order)

    def _search(self, request: Request, ends: float = math.inf) -> Search:
        heeds = heeded_by(request, self._books.policy, borrowing=False, ends=ends)
        return Search(request, Outlook(self._books, heeds))

    def _fits(self, request: Request) -> bool:
        ends = self._now + max(member.pod.time_needed for member in request.members)
        plan = self._search(request, ends).run()
        if plan and plan.borrows:
            heeds = heeded_by(request, self._books.policy, borrowing=True, ends=ends)
            plan = Search(request, Outlook(self._books, heeds)).run()
        return plan is not None


def _kept_apart(obstacle: NoRoom) -> str | None:
    """The widest key on which its pods must differ. Then room alone may not be what is short."""
    gang = obstacle.gang if obstacle.wanted[0].inside else None
    return next(iter(gang.topology.keys_with(Strategy.STRICT_SPREAD)), None) if gang else None


def _gravity(short: list[Obstacle]) -> tuple[bool, int]:
    return any(isinstance(each, NoNode) for each in short), len(short)
