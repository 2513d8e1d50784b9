"""How much of each queue's quota others borrow, and who they are.

Borrowed quota has no one lender. So what a cohort's members borrow is put down to its unused
quota, and to that of its other members, in proportion.
"""

from typing import NamedTuple

from extender.planner.cache import quota
from extender.planner.cache.cohort_tree import Account, TreeNode
from extender.planner.cache.state import ClusterState
from extender.planner.slicing import Sliced

_MAX_NAMED = 10


class Loan(NamedTuple):
    """The part of an account's quota that others use."""

    amount: float = 0
    borrowers: tuple[str, ...] = ()
    """The queues and cohorts beside it, or beside a cohort above it, that borrow."""


def of(state: ClusterState) -> Sliced[dict[Account, Loan]]:
    loans: dict[Account, Loan] = {}
    todo = [node for node in state.tree.cohorts.values() if node.parent is None]
    while todo:
        cohort = todo.pop()
        todo += [child for child in cohort.children if child.children]
        for key in cohort.accounts:
            loans |= _shared_out(state, cohort, key, loans.get(cohort.accounts[key], Loan()))
            yield
    return loans


def _shared_out(
    state: ClusterState, cohort: TreeNode, key: tuple[str, str], outside: Loan
) -> dict[Account, Loan]:
    used, whole = state.ledger.used, cohort.accounts[key]
    members = [child.accounts[key] for child in cohort.children if key in child.accounts]
    borrowed = {each: amount for each in members if (amount := quota.borrowed(each, used))}
    spare = {each: max(each.quota - max(used(each), each.kept), 0) for each in members}
    supply = whole.quota - sum(each.quota - each.kept for each in members) + sum(spare.values())
    taken = min(sum(borrowed.values()) + outside.amount, supply)
    names = (*(each.node.name for each in borrowed), *outside.borrowers)[:_MAX_NAMED]
    return {each: Loan(taken * n / supply, names) for each, n in spare.items() if n and taken}
