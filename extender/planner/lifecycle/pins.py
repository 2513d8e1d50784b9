"""Pins a gang's pods to their nodes where that is safe, and replaces those whose pin is in the way.

A pin is node affinity, added in the same write that removes the gate. It spares each pod the
write of a nominated node, but it can never be taken back. So only a Job's pods are pinned, as a Job
makes new ones at no cost, and only when they have no wait behind them that they could lose.
"""

from collections.abc import Sequence

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, QueueEntry, Workload
from extender.planner.lifecycle import eviction
from extender.planner.model.actions import Cause
from extender.planner.model.ordering import Tier

_FRESH = 10
"""Seconds. An older gang has waited, and new pods would have to wait again."""
_UNPINNED_FOR = 600
"""Seconds after a replacement in which that Job's pods are not pinned, lest it be repeated."""


def are_safe(state: ClusterState, entry: QueueEntry, now: float) -> bool:
    workload, members = entry.workload, [m for m in entry.members if not m.expected]
    has_past = entry.tier is not Tier.NEW or workload.backoff or workload.partial_bind
    return (
        entry.is_core
        and not has_past
        and len(members) > 1
        and now - members[0].pod.created <= _FRESH
        and state.defaults(workload).pins_jobs
        and all(m.pod.takes_pin and state.unpinned.get(_job(m), 0) <= now for m in members)
    )


def pinned(entry: QueueEntry) -> list[PodInfo]:
    return [member for member in entry.members if member.pin]


def follow(state: ClusterState, member: PodInfo, now: float) -> None:
    """Reads a pod's pin after an event. One that Berth no longer queues must not be stranded."""
    pod = member.pod
    member.pin = pod.pin or (member.pin if pod.takes_pin else None)
    is_refused = pod.pin and pod.refusal and not pod.node_name
    if is_refused and not (member.workload or member.eviction):
        replace(state, [member], now)


def review(state: ClusterState, workload: Workload, now: float) -> None:
    """Replaces the workload's pinned pods that have no queue entry which could start them."""
    idle = [
        member
        for member in workload.members.values()
        if member.pin and member.waits and not (member.entry and member.entry.can_start)
    ]
    # Their records are what would show a restart that the gang is half bound.
    if idle and not workload.keeps_records:
        replace(state, idle, now)


def replace(state: ClusterState, members: Sequence[PodInfo], now: float) -> None:
    """Evicts unbound pinned pods, so that their Job makes new ones that can use any node."""
    unpinned = state.unpinned
    while unpinned and unpinned[oldest := next(iter(unpinned))] <= now:
        del unpinned[oldest]
    for job in map(_job, members):
        unpinned.pop(job, None)
        unpinned[job] = now + _UNPINNED_FOR
    why = "it was pinned to a node and cannot start there. Replacing it costs the Job no retry."
    # Never by suspending the Job: its submitter may be doing just that, and Berth would resume it.
    eviction.evict(state, members, Cause.UNPINNED, why, now, may_suspend=False)


def forgo(member: PodInfo) -> None:
    """Nominates a node for a pod whose pin the API server has refused."""
    member.pin = None
    if member.assumed:
        member.assumed.nominated = True


def _job(member: PodInfo) -> str:
    return member.pod.parent.uid if member.pod.parent else ""
