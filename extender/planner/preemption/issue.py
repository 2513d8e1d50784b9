"""Issues a preemption: writes the preemptor's claim, and marks its victims for eviction."""

from extender.planner.cache.preemption_history import Side
from extender.planner.cache.state import STUCK_MARGIN, ClusterState, PendingEviction
from extender.planner.cache.workload import PodInfo, QueueEntry, Reservation, ReservationKind
from extender.planner.fit.minimal_set import Targets
from extender.planner.lifecycle import eviction, readiness
from extender.planner.model.actions import Cause, Notice, SyncPod
from extender.planner.model.records import Claim
from extender.planner.preemption.borrowers import NOT_READY, RECLAIM
from extender.planner.preemption.candidates import Candidates

_HURRIED = "max_grace_seconds"
_MARKED_AT_ONCE = 500
"""Groups of victims, which take a few milliseconds to mark."""


def issue(
    state: ClusterState, entry: QueueEntry, found: Targets, rules: Candidates, now: float
) -> Reservation:
    """Returns the reservation of the victims' room, for the caller to put in force."""
    claimant = next(member for member in entry.members if not member.expected)
    runs = dict.fromkeys(claimant.claim.gangs if claimant.claim else ())
    sides: set[Side] = set()
    by_policy: dict[str, dict[object, list[PodInfo]]] = {}
    count, ends, cap = 0, now, rules.max_grace
    for members, policy, is_whole in found.groups:
        first = members[0]
        if not policy:
            ends = max(ends, min(first.ends, now + cap))
            if first.ends > now + cap + STUCK_MARGIN:
                by_policy.setdefault(_HURRIED, {})[members] = [first]
            continue
        if is_whole and len(members) > 1 and first.admission:
            runs[first.admission.run] = None
        for member in members:
            count, ends = count + 1, max(ends, now + min(member.pod.grace, cap))
            if member.workload and (order := member.workload.victim_order) and policy != NOT_READY:
                sides.add(Side(order.queue, order.priority))
        if policy == NOT_READY and first.workload:
            readiness.note_stop(state, first.workload, now)
        # An owner's pods are evicted together, so that it is suspended if all of them go.
        by_policy.setdefault(policy, {}).setdefault(first.pod.suspendable or members, []).extend(
            members
        )

    claimant.claim = Claim(round(now, 3), gangs=tuple(runs))
    state.actions.append(SyncPod(claimant.pod.uid))
    who = f"{entry.workload.key} (queue {entry.queue}, priority {entry.priority})"
    for policy, groups in by_policy.items():
        cause, why = Cause.PREEMPTED, f"preempted by {who} under {policy}"
        if policy == NOT_READY:
            cause, why = (
                Cause.NOT_READY,
                f"its gang did not start within {policy}, and {who} needs its room",
            )
        force = policy == NOT_READY or (policy == RECLAIM and rules.overrides_pdbs)
        pending = PendingEviction(
            list(groups.values()), why, now, claimant, cause, cap, force, policy
        )
        state.pending_evictions.append(pending)
    mark_victims(state)
    if count:
        entry.workload.has_preempted = True
        preemptor = Side(entry.queue, entry.priority)
        state.preemption_history.note(preemptor, sides, borrows=bool(found.plan.borrows and sides))
        text = f"preempting {count} pod{'s' * (count > 1)} to make room for it"
        state.actions.append(Notice(claimant.pod, "Preempting", text))
    kind, awaits = ReservationKind.PREEMPTION, {m for group in found.groups for m in group.members}
    return Reservation(
        entry.key, entry.as_owner, kind, found.plan, awaits, ends_at=ends + STUCK_MARGIN
    )


def mark_victims(state: ClusterState) -> None:
    """Marks the next few victims. Any that has ended since it was chosen is left out."""
    allowance = _MARKED_AT_ONCE
    while state.pending_evictions and allowance:
        groups, why, at, claimant, cause, cap, force, policy = state.pending_evictions[0]
        some, groups[:allowance] = groups[:allowance], []
        for group in some:
            going = [member for member in group if member.node]
            suspends = any(member.runs for member in going)
            eviction.evict(
                state,
                going,
                cause,
                why,
                at,
                claimant,
                may_suspend=suspends,
                max_grace=cap,
                force=force,
                policy=policy,
            )
        allowance -= len(some)
        if not groups:
            state.pending_evictions.popleft()
