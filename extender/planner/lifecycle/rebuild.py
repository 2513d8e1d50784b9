"""Makes a second state from the first, for a dry run or after an error.

Nodes and pods are fed in as events, which rebuilds every index. All other fields are copied. A new
field is copied unless it is listed here, and one of a type that cannot be copied is an error.
"""

import dataclasses
from collections import deque
from collections.abc import Callable
from enum import Enum
from typing import Any

from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.lifecycle import bookings, node_events, pod_events
from extender.planner.model.actions import Evict
from extender.planner.model.objects import DisruptionBudget, Pod, ResourceQuota, Shape
from extender.planner.model.past_use import PastUse
from extender.planner.model.phases import PodPhase
from extender.planner.model.reasons import Reason
from extender.planner.slicing import Sliced, at_once
from profiles.policy import Flavor, ResourceGroup

_REBUILT = {
    PodInfo: "pod arrival workload phase node admission queue charges counted assumed entry ends",
    Workload: "key members alarm generation victim_order reservations phase entries reason "
    "attempts",
    ClusterState: "policy now tree nodes pods workloads ledger use shares queue reservations "
    "by_owner by_parent repelling incomplete unready ending leaving leaving_usage running "
    "dirty reranked alarms new_reasons actions "
    "calendar generation last_id",
}
_IMMUTABLE = (
    *(str, int, float, Enum, Reason, Pod, Shape, Evict),
    *(DisruptionBudget, ResourceQuota, Flavor, ResourceGroup),
)


def rebuild(
    old: ClusterState, recast: Callable[[PodInfo], Pod | None], now: float
) -> Sliced[ClusterState]:
    """Returns the new state, with no attempts. `recast` gives each pod as it is to be seen."""
    new = ClusterState(old.policy, now, last_id=old.last_id)
    try:
        yield from _fill(new, old, recast, now)
    except BaseException:
        at_once(discard(new))
        raise
    return new


def discard(state: ClusterState) -> Sliced[None]:
    """Frees a state by breaking its reference cycles. Only `discard` may be called on it again.

    The garbage collector seldom visits what has lived for a second, and a copy can be large.
    """
    # The indexes go first, so that the last reference to each record is dropped by itself.
    for field in dataclasses.fields(state):
        if field.name not in ("workloads", "pods"):
            setattr(state, field.name, None)
            yield
    while state.workloads:
        _, workload = state.workloads.popitem()
        for member in workload.members.values():
            member.entry = None
        workload.members.clear()
        workload.entries.clear()
        yield
    while state.pods:
        state.pods.popitem()
        yield


def _fill(
    new: ClusterState, old: ClusterState, recast: Callable[[PodInfo], Pod | None], now: float
) -> Sliced[None]:
    copier = _Copier(new)
    for node in list(old.nodes.by_name.values()):
        if node.spec:
            node_events.put(new, node.spec, now)
        yield
    members = list(old.pods.values())
    for member in members:
        if member.pod.uid in old.pods and (pod := recast(member)):
            pod_events.put(new, pod, now)
        yield
    for member in members:
        if twin := new.pods.get(member.pod.uid):
            copier.copy_fields(member, twin)
            if twin.eviction and twin.phase in (PodPhase.RUNNING, PodPhase.PENDING):
                twin.enter(PodPhase.EVICTING)
                new.note_end(twin)
        yield
    for key, workload in new.workloads.items():
        if key in old.workloads:
            copier.copy_fields(old.workloads[key], workload)
        yield
    rows = []
    for row in old.use.rows(now):
        rows.append(row)
        yield
    yield from new.use.restore(PastUse(now, rows), now)
    copier.copy_fields(old, new)
    bookings.set_policy(new)
    bookings.restore(new, bookings.chosen(old))
    for reservation in map(copier.copy, old.reservations.all):
        if reservation.owner.workload in new.workloads:
            reservation.awaits = {member for member in reservation.awaits if member.node}
            new.reserve(reservation)


class _Copier:
    """Copies values into a new state, with each pod, workload and node swapped for its twin."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._copied: dict[type, list[str]] = {}
        self._made: dict[int, tuple[object, Any]] = {}
        """By the identity of each original, which is kept so that no other can take it."""

    def copy_fields(self, source: object, twin: object) -> None:
        for name in self._fields(source):
            if value := getattr(source, name):
                setattr(twin, name, self.copy(value))

    def copy(self, value: Any) -> Any:
        if value is None or isinstance(value, _IMMUTABLE):
            return value
        if isinstance(value, dict):
            return type(value)({self.copy(key): self.copy(each) for key, each in value.items()})
        if isinstance(value, tuple | list | set | frozenset | deque):
            return getattr(value, "_make", type(value))(map(self.copy, value))
        if id(value) not in self._made:
            self._made[id(value)] = value, self._twin(value)
        return self._made[id(value)][1]

    def _twin(self, value: Any) -> Any:
        """Returns the record's twin. A stand-in, or a record of what has gone, gets a loose one."""
        state = self._state
        if isinstance(value, PodInfo):
            return state.pods.get(value.pod.uid) or PodInfo(
                value.pod, value.arrival, self.copy(value.workload), expected=value.expected
            )
        if isinstance(value, Workload):
            return state.workloads.get(value.key) or Workload(value.key)
        if isinstance(value, NodeInfo):
            return state.nodes.by_name.get(value.name) or NodeInfo(value.name)
        names = self._fields(value)
        return dataclasses.replace(value, **{n: self.copy(getattr(value, n)) for n in names})

    def _fields(self, record: Any) -> list[str]:
        if (kind := type(record)) not in self._copied:
            rebuilt = " ".join(_REBUILT.get(base, "") for base in kind.__mro__).split()
            self._copied[kind] = [f.name for f in dataclasses.fields(kind) if f.name not in rebuilt]
        return self._copied[kind]
