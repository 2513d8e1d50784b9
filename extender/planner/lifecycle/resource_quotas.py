"""Breaks the deadlock of gangs whose gated pods have split a ResourceQuota between them.

None of them can get the rest of its pods. So the younger ones are suspended until the oldest has.
"""

from collections import Counter

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.lifecycle import eviction
from extender.planner.model.actions import Cause
from extender.planner.model.objects import ResourceQuota
from extender.planner.model.reasons import Code
from profiles.refusal import quote

_SETTLE = 3
"""Seconds after a gang's latest pod by which its controller has been refused the next."""


def put(state: ClusterState, uid: str, quota: ResourceQuota | None) -> None:
    """Notes a ResourceQuota, or with none that the one of this UID has gone."""
    if quota:
        state.resource_quotas.setdefault(quota.namespace, {})[uid] = quota
    homes = (
        [quota.namespace]
        if quota
        else [n for n, own in state.resource_quotas.items() if own.pop(uid, None)]
    )
    for namespace in homes:
        if not state.resource_quotas[namespace]:
            del state.resource_quotas[namespace]
        for workload in state.incomplete.get(namespace, ()):
            state.mark_dirty(workload)


def review(state: ClusterState, workload: Workload, now: float) -> None:
    """Names the ResourceQuota that keeps a gang incomplete, and makes younger gangs yield to it."""
    namespace, reason = workload.key.namespace, workload.reason
    if (
        reason is None
        or reason.code is not Code.INCOMPLETE
        or workload.placed()
        or not _waiting(workload)
    ):
        if workload in (others := state.incomplete.get(namespace, {})):
            del others[workload]
            if not others:
                del state.incomplete[namespace]
        return
    state.incomplete.setdefault(namespace, {})[workload] = None
    if (full := _full(state, workload)) is None:
        return
    members, (quota, resource) = _waiting(workload), full
    workload.reason = Code.RESOURCE_QUOTA.reason(
        name=quote(quota.name), has=len(members), size=workload.size, resource=resource
    )
    if now < (settled := members[-1].pod.created + _SETTLE):
        state.requeue_at(workload, settled)
    else:
        _make_way(state, namespace, quota, now)


def has_incomplete_gang(state: ClusterState, namespace: str, until: float) -> bool:
    """Returns whether a gang that is no younger than `until` still lacks pods."""
    gangs = map(_waiting, state.incomplete.get(namespace, ()))
    return any(members and members[0].pod.created <= until for members in gangs)


def _make_way(state: ClusterState, namespace: str, quota: ResourceQuota, now: float) -> None:
    """Suspends the youngest gangs, if that lets the oldest that it can help be completed."""
    gangs = sorted(filter(None, map(_waiting, state.incomplete[namespace])), key=lambda g: g[0].age)
    for index, (first, *rest) in enumerate(gangs):
        assert first.workload is not None
        more = first.workload.size - 1 - len(rest)
        asks = ((name, amount) for name, amount in first.pod.shape.requests if name in quota.free)
        short = +Counter({name: more * amount - quota.free[name] for name, amount in asks})
        if not short:
            return
        yielding = []
        for members in reversed(gangs[index + 1 :]):
            if short and members[0].pod.suspendable:
                yielding.append(members)
                for member in members:
                    short -= Counter(dict(member.pod.shape.requests))
        if not short:
            why = f"{first.workload.key} is older, and needs ResourceQuota {quote(quota.name)}"
            for members in yielding:
                eviction.evict(state, members, Cause.YIELDED, why, now)
            return


def _full(state: ClusterState, workload: Workload) -> tuple[ResourceQuota, str] | None:
    requests = _waiting(workload)[-1].pod.shape.requests
    quotas = state.resource_quotas.get(workload.key.namespace, {}).values()
    return next(
        ((q, r) for q in quotas for r, amount in requests if q.free.get(r, amount) < amount), None
    )


def _waiting(workload: Workload) -> list[PodInfo]:
    return sorted((m for m in workload.members.values() if m.waits), key=lambda m: m.age)
