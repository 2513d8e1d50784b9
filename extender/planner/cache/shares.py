"""Where each queue, cohort and user stands in the order of waiting work.

Under fair sharing, past use is sampled now and then, and present use is read after each change.
Between two such moments the order is fixed.
"""

from collections.abc import Container, Mapping
from typing import Any, TypeAlias

from extender.planner.cache import quota
from extender.planner.cache.cohort_tree import CohortTree, TreeNode
from extender.planner.cache.quota import Ledger
from extender.planner.cache.use import Use
from extender.planner.model import ordering
from extender.planner.model.ordering import QueueOrder, Rank
from profiles import times
from profiles.policy import Policy

SortKey: TypeAlias = tuple[Any, ...]

_LONGEST_SAMPLE = 300
"""Seconds. A shorter half-life is sampled ten times in its length, but not twice in a second."""
_HORIZON = times.HOUR
"""What a user has now counts as if it had run this much longer, or one user would get all of a
burst before any of it showed as use."""


class Shares:
    """The ranks under one configuration. Each is worked out when it is first asked for."""

    def __init__(self, policy: Policy, tree: CohortTree, ledger: Ledger, use: Use) -> None:
        self._tree, self._ledger, self._use = tree, ledger, use
        self.fair = policy.fair_sharing
        self.sampled_at = self.next_sample = 0.0
        self._capacity: Mapping[str, int] = {}
        self._waiting: Container[TreeNode] = ()
        self._ranks: dict[TreeNode, Rank] = {}
        self._shares: dict[TreeNode, float] = {}
        self._pasts: dict[TreeNode, float] = {}
        self._rivals: dict[TreeNode, float] = {}
        """By cohort, the sum of the weights of its members that have work waiting."""
        self._users: dict[tuple[str, str], float] = {}

    def sample(self, now: float, capacity: Mapping[str, int], waiting: set[TreeNode]) -> None:
        """Reads past use afresh. `waiting` has the nodes with work waiting in or under them."""
        self.sampled_at, self._capacity, self._waiting = now, dict(capacity), waiting
        self.next_sample = now + min(max(self._use.half_life / 10, 1), _LONGEST_SAMPLE)
        for cached in (self._ranks, self._shares, self._pasts, self._rivals, self._users):
            cached.clear()

    def note_capacity(self, capacity: Mapping[str, int]) -> None:
        """Brings the next sample forward if the cluster has grown or shrunk by a tenth."""
        if any(abs(now - self._capacity.get(r, 0)) * 10 > now for r, now in capacity.items()):
            self.next_sample = 0

    def note_node(self, node: TreeNode, now: float) -> None:
        """Notes that a node's usage may have changed."""
        self._ranks.pop(node, None)
        amounts = quota.borrowed_by(node, self._ledger.used)
        self._shares[node] = quota.weighted(quota.share_of(node, amounts.items()), node.weight)
        self._use.note_borrowing(node, amounts, now)

    def note_user(self, queue: str, user: str) -> None:
        self._users.pop((queue, user), None)

    def order(self, queue: str, user: str, order: QueueOrder, *, borrowing: bool) -> SortKey:
        """Returns the sort key of waiting work, among work that borrows from equally far away."""
        path = self._tree.node(queue).path[-2::-1] if borrowing else ()
        if self.fair:
            return ordering.fair_order(
                order, tuple(map(self.rank, path)), self.of_user(queue, user)
            )
        if not borrowing:
            return order
        return ordering.borrower_order(order, [quota.share(n, self._ledger.used) for n in path])

    def share(self, node: TreeNode) -> float:
        """Returns a node's share by its given weight. It is kept true only under fair sharing."""
        if (share := self._shares.get(node)) is None:
            share = self._shares[node] = quota.share(node, self._ledger.used)
        return share

    def rank(self, node: TreeNode) -> Rank:
        if (rank := self._ranks.get(node)) is None:
            share = quota.weighted(self.share(node), self.credit(node))
            past = quota.weighted(self.past(node), node.weight)
            rank = self._ranks[node] = Rank(share, not node.weight, past)
        return rank

    def past(self, node: TreeNode) -> float:
        """Returns what a node has lately borrowed, as a fraction of what it could be lent."""
        if (past := self._pasts.get(node)) is None:
            tally = self._use.borrowing.get((node.kind, node.name)) if self._use.half_life else None
            mean = tally.mean_at(self.sampled_at, self._use.half_life) if tally else {}
            past = self._pasts[node] = quota.share_of(node, mean.items())
        return past

    def credit(self, node: TreeNode) -> float:
        """Returns the factor by which past use changes a node's weight, from 2 down to 0.

        As in KAI, a weight w that is a fraction of its rivals' becomes w + (w - past use).
        """
        if not (past := self.past(node)) or node.parent is None:
            return 2
        if (rivals := self._rivals.get(node.parent)) is None:
            waiting = (child for child in node.parent.children if child in self._waiting)
            rivals = self._rivals[node.parent] = sum(child.weight for child in waiting)
        rivals += 0 if node in self._waiting else node.weight
        return max(2 - quota.weighted(past, node.weight) * rivals, 0)

    def of_user(self, queue: str, user: str) -> float:
        """Returns a user's recent use of a queue, as a dominant share of the cluster."""
        if (found := self._users.get(key := (queue, user))) is None:
            half_life, tally = self._use.half_life, self._use.users.get(key)
            mean = tally.mean_at(self.sampled_at, half_life) if tally and half_life else {}
            current = self._use.current.get(key, {})
            ahead = 1 - 0.5 ** min(_HORIZON / half_life, 1) if half_life else 1
            found = self._users[key] = max(
                (
                    (mean.get(name, 0) + ahead * current.get(name, 0)) / whole
                    for name, whole in self._capacity.items()
                    if whole and name != "pods"
                ),
                default=0,
            )
        return found
