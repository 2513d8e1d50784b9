"""The ready timeout: a gang whose containers do not start gives way to work that needs its room."""

import math

from extender.planner.cache.state import ClusterState, Stop
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.model.reasons import Code

_FIRST_PAUSE, _LONGEST_PAUSE = 60, 3600
_REMEMBERED = 24 * 3600
"""Seconds after its pause for which a stop still makes the next pause longer."""


def review(state: ClusterState, workload: Workload, now: float) -> float:
    """Lists the gang as one that may be stopped, once its time is up. Returns when that is."""
    members = workload.members.values()
    is_unready = any(map(_is_unready, members))
    # A member that its kubelet refused is gone for a moment, and its successor may be refused too.
    is_between = workload.unready_since is not None and workload.is_in_repair
    if not ((is_unready or is_between) and any(m.runs and m.pod.gang for m in members)):
        if workload.unready_since is not None and workload.running():
            state.stops.pop(workload.key, None)
        workload.unready_since = None
        state.unready.pop(workload, None)
        return math.inf
    if workload.unready_since is None:
        workload.unready_since = now
    deadline = workload.unready_since + (state.defaults(workload).ready_timeout or math.inf)
    if now < deadline or not is_unready:
        state.unready.pop(workload, None)
        return deadline if now < deadline else math.inf
    if workload not in state.unready:
        state.unready[workload] = None
        state.queue.wake()
    return math.inf


def complaint(workload: Workload, *, is_late: bool) -> str | None:
    """Returns which pod does not start, and why. One that only takes its time counts if late."""
    unready = [member.pod for member in workload.members.values() if _is_unready(member)]
    if failing := next((pod for pod in unready if pod.start_error), None):
        return f"pod {failing.name} cannot start: {failing.start_error}"
    if not (unready and is_late):
        return None
    if refused_by := unready[0].shape.needs.refused_by:
        return f"the kubelet of node {min(refused_by)} refused one of its pods"
    return f"pod {unready[0].name} has not started its containers"


def note_stop(state: ClusterState, workload: Workload, now: float) -> None:
    """Makes a gang that is being stopped pause before it queues again, for longer each time."""
    before = state.stops.get(workload.key)
    times = before.times if before else 0
    pause = min(_FIRST_PAUSE * 2 ** min(times, 10), _LONGEST_PAUSE)
    reason = Code.STOPPED.reason(pause=pause, why=complaint(workload, is_late=True))
    state.stops = {key: stop for key, stop in state.stops.items() if now < stop.until + _REMEMBERED}
    state.stops[workload.key] = Stop(times + 1, now + pause, reason)


def pause_ends(state: ClusterState, workload: Workload, now: float) -> float:
    stop = state.stops.get(workload.key)
    return stop.until if stop and now < stop.until else math.inf


def _is_unready(member: PodInfo) -> bool:
    pod = member.pod
    return pod.starting if member.runs else member.waits and bool(pod.shape.needs.refused_by)
