"""Which other queues one preemptor may take from, by where they stand in the tree of cohorts.

A victim must borrow at every level from its queue up to the cohort that it shares with the
preemptor. So a department that keeps within its quota is safe from outsiders, whichever of its
queues uses that quota.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from extender.planner.cache import quota
from extender.planner.cache.charges import Usage
from extender.planner.cache.cohort_tree import Account, TreeNode
from extender.planner.cache.quota import ANY_HEIGHT, Overlay, Used
from extender.planner.fit.view import ClusterView
from extender.planner.model.objects import Pod
from profiles.policy import Queue, QuotaKey

WITHIN = "within_resource_queue"
RECLAIM = "reclaim_within_cohort"
BORROW = "borrow_within_cohort"
FAIR = "fair_sharing"
NOT_READY = "readyTimeoutSeconds"


class Ground(NamedTuple):
    """A ground for taking from other queues."""

    policy: str
    height: int = ANY_HEIGHT
    """How far away the preemptor may borrow. It reclaims only from beyond that cohort."""


class Borrowers:
    """The tree as one preemptor sees it, once the pods that are leaving have left."""

    def __init__(self, after: ClusterView, queue: Queue, pods: Sequence[Pod]) -> None:
        self._after, self._queue, self._pods = after, queue, pods
        self._state = after.state
        self._own = self._state.tree.node(queue.name)

    @cached_property
    def _needs(self) -> list[quota.Need]:
        return quota.needs_of(self._queue, self._pods)

    @cached_property
    def contested(self) -> set[tuple[str, str]]:
        """The flavors and resources that decide who borrows: on each flavor, those that are short.

        Where no quota is short, room is, and every resource that the preemptor needs counts.
        """
        contested = set()
        needs = {need.resource: need for need in self._needs}
        for group in self._queue.groups:
            wanted = [needs[each.name] for each in group.resources if each.name in needs]
            for name in (flavor.name for flavor in group.flavors):
                amounts = {
                    QuotaKey(self._queue.name, name, need.resource): need.amount
                    for need in wanted
                    if name in need.flavors
                }
                short = [key for key, n in amounts.items() if self._after.available(key) < n]
                contested |= {key.flavor_resource for key in short or amounts}
        return contested

    def grounds(self) -> list[Ground]:
        """Returns the grounds to try, in order: its own quota, its cohorts', and then borrowing."""
        fair, prunes = self._state.shares.fair, self._state.policy.orders_by_share
        nodes = self._own.path[:-1] if self._queue.reclaims else ()
        reclaims = [Ground(RECLAIM, n.height) for n in nodes if not prunes or self._could_own(n)]
        return [*reclaims, Ground(FAIR if fair and fair.preempts else BORROW)]

    def queues(self, ground: Ground) -> list[TreeNode]:
        """Returns the queues that may be taken from on this ground."""
        if setting(self._queue, ground.policy) == "never":
            return []
        found: list[TreeNode] = []
        shares = self._state.shares
        for own, cohort in itertools.pairwise(self._own.path):
            if ground.policy == RECLAIM and own.height < ground.height:
                continue
            others = [child for child in cohort.children if child is not own]
            if ground.policy == FAIR:
                least = quota.share_with(own, self._needs, self._after.used)
                others = [o for o in others if shares.is_above(o, shares.share(o), own, least)]
                # A side may be ahead only by pods that are already leaving.
                others = [o for o in others if self.is_fairer(o, self.without(), None)]
            for other in others:
                found += self._borrowing_under(other, self.contested)
        return found

    def without(self, taken: Counter[QuotaKey] | None = None) -> Overlay:
        """Returns the usage that is left once some victims have gone too."""
        left = Overlay(self._state.tree, self._after.used)
        left.add((taken or {}).items(), -1)
        return left

    def path(self, key: QuotaKey) -> list[Account]:
        """Returns the accounts from a victim's up to the cohort that it shares, without that."""
        account, path = self._state.tree.accounts.get(key), []
        while account and account.node not in self._own.path:
            path.append(account)
            account = account.parent
        return path if account else []

    def borrows(self, key: QuotaKey, used: Used) -> bool:
        path = self.path(key)
        return bool(path) and all(used(account) > account.quota for account in path)

    def would_fit_again(self, charges: dict[QuotaKey, int], used: Used) -> bool:
        """Returns whether a victim would be within a quota on its side, were it put back."""
        levels = zip(*map(self.path, charges), strict=False)
        return not charges or any(
            all(used(a) + n <= a.quota for a, n in zip(level, charges.values(), strict=True))
            for level in levels
        )

    def side(self, queue: TreeNode) -> TreeNode:
        """Returns the highest node that has another queue under it, and not the preemptor's."""
        return next(node for node in queue.path if node.parent in self._own.path)

    def is_fairer(self, side: TreeNode, left: Overlay, wanted: Usage | None) -> bool:
        """Returns whether a victim's side has a higher share than the preemptor's would have."""
        own = self._own.below(side)[-1]
        if wanted is None:
            share = quota.share_with(own, self._needs, left.used)
        else:
            share = quota.share(own, Overlay(self._state.tree, left.used, wanted).used)
        return self._state.shares.is_above(side, quota.share(side, left.used), own, share)

    def could_own_at(self, height: int) -> bool:
        return any(self._could_own(node) for node in self._own.path if node.height <= height)

    def _could_own(self, node: TreeNode) -> bool:
        """Returns whether the node's quota might cover the preemptor, if outsiders left."""
        used = self._after.used
        if self._queue.preempts_own:
            own = self._own.accounts
            used = self.without(
                Counter({QuotaKey(self._queue.name, *key): used(own[key]) for key in own})
            ).used
        return all(need.amount <= need.headroom(node, used) for need in self._needs)

    def _borrowing_under(
        self, node: TreeNode, keys: Iterable[tuple[str, str]]
    ) -> Iterator[TreeNode]:
        accounts = ((key, node.accounts.get(key)) for key in keys)
        if over := [key for key, each in accounts if each and self._after.used(each) > each.quota]:
            if node.queue:
                yield node
            for child in node.children:
                yield from self._borrowing_under(child, over)


def setting(queue: Queue, policy: str) -> str:
    """Returns a queue's setting for a policy. Fair sharing takes what the queue could reclaim."""
    value: str = getattr(queue.preemption, RECLAIM if policy == FAIR else policy)
    return value
