"""The limits that keep an entry from starting whatever is free.

Those are its queue's state, user limits, budgets and strict order. They are checked before any
search, so work that is over one holds nothing and preempts nobody.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from extender.planner.cache.cohort_tree import TreeNode
from extender.planner.cache.state import ClusterState
from extender.planner.cache.strict_fifo import IN_LINE
from extender.planner.cache.workload import QueueEntry, ReservationKind
from extender.planner.model.objects import Pod
from extender.planner.model.ordering import Tier
from extender.planner.model.reasons import Code, Reason
from profiles import times
from profiles.refusal import quote
from profiles.resources import QuotaResource


class Excess(NamedTuple):
    """How far an entry is over a user limit, or over a budget."""

    node: TreeNode
    resource: QuotaResource
    amount: float
    """In scheduler units, or for a budget those times seconds."""
    user: str | None = None
    """None for a budget."""


class Exceeded(NamedTuple):
    """A limit that an entry is over."""

    reason: Reason
    eased_by: Hashable
    """The key under which the state announces that the entry may be within it again."""
    excess: Excess | None = None
    until: float = math.inf
    """When it lapses by itself."""
    is_final: bool = False
    """The entry is over it by itself, so waiting will not help."""


def exceeded(state: ClusterState, entry: QueueEntry, now: float) -> Exceeded | None:
    """Returns the limit that keeps the entry back, or of several one that waiting cannot help."""
    node = state.tree.node(entry.queue)
    if not (entry.can_start and (queue := node.queue)):
        return None
    if queue.state != "open" and (queue.state == "draining" or not _is_running(entry)):
        reason = Code.QUEUE_PAUSED.reason(queue=quote(queue.name), state=queue.state)
        return Exceeded(reason, "state")
    found = []
    if queue.user_limits or state.tree.has_budgets:
        found = [*_budgets(state, entry, node, now), *_user_limits(state, entry, node)]
    if queue.is_strict_fifo and not _is_under_way(entry) and state.queue.is_behind(entry):
        found.append(Exceeded(Code.STRICT_FIFO.reason(queue=quote(queue.name)), IN_LINE))
    return max(found, key=lambda each: each.is_final, default=None)


def _is_running(entry: QueueEntry) -> bool:
    """Returns whether the entry only completes a gang that is bound in part."""
    return entry.tier is Tier.REPAIR or entry.workload.partial_bind is not None


def _is_under_way(entry: QueueEntry) -> bool:
    """Returns whether keeping the entry back would stop a gang's repair, or waste victims."""
    own = entry.reservation
    return _is_running(entry) or (own is not None and own.kind is ReservationKind.PREEMPTION)


def _user_limits(state: ClusterState, entry: QueueEntry, node: TreeNode) -> Iterator[Exceeded]:
    pods = _pods(entry)
    for resource, limit in node.queue.user_limits if node.queue else ():
        needs: Counter[str] = Counter()
        for pod in pods:
            needs[pod.user] += resource.read(pod.shape.charged)
        for user, need in (+needs).items():
            key = node.name, user
            promised = (pod for pod in _promised(state, entry, [node.name]) if pod.user == user)
            has = resource.read(state.use.current.get(key, {}).items()) + _sum(resource, promised)
            if has + need > limit:
                code = Code.OVER_USER_LIMIT if need > limit else Code.USER_LIMIT
                reason = code.reason(
                    queue=quote(node.name),
                    user=quote(user),
                    resource=resource.name,
                    need=resource.display(need),
                    limit=resource.display(limit),
                )
                excess = Excess(node, resource, has + need - limit, user)
                yield Exceeded(reason, key, excess, is_final=need > limit)


def _budgets(
    state: ClusterState, entry: QueueEntry, queue: TreeNode, now: float
) -> Iterator[Exceeded]:
    if _is_under_way(entry):
        return
    pods = _pods(entry)
    for node, budget in ((node, node.budget) for node in queue.path if node.budget):
        spending, (_, until) = (
            state.use.spending(node),
            times.bounds(budget.period, times.day_of(now)),
        )
        for resource, limit in budget.amounts:
            if not _sum(resource, pods):
                continue
            spent = resource.total(spending.spent(budget.period, now))
            need = _cost(resource, pods)
            facts = {
                "whose": f"{node.kind} {quote(node.name)}",
                "budget": f"{resource.hours(limit)} {resource.name}-hours a {budget.period}",
                "need": f"{resource.hours(need)} {resource.name}-hours",
                "until": times.rfc_3339(until),
            }
            committed = 0.0
            if need:
                kin = [q for q in state.reservations.of_queue if node in state.tree.node(q).path]
                committed = resource.total(spending.committed(now))
                committed += _cost(resource, _promised(state, entry, kin))
            if spent >= limit or spent + committed + need > limit:
                excess = Excess(node, resource, spent + committed + need - limit)
                if need > limit or not limit:
                    yield Exceeded(
                        Code.OVER_BUDGET.reason(**facts), "budget", excess, is_final=True
                    )
                elif spent >= limit:
                    yield Exceeded(Code.BUDGET_SPENT.reason(**facts), "budget", excess, until)
                else:
                    yield Exceeded(Code.BUDGET_SHORT.reason(**facts), node, excess, until)


def _pods(entry: QueueEntry) -> list[Pod]:
    return [member.pod for member in entry.members]


def _promised(state: ClusterState, entry: QueueEntry, queues: Iterable[str]) -> Iterator[Pod]:
    """Yields the pods of other entries that are as good as admitted in these queues."""
    own = entry.reservation
    for reservation in (r for name in queues for r in state.reservations.of_queue.get(name, ())):
        # Two such entries must not each wait for the other.
        is_ahead = not (own and own.is_promised) or reservation.owner.order < entry.order
        if reservation.is_promised and is_ahead and reservation.id != entry.key:
            yield from (assigned.member.pod for assigned in reservation.plan.assignments)


def _sum(resource: QuotaResource, pods: Iterable[Pod]) -> int:
    return sum(resource.read(pod.shape.charged) for pod in pods)


def _cost(resource: QuotaResource, pods: Iterable[Pod]) -> float:
    """Returns the resource-seconds of the pods that have a run-time limit, if they run to it."""
    limited = (pod for pod in pods if pod.time_limit < math.inf)
    return sum(resource.read(pod.shape.charged) * pod.time_limit for pod in limited)
