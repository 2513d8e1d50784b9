"""Takes pods off their nodes: victims, work at its run-time limit, and gangs beyond repair."""

from collections.abc import Sequence

from extender.planner.cache.actions import Evict, Notice
from extender.planner.cache.state import STUCK_MARGIN, ClusterState
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.lifecycle import enqueue
from profiles import keys, node_keys
from profiles.workloads.submission import OwnerRef

PREEMPTED = "Preempted"
OUT_OF_TIME = "MaxRuntimeExceeded"
BEYOND_REPAIR = "RepairTimedOut"
UNDONE = "StartUndone"
NO_NODES = "ScaleUpTimedOut"
UNPINNED = "PinGivenUp"

SPOT_REPAIR_TIMEOUT = 600
_LET_OFF_SECONDS = 300


def remove(
    state: ClusterState,
    members: Sequence[PodInfo],
    cause: str,
    message: str,
    now: float,
    claimant: PodInfo | None = None,
    *,
    may_suspend: bool = True,
) -> None:
    """An owner is suspended where all that it runs is going anyway."""
    by_owner: dict[OwnerRef | None, list[PodInfo]] = {}
    for member in members:
        member.evicting = now
        member.evicted_with = members if cause == PREEMPTED else ()
        state.note_end(member)
        state.mark_dirty(member.workload)
        by_owner.setdefault(member.pod.suspendable if may_suspend else None, []).append(member)
    for owner, own in by_owner.items():
        requeues = cause != OUT_OF_TIME
        stays = owner and requeues and any(m.runs or m.assumed for m in state.by_owner[owner.uid])
        suspends = None if stays else owner
        state.actions.append(Evict(own, cause, message, suspends, requeues, claimant))


def review(state: ClusterState, workload: Workload, now: float) -> list[float]:
    """Removes what is due. Returns when to look again."""
    alarms = (
        _enforce_limit(state, workload, now),
        _end_repair(state, workload, now),
        _let_off(state, workload, now),
    )
    return [alarm for alarm in alarms if alarm is not None]


def finish_claimed(state: ClusterState, now: float) -> None:
    """After a restart: a gang that was being evicted whole, and has lost members, goes whole."""
    claimants = {
        run: member for member in state.pods.values() if member.claim for run in member.claim.gangs
    }
    for workload in state.workloads.values() if claimants else ():
        running = [member for member in workload.members.values() if member.runs]
        runs = (member.admission.run for member in running if member.admission)
        claimant = next((claimants[run] for run in runs if run in claimants), None)
        if claimant and claimant.workload and enqueue.is_in_repair(workload):
            remove(state, running, PREEMPTED, f"preempted by {claimant.workload.key}", now)


def _enforce_limit(state: ClusterState, workload: Workload, now: float) -> float | None:
    ends = {
        member: ((member.pod.bound_at or admission.at) + admission.limit, admission.limit)
        for member in workload.members.values()
        if member.runs and (admission := member.admission) and admission.limit
    }
    if due := [member for member, (at, _) in ends.items() if at <= now]:
        why = f"it has run for its {keys.MAX_RUNTIME} of {ends[due[0]][1]:g} s"
        if owner := due[0].pod.suspendable:
            due = [member for member in state.by_owner[owner.uid] if member.runs]
            why += f". Resume {owner.kind} {owner.name} to run it again."
        elif workload.shortfall(without=set(due)):
            due = [member for member in workload.members.values() if member.runs]
        remove(state, due, OUT_OF_TIME, why, now)
    return min((at for member, (at, _) in ends.items() if member.runs), default=None)


def _end_repair(state: ClusterState, workload: Workload, now: float) -> float | None:
    if workload.broken_since is None or workload.partial_bind:
        return None
    if not enqueue.is_in_repair(workload):
        workload.broken_since = None
        return None
    running = [member for member in workload.members.values() if member.runs]
    timeout = state.defaults(workload).repair_timeout
    if timeout is None and any(
        member.node and member.node.value(node_keys.MARKET_TYPE) == node_keys.SPOT
        for member in running
    ):
        timeout = SPOT_REPAIR_TIMEOUT
    if timeout is None or workload.attempts:
        return None
    if now < workload.broken_since + timeout:
        return workload.broken_since + timeout
    why = f"its gang's lost members found no room beside it in {timeout} s, so it restarts whole"
    remove(state, [member for member in running if member.admission], BEYOND_REPAIR, why, now)
    workload.broken_since = None
    return None


def _let_off(state: ClusterState, workload: Workload, now: float) -> float | None:
    """A victim whose eviction is refused for so long runs on, as its preemptor has moved on."""
    waiting = [m for m in workload.members.values() if m.evicted_with and not m.pod.ending]
    for member in waiting:
        if (group := member.evicted_with) and now >= member.ends + STUCK_MARGIN:
            is_untouched = all(other.node and not other.pod.ending for other in group)
            for other in group:
                other.evicted_with = ()
                if is_untouched and other.workload:
                    other.evicting, other.workload.spared_until = None, now + _LET_OFF_SECONDS
                    state.note_end(other)
                    state.mark_dirty(other.workload)
                    state.actions.append(Notice(other, "Spared", "its eviction was refused"))
    return min((m.ends + STUCK_MARGIN for m in waiting if m.evicted_with), default=None)
