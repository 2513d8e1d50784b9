"""Turns a choice of victims into the preemptor's claim, a hold on their room, and removals."""

from extender.planner.cache.actions import Notice, SyncPod
from extender.planner.cache.state import STUCK_MARGIN, ClusterState, PendingEviction
from extender.planner.cache.workload import PodInfo, QueueEntry
from extender.planner.fit.minimal_set import Targets
from extender.planner.lifecycle import eviction
from extender.planner.model.assignment import Reservation, ReservationKind
from extender.planner.model.records import Claim

_LOTS_AT_ONCE = 500
"""These take about two milliseconds."""


def stake(state: ClusterState, entry: QueueEntry, found: Targets, now: float) -> Reservation:
    """The caller puts the hold in force."""
    claimant = next(member for member in entry.members if not member.expected)
    runs = dict.fromkeys(claimant.claim.gangs if claimant.claim else ())
    sides: set[tuple[str, int]] = set()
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
            if member.workload and (victim_order := member.workload.victim_order):
                sides.add(victim_order[:2])
        # An owner's pods are removed together, so that it is suspended if all of them go.
        lots = by_policy.setdefault(policy, {})
        lots.setdefault(first.pod.suspendable or members, []).extend(members)

    claimant.claim = Claim(round(now, 3), gangs=tuple(runs))
    state.actions.append(SyncPod(claimant))
    who = f"{entry.workload.key} (queue {entry.queue}, priority {entry.priority})"
    for policy, lots in by_policy.items():
        why = f"preempted by {who} under {policy}"
        state.pending_evictions.append(PendingEviction(list(lots.values()), why, now, claimant))
    mark_victims(state)
    if count:
        entry.workload.preempted_for = found.plan.option
        state.preemption_history.note(
            (entry.queue, entry.priority), sides, borrows=found.plan.borrows
        )
        state.actions.append(Notice(claimant, "Preempting", f"{count} pods make way for it"))
    return Reservation(
        entry, ReservationKind.PREEMPTION, found.plan, awaits, (ends or now) + STUCK_MARGIN
    )


def mark_victims(state: ClusterState) -> None:
    """The next few of them. Any that has ended by itself since it was chosen is left out."""
    allowance = _LOTS_AT_ONCE
    while state.pending_evictions and allowance:
        lots, why, at, claimant = state.pending_evictions[0]
        some, lots[:allowance] = lots[:allowance], []
        for lot in some:
            going = [member for member in lot if member.node and member.runs]
            eviction.remove(state, going, eviction.PREEMPTED, why, at, claimant)
        allowance -= len(some)
        if not lots:
            state.pending_evictions.popleft()
