"""The adapter for Kubeflow's PyTorchJob."""

from collections.abc import Mapping

from profiles.keys import Json
from profiles.workloads.kinds.adapter import GangSpec, Kind, Membership, OwnerSpec, count

_MASTER = "master"


def _read(raw: Json) -> OwnerSpec:
    spec = raw["spec"]
    replicas = {
        role.lower(): count(each, "replicas", 1)
        for role, each in spec["pytorchReplicaSpecs"].items()
    }
    total, masters = sum(replicas.values()), replicas.get(_MASTER, 0)
    policy = (spec.get("runPolicy") or {}).get("schedulingPolicy") or {}
    size = min(count(policy, "minAvailable", total), total)
    # Workers do nothing without the master, so it is never among the members left for later.
    roles = ((_MASTER, masters), ("", size - masters)) if 0 < masters <= size < total else ()
    return OwnerSpec({"": GangSpec(size, most=total, roles=roles)}, can_suspend=True)


def _place(owner_spec: OwnerSpec, labels: Mapping[str, str]) -> Membership:
    is_master = labels.get("training.kubeflow.org/replica-type", "").lower() == _MASTER
    return Membership(owner_spec.gangs[""], role=_MASTER if is_master else "")


PYTORCH_JOB = Kind(
    "kubeflow.org", "PyTorchJob", "pytorchjobs", _read, _place, ("spec", "runPolicy", "suspend")
)
