"""The tree of cohorts and queues, with the quotas that follow from it, as Kueue defines them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from profiles.organisation import Budget, CohortQuota
from profiles.policy import NO_QUEUE, Flavor, Policy, Queue, Quota, QuotaKey, ResourceGroup
from profiles.resources import QuotaResource

_NONE = Quota(0, 0, math.inf)


@dataclass(slots=True, eq=False)
class Account:
    """One flavor and resource of a queue or a cohort, with its limits in scheduler units."""

    node: TreeNode
    flavor: str
    resource: str
    quota: int = 0
    """What it can use without borrowing: its nominal quota, and what its members lend."""
    kept: int = 0
    """The part of the quota that it never lends."""
    ceiling: float = math.inf
    """The quota and the borrowing limit together."""
    parent: Account | None = None
    pool: Account = field(init=False)
    """The root's account. The accounts of one pool bear on each other, and no others do."""
    number: int = 0
    """For a queue's account, its place in the configuration."""

    @property
    def most(self) -> float:
        """What it could have if the whole tree were idle."""
        return min(self.kept + self.parent.most, self.ceiling) if self.parent else self.quota


@dataclass(slots=True, eq=False)
class TreeNode:
    """A cohort, or a queue, which is a leaf. A queue with no cohort is a tree by itself."""

    name: str
    weight: float
    budget: Budget | None
    queue: Queue | None = None
    parent: TreeNode | None = None
    children: list[TreeNode] = field(default_factory=list)
    accounts: dict[tuple[str, str], Account] = field(default_factory=dict)
    """By flavor and resource. A queue has none for what it has no limit on."""
    path: tuple[TreeNode, ...] = ()
    """Itself, and each cohort above it up to the root."""
    height: int = 0
    """The distance to its furthest leaf. A plan's height says how far away it borrows."""
    lendable: dict[str, float] = field(default_factory=dict)
    """By resource, what its parent could give it if the whole tree were idle."""

    @property
    def root(self) -> TreeNode:
        return self.path[-1]

    @property
    def kind(self) -> str:
        return "queue" if self.queue else "cohort"

    def leaves(self) -> Iterator[TreeNode]:
        if self.queue:
            yield self
        for child in self.children:
            yield from child.leaves()

    def below(self, other: TreeNode) -> tuple[TreeNode, ...]:
        """Returns the part of its path that is not on the path of another node."""
        return tuple(node for node in self.path if node not in other.path)


class CohortTree:
    """All the trees of one configuration. It holds no usage."""

    def __init__(self, policy: Policy) -> None:
        self._cohort_of = policy.cohort_of
        self.cohorts = {n: TreeNode(n, c.weight, c.budget) for n, c in policy.cohorts.items()}
        self.queues: dict[str, TreeNode] = {}
        """Each cohort has one more than it is given, for its orphans."""
        self.accounts: dict[QuotaKey, Account] = {}
        """Those of the queues."""
        for name, cohort in policy.cohorts.items():
            self._link(self.cohorts[name], cohort.parent)
        for queue in policy.queues.values():
            self._add_queue(queue)
        for root in [node for node in self.cohorts.values() if node.parent is None]:
            self._add_orphanages(root, _borrowable(root))
        # Without the tree's keys, a queue's share is of the flavors that it lists.
        all_flavors = policy.orders_by_share
        for node in (*self.cohorts.values(), *self.queues.values()):
            if node.parent is None:
                _add_up(node, policy, ())
                _hand_down(node, all_flavors=all_flavors)
        self.has_budgets = any(n.budget for n in (*self.cohorts.values(), *self.queues.values()))

    def node(self, queue: str | None) -> TreeNode:
        """Returns a queue's node. Work of no queue shares one that has no limits."""
        return self.queues.get(queue or "", _UNQUEUED)

    def nominal(self, key: QuotaKey) -> int | None:
        """Returns the amount that can be used without borrowing, or None if there is no limit."""
        return account.quota if (account := self.accounts.get(key)) else None

    def pool(self, key: QuotaKey) -> Account | QuotaKey:
        """Returns a value that is equal for the keys whose usage bears on each other."""
        return account.pool if (account := self.accounts.get(key)) else key

    def orphanage(self, queue: str) -> Queue | None:
        """Returns the queue, with no quota of its own, for this queue's work that none covers."""
        cohort = self.cohorts.get(self._cohort_of.get(queue) or "")
        return cohort.children[-1].queue if cohort else None

    def above(self, queue: str | None) -> tuple[TreeNode, ...]:
        """Returns the path of a queue, or of the cohort that a former queue was in."""
        cohort = self.cohorts.get(self._cohort_of.get(queue or "") or "")
        return self.queues.get(queue or "", cohort or _UNQUEUED).path

    def _link(self, node: TreeNode, parent: str | None) -> None:
        if parent:
            node.parent = self.cohorts[parent]
            node.parent.children.append(node)

    def _add_queue(self, queue: Queue) -> None:
        node = self.queues[queue.name] = TreeNode(queue.name, queue.weight, queue.budget, queue)
        self._link(node, queue.cohort)
        for group in queue.groups:
            for key, (nominal, lendable, ceiling) in group.quotas.items():
                account = Account(node, *key, nominal, max(nominal - lendable, 0), ceiling)
                account.number = len(self.accounts)
                node.accounts[key] = self.accounts[QuotaKey(queue.name, *key)] = account

    def _add_orphanages(self, cohort: TreeNode, groups: tuple[ResourceGroup, ...]) -> None:
        for child in cohort.children:
            if child.queue is None:
                self._add_orphanages(child, groups)
        name = f"(orphans of {cohort.name})"
        self._add_queue(dataclasses.replace(NO_QUEUE, name=name, groups=groups, cohort=cohort.name))


_UNQUEUED = TreeNode("", 1, None, NO_QUEUE)
_UNQUEUED.path = (_UNQUEUED,)


def _borrowable(root: TreeNode) -> tuple[ResourceGroup, ...]:
    """Returns resource groups with a quota of 0 of whatever the tree's queues have a quota of."""
    flavors: dict[QuotaResource, dict[Flavor, None]] = {}
    for group in (group for leaf in root.leaves() if leaf.queue for group in leaf.queue.groups):
        for resource in group.resources:
            for flavor in group.flavors:
                if (flavor.name, resource.name) in group.quotas:
                    flavors.setdefault(resource, {})[flavor] = None
    return tuple(
        ResourceGroup((resource,), tuple(own), {(f.name, resource.name): _NONE for f in own})
        for resource, own in flavors.items()
    )


def _add_up(node: TreeNode, policy: Policy, above: tuple[TreeNode, ...]) -> None:
    """Gives each cohort its accounts, from the leaves up."""
    node.path = (node, *above)
    if node.queue:
        return
    own = policy.cohorts[node.name].quotas
    node.accounts = {key: Account(node, *key, quota.nominal) for key, quota in own.items()}
    for child in node.children:
        _add_up(child, policy, node.path)
        node.height = max(node.height, child.height + 1)
        for key, account in child.accounts.items():
            account.parent = node.accounts.setdefault(key, Account(node, *key))
            account.parent.quota += account.quota - account.kept
    for key, account in node.accounts.items():
        _, lending_limit, borrowing_limit = own.get(key, CohortQuota())
        account.kept = int(max(account.quota - lending_limit, 0))
        account.ceiling = account.quota + borrowing_limit


def _hand_down(node: TreeNode, *, all_flavors: bool) -> None:
    """Tells each node of its pools, and of what it could be lent, from the root down."""
    for account in node.accounts.values():
        account.pool = account.parent.pool if account.parent else account
    nearest = {key: each for above in node.path[::-1] for key, each in above.accounts.items()}
    offers = {key: account.most for key, account in nearest.items()} if node.children else {}
    for child in node.children:
        for key, most in offers.items():
            if all_flavors or key in child.accounts:
                child.lendable[key[1]] = child.lendable.get(key[1], 0) + most
        _hand_down(child, all_flavors=all_flavors)
