"""Who has the quota, or the nodes, that a waiting entry lacks."""

from collections import Counter

from extender.planner.fit.failures import Failure, NoQuota, NoRoom
from extender.planner.fit.view import ClusterView
from extender.planner.model.objects import WorkloadKey
from extender.planner.slicing import Sliced
from extender.planner.views import shortages
from profiles.refusal import quote
from profiles.resources import QuotaResource

_MAX_NAMED = 3


def in_words(failure: Failure, view: ClusterView, own: WorkloadKey) -> Sliced[str]:
    """Returns a sentence that names those who have the most, or nothing if nobody has any."""
    if view.is_idle:
        return ""
    if isinstance(failure, NoQuota):
        return (yield from _of_quota(failure, view))
    return (yield from _of_room(failure, view, own)) if isinstance(failure, NoRoom) else ""


def _of_quota(failure: NoQuota, view: ClusterView) -> Sliced[str]:
    state, key = view.state, failure.key
    users: Counter[str] = Counter()
    for member in list(state.pods.values()):
        if member.queue == key.queue and member.workload:
            users[str(member.workload.key)] += dict(member.charges).get(key, 0)
        yield
    borrowers: Counter[str] = Counter()
    is_capped = shortages.limit_in_the_way(failure, view) and not shortages.lent(failure, view)
    for other, used in () if is_capped else list(state.ledger.usage.items()):
        if other != key and state.tree.pool(other) == state.tree.pool(key):
            borrowers[f"queue {quote(other.queue)}"] = used - (state.tree.nominal(other) or 0)
        yield
    resource = QuotaResource.named(key.resource)
    parts = (("In use by", +users), ("Borrowed by", +borrowers))
    return " ".join(f"{verb} {_largest(who, resource)}." for verb, who in parts if who)


def _of_room(failure: NoRoom, view: ClusterView, own: WorkloadKey) -> Sliced[str]:
    wanted = max(failure.wanted, key=lambda each: each.shape.accelerators)
    _, nodes, _ = shortages.best_domain(failure._replace(wanted=[wanted]), view) or ((), [], 0)
    name = shortages.main_resource(wanted)
    if wanted.size == 1 and nodes:
        nodes = [max(nodes, key=lambda node: max(view.free_on(node).amounts.get(name, 0), 0))]
    users: Counter[str] = Counter()
    for node in list(nodes):
        for uid, shape in node.pods.items():
            pod = view.state.pods[uid].pod
            if (key := WorkloadKey.of(pod)) != own:
                who = key or pod
                users[f"{who.namespace}/{who.name}"] += dict(shape.requests).get(name, 0)
        yield
    resource = QuotaResource.named("memory_gb" if name == "memory" else name)
    subject = "That node runs" if len(nodes) == 1 else "Those nodes run"
    return f"{subject} {_largest(+users, resource)}." if +users else ""


def _largest(amounts: Counter[str], resource: QuotaResource) -> str:
    named = [f"{who} ({resource.display(n)})" for who, n in amounts.most_common(_MAX_NAMED)]
    more = len(amounts) - len(named)
    return ", ".join(named) + f" and {more} more" * (more > 0)
