"""Shows an autoscaler the demand of a request that has quota and no room.

Gated pods are invisible to autoscalers. So its pods are released without an admission, with a
node selector that names the pool to grow, and filter refuses them until the whole request fits.
"""

import copy
import dataclasses

from extender.planner.cache.actions import Notice, Rewrite
from extender.planner.cache.state import Books
from extender.planner.cache.workload import Member, Request
from extender.planner.fit.assigner import Search, Terms
from extender.planner.fit.view import Outlook
from extender.planner.lifecycle import eviction
from extender.planner.model.assignment import Cause, Hold, Plan, flavors_of
from extender.planner.model.records import Claim
from profiles.refusal import quote


def claim_of(request: Request) -> Claim | None:
    return next((m.claim for m in request.members if m.claim and m.claim.scaling), None)


def flavors_to_ask(books: Books, request: Request, now: float) -> list[frozenset[str]]:
    """In order of preference, the sets of flavors that a search may count on to grow."""
    growing = books.policy.autoscaling if request.can_start else frozenset()
    if claim := claim_of(request):
        # A node selector cannot be taken back, so no other flavor can be steered to.
        own = growing.intersection(claim.scaling)
        return [own] if now < deadline(books, claim) else [frozenset(), own]
    owner = _replacer(request.members[0]) if growing else ""
    stocked = frozenset(f for f in growing if books.out_of_stock.get((owner, f), 0) <= now)
    return list(dict.fromkeys((stocked, growing)))


def deadline(books: Books, claim: Claim) -> float:
    flavors = filter(None, map(books.policy.flavors.get, claim.scaling))
    return claim.at + max(
        (f.autoscaling.timeout_seconds for f in flavors if f.autoscaling), default=0
    )


def hold_for(books: Books, request: Request, plan: Plan, now: float) -> Hold:
    before = claim_of(request)
    at = before.at if before else round(now, 3)
    for member, _, choice, *_ in plan.seats:
        flavors = flavors_of(choice)
        scaling = tuple(flavor.name for flavor in flavors if flavor.autoscaling)
        if scaling and not (member.expected or (member.claim and member.claim.scaling)):
            own = {requirement.key for requirement in member.pod.shape.needs.selector}
            added = {key for flavor in flavors for key in flavor.scale_selector} - own
            member.claim = Claim(at, scaling=scaling, selector=tuple(sorted(added)))
            books.decisions.append(Rewrite(member))
    claim = claim_of(request) or Claim(at)
    if before is None:
        books.decisions.append(Notice(request.members[0], "ScalingUp", reason(books, claim, now)))
    return Hold(request, Cause.SCALE_UP, plan, set(), deadline(books, claim))


def reason(books: Books, claim: Claim, now: float) -> str:
    names = " and ".join(map(quote, claim.scaling))
    if now < deadline(books, claim):
        return f"waits for an autoscaler to add nodes of flavor {names}"
    return (
        f"no nodes of flavor {names} came in time, and it still asks for them. "
        "Check the autoscaler, or create it again to try other flavors."
    )


def move_on(books: Books, request: Request, outlook: Outlook, now: float) -> bool:
    """Has a controller replace pods whose nodes did not come, if new ones could run elsewhere."""
    claim, pinned = claim_of(request), [member for member in request.members if member.claim]
    if claim is None or not all(map(_replacer, pinned)):
        return False
    fresh = dataclasses.replace(request, members=list(map(_as_created, request.members)))
    terms = Terms(scales=books.policy.autoscaling.difference(claim.scaling))
    if Search(fresh, outlook).run(terms) is None:
        return False
    books.out_of_stock = {key: until for key, until in books.out_of_stock.items() if until > now}
    until = now + deadline(books, claim) - claim.at + max(m.pod.grace for m in pinned)
    books.out_of_stock |= {(_replacer(m), name): until for m in pinned for name in claim.scaling}
    why = f"no nodes of flavor {' and '.join(map(quote, claim.scaling))} came in time"
    eviction.remove(books, pinned, eviction.NO_NODES, why, now)
    return True


def _as_created(member: Member) -> Member:
    pod, twin = member.pod, copy.copy(member)
    added = member.claim.selector if member.claim else ()
    needs = pod.shape.needs
    needs = needs._replace(selector=tuple(r for r in needs.selector if r.key not in added))
    twin.pod = pod._replace(shape=pod.shape._replace(needs=needs))
    return twin


def _replacer(member: Member) -> str:
    owner = member.pod.suspendable or member.pod.parent
    return owner.uid if owner else ""
