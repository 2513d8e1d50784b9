"""Keeps the fair order and its tournament up to date, before any scheduling cycle reads them."""

import math
from functools import partial

from extender.planner.cache import quota
from extender.planner.cache.cohort_tree import TreeNode
from extender.planner.cache.quota import Need, Overlay, Used
from extender.planner.cache.state import ClusterState
from extender.planner.cache.tournament import Standing, Tournament
from extender.planner.cache.workload import QueueEntry
from extender.planner.model.ordering import Tier
from profiles.policy import NO_QUEUE

_RERANKED_AT_ONCE = 100


def is_outdated(state: ClusterState, now: float) -> bool:
    tournament = state.queue.tournament
    if tournament is None:
        return False
    return bool(state.reranked) or tournament.is_unplayed or now >= next_sample(state)


def next_sample(state: ClusterState) -> float:
    """Returns when time alone changes the order. With nothing waiting, it never does."""
    tournament = state.queue.tournament
    return state.shares.next_sample if tournament and tournament.seats else math.inf


def update(state: ClusterState, now: float) -> None:
    """Does a few milliseconds of the work that `is_outdated` reports."""
    tournament = state.queue.tournament
    assert tournament is not None
    if state.reranked:
        _rerank(state, tournament, now)
    elif now >= next_sample(state):
        state.shares.sample(now, state.nodes.capacity, set(tournament.seats))
        tournament.note_all()
        state.queue.wake()
    else:
        after = Overlay(state.tree, state.ledger.used)
        after.add(state.leaving_usage.items(), -1)
        state.queue.play(
            partial(_standing, state, after.used if state.leaving else state.ledger.used)
        )


def _rerank(state: ClusterState, tournament: Tournament, now: float) -> None:
    nodes: dict[TreeNode, None] = {}
    for _ in range(min(len(state.reranked), _RERANKED_AT_ONCE)):
        (queue, user), _ = state.reranked.popitem()
        node = state.tree.node(queue)
        nodes |= dict.fromkeys(node.path[:-1])
        if user is not None:
            state.shares.note_user(queue, user)
            own = tournament.note_user(queue, user)
            # A user who has reached a limit is told so, even if others are ahead of them.
            state.queue.explain(own if node.queue and node.queue.user_limits else ())
    for node in nodes:
        state.shares.note_node(node, now)
    for node in nodes:
        tournament.note_node(node)


def _standing(
    state: ClusterState, after: Used, node: TreeNode, needs: list[Need], entry: QueueEntry
) -> Standing:
    """Returns what sets a demand at this node apart from the same demand in its siblings.

    `after` is the usage without the pods that are leaving. It errs towards apart, which costs only
    a cycle.
    """
    used, queue = state.ledger.used, state.tree.node(entry.queue).queue or NO_QUEUE
    has_headroom, differs = True, False
    for need in needs:
        is_free = not need.is_limited
        for account in need.accounts(node):
            use = after(account)
            is_free |= use < account.quota
            differs |= use < account.kept or used(account) + need.amount > account.ceiling
        has_headroom &= is_free
    fair = state.shares.fair
    preempts_fairly = fair is not None and fair.preempts
    if node.queue:
        victims = state.running.get(node.name) if queue.preempts_own else None
        has_headroom |= bool(victims and victims[0][0].priority < entry.priority)
        has_headroom |= entry.tier is not Tier.NEW
        own = state.reservations.of_queue.get(node.name, ())
        differs |= any(each.plan.borrows < node.root.height for each in own)
        differs |= queue.preemption.borrow_within_cohort != "never" and not preempts_fairly
    if has_headroom or differs or not (preempts_fairly and queue.reclaims and node.parent):
        return Standing(has_headroom, has_headroom or differs)
    shares, share = state.shares, quota.share_with(node, needs, after)
    others = (other for other in node.parent.children if other is not node)
    is_below = any(shares.is_above(other, shares.share(other), node, share) for other in others)
    return Standing(False, is_below, share)
