"""A workload's phase, and all that users are told of it: its state, verdict and waiting reason."""

import math

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, ReservationKind, Workload
from extender.planner.lifecycle import readiness
from extender.planner.model import phases
from extender.planner.model.phases import PodPhase
from extender.planner.model.phases import WorkloadPhase as Phase
from extender.planner.model.reasons import UNPLANNED, Code, Reason

STATES = ("waiting", "repairing", "starting", "running")
WAITING, REPAIRING, STARTING, RUNNING = STATES
_STATE_IN = {
    Phase.STARTING: STARTING,
    Phase.NOT_READY: STARTING,
    Phase.RUNNING: RUNNING,
    Phase.REPAIRING: REPAIRING,
}


def phase_of(workload: Workload, now: float) -> Phase:
    first = next(iter(workload.members.values()), None)
    # Most workloads are lone pods, for which `missing` would cost ten times as much.
    is_lone = first is not None and first.pod.gang is None
    if first and is_lone and first.runs:
        return Phase.NOT_READY if first.pod.start_error else Phase.RUNNING
    if not workload.live():
        return Phase.ENDED
    if not (is_lone or workload.missing()):
        has_error = any(m.pod.start_error and m.runs for m in workload.members.values())
        return Phase.NOT_READY if has_error else Phase.RUNNING
    if not (is_lone or workload.partial_bind) and workload.is_in_repair:
        return Phase.REPAIRING
    if workload.attempts:
        return Phase.STARTING
    if workload.partial_bind:
        return Phase.PARTLY_BOUND
    if workload.is_rolling_back:
        return Phase.ROLLING_BACK
    return Phase.BACKOFF if workload.backoff and now < workload.backoff.at else Phase.PENDING


def update(workload: Workload, now: float) -> None:
    """Stores the workload's phase, and checks the transition."""
    new = phase_of(workload, now)
    workload.phase = phases.move(
        phases.WORKLOAD_TRANSITIONS, workload.phase or new, new, workload.key
    )


def state_of(workload: Workload) -> str:
    """Returns the `state` in `berth status` and in the metrics."""
    return _STATE_IN.get(phase_of(workload, math.inf), WAITING)


def verdict_of(workload: Workload) -> str:
    """Returns the `verdict` of `berth explain`, which is about any pod that has yet to start."""
    has_waiting = any(member.waits for member in workload.members.values())
    if any(attempt.is_core or not has_waiting for attempt in workload.attempts):
        return STARTING
    shown = state_of(workload)
    return shown if shown in (STARTING, RUNNING) and not has_waiting else "not_now"


def outcome_of(workload: Workload) -> str:
    """Returns the `outcome` of `berth check`, for a workload that a dry run has just planned."""
    if state_of(workload) != WAITING:
        return "start"
    kinds = {reservation.kind for reservation in workload.reservations.values()}
    return "preempt" if ReservationKind.PREEMPTION in kinds and workload.has_preempted else "wait"


def reason_of(state: ClusterState, member: PodInfo) -> Reason:
    """Returns why an unbound pod has no admission."""
    if member.phase is PodPhase.EVICTING:
        return Code.REPLACED.reason(what="node" if member.pin else "flavor")
    if member.entry and member.entry.can_start:
        return state.queue.reason(member.entry)
    return (member.workload and member.workload.reason) or UNPLANNED


def workload_reason(state: ClusterState, workload: Workload) -> Reason | None:
    """Returns why a workload, or a part of it, does not run yet."""
    if why := readiness.complaint(workload, is_late=workload in state.unready):
        return Code.NOT_READY.reason(why=why)
    is_running = state_of(workload) == RUNNING
    if workload.attempts and not is_running:
        return Code.ADMITTED.reason()
    if waiting := waiting_members(workload):
        return reason_of(state, waiting[0])
    return None if is_running else workload.reason


def waiting_members(workload: Workload) -> list[PodInfo]:
    """Returns the waiting pods. The first has the queue and the reason that stand for them all."""
    waiting = (member for member in workload.members.values() if member.waits)
    return sorted(waiting, key=lambda member: (member.entry is None, member.age))
