"""Marks pods for eviction, and decides when an eviction begins or is cancelled.

The mark is the only state. The evictor reads it on every try, so no eviction can be dropped.
"""

import math
from collections.abc import Sequence

from extender.planner.cache.state import STUCK_MARGIN, ClusterState
from extender.planner.cache.workload import Eviction, PodInfo, Workload
from extender.planner.model.actions import Cause, Evict, Notice, SyncPod
from extender.planner.model.objects import WorkloadKey
from extender.planner.model.phases import PodPhase
from profiles import keys
from profiles.workloads.submission import OwnerRef

_SPARED_FOR = 300
"""Seconds for which a victim whose eviction was refused is not chosen again."""


def evict(
    state: ClusterState,
    members: Sequence[PodInfo],
    cause: Cause,
    message: str,
    now: float,
    claimant: PodInfo | None = None,
    *,
    may_suspend: bool = True,
) -> None:
    """Marks pods for eviction. An owner is suspended instead where all that it runs is going.

    With a `claimant`, the eviction begins only once that pod's claim is stored.
    """
    going = [m for m in members if m.phase in (PodPhase.RUNNING, PodPhase.PENDING)]
    by_owner: dict[OwnerRef | None, list[PodInfo]] = {}
    for member in going:
        by_owner.setdefault(member.pod.suspendable if may_suspend else None, []).append(member)
    preemptor, marks = WorkloadKey.of(claimant.pod) if claimant else None, []
    for owner, own in by_owner.items():
        if owner and cause is not Cause.OUT_OF_TIME:
            others = state.by_owner[owner.uid].keys() - own
            owner = None if any(m.runs or m.assumed for m in others) else owner
        action = Evict(state.new_id(), tuple(m.pod for m in own), cause, message, owner, preemptor)
        group = going if cause is Cause.PREEMPTED else ()
        marks.append((own, Eviction(action, now, group, is_due=claimant is None)))
    # Nothing here can fail, so that no error leaves a gang half marked.
    for own, eviction in marks:
        state.actions.append(eviction.action)
        if claimant:
            state.parked.setdefault(claimant, []).append(eviction)
        for member in own:
            member.eviction = eviction
    for member in going:
        member.enter(PodPhase.EVICTING)
        state.note_end(member)
        state.mark_dirty(member.workload)


def settled_claimant(state: ClusterState) -> PodInfo | None:
    """Returns a pod with parked evictions whose claim has since been stored or dropped."""
    return next((each for each in state.parked if each.claim in (None, each.pod.claim)), None)


def unpark(state: ClusterState, claimant: PodInfo) -> None:
    """Begins the evictions for a stored claim, or cancels those for a dropped one."""
    for eviction in state.parked.pop(claimant):
        eviction.is_due = bool(claimant.claim and not claimant.claim.scaling)
        if eviction.is_due:
            state.actions += (SyncPod(pod.uid) for pod in eviction.action.pods)
        else:
            _cancel(state, [member for member in eviction.group if member.eviction is eviction])


def review(state: ClusterState, workload: Workload, now: float) -> float:
    """Enforces run-time limits, and cancels overdue evictions. Returns the next alarm."""
    return min(_enforce_limit(state, workload, now), _cancel_overdue(state, workload, now))


def _enforce_limit(state: ClusterState, workload: Workload, now: float) -> float:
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
        evict(state, due, Cause.OUT_OF_TIME, why, now)
    return min((at for member, (at, _) in ends.items() if member.runs), default=math.inf)


def _cancel_overdue(state: ClusterState, workload: Workload, now: float) -> float:
    """Lets victims run on if none has gone by the time that their preemptor stops waiting."""
    alarm = math.inf
    for member in workload.members.values():
        eviction = member.eviction
        if not (eviction and eviction.group and member.phase is PodPhase.EVICTING):
            continue
        if now < member.ends + STUCK_MARGIN:
            alarm = min(alarm, member.ends + STUCK_MARGIN)
        elif not eviction.is_due:
            _cancel(state, eviction.group)
        elif all(other.node and other.phase is PodPhase.EVICTING for other in eviction.group):
            _cancel(state, eviction.group)
            for other in eviction.group:
                state.actions.append(Notice(other.pod, "Spared", "its eviction was refused"))
                if other.workload:
                    other.workload.spared_until = now + _SPARED_FOR
        else:
            eviction.group = ()
    return alarm


def _cancel(state: ClusterState, members: Sequence[PodInfo]) -> None:
    for member in members:
        if member.node and member.phase is PodPhase.EVICTING:
            member.eviction = None
            member.enter(PodPhase.RUNNING)
            state.note_end(member)
            state.mark_dirty(member.workload)
            state.has_new_victims = True
            for reservation in state.reservations.stop_awaiting(member):
                state.mark_stale(reservation)
