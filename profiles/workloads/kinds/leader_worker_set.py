"""The adapter for LeaderWorkerSet. Each replica, a leader with its workers, is a gang."""

import re

from profiles.keys import Json
from profiles.workloads.kinds import templates
from profiles.workloads.kinds.adapter import GangSpec, Kind, Marked, Membership, OwnerSpec, count

PREFIX = "leaderworkerset.sigs.k8s.io"
SIZE = f"{PREFIX}/size"
_WORKERS_ONLY = "workers"


def _read(raw: Json) -> OwnerSpec:
    spec, group = raw["spec"], raw["spec"]["leaderWorkerTemplate"]
    size, worker = count(group, "size", 1), group.get("workerTemplate") or {}
    sets = {"leader": (group.get("leaderTemplate") or worker, 1), "worker": (worker, size - 1)}
    # Either way, the workers are created only after the leader has started.
    leads = spec.get("startupPolicy") == "LeaderReady" or f"{PREFIX}/exclusive-topology" in (
        raw["metadata"].get("annotations") or {}
    )
    key = _WORKERS_ONLY if leads else ""
    return OwnerSpec({key: _gang(key, size)}, with_topology=templates.with_topology(sets))


def _gang(key: object, size: int) -> GangSpec:
    if key == _WORKERS_ONLY:
        return GangSpec(size - 1, remaining=size - 1)
    return GangSpec(size, most=size)


def _place(owner_spec: OwnerSpec, pod: Marked) -> Membership | None:
    [(key, gang)] = owner_spec.gangs.items()
    is_leader = pod.labels.get(f"{PREFIX}/worker-index") == "0"
    if key == _WORKERS_ONLY and is_leader:
        return None
    # Until a rollout reaches it, a group has the size of its own revision.
    if re.fullmatch("[1-9][0-9]{0,8}", size := pod.annotations.get(SIZE, "")):
        gang = _gang(key, int(size))
    part = pod.labels.get(f"{PREFIX}/group-index", "0")
    return Membership(gang, part, pod_set="leader" if is_leader else "worker")


LEADER_WORKER_SET = Kind(
    "leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets", _read, _place, is_whole=True
)
