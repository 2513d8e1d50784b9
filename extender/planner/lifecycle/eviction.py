"""Marks pods for eviction, and decides when an eviction begins or is cancelled.

The mark is the only state. The evictor reads it on every try, so no eviction can be dropped.
"""

import math
from collections.abc import Sequence

from extender.planner.cache.state import STUCK_MARGIN, ClusterState
from extender.planner.cache.workload import Eviction, PodInfo, Workload
from extender.planner.model.actions import Cause, Evict, Notice, SyncPod
from extender.planner.model.objects import WorkloadKey, by_workload
from extender.planner.model.phases import PodPhase
from profiles import keys
from profiles.workloads.submission import OwnerRef

_MARKABLE = PodPhase.RUNNING, PodPhase.PENDING
_LONGEST_REFUSAL = 300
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
    max_grace: int | None = None,
    force: bool = False,
    preemptor: WorkloadKey | None = None,
    policy: str = "",
) -> None:
    """Marks pods for eviction. An owner is suspended instead where all that it runs is going.

    With a `claimant`, the eviction begins only once that pod's claim is stored. A pod that is
    terminating already is marked only to cut its grace period to `max_grace`.
    """
    going = [m for m in members if m.phase in _MARKABLE or _outstays(m, max_grace)]
    gangs = {m.workload: m for m in going if m.workload and m.pod.gang and m.runs}
    chosen = set(going) if gangs else ()
    last = frozenset(
        member.pod.uid
        for gang, member in gangs.items()
        if len(running := gang.running()) > 1 and all(each in chosen for each in running)
    )
    by_owner: dict[OwnerRef | None, list[PodInfo]] = {}
    for member in going:
        by_owner.setdefault(member.pod.suspendable if may_suspend else None, []).append(member)
    preemptor, marks = WorkloadKey.of(claimant.pod) if claimant else preemptor, []
    for owner, own in by_owner.items():
        if owner and cause is not Cause.OUT_OF_TIME:
            others = state.by_owner[owner.uid].keys() - own
            owner = None if any(m.runs or m.assumed for m in others) else owner
        action = Evict(
            state.new_id(),
            tuple(m.pod for m in own),
            cause,
            message,
            owner,
            preemptor,
            max_grace,
            force,
            last,
            policy,
        )
        group = going if claimant or cause is Cause.PREEMPTED else ()
        marks.append((own, Eviction(action, now, group, is_due=claimant is None)))
    # Nothing here can fail, so that no error leaves a gang half marked.
    for own, eviction in marks:
        state.actions.append(eviction.action)
        if claimant:
            state.parked.setdefault(claimant, []).append(eviction)
        for member in own:
            member.eviction = eviction
    for member in going:
        if member.phase in _MARKABLE:
            member.enter(PodPhase.EVICTING)
        state.note_end(member)
        state.mark_dirty(member.workload)


def due(member: PodInfo) -> Evict | None:
    """Returns the eviction that still calls for a write on the pod."""
    if (eviction := member.eviction) and eviction.is_due:
        is_done = member.phase is not PodPhase.EVICTING
        return (
            None
            if is_done and not _outstays(member, eviction.action.max_grace)
            else eviction.action
        )
    return None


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
    """Enforces run-time limits, and deals with pods that do not leave. Returns the next alarm."""
    return min(
        _enforce_limit(state, workload, now),
        _end_refusals(state, workload, now),
        _stop_charging(state, workload, now),
    )


def _enforce_limit(state: ClusterState, workload: Workload, now: float) -> float:
    ends = {
        member: ((member.pod.bound_at or admission.at) + admission.limit, admission.limit)
        for member in workload.members.values()
        if member.runs and (admission := member.admission) and admission.limit
    }
    if late := [member for member, (at, _) in ends.items() if at <= now]:
        why = f"it has run for its {keys.MAX_RUNTIME} of {ends[late[0]][1]:g} s"
        if owner := late[0].pod.suspendable:
            late = [member for member in state.by_owner[owner.uid] if member.runs]
            why += f". Resume {owner.kind} {owner.name} to run it again."
        elif workload.shortfall(without=set(late)):
            late = [member for member in workload.members.values() if member.runs]
        evict(state, late, Cause.OUT_OF_TIME, why, now, force=True)
    return min((at for member, (at, _) in ends.items() if member.runs), default=math.inf)


def _end_refusals(state: ClusterState, workload: Workload, now: float) -> float:
    """Ends evictions that are still refused when the pods should have gone.

    Victims run on if none of them has gone. In any other case the pods are deleted by force.
    """
    alarm = math.inf
    for member in workload.members.values():
        eviction = member.eviction
        if not (eviction and member.phase is PodPhase.EVICTING):
            continue
        # A grace period begins only once the eviction is accepted, so it is no reason to wait.
        if now < (deadline := eviction.at + min(member.pod.grace, _LONGEST_REFUSAL) + STUCK_MARGIN):
            alarm = min(alarm, deadline)
        elif not eviction.is_due:
            _cancel(state, eviction.group)
        elif eviction.action.force:
            continue
        elif eviction.group and all(
            m.node and m.phase is PodPhase.EVICTING for m in eviction.group
        ):
            _cancel(state, eviction.group)
            for first, *_ in by_workload(other.pod for other in eviction.group):
                state.actions.append(Notice(first, "Spared", "its eviction was refused"))
            for other in eviction.group:
                if other.workload:
                    other.workload.spared_until = now + _SPARED_FOR
        else:
            eviction.action = eviction.action._replace(force=True)
    return alarm


def _stop_charging(state: ClusterState, workload: Workload, now: float) -> float:
    """Frees the quota, and not the room, of pods that outlast their grace, as on a dead node."""
    alarm = math.inf
    for member in workload.members.values():
        if member.phase is PodPhase.TERMINATING and (gone_by := member.pod.gone_by) is not None:
            if now < gone_by + STUCK_MARGIN:
                alarm = min(alarm, gone_by + STUCK_MARGIN)
            else:
                member.enter(PodPhase.OVERDUE)
                state.recharge(member)
    return alarm


def _outstays(member: PodInfo, max_grace: int | None) -> bool:
    is_terminating = member.phase is PodPhase.TERMINATING
    return is_terminating and max_grace is not None and member.pod.grace > max_grace


def _cancel(state: ClusterState, members: Sequence[PodInfo]) -> None:
    for member in members:
        if member.node and member.eviction and not (member.pod.ending and member.eviction.is_due):
            member.eviction = None
            if member.phase is PodPhase.EVICTING:
                member.enter(PodPhase.RUNNING)
            state.note_end(member)
            state.mark_dirty(member.workload)
            state.has_new_victims = True
            for reservation in state.reservations.stop_awaiting(member):
                state.mark_stale(reservation)
