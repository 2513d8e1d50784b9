"""Stand-ins for third-party operators: each creates the objects that the real one would."""

import copy

from berth import paths
from tests.support.cluster import until

KINDS = {
    "RayCluster": ("ray.io", "v1"),
    "RayJob": ("ray.io", "v1"),
    "JobSet": ("jobset.x-k8s.io", "v1alpha2"),
    "LeaderWorkerSet": ("leaderworkerset.x-k8s.io", "v1"),
    "PyTorchJob": ("kubeflow.org", "v1"),
    "PodGroup": ("scheduling.volcano.sh", "v1beta1"),
}
POD_GROUP = "scheduling.x-k8s.io/pod-group"
_LWS = "leaderworkerset.sigs.k8s.io"


async def install(cluster, *kinds):
    """Their CRDs, with no schema. They stay for the rest of the run."""
    for kind in kinds:
        (group, version), plural = KINDS[kind], f"{kind.lower()}s"
        schema = {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        }
        crd = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
            },
        }
        await cluster.client.apply(paths.CRDS, crd)

        async def is_served(root=f"/apis/{group}/{version}", plural=plural):
            found = await cluster.client.find(root) or {"resources": []}
            return any(resource["name"] == plural for resource in found["resources"])

        await until(is_served)


def path_of(created):
    metadata, plural = created["metadata"], f"{created['kind'].lower()}s"
    root = f"/apis/{created['apiVersion']}/namespaces/{metadata['namespace']}"
    return f"{root}/{plural}/{metadata['name']}"


def owned(owner, api_version, kind, name, template, labels=None):
    child = copy.deepcopy(template) | {"apiVersion": api_version, "kind": kind}
    metadata = child.setdefault("metadata", {})
    ref = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    ref |= {key: owner["metadata"][key] for key in ("name", "uid")}
    labels = metadata.get("labels", {}) | (labels or {})
    metadata |= {"name": name, "labels": labels, "ownerReferences": [ref]}
    return child


async def submit(cluster, manifest):
    """Creates it, and whatever its operator would. Returns it as created."""
    operator = _OPERATORS.get(manifest["kind"])
    if operator:
        await install(cluster, manifest["kind"])
    [created] = await cluster.create(manifest)
    if operator:
        await operator(cluster, created)
    return created


def ray_pods(ray, **spec):
    name, labels = ray["metadata"]["name"], spec.pop("labels", {})

    def pod(suffix, template, node_type, group, **more):
        own = {"ray.io/cluster": name, "ray.io/node-type": node_type, "ray.io/group": group}
        made = owned(ray, "v1", "Pod", f"{name}-{suffix}", template, own | labels | more)
        made["spec"] |= spec
        return made

    pods = [pod("head", ray["spec"]["headGroupSpec"]["template"], "head", "headgroup")]
    for group in ray["spec"]["workerGroupSpecs"]:
        hosts = group.get("numOfHosts", 1)
        for index in range(0 if group.get("suspend") else group["replicas"]):
            replica = f"{group['groupName']}-{index}"
            more = {"ray.io/worker-group-replica-name": replica} if hosts > 1 else {}
            pods += [
                pod(f"{replica}-{host}", group["template"], "worker", group["groupName"], **more)
                for host in range(hosts)
            ]
    return pods


async def ray_cluster_of(cluster, job):
    await install(cluster, "RayCluster")
    inherited = {key: job["metadata"].get(key, {}) for key in ("labels", "annotations")}
    template = {"metadata": inherited, "spec": job["spec"]["rayClusterSpec"]}
    name = f"{job['metadata']['name']}-ray"
    return await submit(cluster, owned(job, "ray.io/v1", "RayCluster", name, template))


async def submitter_of(cluster, job):
    """KubeRay creates it only once the cluster is ready."""
    main = {"name": "submit", "image": "ray", "resources": {"requests": {"cpu": "500m"}}}
    template = {"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [main]}}}}
    name = f"{job['metadata']['name']}-submit"
    await cluster.create(owned(job, "batch/v1", "Job", name, template))


async def _ray_cluster(cluster, ray):
    await cluster.create(*ray_pods(ray))


async def _job_set(cluster, job_set):
    for replicated in job_set["spec"]["replicatedJobs"]:
        for index in range(0 if replicated.get("dependsOn") else replicated["replicas"]):
            labels = {"replicatedjob-name": replicated["name"], "job-index": str(index)}
            labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in labels.items()}
            name = f"{job_set['metadata']['name']}-{replicated['name']}-{index}"
            job = owned(job_set, "batch/v1", "Job", name, replicated["template"], labels)
            job["spec"]["template"]["metadata"] = {"labels": labels}
            await cluster.create(job)


async def _leader_worker_set(cluster, lws):
    """The leaders are one StatefulSet, and each leader owns another with its workers."""
    name, spec = lws["metadata"]["name"], lws["spec"]
    template, size = (spec["leaderWorkerTemplate"][key] for key in ("workerTemplate", "size"))

    def stateful_set(owner, name, replicas, first, labels):
        pods = template | {"metadata": {"labels": labels}}
        spec = {"replicas": replicas, "ordinals": {"start": first}, "template": pods}
        spec |= {"podManagementPolicy": "Parallel", "selector": {"matchLabels": labels}}
        return owned(owner, "apps/v1", "StatefulSet", name, {"spec": spec})

    for index in range(spec["replicas"]):
        # The operator's own webhook gives each leader its index, so here each has its own set.
        labels = {f"{_LWS}/name": name, f"{_LWS}/group-index": str(index)}
        leads = labels | {f"{_LWS}/worker-index": "0"}
        await cluster.create(stateful_set(lws, f"{name}-lead{index}", 1, index, leads))
        [leader] = await until(lambda index=index: cluster.pods(f"{name}-lead{index}"))
        if spec.get("startupPolicy") == "LeaderReady":
            await cluster.running(f"{name}-lead{index}")
        leader, works = leader | {"apiVersion": "v1", "kind": "Pod"}, labels | {"role": "worker"}
        await cluster.create(stateful_set(leader, f"{name}-{index}", size - 1, 1, works))


async def _pytorch_job(cluster, job):
    for role, spec in job["spec"]["pytorchReplicaSpecs"].items():
        labels = {"training.kubeflow.org/replica-type": role.lower()}
        names = (f"{job['metadata']['name']}-{role.lower()}-{i}" for i in range(spec["replicas"]))
        await cluster.create(*(owned(job, "v1", "Pod", n, spec["template"], labels) for n in names))


_OPERATORS = {
    "RayCluster": _ray_cluster,
    "RayJob": ray_cluster_of,
    "JobSet": _job_set,
    "LeaderWorkerSet": _leader_worker_set,
    "PyTorchJob": _pytorch_job,
}
