"""A second planner on a copy of the state, for asking what would happen."""

import copy
from collections.abc import Callable

from extender.planner.clearing import Sliced
from extender.planner.decisions import Remove
from extender.planner.facts import Pod
from extender.planner.books import Books
from extender.planner.planner import Planner
from extender.planner.workload import Member, Patience
from profiles.policy import Policy


def of(
    books: Books, policy: Policy, now: float, recast: Callable[[Pod], Pod] = lambda pod: pod
) -> Sliced[Planner]:
    """`recast` gives each pod as the copy is to see it. Pods that are starting count as bound."""
    planner = Planner(policy)
    planner.books.feuds = copy.deepcopy(books.feuds)
    planner.books.out_of_stock = books.out_of_stock.copy()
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
            twin.retry = copy.deepcopy(workload.retry)
            twin.finished, twin.had_submitter = workload.finished, workload.had_submitter
            twin.spared_until = workload.spared_until
            if past := workload.patience:
                twin.patience = Patience(
                    set(), past.held_since, past.progress_at, past.stalls, set(past.immovable), past.resumes_at
                )
        for member in twin.members.values():
            member.claim = member.pod.claim
        yield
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
