"""Counts the workloads, and puts them in order.

Each workload is read whole within one slice, so a count is true of each at some recent moment.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from operator import attrgetter

from extender.planner import slicing
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, QueueEntry, Workload
from extender.planner.lifecycle import enqueue
from extender.planner.slicing import Sliced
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
class Summary:
    counts: dict[str, Count] = field(default_factory=dict)
    """By queue. Work that is in none of today's queues is under the empty name."""
    workloads: list[Workload] = field(default_factory=list)
    pending: dict[Workload, None] = field(default_factory=dict)
    """Those that do not run, or have members that wait."""
    entries: list[QueueEntry] = field(default_factory=list)


@dataclass(slots=True)
class Listing:
    counted: Summary
    by_name: list[Workload]
    by_turn: list[Workload]
    """Those in line, in its order; then the rest that are pending; then those that run."""
    positions: dict[Workload, int]
    """In the queue's line, from 1."""
    starts: dict[Workload, float]


def take(state: ClusterState) -> Sliced[Summary]:
    counted = Summary({name: Count() for name in (*state.policy.queues, "")})
    for workload in list(state.workloads.values()):
        yield
        if not (live := workload.live()):
            continue
        waiting, shown = [member for member in live if member.waits], state_of(workload)
        count = counted.counts.get(queue_of(spokesman(live)) or "", counted.counts[""])
        count.workloads[shown] += 1
        counted.workloads.append(workload)
        if waiting or shown != RUNNING:
            counted.pending[workload] = None
        if waiting:
            count.waiting_pods += len(waiting)
            count.oldest = min(count.oldest, *(member.pod.created for member in waiting))
            counted.entries += [r for r in workload.entries if r.is_queued and r.can_start]
    return counted


def listing_of(state: ClusterState, now: float) -> Sliced[Listing]:
    counted = yield from take(state)
    queued = yield from slicing.in_order(counted.entries, attrgetter("order"))
    by_name = yield from slicing.in_order(counted.workloads, attrgetter("key"))
    estimates = yield from start_times.in_slices(state, queued, now)
    listing = Listing(counted, by_name, [], {}, {})
    lengths: Counter[str] = Counter()
    for entry in queued:
        if (workload := entry.workload) not in listing.positions:
            lengths[entry.queue] += 1
            listing.positions[workload] = lengths[entry.queue]
            if estimates.get(entry, math.inf) < math.inf:
                listing.starts[workload] = estimates[entry]
        yield
    out_of_line: list[Workload] = []
    running: list[Workload] = []
    for workload in by_name:
        if workload not in listing.positions:
            (out_of_line if workload in counted.pending else running).append(workload)
        yield
    listing.by_turn = [*listing.positions, *out_of_line, *running]
    return listing


def state_of(workload: Workload) -> str:
    if len(workload.members) == 1:
        # Most are lone pods, for which the general rule costs ten times as much.
        [member] = workload.members.values()
        if member.pod.gang is None:
            return RUNNING if member.runs else STARTING if workload.attempts else WAITING
    if not workload.missing():
        return RUNNING
    if enqueue.is_in_repair(workload) and not workload.partial_bind:
        return REPAIRING
    return STARTING if workload.attempts else WAITING


def spokesman(live: list[PodInfo]) -> PodInfo:
    """The member whose queue and reason stand for the workload's."""
    if len(live) == 1:
        return live[0]
    waiting = (member for member in live if member.waits)
    return min(waiting, key=lambda m: (m.entry is None, m.age), default=live[0])


def queue_of(member: PodInfo) -> str | None:
    return member.admission.queue if member.admission else member.pod.queue
