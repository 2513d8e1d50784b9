"""The adapters for KubeRay's RayCluster and RayJob."""

from collections.abc import Mapping

import orjson

from profiles import limits, resources
from profiles.keys import Json
from profiles.workloads.kinds.adapter import GangSpec, Kind, Membership, OwnerSpec, count

GANG_ENABLED = "ray.io/gang-scheduling-enabled"
REPLICA_NAME = "ray.io/worker-group-replica-name"
_HEAD = "(head)"
_DEFAULT_SUBMITTER = {
    "containers": [{"resources": {"requests": {"cpu": "500m", "memory": "200Mi"}}}]
}
"""What KubeRay requests for a submitter that has no template."""


def _read_cluster(raw: Json) -> OwnerSpec:
    return _cluster_spec(raw["spec"])


def _cluster_spec(spec: Json) -> OwnerSpec:
    autoscales = bool(spec.get("enableInTreeAutoscaling"))
    groups = [group for group in spec.get("workerGroupSpecs") or () if not group.get("suspend")]
    hosts = {group["groupName"]: count(group, "numOfHosts", 1) for group in groups}
    roles = {_HEAD: 1}
    for group in groups:
        least = count(group, "minReplicas", 0) if autoscales else replicas(group)
        roles[group["groupName"]] = least * hosts[group["groupName"]]
    needed = [spec.get("headGroupSpec") or {}, *(g for g in groups if roles[g["groupName"]])]
    gang = GangSpec(
        sum(roles.values()),
        roles=tuple(roles.items()) if autoscales else (),
        accelerated=any(map(_uses_accelerators, groups)),
        shapes=limits.shapes_of([group.get("template") or {} for group in needed]),
    )
    return OwnerSpec({"": gang}, group_sizes=hosts)


def replicas(group: Json) -> int:
    least, most = count(group, "minReplicas", 0), count(group, "maxReplicas", 2**31 - 1)
    return min(max(count(group, "replicas", 0), least), most)


def _uses_accelerators(group: Json) -> bool:
    spec = resources.with_default_requests((group.get("template") or {}).get("spec") or {})
    return any(resources.is_accelerator(name) for name, _ in resources.pod_requests({"spec": spec}))


def _read_job(raw: Json) -> OwnerSpec:
    spec = raw["spec"]
    if spec.get("clusterSelector") or not spec.get("rayClusterSpec"):
        return OwnerSpec({})
    owner_spec = _cluster_spec(spec["rayClusterSpec"])
    gang = owner_spec.gangs[""]
    is_over = (raw.get("status") or {}).get("jobDeploymentStatus") in ("Complete", "Failed")
    if (spec.get("submissionMode") or "K8sJobMode") == "K8sJobMode" and not is_over:
        submitter = (spec.get("submitterPodTemplate") or {}).get("spec") or _DEFAULT_SUBMITTER
        gang = gang._replace(submitter=orjson.dumps(resources.with_default_requests(submitter)))
    # KubeRay fails a RayJob that is suspended without `shutdownAfterJobFinishes`.
    can_suspend = bool(spec.get("shutdownAfterJobFinishes"))
    return owner_spec._replace(gangs={"": gang}, can_suspend=can_suspend)


def _place(owner_spec: OwnerSpec, labels: Mapping[str, str]) -> Membership | None:
    if (gang := owner_spec.gangs.get("")) is None:
        return None
    role = _HEAD if labels.get("ray.io/node-type") == "head" else labels.get("ray.io/group", "")
    replica = labels.get(REPLICA_NAME, "")
    size = owner_spec.group_sizes.get(role, 1) if replica else 1
    return Membership(gang, role=role, group=replica, group_size=size)


RAY_CLUSTER = Kind("ray.io", "RayCluster", "rayclusters", _read_cluster, _place)
RAY_JOB = Kind("ray.io", "RayJob", "rayjobs", _read_job, _place, ("spec", "suspend"))
