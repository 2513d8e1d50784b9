"""Shows an autoscaler the demand of a request that has quota and no room.

Gated pods are invisible to autoscalers. So its pods are released without an admission, with a
node selector that names the pool to grow, and filter refuses them until the whole request fits.
"""

import copy
import dataclasses

from extender.planner.cache.actions import Notice, SyncPod
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, QueueEntry
from extender.planner.fit.assigner import Assigner, FitOptions
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import eviction
from extender.planner.model.assignment import Plan, Reservation, ReservationKind, flavors_of
from extender.planner.model.records import Claim
from profiles.refusal import quote


def claim_of(entry: QueueEntry) -> Claim | None:
    return next((m.claim for m in entry.members if m.claim and m.claim.scaling), None)


def flavors_to_ask(state: ClusterState, entry: QueueEntry, now: float) -> list[frozenset[str]]:
    """In order of preference, the sets of flavors that a search may count on to grow."""
    growing = state.policy.autoscaling if entry.can_start else frozenset()
    if claim := claim_of(entry):
        # A node selector cannot be taken back, so no other flavor can be steered to.
        own = growing.intersection(claim.scaling)
        return [own] if now < deadline(state, claim) else [frozenset(), own]
    owner = _replacer(entry.members[0]) if growing else ""
    stocked = frozenset(f for f in growing if state.out_of_stock.get((owner, f), 0) <= now)
    return list(dict.fromkeys((stocked, growing)))


def deadline(state: ClusterState, claim: Claim) -> float:
    flavors = filter(None, map(state.policy.flavors.get, claim.scaling))
    return claim.at + max(
        (f.autoscaling.timeout_seconds for f in flavors if f.autoscaling), default=0
    )


def hold_for(state: ClusterState, entry: QueueEntry, plan: Plan, now: float) -> Reservation:
    before = claim_of(entry)
    at = before.at if before else round(now, 3)
    for member, _, choice, *_ in plan.assignments:
        flavors = flavors_of(choice)
        scaling = tuple(flavor.name for flavor in flavors if flavor.autoscaling)
        if scaling and not (member.expected or (member.claim and member.claim.scaling)):
            own = {requirement.key for requirement in member.pod.shape.needs.selector}
            added = {key for flavor in flavors for key in flavor.scale_selector} - own
            member.claim = Claim(at, scaling=scaling, selector=tuple(sorted(added)))
            state.actions.append(SyncPod(member))
    claim = claim_of(entry) or Claim(at)
    if before is None:
        state.actions.append(Notice(entry.members[0], "ScalingUp", reason(state, claim, now)))
    return Reservation(entry, ReservationKind.SCALE_UP, plan, set(), deadline(state, claim))


def reason(state: ClusterState, claim: Claim, now: float) -> str:
    names = " and ".join(map(quote, claim.scaling))
    if now < deadline(state, claim):
        return f"waits for an autoscaler to add nodes of flavor {names}"
    return (
        f"no nodes of flavor {names} came in time, and it still asks for them. "
        "Check the autoscaler, or create it again to try other flavors."
    )


def move_on(state: ClusterState, entry: QueueEntry, view: ClusterView, now: float) -> bool:
    """Has a controller replace pods whose nodes did not come, if new ones could run elsewhere."""
    claim, pinned = claim_of(entry), [member for member in entry.members if member.claim]
    if claim is None or not all(map(_replacer, pinned)):
        return False
    fresh = dataclasses.replace(entry, members=list(map(_as_created, entry.members)))
    options = FitOptions(scales=state.policy.autoscaling.difference(claim.scaling))
    if Assigner(fresh, view).run(options) is None:
        return False
    state.out_of_stock = {key: until for key, until in state.out_of_stock.items() if until > now}
    until = now + deadline(state, claim) - claim.at + max(m.pod.grace for m in pinned)
    state.out_of_stock |= {(_replacer(m), name): until for m in pinned for name in claim.scaling}
    why = f"no nodes of flavor {' and '.join(map(quote, claim.scaling))} came in time"
    eviction.remove(state, pinned, eviction.NO_NODES, why, now)
    return True


def _as_created(member: PodInfo) -> PodInfo:
    pod, twin = member.pod, copy.copy(member)
    added = member.claim.selector if member.claim else ()
    needs = pod.shape.needs
    needs = needs._replace(selector=tuple(r for r in needs.selector if r.key not in added))
    twin.pod = pod._replace(shape=pod.shape._replace(needs=needs))
    return twin


def _replacer(member: PodInfo) -> str:
    owner = member.pod.suspendable or member.pod.parent
    return owner.uid if owner else ""
