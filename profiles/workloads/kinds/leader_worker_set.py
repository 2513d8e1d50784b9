"""The adapter for LeaderWorkerSet. Each replica, a leader with its workers, is a gang."""

import re

from profiles.keys import Json
from profiles.workloads.kinds import templates
from profiles.workloads.kinds.adapter import GangSpec, Kind, Marked, Membership, OwnerSpec, count

PREFIX = "leaderworkerset.sigs.k8s.io"
SIZE = f"{PREFIX}/size"
_LEADER, _WORKER = "leader", "worker"


def _read(raw: Json) -> OwnerSpec:
    spec, group = raw["spec"], raw["spec"]["leaderWorkerTemplate"]
    size, worker = count(group, "size", 1), group.get("workerTemplate") or {}
    sets = {_LEADER: (group.get("leaderTemplate") or worker, 1), _WORKER: (worker, size - 1)}
    gang = GangSpec(size, most=size)
    # Either way, the workers are created only after the leader has started.
    if spec.get("startupPolicy") == "LeaderReady" or f"{PREFIX}/exclusive-topology" in (
        raw["metadata"].get("annotations") or {}
    ):
        gang = GangSpec(
            1,
            most=1,
            roles=(("", 1),),
            accelerated=templates.uses_accelerators(worker),
            later=(templates.later(_WORKER, size - 1, worker),),
            later_together=True,
        )
    return OwnerSpec({"": gang}, with_topology=templates.with_topology(sets))


def _of_size(gang: GangSpec, size: int) -> GangSpec:
    if size == 1 or not gang.later:
        return GangSpec(size, most=size)
    return gang._replace(later=(gang.later[0]._replace(size=size - 1),))


def _place(owner_spec: OwnerSpec, pod: Marked) -> Membership:
    gang = owner_spec.gangs[""]
    size = gang.size + sum(each.size for each in gang.later)
    # Until a rollout reaches it, a group has the size of its own revision.
    if re.fullmatch("[1-9][0-9]{0,8}", noted := pod.annotations.get(SIZE, "")):
        size = int(noted)
    gang, part = _of_size(gang, size), pod.labels.get(f"{PREFIX}/group-index", "0")
    if pod.labels.get(f"{PREFIX}/worker-index") == "0":
        return Membership(gang, part, pod_set=_LEADER)
    return Membership(gang, part, _WORKER if gang.later else "", pod_set=_WORKER)


LEADER_WORKER_SET = Kind(
    "leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets", _read, _place, is_whole=True
)
