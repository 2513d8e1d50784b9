"""Turns a choice of victims into the preemptor's claim, a hold on their room, and removals."""

from extender.planner.cache.actions import Notice, Rewrite
from extender.planner.cache.state import STUCK_MARGIN, Books, Doom
from extender.planner.cache.workload import Member, Request
from extender.planner.fit.minimal_set import Clearing
from extender.planner.lifecycle import eviction
from extender.planner.model.assignment import Cause, Hold
from extender.planner.model.records import Claim

_LOTS_AT_ONCE = 500
"""These take about two milliseconds."""


def stake(books: Books, request: Request, found: Clearing, now: float) -> Hold:
    """The caller puts the hold in force."""
    claimant = next(member for member in request.members if not member.expected)
    runs = dict.fromkeys(claimant.claim.gangs if claimant.claim else ())
    sides: set[tuple[str, int]] = set()
    awaits: set[Member] = set()
    by_policy: dict[str, dict[object, list[Member]]] = {}
    count, ends = 0, 0.0
    for members, policy, is_whole in found.units:
        awaits.update(members)
        first = members[0]
        if not policy:
            ends = max(ends, first.ends)
            continue
        if is_whole and len(members) > 1 and first.admission:
            runs[first.admission.run] = None
        for member in members:
            count, ends = count + 1, max(ends, now + member.pod.grace)
            if member.workload and (standing := member.workload.standing):
                sides.add(standing[:2])
        # An owner's pods are removed together, so that it is suspended if all of them go.
        lots = by_policy.setdefault(policy, {})
        lots.setdefault(first.pod.suspendable or members, []).extend(members)

    claimant.claim = Claim(round(now, 3), gangs=tuple(runs))
    books.decisions.append(Rewrite(claimant))
    who = f"{request.workload.key} (queue {request.queue}, priority {request.priority})"
    for policy, lots in by_policy.items():
        why = f"preempted by {who} under {policy}"
        books.doomed.append(Doom(list(lots.values()), why, now, claimant))
    mark_victims(books)
    if count:
        request.workload.preempted_for = found.plan.option
        books.feuds.note((request.queue, request.priority), sides, borrows=found.plan.borrows)
        books.decisions.append(Notice(claimant, "Preempting", f"{count} pods make way for it"))
    return Hold(request, Cause.PREEMPTION, found.plan, awaits, (ends or now) + STUCK_MARGIN)


def mark_victims(books: Books) -> None:
    """The next few of them. Any that has ended by itself since it was chosen is left out."""
    allowance = _LOTS_AT_ONCE
    while books.doomed and allowance:
        lots, why, at, claimant = books.doomed[0]
        some, lots[:allowance] = lots[:allowance], []
        for lot in some:
            going = [member for member in lot if member.room and member.runs]
            eviction.remove(books, going, eviction.PREEMPTED, why, at, claimant)
        allowance -= len(some)
        if not lots:
            books.doomed.popleft()
