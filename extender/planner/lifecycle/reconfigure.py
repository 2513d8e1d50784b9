"""Applies a new configuration as a difference, so that it disturbs only the queues it touches."""

from collections import Counter

from extender.planner.cache import quota
from extender.planner.cache.cohort_tree import CohortTree
from extender.planner.cache.quota import Overlay
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import Attempt
from extender.planner.lifecycle import attempts, bookings, live_changes
from profiles.policy import NO_QUEUE, Policy, Queue, QuotaKey


def set_policy(state: ClusterState, new: Policy, now: float) -> None:
    old, old_tree = state.policy, state.tree
    state.set_policy(new)
    bookings.set_policy(state)
    names = old.queues.keys() | new.queues.keys()
    changed = {name for name in names if old.queues.get(name) is not new.queues.get(name)}
    regrouped = {n for n in changed if _layout(old.queues.get(n)) != _layout(new.queues.get(n))}
    cohorts = {n for n in {*old.cohorts, *new.cohorts} if old.cohorts.get(n) != new.cohorts.get(n)}
    touched = changed | _kin(old_tree, changed, cohorts) | _kin(state.tree, changed, cohorts)
    if _ordering(old, old_tree) != _ordering(new, state.tree):
        touched |= {*names, ""}
    has_new_profiles = (old.profiles, old.gangs) != (new.profiles, new.gangs)
    has_new_cohorts = old.cohort_of != new.cohort_of

    state.preemption_history.forget(touched)
    for reservation in [r for r in state.reservations.all if r.owner.queue in touched]:
        state.mark_dirty(state.owner_of(reservation))
        state.unreserve(reservation)
    starting: dict[Attempt, bool] = {}
    for member in state.pods.values() if touched or has_new_profiles else ():
        workload, queue = member.workload, member.admission and member.admission.queue
        queue = queue or member.pod.queue or ""
        # Work that has lost its queue or its flavor may be covered again by any change.
        is_stray = bool(changed) and member.node is not None and (member.queue or "") != queue
        if workload is None or not (queue in touched or has_new_profiles or is_stray):
            continue
        now_is = new.queues.get(queue, NO_QUEUE).state
        is_closed, is_drained = now_is != "open", now_is == "draining"
        if member.node and (queue in regrouped or is_stray or has_new_cohorts or is_drained):
            state.recharge(member)
            state.mark_dirty(workload)
        if member.assumed and not member.assumed.attempt.committing and queue in touched:
            is_stopped = is_closed and (is_drained or not member.assumed.attempt.is_repair)
            starting[member.assumed.attempt] = queue in regrouped or is_stopped
        if is_closed and member.claim and not workload.is_in_repair:
            live_changes.drop_claim(state, member)
        workload.rests_until = 0
        # Its equivalence key depends on what its queue's order and limits read.
        state.mark_dirty(workload if member.entry else None)
        if workload.backoff:
            workload.backoff.avoid.clear()
            if has_new_profiles or queue in regrouped:
                attempts.note_change(workload)
            attempts.retry_soon(state, workload, now)
        if workload.broken_since is not None or workload.unready_since is not None:
            state.mark_dirty(workload)
    for attempt in sorted(starting, key=lambda attempt: -attempt.serial):
        if starting[attempt] or _is_over_quota(state, attempt):
            attempts.withdraw(state, attempt, "the configuration changed")


def _ordering(policy: Policy, tree: CohortTree) -> object:
    """Returns the settings that bear on the waiting work of every queue."""
    return policy.fair_sharing, policy.orders_by_share, tree.has_budgets


def _kin(tree: CohortTree, queues: set[str], cohorts: set[str]) -> set[str]:
    """Returns the queues of every tree that has one of these queues or cohorts."""
    nodes = (*map(tree.queues.get, queues), *map(tree.cohorts.get, cohorts))
    return {leaf.name for root in {node.root for node in nodes if node} for leaf in root.leaves()}


def _layout(queue: Queue | None) -> object:
    """Returns what decides the keys that a queue's pods are charged to."""
    return queue and [(group.resources, group.flavors) for group in queue.groups]


def _is_over_quota(state: ClusterState, attempt: Attempt) -> bool:
    own: Counter[QuotaKey] = Counter()
    for assumed in attempt.assumed.values():
        own.update(dict(assumed.member.charges))
    others = Overlay(state.tree, state.ledger.used, ((key, -need) for key, need in own.items()))
    accounts = ((state.tree.accounts.get(key), need) for key, need in own.items())
    return any(each and quota.available(each, others.used) < need for each, need in accounts)
