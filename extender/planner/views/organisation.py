"""The tree, the shares, the user limits and the budgets, in the configuration's units."""

import math

from extender.planner.cache import quota
from extender.planner.cache.cohort_tree import TreeNode
from extender.planner.cache.state import ClusterState
from profiles import times
from profiles.keys import Json
from profiles.policy import NO_QUEUE
from profiles.resources import QuotaResource


def standing(state: ClusterState, node: TreeNode, now: float) -> Json:
    """Returns a queue's or a cohort's weight, share and budget."""
    borrowed = quota.borrowed_by(node, state.ledger.used) if node.parent else {}
    return {
        "weight": node.weight,
        "effective_weight": round(node.weight * state.shares.credit(node), 3),
        "share": round(quota.share_of(node, borrowed.items()), 6),
        "budget": budget(state, node, now),
    }


def budget(state: ClusterState, node: TreeNode, now: float) -> Json | None:
    if node.budget is None:
        return None
    period, spending = node.budget.period, state.use.spending(node)
    spent, committed = spending.spent(period, now), spending.committed(now)
    return {
        "period": period,
        "renews_at": times.rfc_3339(times.bounds(period, times.day_of(now))[1]),
        "hours": {
            resource.name: {
                "limit": resource.hours(limit),
                "spent": resource.hours(resource.total(spent)),
                "committed": resource.hours(resource.total(committed)),
            }
            for resource, limit in node.budget.amounts
        },
    }


def cohort_row(state: ClusterState, node: TreeNode, now: float) -> Json:
    """Returns a cohort with all that its members have and use, including what they do not lend."""
    tables: dict[str, dict[str, Json]] = {"usage": {}, "quota": {}, "borrowed": {}, "limit": {}}
    for (flavor, name), account in node.accounts.items():
        used, nominal = _totals(state, node, (flavor, name))
        borrowed = quota.borrowed(account, state.ledger.used) if node.parent else 0
        limit = nominal + account.ceiling - account.quota
        for table, amount in zip(tables.values(), (used, nominal, borrowed, limit), strict=True):
            shown = QuotaResource.named(name).display(int(amount)) if amount < math.inf else None
            table.setdefault(flavor, {})[name] = shown
    parent = node.parent.name if node.parent else None
    return {"name": node.name, "parent": parent, **tables, **standing(state, node, now)}


def user_limits(node: TreeNode) -> Json:
    return {r.name: r.display(limit) for r, limit in (node.queue or NO_QUEUE).user_limits}


def of_user(state: ClusterState, queue: str | None, user: str, now: float) -> Json:
    """Returns all that bears on one user's work in a queue."""
    node, has = state.tree.node(queue), state.use.current.get((queue or "", user), {})
    limits = (node.queue or NO_QUEUE).user_limits
    path = node.path if state.policy.orders_by_share or state.tree.has_budgets else ()
    return {
        "user": user,
        "user_limits": {
            r.name: {"limit": r.display(limit), "used": r.display(r.read(has.items()))}
            for r, limit in limits
        },
        "takes_turns": state.shares.fair is not None,
        "tree": [
            {"kind": each.kind, "name": each.name, **standing(state, each, now)}
            for each in path
            if each.name
        ],
    }


def _totals(state: ClusterState, node: TreeNode, key: tuple[str, str]) -> tuple[int, int]:
    """Returns the usage and the nominal quota in and under a node."""
    if (account := node.accounts.get(key)) is None:
        return 0, 0
    used, nominal = state.ledger.used(account), account.quota
    for child in (child for child in node.children if key in child.accounts):
        below, its = _totals(state, child, key), child.accounts[key]
        used += below[0] - max(state.ledger.used(its) - its.kept, 0)
        nominal += below[1] - (its.quota - its.kept)
    return used, nominal
