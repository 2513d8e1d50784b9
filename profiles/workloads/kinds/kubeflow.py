"""The adapters for the jobs of Kubeflow's training operator, for MPIJob and for Notebook."""

from functools import partial

from profiles import limits
from profiles.keys import Json
from profiles.workloads.kinds import templates
from profiles.workloads.kinds.adapter import (
    GangSpec,
    Kind,
    Marked,
    Membership,
    OwnerSpec,
    count,
    only_suspends,
)

REPLICA_TYPE = "training.kubeflow.org/replica-type"
REPLICA_INDEX = "training.kubeflow.org/replica-index"
JOB_ROLE = "training.kubeflow.org/job-role"
LAUNCHER = "launcher"
REPLICA_SPECS = {
    "PyTorchJob": "pytorchReplicaSpecs",
    "TFJob": "tfReplicaSpecs",
    "XGBoostJob": "xgbReplicaSpecs",
    "PaddleJob": "paddleReplicaSpecs",
    "JAXJob": "jaxReplicaSpecs",
    "MPIJob": "mpiReplicaSpecs",
}
_LEADS = ("master", "chief", "ps", LAUNCHER)
"""Workers do nothing without these, so they are never among the members left for later."""


def pod_sets(kind: str, spec: Json) -> dict[str, tuple[Json, int]]:
    """Returns each replica type's template and size, by its name in lower case."""
    return {
        role.lower(): (
            each.get("template") or {},
            count(each, "replicas", 0 if (kind, role) == ("MPIJob", "Worker") else 1),
        )
        for role, each in spec[REPLICA_SPECS[kind]].items()
    }


def launcher_waits(spec: Json) -> bool:
    """Whether an MPIJob's launcher is created only once its workers are ready."""
    has_workers = count((spec.get("mpiReplicaSpecs") or {}).get("Worker") or {}, "replicas", 0) > 0
    return has_workers and spec.get("launcherCreationPolicy") == "WaitForWorkersReady"


def _read(kind: str, raw: Json) -> OwnerSpec:
    spec = raw["spec"]
    first = pod_sets(kind, spec)
    placed = templates.with_topology(first)
    launcher = first.pop(LAUNCHER)[0] if launcher_waits(spec) else None
    total = sum(size for _, size in first.values())
    policy = (spec.get("runPolicy") or {}).get("schedulingPolicy") or {}
    # A launcher that waits does so for every worker, so fewer would never get to work.
    size = total if launcher is not None else min(count(policy, "minAvailable", total), total)
    leads = {role: first[role][1] for role in _LEADS if role in first}
    has_roles = launcher is not None or 0 < sum(leads.values()) <= size < total
    gang = GangSpec(
        size,
        most=total,
        roles=(*leads.items(), ("", size - sum(leads.values()))) if has_roles else (),
        accelerated=launcher is not None and templates.uses_accelerators(launcher),
        later=() if launcher is None else (templates.later(LAUNCHER, 1, launcher),),
        shapes=limits.shapes_of([template for template, size in first.values() if size]),
    )
    is_gang = count(policy, "minAvailable", 0) > 0
    return OwnerSpec({"": gang}, can_suspend=True, is_gang=is_gang, with_topology=placed)


def _place(owner_spec: OwnerSpec, pod: Marked) -> Membership:
    name = (pod.labels.get(REPLICA_TYPE) or pod.labels.get(JOB_ROLE, "")).lower()
    return Membership(owner_spec.gangs[""], role=name if name in _LEADS else "", pod_set=name)


JOBS = tuple(
    Kind(
        "kubeflow.org",
        name,
        f"{name.lower()}s",
        partial(_read, name),
        _place,
        ("spec", "runPolicy", "suspend"),
        is_whole=True,
    )
    for name in REPLICA_SPECS
)
PYTORCH_JOB = JOBS[0]
_STOPPED = ("metadata", "annotations", "kubeflow-resource-stopped")
NOTEBOOK = Kind("kubeflow.org", "Notebook", "notebooks", only_suspends, None, _STOPPED)
