"""An adapter for each kind of workload: which of its pods form a gang, and of what size."""

from profiles.workloads.kinds import apps, batch, leader_worker_set, pod_groups, pytorch, ray
from profiles.workloads.kinds.adapter import Kind

ALL = (
    batch.JOB,
    batch.JOB_SET,
    apps.STATEFUL_SET,
    apps.REPLICA_SET,
    leader_worker_set.LEADER_WORKER_SET,
    pytorch.PYTORCH_JOB,
    ray.RAY_CLUSTER,
    ray.RAY_JOB,
    pod_groups.POD_GROUP,
    pod_groups.VOLCANO_POD_GROUP,
)
_BY_NAME = {(kind.group, kind.name): kind for kind in ALL}


def of(api_version: str, name: str) -> Kind | None:
    return _BY_NAME.get((api_version.partition("/")[0], name))
