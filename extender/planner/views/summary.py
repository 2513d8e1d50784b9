"""Counts the workloads, and puts them in order.

Each workload is read whole within one slice, so a count is true of each at some recent moment.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from extender.planner import slicing
from extender.planner.cache.cohort_tree import Account
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, QueueEntry, Workload
from extender.planner.lifecycle import phase
from extender.planner.slicing import Sliced
from extender.planner.views import lending, start_times
from profiles.policy import NO_QUEUE


@dataclass(slots=True)
class Count:
    """The numbers of one queue's workloads and waiting pods."""

    workloads: Counter[str] = field(default_factory=Counter)
    """By state."""
    waiting_pods: int = 0
    oldest: float = math.inf
    """When the pod that has waited longest was created."""


@dataclass(slots=True)
class Summary:
    """Every workload that has not ended, counted by queue."""

    counts: dict[str, Count] = field(default_factory=dict)
    """By queue. Work that is in none of today's queues is under the empty name."""
    workloads: list[Workload] = field(default_factory=list)
    pending: dict[Workload, None] = field(default_factory=dict)
    """Those that do not run, or have members that wait."""
    entries: list[QueueEntry] = field(default_factory=list)


@dataclass(slots=True)
class Listing:
    """A summary in the orders that `berth status` lists it in, with positions and estimates."""

    counted: Summary
    by_name: list[Workload]
    by_position: list[Workload]
    """Those that are queued, in order; then the rest that are pending; then those that run."""
    positions: dict[Workload, int]
    """Each workload's place in its queue, from 1."""
    starts: dict[Workload, float]
    loans: dict[Account, lending.Loan]


def take(state: ClusterState) -> Sliced[Summary]:
    counted = Summary({name: Count() for name in (*state.policy.queues, "")})
    for workload in list(state.workloads.values()):
        yield
        if not (live := workload.live()):
            continue
        waiting, shown = phase.waiting_members(workload), phase.state_of(workload)
        count = counted.counts.get(queue_of((waiting or live)[0]) or "", counted.counts[""])
        count.workloads[shown] += 1
        counted.workloads.append(workload)
        if waiting or shown != phase.RUNNING:
            counted.pending[workload] = None
        if waiting:
            count.waiting_pods += len(waiting)
            count.oldest = min(count.oldest, *(member.pod.created for member in waiting))
            counted.entries += [e for e in workload.entries if e.is_queued and e.can_start]
    return counted


def listing_of(state: ClusterState, now: float) -> Sliced[Listing]:
    counted = yield from take(state)
    queued = yield from in_line(state, counted.entries)
    by_name = yield from slicing.in_order(counted.workloads, attrgetter("key"))
    estimates = yield from start_times.estimate(state, queued, now)
    listing = Listing(counted, by_name, [], {}, {}, (yield from lending.of(state)))
    lengths: Counter[str] = Counter()
    for entry in queued:
        if (workload := entry.workload) not in listing.positions:
            lengths[entry.queue] += 1
            listing.positions[workload] = lengths[entry.queue]
            if estimates.get(entry, math.inf) < math.inf:
                listing.starts[workload] = estimates[entry]
        yield
    unqueued: list[Workload] = []
    running: list[Workload] = []
    for workload in by_name:
        if workload not in listing.positions:
            (unqueued if workload in counted.pending else running).append(workload)
        yield
    listing.by_position = [*listing.positions, *unqueued, *running]
    return listing


def in_line(state: ClusterState, entries: Sequence[QueueEntry]) -> Sliced[list[QueueEntry]]:
    """Sorts entries as they stand within their queues now. Those over a limit come last."""
    places, shares = {}, state.shares
    for entry in entries:
        is_strict = state.policy.queues.get(entry.queue, NO_QUEUE).is_strict_fifo
        user = "" if is_strict else entry.user
        place = shares.order(entry.queue, user, entry.order, borrowing=False)
        places[entry] = state.queue.is_parked(entry), place
        yield
    return (yield from slicing.in_order(entries, places.__getitem__))


def queue_of(member: PodInfo) -> str | None:
    return member.queue if member.node else member.pod.queue


def first_of(workload: Workload) -> PodInfo | None:
    """Returns the pod whose queue stands for the workload's, or None if it has ended."""
    return next(iter(phase.waiting_members(workload) or workload.live()), None)
