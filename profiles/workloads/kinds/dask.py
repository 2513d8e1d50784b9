"""The adapters for DaskCluster, DaskJob and DaskWorkerGroup. Each worker is a Deployment."""

from profiles import limits
from profiles.keys import Json
from profiles.workloads.kinds import templates
from profiles.workloads.kinds.adapter import (
    Child,
    GangSpec,
    Kind,
    Marked,
    Membership,
    OwnerSpec,
    count,
    only_gang,
)

GROUP = "kubernetes.dask.org"
CLUSTER_NAME = "dask.org/cluster-name"
COMPONENT = "dask.org/component"
WORKER_GROUP_NAME = "dask.org/workergroup-name"
SCHEDULER, WORKER, RUNNER = "scheduler", "worker", "job-runner"
_ADDED = "(added worker)"


def default_group(cluster: str) -> str:
    return f"{cluster}-default"


def is_added_worker(pod: Marked) -> bool:
    """Whether the pod is of a worker group that was added to its cluster, beside the default."""
    default = default_group(pod.labels.get(CLUSTER_NAME, ""))
    return CLUSTER_NAME in pod.labels and pod.labels.get(WORKER_GROUP_NAME, default) != default


def _read_worker_group(raw: Json) -> OwnerSpec:
    return OwnerSpec({"": GangSpec(count(raw["spec"]["worker"], "replicas", 1))})


def _read_cluster(raw: Json) -> OwnerSpec:
    return _of_cluster(raw, raw["spec"], {})


def _read_job(raw: Json) -> OwnerSpec:
    return _of_cluster(raw, raw["spec"]["cluster"]["spec"], {RUNNER: (raw["spec"]["job"], 1)})


def _of_cluster(raw: Json, spec: Json, more: dict[str, tuple[Json, int]]) -> OwnerSpec:
    workers = spec["worker"], count(spec["worker"], "replicas", 1)
    sets = {SCHEDULER: (spec.get("scheduler") or {}, 1), WORKER: workers, **more}
    gang = GangSpec(
        sum(size for _, size in sets.values()),
        roles=tuple((role, size) for role, (_, size) in sets.items()),
        accelerated=templates.uses_accelerators(spec["worker"]),
        shapes=limits.shapes_of([template for template, size in sets.values() if size]),
    )
    return OwnerSpec(
        {"": gang},
        with_topology=templates.with_topology(sets),
        scaled_through=default_group(raw["metadata"]["name"]),
    )


def _scaled_down(cluster: OwnerSpec, group: OwnerSpec) -> OwnerSpec:
    """Dask's client and autoscaler scale the worker group, and leave the cluster's spec alone."""
    if not ((gang := cluster.gangs.get("")) and (live := group.gangs.get(""))):
        return cluster
    roles = tuple((role, min(n, live.size) if role == WORKER else n) for role, n in gang.roles)
    return cluster._replace(gangs={"": gang._replace(size=sum(n for _, n in roles), roles=roles)})


def _place(owner_spec: OwnerSpec, pod: Marked) -> Membership:
    role = _ADDED if is_added_worker(pod) else pod.labels.get(COMPONENT, WORKER)
    return Membership(owner_spec.gangs[""], role=role, pod_set=role)


WORKER_GROUP = Kind(GROUP, "DaskWorkerGroup", "daskworkergroups", _read_worker_group, only_gang)
_WORKERS = Child(WORKER_GROUP, _scaled_down)
CLUSTER = Kind(GROUP, "DaskCluster", "daskclusters", _read_cluster, _place, child=_WORKERS)
JOB = Kind(GROUP, "DaskJob", "daskjobs", _read_job, _place, child=_WORKERS)
