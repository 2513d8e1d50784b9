"""Shows an autoscaler the demand of an entry that has quota and no room.

Gated pods are invisible to autoscalers. So the pods are released without an admission, with a node
selector that names the pool to grow, and filter refuses them until the whole entry fits.
"""

import copy
import dataclasses

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import Plan, PodInfo, QueueEntry, Reservation, ReservationKind
from extender.planner.fit.assigner import Assigner, FitOptions
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import eviction
from extender.planner.model.actions import Cause, Notice, SyncPod
from extender.planner.model.assignment import flavors_of
from extender.planner.model.reasons import Code, Reason
from extender.planner.model.records import Claim
from profiles.refusal import quote


def claim_of(entry: QueueEntry) -> Claim | None:
    return next((m.claim for m in entry.members if m.claim and m.claim.scaling), None)


def flavors_to_ask(state: ClusterState, entry: QueueEntry, now: float) -> list[frozenset[str]]:
    """Returns, in order of preference, the sets of flavors that a search may count on to grow."""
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


def request(state: ClusterState, entry: QueueEntry, plan: Plan, now: float) -> Reservation:
    """Gives the pods their claims. Returns the reservation of their quota."""
    before = claim_of(entry)
    at = before.at if before else round(now, 3)
    for member, _, choice, *_ in plan.assignments:
        flavors = flavors_of(choice)
        scaling = tuple(flavor.name for flavor in flavors if flavor.autoscaling)
        if scaling and not (member.expected or (member.claim and member.claim.scaling)):
            own = {requirement.key for requirement in member.pod.shape.needs.selector}
            added = {key for flavor in flavors for key in flavor.scale_selector} - own
            member.claim = Claim(at, scaling=scaling, selector=tuple(sorted(added)))
            state.actions.append(SyncPod(member.pod.uid))
    claim = claim_of(entry) or Claim(at)
    if before is None:
        text = reason(state, claim, now).text
        state.actions.append(Notice(entry.members[0].pod, "ScalingUp", text))
    kind, ends_at = ReservationKind.SCALE_UP, deadline(state, claim)
    return Reservation(entry.key, entry.as_owner, kind, plan, ends_at=ends_at)


def reason(state: ClusterState, claim: Claim, now: float) -> Reason:
    code = Code.SCALING_UP if now < deadline(state, claim) else Code.SCALE_UP_LATE
    return code.reason(flavors=" and ".join(map(quote, claim.scaling)))


def has_other_flavor(state: ClusterState, entry: QueueEntry, view: ClusterView) -> bool:
    """Returns whether new pods could run elsewhere, and a controller would make them."""
    claim = claim_of(entry)
    if claim is None or not all(_replacer(member) for member in entry.members if member.claim):
        return False
    fresh = dataclasses.replace(entry, members=list(map(_as_created, entry.members)))
    options = FitOptions(scales=state.policy.autoscaling.difference(claim.scaling))
    return Assigner(fresh, view).run(options) is not None


def replace(state: ClusterState, entry: QueueEntry, now: float) -> None:
    """Evicts the pods whose nodes did not come, and keeps their successors off that flavor."""
    claim, steered = claim_of(entry), [member for member in entry.members if member.claim]
    assert claim is not None
    state.out_of_stock = {key: until for key, until in state.out_of_stock.items() if until > now}
    until = now + deadline(state, claim) - claim.at + max(m.pod.grace for m in steered)
    state.out_of_stock |= {(_replacer(m), name): until for m in steered for name in claim.scaling}
    why = f"no nodes of flavor {' and '.join(map(quote, claim.scaling))} came in time"
    eviction.evict(state, steered, Cause.NO_NODES, why, now)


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
