"""The adapters for KubeRay's RayCluster, RayJob and RayService."""

import orjson

from profiles import keys, limits, resources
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
    only_suspends,
)

GANG_ENABLED = "ray.io/gang-scheduling-enabled"
REPLICA_NAME = "ray.io/worker-group-replica-name"
NODE_TYPE = "ray.io/node-type"
_HEAD = "(head)"
_DEFAULT_SUBMITTER = {
    "containers": [{"resources": {"requests": {"cpu": "500m", "memory": "200Mi"}}}]
}
"""What KubeRay requests for a submitter that has no template."""


def _read_cluster(raw: Json) -> OwnerSpec:
    metadata = raw["metadata"]
    # A cluster of its own gives up workers one by one, so only a run-time limit suspends it.
    can_suspend = keys.MAX_RUNTIME in (metadata.get("annotations") or {}) or any(
        ref["kind"] == "RayJob" for ref in metadata.get("ownerReferences") or ()
    )
    return _cluster_spec(raw["spec"])._replace(can_suspend=can_suspend)


def _cluster_spec(spec: Json) -> OwnerSpec:
    autoscales = bool(spec.get("enableInTreeAutoscaling"))
    groups = [group for group in spec.get("workerGroupSpecs") or () if not group.get("suspend")]
    hosts = {group["groupName"]: count(group, "numOfHosts", 1) for group in groups}
    roles = {_HEAD: 1}
    for group in groups:
        least = count(group, "minReplicas", 0) if autoscales else replicas(group)
        roles[group["groupName"]] = least * hosts[group["groupName"]]
    by_role = {_HEAD: spec.get("headGroupSpec") or {}} | {g["groupName"]: g for g in groups}
    pods = {role: group.get("template") or {} for role, group in by_role.items()}
    gang = GangSpec(
        sum(roles.values()),
        roles=tuple(roles.items()) if autoscales else (),
        accelerated=any(templates.uses_accelerators(pods[name]) for name in hosts),
        shapes=limits.shapes_of([template for role, template in pods.items() if roles[role]]),
    )
    placed = templates.with_topology({role: (pods[role], size) for role, size in roles.items()})
    return OwnerSpec({"": gang}, group_sizes=hosts, with_topology=placed)


def replicas(group: Json) -> int:
    least, most = count(group, "minReplicas", 0), count(group, "maxReplicas", 2**31 - 1)
    return min(max(count(group, "replicas", 0), least), most)


def is_clean_up(pod: Marked) -> bool:
    """Whether this pod clears Redis after its cluster. It has a copy of the head's metadata."""
    return pod.labels.get(NODE_TYPE) == "redis-cleanup"


def _read_job(raw: Json) -> OwnerSpec:
    spec, status = raw["spec"], raw.get("status") or {}
    if spec.get("clusterSelector") or not spec.get("rayClusterSpec"):
        return OwnerSpec({})
    owner_spec = _cluster_spec(spec["rayClusterSpec"])
    gang, state = owner_spec.gangs[""], status.get("jobDeploymentStatus")
    if is_over := state in ("Complete", "Failed"):
        gang = gang._replace(remaining=0, roles=())
    elif (spec.get("submissionMode") or "K8sJobMode") == "K8sJobMode":
        submitter = (spec.get("submitterPodTemplate") or {}).get("spec") or _DEFAULT_SUBMITTER
        gang = gang._replace(submitter=orjson.dumps(resources.with_default_requests(submitter)))
    ignores_suspend = is_over or state == "Waiting"
    return owner_spec._replace(
        gangs={"": gang},
        # KubeRay fails a RayJob that is suspended without `shutdownAfterJobFinishes`.
        can_suspend=bool(spec.get("shutdownAfterJobFinishes")) and not ignores_suspend,
        ignores_suspend=ignores_suspend,
        scaled_through=str(status.get("rayClusterName") or ""),
    )


def _as_its_cluster(job: OwnerSpec, cluster: OwnerSpec) -> OwnerSpec:
    if not ((own := job.gangs.get("")) and (live := cluster.gangs.get(""))):
        return job
    roles = () if own.remaining == 0 else live.roles
    gang = live._replace(submitter=own.submitter, remaining=own.remaining, roles=roles)
    return job._replace(gangs={"": gang}, group_sizes=cluster.group_sizes)


def _place(owner_spec: OwnerSpec, pod: Marked) -> Membership | None:
    if (gang := owner_spec.gangs.get("")) is None:
        return None
    role = _HEAD if pod.labels.get(NODE_TYPE) == "head" else pod.labels.get("ray.io/group", "")
    replica, hosts = pod.labels.get(REPLICA_NAME, ""), owner_spec.group_sizes.get(role, 1)
    return Membership(gang, role=role, group=replica, group_size=hosts, pod_set=role)


_SUSPEND = ("spec", "suspend")
RAY_CLUSTER = Kind("ray.io", "RayCluster", "rayclusters", _read_cluster, _place, _SUSPEND)
RAY_JOB = Kind(
    "ray.io",
    "RayJob",
    "rayjobs",
    _read_job,
    _place,
    _SUSPEND,
    is_whole=True,
    child=Child(RAY_CLUSTER, _as_its_cluster),
)
# During an upgrade it has two clusters, and each is a gang.
RAY_SERVICE = Kind("ray.io", "RayService", "rayservices", only_suspends, None, _SUSPEND)
