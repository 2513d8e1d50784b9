"""Requeues the running work of a queue that is draining, and of nodes that are reserved."""

import math
from collections.abc import Iterable

from extender.planner.cache.calendar import Closed
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.lifecycle import eviction
from extender.planner.model.actions import Cause
from extender.planner.model.objects import Scope
from profiles.policy import NO_QUEUE
from profiles.refusal import quote

_RECHECK = 1
"""Seconds between looks at work that must go, and has Bindings under way."""


def review(state: ClusterState, workload: Workload, now: float) -> float:
    """Evicts what must go of a workload, and all that is no use without it. Returns an alarm."""
    if not (state.policy.has_draining_queues or state.calendar.bookings):
        return math.inf
    members = workload.members.values()
    if not (going := _must_go(state, members, now)):
        return math.inf
    first = next(iter(going))
    owner = first.pod.suspendable
    kin = state.by_owner[owner.uid] if owner else {}
    # An owner is suspended, and keeps its age and its retries, only if all of its pods go at once.
    if any(m.assumed and m.assumed.attempt.committing for m in (*members, *kin)):
        return now + _RECHECK
    groups = {m.pod.gang.group for m in going if m.pod.gang and m.pod.gang.group_size > 1}
    also = [m for m in members if m.pod.gang and m.pod.gang.group in groups]
    if workload.shortfall(without={*going, *also}):
        also = [*members, *(kin if owner and not owner.is_a_job else ())]
    also += _must_go(state, (m for m in kin if not m.pod.gang), now)
    victims = dict.fromkeys((*going, *(m for m in also if m.runs and m.admission)))
    cause, why = going[first]
    eviction.evict(state, list(victims), cause, why, now, force=True)
    return math.inf


def clear_passthrough(state: ClusterState, member: PodInfo, now: float) -> None:
    """Evicts a pod that Berth does not queue from a reserved node."""
    pod = member.pod
    if pod.scope is not Scope.PASSTHROUGH or not member.runs:
        return
    closed = state.calendar.closed_now(pod.queue, now)
    if spec := closed.by(member.node):
        kin = state.by_owner[pod.suspendable.uid] if pod.suspendable else (member,)
        going = [m for m in kin if m.runs and not m.workload and m.node in closed.nodes]
        why = f"its node is set aside by {spec}"
        # The owner of a pod that was handed off is Kueue's or KAI's to suspend.
        eviction.evict(
            state, going, Cause.RESERVED, why, now, may_suspend=not pod.queue, force=True
        )


def queue_of(member: PodInfo) -> str | None:
    """Returns the queue by which a pod on a node may or may not use a booking."""
    return member.queue if member.workload else member.pod.queue


def _must_go(
    state: ClusterState, members: Iterable[PodInfo], now: float
) -> dict[PodInfo, tuple[Cause, str]]:
    """Returns the pods that must go, and why. One found running has no admission, and stays."""
    found, closed = {}, dict[str | None, Closed]()
    for member in members:
        if not (member.runs and member.admission):
            continue
        if (queue := member.queue) not in closed:
            closed[queue] = state.calendar.closed_now(queue, now)
        if state.policy.queues.get(queue or "", NO_QUEUE).state == "draining":
            found[member] = Cause.DRAINED, f"queue {quote(queue)} is draining"
        elif spec := closed[queue].by(member.node):
            found[member] = Cause.RESERVED, f"its node is set aside by {spec}"
    return found
