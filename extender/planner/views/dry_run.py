"""A second planner on a copy of the state, for asking what would happen."""

import copy
from collections.abc import Callable
from dataclasses import replace

from extender.planner.cache.actions import Remove
from extender.planner.cache.state import Books
from extender.planner.cache.workload import Member, Workload
from extender.planner.fit.minimal_set import Sliced
from extender.planner.model.assignment import Hold
from extender.planner.model.objects import Pod
from extender.planner.planner import Planner
from profiles.policy import Policy


def of(
    books: Books, policy: Policy, now: float, recast: Callable[[Pod], Pod] = lambda pod: pod
) -> Sliced[Planner]:
    """`recast` gives each pod as the copy is to see it. Pods that are starting count as bound."""
    planner = Planner(policy)
    planner.books.feuds = copy.deepcopy(books.feuds)
    planner.books.out_of_stock = books.out_of_stock.copy()
    planner.books.unpinned = books.unpinned.copy()
    planner.books.budgets = {namespace: known.copy() for namespace, known in books.budgets.items()}
    for room in list(books.fleet.rooms.values()):
        if room.node:
            planner.put_node(room.node, now)
        yield
    for member in list(books.members.values()):
        if member.pod.uid in books.members:
            planner.put_pod(_as_it_stands(member, recast(member.pod)), now)
        yield
    for key, twin in planner.books.workloads.items():
        if workload := books.workloads.get(key):
            _copy_past(workload, twin, planner.books)
        for member in twin.members.values():
            member.claim = member.pod.claim
        yield
    while planner.books.to_review:
        planner.step(now)
        yield
    # A change of configuration gives up every hold.
    for hold in books.holds.all if policy is books.policy else ():
        _copy_hold(hold, planner.books)
    return planner


def come_to_rest(planner: Planner, now: float) -> Sliced[list[Remove]]:
    """Returns whom it would take off their nodes."""
    while planner.step(now):
        yield
    return [decision for decision in planner.take_decisions() if isinstance(decision, Remove)]


def _as_it_stands(member: Member, pod: Pod) -> Pod:
    if member.slot and member.room:
        return pod._replace(node=member.room.name, record=member.admission)
    if member.evicting:
        return pod._replace(ending=True, gone_by=member.ends)
    return pod if pod.node else pod._replace(record=None, claim=member.claim)


def _copy_past(workload: Workload, twin: Workload, books: Books) -> None:
    twin.retry = copy.deepcopy(workload.retry)
    twin.finished, twin.had_submitter = workload.finished, workload.had_submitter
    twin.spared_until, twin.broken_since = workload.spared_until, workload.broken_since
    twin.lost = [replace(lost, workload=twin, request=None) for lost in workload.lost]
    twin.submitter = workload.submitter and replace(workload.submitter, workload=twin, request=None)
    if past := workload.patience:
        blockers = _twins(past.blockers, books)
        twin.patience = replace(past, blockers=blockers, immovable=past.immovable.copy())


def _copy_hold(hold: Hold, books: Books) -> None:
    workload = books.workloads.get(hold.request.workload.key)
    requests = workload.requests if workload else ()
    if request := next((each for each in requests if each.key == hold.request.key), None):
        members = dict(zip(request.key, request.members, strict=True))
        seats = [
            seat._replace(
                member=members[seat.member.pod.uid],
                room=seat.room and books.fleet.rooms.get(seat.room.name),
            )
            for seat in hold.plan.seats
        ]
        plan, awaits = hold.plan._replace(seats=seats), _twins(hold.awaits, books)
        books.holds.add(replace(hold, request=request, plan=plan, awaits=awaits))
        books.review(workload)


def _twins(members: set[Member], books: Books) -> set[Member]:
    return {twin for member in members if (twin := books.members.get(member.pod.uid))}
