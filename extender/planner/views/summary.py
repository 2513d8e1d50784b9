"""Counts the workloads, and puts them in order.

Each workload is read whole within one slice, so a count is true of each at some recent moment.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from operator import attrgetter

from extender.planner import slicing
from extender.planner.cache.state import Books
from extender.planner.cache.workload import Member, Request, Workload
from extender.planner.fit.minimal_set import Sliced
from extender.planner.lifecycle import enqueue
from extender.planner.views import start_times

STATES = ("waiting", "repairing", "starting", "running")
WAITING, REPAIRING, STARTING, RUNNING = STATES


@dataclass(slots=True)
class Count:
    """Of one queue."""

    workloads: Counter[str] = field(default_factory=Counter)
    """By state."""
    waiting_pods: int = 0
    oldest: float = math.inf
    """When the pod that has waited longest was created."""


@dataclass(slots=True)
class Census:
    counts: dict[str, Count] = field(default_factory=dict)
    """By queue. Work that is in none of today's queues is under the empty name."""
    workloads: list[Workload] = field(default_factory=list)
    pending: dict[Workload, None] = field(default_factory=dict)
    """Those that do not run, or have members that wait."""
    requests: list[Request] = field(default_factory=list)


@dataclass(slots=True)
class Roll:
    census: Census
    by_name: list[Workload]
    by_turn: list[Workload]
    """Those in line, in its order; then the rest that are pending; then those that run."""
    positions: dict[Workload, int]
    """In the queue's line, from 1."""
    starts: dict[Workload, float]


def take(books: Books) -> Sliced[Census]:
    census = Census({name: Count() for name in (*books.policy.queues, "")})
    for workload in list(books.workloads.values()):
        yield
        if not (live := workload.live()):
            continue
        waiting, state = [member for member in live if member.waits], state_of(workload)
        count = census.counts.get(queue_of(spokesman(live)) or "", census.counts[""])
        count.workloads[state] += 1
        census.workloads.append(workload)
        if waiting or state != RUNNING:
            census.pending[workload] = None
        if waiting:
            count.waiting_pods += len(waiting)
            count.oldest = min(count.oldest, *(member.pod.created for member in waiting))
            census.requests += [r for r in workload.requests if r.in_line and r.can_start]
    return census


def call_roll(books: Books, now: float) -> Sliced[Roll]:
    census = yield from take(books)
    in_line = yield from slicing.in_order(census.requests, attrgetter("order"))
    by_name = yield from slicing.in_order(census.workloads, attrgetter("key"))
    estimates = yield from start_times.in_slices(books, in_line, now)
    roll = Roll(census, by_name, [], {}, {})
    lengths: Counter[str] = Counter()
    for request in in_line:
        if (workload := request.workload) not in roll.positions:
            lengths[request.queue] += 1
            roll.positions[workload] = lengths[request.queue]
            if estimates.get(request, math.inf) < math.inf:
                roll.starts[workload] = estimates[request]
        yield
    out_of_line: list[Workload] = []
    running: list[Workload] = []
    for workload in by_name:
        if workload not in roll.positions:
            (out_of_line if workload in census.pending else running).append(workload)
        yield
    roll.by_turn = [*roll.positions, *out_of_line, *running]
    return roll


def state_of(workload: Workload) -> str:
    if len(workload.members) == 1:
        # Most are lone pods, for which the general rule costs ten times as much.
        [member] = workload.members.values()
        if member.pod.gang is None:
            return RUNNING if member.runs else STARTING if workload.starts else WAITING
    if not workload.missing():
        return RUNNING
    if enqueue.is_in_repair(workload) and not workload.unfinished:
        return REPAIRING
    return STARTING if workload.starts else WAITING


def spokesman(live: list[Member]) -> Member:
    """The member whose queue and reason stand for the workload's."""
    if len(live) == 1:
        return live[0]
    waiting = (member for member in live if member.waits)
    return min(waiting, key=lambda m: (m.request is None, m.age), default=live[0])


def queue_of(member: Member) -> str | None:
    return member.admission.queue if member.admission else member.pod.queue
