"""The adapter for LeaderWorkerSet. Each replica, a leader with its workers, is a gang."""

from collections.abc import Mapping

from profiles.keys import Json
from profiles.workloads.kinds.adapter import GangSpec, Kind, Membership, OwnerSpec, count

_PREFIX = "leaderworkerset.sigs.k8s.io"
_WORKERS_ONLY = "workers"


def _read(raw: Json) -> OwnerSpec:
    spec = raw["spec"]
    size = count(spec["leaderWorkerTemplate"], "size", 1)
    # Either way, the workers are created only after the leader has started.
    if spec.get("startupPolicy") == "LeaderReady" or f"{_PREFIX}/exclusive-topology" in (
        raw["metadata"].get("annotations") or {}
    ):
        return OwnerSpec({_WORKERS_ONLY: GangSpec(size - 1, remaining=size - 1)})
    return OwnerSpec({"": GangSpec(size, most=size)})


def _place(owner_spec: OwnerSpec, labels: Mapping[str, str]) -> Membership | None:
    [(key, gang)] = owner_spec.gangs.items()
    if key == _WORKERS_ONLY and labels.get(f"{_PREFIX}/worker-index") == "0":
        return None
    return Membership(gang, part=labels.get(f"{_PREFIX}/group-index", "0"))


LEADER_WORKER_SET = Kind(
    "leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets", _read, _place
)
