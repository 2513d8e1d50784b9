"""Issues a preemption: writes the preemptor's claim, and marks its victims for eviction."""

from extender.planner.cache.preemption_history import Side
from extender.planner.cache.state import STUCK_MARGIN, ClusterState, PendingEviction
from extender.planner.cache.workload import PodInfo, QueueEntry, Reservation, ReservationKind
from extender.planner.fit.minimal_set import Targets
from extender.planner.lifecycle import eviction
from extender.planner.model.actions import Cause, Notice, SyncPod
from extender.planner.model.records import Claim

_MARKED_AT_ONCE = 500
"""Groups of victims, which take a few milliseconds to mark."""


def issue(state: ClusterState, entry: QueueEntry, found: Targets, now: float) -> Reservation:
    """Returns the reservation of the victims' room, for the caller to put in force."""
    claimant = next(member for member in entry.members if not member.expected)
    runs = dict.fromkeys(claimant.claim.gangs if claimant.claim else ())
    sides: set[Side] = set()
    awaits: set[PodInfo] = set()
    by_policy: dict[str, dict[object, list[PodInfo]]] = {}
    count, ends = 0, 0.0
    for members, policy, is_whole in found.groups:
        awaits.update(members)
        first = members[0]
        if not policy:
            ends = max(ends, first.ends)
            continue
        if is_whole and len(members) > 1 and first.admission:
            runs[first.admission.run] = None
        for member in members:
            count, ends = count + 1, max(ends, now + member.pod.grace)
            if member.workload and (order := member.workload.victim_order):
                sides.add(Side(order.queue, order.priority))
        # An owner's pods are removed together, so that it is suspended if all of them go.
        groups = by_policy.setdefault(policy, {})
        groups.setdefault(first.pod.suspendable or members, []).extend(members)

    claimant.claim = Claim(round(now, 3), gangs=tuple(runs))
    state.actions.append(SyncPod(claimant.pod.uid))
    who = f"{entry.workload.key} (queue {entry.queue}, priority {entry.priority})"
    for policy, groups in by_policy.items():
        why = f"preempted by {who} under {policy}"
        state.pending_evictions.append(PendingEviction(list(groups.values()), why, now, claimant))
    mark_victims(state)
    if count:
        entry.workload.preempted_for = found.plan.option
        preemptor = Side(entry.queue, entry.priority)
        state.preemption_history.note(preemptor, sides, borrows=found.plan.borrows)
        state.actions.append(Notice(claimant.pod, "Preempting", f"{count} pods make way for it"))
    kind, ends_at = ReservationKind.PREEMPTION, (ends or now) + STUCK_MARGIN
    return Reservation(entry.key, entry.as_owner, kind, found.plan, awaits, ends_at=ends_at)


def mark_victims(state: ClusterState) -> None:
    """Marks the next few victims. Any that has ended since it was chosen is left out."""
    allowance = _MARKED_AT_ONCE
    while state.pending_evictions and allowance:
        groups, why, at, claimant = state.pending_evictions[0]
        some, groups[:allowance] = groups[:allowance], []
        for group in some:
            going = [member for member in group if member.node and member.runs]
            eviction.evict(state, going, Cause.PREEMPTED, why, at, claimant)
        allowance -= len(some)
        if not groups:
            state.pending_evictions.popleft()
