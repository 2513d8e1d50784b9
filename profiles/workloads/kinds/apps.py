"""The adapters for StatefulSet, and for the ReplicaSet through which a Deployment makes pods."""

from profiles.keys import Json
from profiles.workloads.kinds.adapter import GangSpec, Kind, OwnerSpec, count, only_gang

_DESIRED_REPLICAS = "deployment.kubernetes.io/desired-replicas"
"""The annotation in which a ReplicaSet has its Deployment's size."""
_ONE_AT_A_TIME = (
    "it creates each pod only when the one before is ready, so they cannot start together. "
    "Set podManagementPolicy: Parallel."
)


def _read_stateful_set(raw: Json) -> OwnerSpec:
    replicas = count(raw["spec"], "replicas", 1)
    is_parallel = raw["spec"].get("podManagementPolicy") == "Parallel"
    objection = None if is_parallel or replicas < 2 else _ONE_AT_A_TIME
    return OwnerSpec({"": GangSpec(replicas, most=replicas, objection=objection)})


def _read_replica_set(raw: Json) -> OwnerSpec:
    # A rolling update adds a few pods and waits for them, so the gang is no more than those.
    replicas = count(raw["spec"], "replicas", 1)
    text = (raw["metadata"].get("annotations") or {}).get(_DESIRED_REPLICAS, "")
    wanted = int(text) if text.isdecimal() else None
    return OwnerSpec({"": GangSpec(replicas, remaining=replicas)}, deployment_size=wanted)


STATEFUL_SET = Kind("apps", "StatefulSet", "statefulsets", _read_stateful_set, only_gang)
REPLICA_SET = Kind("apps", "ReplicaSet", "replicasets", _read_replica_set, only_gang)
