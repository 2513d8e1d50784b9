"""Where each queue, cohort and user stands in the order of waiting work.

Under fair sharing, past use is sampled now and then, and present use is read after each change.
Between two such moments the order is fixed.
"""

from collections import Counter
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
_K = 16
"""How strongly past use counts, as KAI's kValue. A team whose jobs fit into gaps stays ahead by an
amount that falls with it: in the benchmark `shares`, by twice as much at 8, at the same use."""
_TOLERANCE = 1 + 1e-9
"""Shares that are equal but for rounding count as equal."""
_HORIZON = times.HOUR
"""What a user has now counts as if it had run this much longer, or one user would get all of a
burst before any of it showed as use."""


class Shares:
    """The ranks under one configuration. Each is worked out when it is first asked for."""

    def __init__(self, policy: Policy, tree: CohortTree, ledger: Ledger, use: Use) -> None:
        self._tree, self._ledger, self._use = tree, ledger, use
        self.fair, self._is_kept = policy.fair_sharing, policy.orders_by_share
        self.sampled_at = self.next_sample = 0.0
        self._capacity: Mapping[str, int] = {}
        self._waiting: Container[TreeNode] = ()
        self._ranks: dict[TreeNode, Rank] = {}
        self._shares: dict[TreeNode, float] = {}
        self._pasts: dict[TreeNode, float] = {}
        self._rivals: dict[TreeNode, tuple[float, float]] = {}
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
        if self.fair:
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
        return ordering.borrower_order(order, list(map(self.rank, path)))

    def share(self, node: TreeNode) -> float:
        """Returns a node's share by the weight that it is given."""
        if not self._is_kept:
            return quota.share(node, self._ledger.used)
        if (share := self._shares.get(node)) is None:
            share = self._shares[node] = quota.share(node, self._ledger.used)
        return share

    def rank(self, node: TreeNode) -> Rank:
        if (rank := self._ranks.get(node)) is None or not self._is_kept:
            share = quota.weighted(self.share(node), self.credit(node))
            past = quota.weighted(self.past(node), node.weight)
            rank = self._ranks[node] = Rank(not node.weight, share, past)
        return rank

    def is_above(self, node: TreeNode, share: float, sibling: TreeNode, theirs: float) -> bool:
        """Returns whether a node with this share is far enough ahead to be preempted for a sibling.

        It must be ahead both by the given weights and by those that past use has changed. The first
        do not change with time, which is why such preemption comes to an end.
        """
        return share > theirs * _TOLERANCE and (
            quota.weighted(share, self.credit(node))
            > quota.weighted(theirs, self.credit(sibling)) * _TOLERANCE
        )

    def past(self, node: TreeNode) -> float:
        """Returns what a node has lately borrowed, as a fraction of what it could be lent."""
        if (past := self._pasts.get(node)) is None:
            tally = self._use.borrowing.get((node.kind, node.name)) if self._use.half_life else None
            mean = tally.mean_at(self.sampled_at, self._use.half_life) if tally else {}
            past = self._pasts[node] = quota.share_of(node, mean.items())
        return past

    def credit(self, node: TreeNode) -> float:
        """Returns the factor by which past use changes a node's weight.

        As in KAI, a weight w becomes w + k (w - u), where w is its fraction of its rivals' weights
        and u its fraction of what their cohort had to give. If they left some of that unused, the
        second w shrinks with it, so that an idle past favours nobody.
        """
        if node.parent is None or not (self.fair and self.fair.half_life and node.weight):
            return 1
        weight, past = self._with_rivals(node)
        if not past:
            return 1
        ahead = self.past(node) * weight / node.weight - past
        return max(1 - _K * ahead / max(past, self._to_give(node.parent)), 0)

    def _with_rivals(self, node: TreeNode) -> tuple[float, float]:
        """Returns the weight and the past use of a node and its waiting siblings together."""
        assert node.parent is not None
        if (sums := self._rivals.get(node.parent)) is None:
            waiting = [child for child in node.parent.children if child in self._waiting]
            sums = sum(each.weight for each in waiting), sum(map(self.past, waiting))
            self._rivals[node.parent] = sums
        return sums if node in self._waiting else (sums[0] + node.weight, sums[1] + self.past(node))

    def _to_give(self, cohort: TreeNode) -> float:
        """Returns the part of all that its members can be lent which a cohort can count on."""
        if cohort.parent is None:
            return 1
        quotas: Counter[str] = Counter()
        for account in cohort.accounts.values():
            quotas[account.resource] += account.quota
        own = min(quota.share_of(cohort.children[0], quotas.items()), 1)
        fraction = cohort.weight / (self._with_rivals(cohort)[0] or 1)
        return own + (1 - own) * fraction * self._to_give(cohort.parent)

    def of_user(self, queue: str, user: str) -> float:
        """Returns a user's recent use of a queue, as a dominant share of the cluster."""
        if not self.fair:
            return 0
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
