"""Quota arithmetic on the tree of cohorts: what is used, available and borrowed, as in Kueue.

Each function reads usage through a `Used`, so the same code serves the ledger and any what-if.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

from extender.planner.cache.charges import Usage
from extender.planner.cache.cohort_tree import Account, CohortTree, TreeNode
from extender.planner.model.objects import Pod
from profiles.policy import Queue, QuotaKey

Used: TypeAlias = Callable[[Account], int]
Changes: TypeAlias = Iterable[tuple[QuotaKey, int]]

ANY_HEIGHT = 99
"""A height above that of any tree, for a search that may borrow from anywhere."""

_LEAST_WEIGHT = 1e-9
"""It stands for a weight of 0, so that such borrowers are still ordered among themselves."""


class Overlay:
    """Usage with some changes on top. A cohort uses what its members use above what they keep."""

    __slots__ = ("_base", "_more", "_tree")

    def __init__(self, tree: CohortTree, base: Used, changes: Changes = ()) -> None:
        self._tree, self._base = tree, base
        self._more: dict[Account, int] = {}
        self.add(changes)

    def used(self, account: Account) -> int:
        return self._base(account) + self._more.get(account, 0)

    def add(self, changes: Changes, sign: int = 1) -> None:
        accounts, more = self._tree.accounts, self._more
        for key, change in changes:
            account, amount = accounts.get(key), sign * change
            while account and amount:
                own = amount
                if account.kept:
                    amount = _passed_up(account, self.used(account), own)
                more[account] = more.get(account, 0) + own
                account = account.parent

    def plus(self, changes: Changes) -> "Overlay":
        """Returns a copy with further changes."""
        copy = Overlay(self._tree, self._base)
        copy._more = self._more.copy()
        copy.add(changes)
        return copy


class Ledger:
    """The usage of every quota key by the pods that are bound or admitted."""

    def __init__(self, tree: CohortTree) -> None:
        self.usage: dict[QuotaKey, int] = {}
        """It has no zeros. A quota may shrink below it."""
        self.changes = 0
        self.set_tree(tree)

    def set_tree(self, tree: CohortTree) -> None:
        self._totals = Overlay(tree, nothing, self.usage.items())
        self.used: Used = self._totals.used
        self.changes += 1

    def add(self, charges: Usage, sign: int = 1) -> None:
        self._totals.add(charges, sign)
        self.changes += 1
        for key, amount in charges:
            self.usage[key] = self.usage.get(key, 0) + sign * amount
            if not self.usage[key]:
                del self.usage[key]


class Need(NamedTuple):
    """What some pods ask of one resource, before their flavors are chosen."""

    resource: str
    amount: int
    flavors: tuple[str, ...]
    """The flavors on which their queue has a limit on it."""
    is_limited: bool
    """That is all of its flavors."""

    def accounts(self, node: TreeNode) -> list[Account]:
        return [node.accounts[flavor, self.resource] for flavor in self.flavors]

    def headroom(self, node: TreeNode, used: Used) -> float:
        """Returns the most of it that a node on the queue's path has without borrowing."""
        free = sum(max(account.quota - used(account), 0) for account in self.accounts(node))
        return free if self.is_limited else math.inf


def nothing(_: Account) -> int:
    return 0


def available(account: Account, used: Used) -> float:
    """Returns how much more can be used. It may be negative if a limit has shrunk."""
    use = used(account)
    if account.parent is None:
        return min(max(account.quota - use, 0), account.ceiling - use)
    shared = max(available(account.parent, used), 0)
    return min(max(account.kept - use, 0) + shared, account.ceiling - use)


def borrowed(account: Account, used: Used) -> int:
    return max(used(account) - account.quota, 0)


def borrowed_by(node: TreeNode, used: Used) -> dict[str, int]:
    """Returns what a node borrows of each resource, over all flavors."""
    amounts: dict[str, int] = {}
    for account in node.accounts.values():
        if (over := used(account) - account.quota) > 0:
            amounts[account.resource] = amounts.get(account.resource, 0) + over
    return amounts


def height(tree: CohortTree, charges: Changes, used: Used) -> int:
    """Returns how far away new charges would borrow, or 0 if they stay within their queue's quota.

    That is the height of the nearest cohort whose own quota has room for them, or else the root's.
    """
    wanted = [(account, need) for key, need in charges if (account := tree.accounts.get(key))]
    if not wanted:
        return 0
    for node in wanted[0][0].node.path:
        if all(not need or used(account) + need <= account.quota for account, need in wanted):
            return node.height
        wanted = [(a.parent, _passed_up(a, used(a), need)) for a, need in wanted if a.parent]
    return max(node.height, 1)


def share_of(node: TreeNode, amounts: Iterable[tuple[str, float]]) -> float:
    """Returns the dominant share: the largest fraction that these are of what can be lent to it."""
    return max((amount / max(node.lendable.get(r, 0), 1) for r, amount in amounts), default=0)


def weighted(share: float, weight: float) -> float:
    return share / max(weight, _LEAST_WEIGHT)


def share(node: TreeNode, used: Used) -> float:
    """Returns Kueue's weighted share: the dominant share that a node borrows, over its weight."""
    return weighted(share_of(node, borrowed_by(node, used).items()), node.weight)


def share_with(node: TreeNode, needs: Iterable[Need], used: Used) -> float:
    """Returns the least weighted share that a node could have with this more, on any flavors."""
    amounts: dict[str, float] = dict(borrowed_by(node, used))
    for need in needs:
        more = max(need.amount - need.headroom(node, used), 0)
        amounts[need.resource] = amounts.get(need.resource, 0) + more
    return weighted(share_of(node, amounts.items()), node.weight)


def needs_of(queue: Queue, pods: Iterable[Pod]) -> list[Need]:
    shapes, needs = Counter(pod.shape.charged for pod in pods), []
    for group in queue.groups:
        for resource in group.resources:
            if amount := sum(resource.read(charged) * count for charged, count in shapes.items()):
                own = tuple(
                    f.name for f in group.flavors if (f.name, resource.name) in group.quotas
                )
                needs.append(Need(resource.name, amount, own, len(own) == len(group.flavors)))
    return needs


def _passed_up(account: Account, use: int, amount: int) -> int:
    """Returns by how much the parent's use changes when this account's does."""
    if not (kept := account.kept):
        return amount
    return max(use + amount - kept, 0) - max(use - kept, 0)
