"""LeaderWorkerSet. Each replica, a leader with its workers, is a gang."""

from collections.abc import Mapping

from profiles.keys import Json
from profiles.workloads.kinds.adapter import Crew, Kind, Outline, Place, count

_PREFIX = "leaderworkerset.sigs.k8s.io"
_WORKERS_ONLY = "workers"


def _read(raw: Json) -> Outline:
    spec = raw["spec"]
    size = count(spec["leaderWorkerTemplate"], "size", 1)
    # Either way, the workers are created only after the leader has started.
    if spec.get("startupPolicy") == "LeaderReady" or f"{_PREFIX}/exclusive-topology" in (
        raw["metadata"].get("annotations") or {}
    ):
        return Outline({_WORKERS_ONLY: Crew(size - 1, remaining=size - 1)})
    return Outline({"": Crew(size, most=size)})


def _place(outline: Outline, labels: Mapping[str, str]) -> Place | None:
    [(key, crew)] = outline.crews.items()
    if key == _WORKERS_ONLY and labels.get(f"{_PREFIX}/worker-index") == "0":
        return None
    return Place(crew, part=labels.get(f"{_PREFIX}/group-index", "0"))


LEADER_WORKER_SET = Kind(
    "leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets", _read, _place
)
