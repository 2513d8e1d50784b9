"""Whose work a pod is. The webhook notes each creator in an annotation, which a policy guards."""

from collections.abc import Iterable

from profiles import keys
from profiles.workloads.submission import Owner, OwnerRef, Submission

MAX_LENGTH = 253

NOTED_KINDS = {
    "": {"ReplicationController": "replicationcontrollers"},
    "apps": {
        "Deployment": "deployments",
        "ReplicaSet": "replicasets",
        "StatefulSet": "statefulsets",
    },
    "batch": {"Job": "jobs", "CronJob": "cronjobs"},
    "ray.io": {"RayCluster": "rayclusters", "RayJob": "rayjobs", "RayService": "rayservices"},
    "jobset.x-k8s.io": {"JobSet": "jobsets"},
    "leaderworkerset.x-k8s.io": {"LeaderWorkerSet": "leaderworkersets"},
    "kubeflow.org": {
        kind: f"{kind.lower()}s"
        for kind in (
            "PyTorchJob",
            "TFJob",
            "MPIJob",
            "XGBoostJob",
            "JAXJob",
            "PaddleJob",
            "Notebook",
        )
    },
    "trainer.kubeflow.org": {"TrainJob": "trainjobs"},
    "argoproj.io": {"Workflow": "workflows"},
    "sparkoperator.k8s.io": {"SparkApplication": "sparkapplications"},
    # Dask's operator creates a worker group with no owner, so it would be noted as the operator's.
    "kubernetes.dask.org": {"DaskCluster": "daskclusters", "DaskJob": "daskjobs"},
    "batch.volcano.sh": {"Job": "jobs"},
    "workload.codeflare.dev": {"AppWrapper": "appwrappers"},
    "serving.kserve.io": {"InferenceService": "inferenceservices"},
}
"""By API group, the kinds of owner whose creator is noted, with their plurals.

Berth also follows their labels, so a control works on each of them.
"""


def is_noted(ref: OwnerRef) -> bool:
    return ref.kind in NOTED_KINDS.get(ref.api_version.rpartition("/")[0], ())


def of_owners(owners: Iterable[Owner]) -> str | None:
    """Returns the user noted on the nearest owner. On any other kind, it is a tenant's text."""
    for owner in owners:
        is_guarded = is_noted(owner.ref) or owner.ref[:2] == ("v1", "Pod")
        if is_guarded and (user := owner.annotations.get(keys.USER)):
            return user
    return None


def of_pod(pod: Submission, label: str | None) -> str:
    """Returns the value of a rule's `user_label`, or else the creator, or else the namespace."""
    levels: tuple[Submission | Owner, ...] = (pod, *pod.owners) if label else ()
    labelled = next(filter(None, (level.labels.get(label or "") for level in levels)), None)
    return labelled or pod.creator or pod.namespace
