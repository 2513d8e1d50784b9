"""Stand-ins for third-party operators: each creates the objects that the real one would."""

import asyncio
import copy
import itertools

from berth import paths
from tests.support.cluster import until

KINDS = {
    "RayCluster": ("ray.io", "v1"),
    "RayJob": ("ray.io", "v1"),
    "JobSet": ("jobset.x-k8s.io", "v1alpha2"),
    "LeaderWorkerSet": ("leaderworkerset.x-k8s.io", "v1"),
    "PyTorchJob": ("kubeflow.org", "v1"),
    "PodGroup": ("scheduling.volcano.sh", "v1beta1"),
    "RayService": ("ray.io", "v1"),
    "TFJob": ("kubeflow.org", "v1"),
    "MPIJob": ("kubeflow.org", "v2beta1"),
    "Notebook": ("kubeflow.org", "v1"),
    "TrainJob": ("trainer.kubeflow.org", "v1alpha1"),
    "TrainingRuntime": ("trainer.kubeflow.org", "v1alpha1"),
    "SparkApplication": ("sparkoperator.k8s.io", "v1beta2"),
    "DaskJob": ("kubernetes.dask.org", "v1"),
    "DaskCluster": ("kubernetes.dask.org", "v1"),
    "DaskWorkerGroup": ("kubernetes.dask.org", "v1"),
    "Job": ("batch.volcano.sh", "v1alpha1"),
    "Command": ("bus.volcano.sh", "v1alpha1"),
}
POD_GROUP = "scheduling.x-k8s.io/pod-group"
_suffixes = itertools.count()
_UNAPPROVED = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
_JOB_ROLE = "training.kubeflow.org/job-role"
_LWS = "leaderworkerset.sigs.k8s.io"


async def install(cluster, *kinds, of=None):
    """Their CRDs, with no schema. They stay for the rest of the run. `of` is an API version."""
    await asyncio.gather(*(_install(cluster, kind, of) for kind in kinds))


async def _install(cluster, kind, api_version):
    group, version = api_version.split("/") if api_version else KINDS[kind]
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": _UNAPPROVED},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }
    await cluster.client.apply(paths.CRDS, crd)

    async def is_served():
        found = await cluster.client.find(f"/apis/{group}/{version}") or {"resources": []}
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
    kind = manifest["kind"]
    is_custom = tuple(manifest["apiVersion"].split("/")) == KINDS.get(kind)
    if is_custom:
        await install(cluster, kind)
    [created] = await cluster.create(manifest)
    if is_custom and kind in _OPERATORS:
        await _OPERATORS[kind](cluster, created)
    return created


def is_suspended(owner):
    spec, notes = owner["spec"], owner["metadata"].get("annotations", {})
    stopped = "kubeflow-resource-stopped" in notes
    return bool(stopped or spec.get("suspend") or spec.get("runPolicy", {}).get("suspend"))


async def suspension(cluster, created):
    """Waits until it is suspended, and deletes what it owns as its operator would."""
    owner = await _until(cluster, created, is_suspended)
    uids = {created["metadata"]["uid"]}
    for path in list(cluster._created):
        child = await cluster.client.find(path) or {"metadata": {}}
        if _is_owned(child, uids):
            uids.add(child["metadata"]["uid"])
            await cluster.client.delete(path, {"propagationPolicy": "Background"})
    pods = f"/api/v1/namespaces/{cluster.namespace}/pods"
    for pod in sorted(
        await cluster.client.items(pods), key=lambda p: "exec" in p["metadata"]["name"]
    ):
        if _is_owned(pod, uids):
            uids.add(pod["metadata"]["uid"])
            await cluster.client.delete(f"{pods}/{pod['metadata']['name']}")
    return owner


async def resumption(cluster, created):
    """Waits until it is resumed, and creates again what its operator would."""
    owner = await _until(cluster, created, lambda now: not is_suspended(now))
    await _OPERATORS[owner["kind"]](cluster, owner)
    return owner


def _is_owned(child, uids):
    return any(ref["uid"] in uids for ref in child["metadata"].get("ownerReferences", ()))


async def _until(cluster, created, test):
    async def passes():
        now = await cluster.client.get(path_of(created))
        return test(now) and now

    return await until(passes, lambda: f"{created['kind']} changes\n{cluster.tail()}")


def _inheriting(owner, part):
    """A template with its owner's labels and annotations under its own."""
    own, fields = part.get("metadata", {}), ("labels", "annotations")
    metadata = {key: owner["metadata"].get(key, {}) | own.get(key, {}) for key in fields}
    return {"metadata": metadata, "spec": part["spec"]}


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


async def ray_cluster_of(cluster, job, suffix="ray"):
    spec = job["spec"].get("rayClusterSpec") or job["spec"]["rayClusterConfig"]
    template = _inheriting(job, {"spec": spec})
    name = f"{job['metadata']['name']}-{suffix}"
    return await submit(cluster, owned(job, "ray.io/v1", "RayCluster", name, template))


async def submitter_of(cluster, job):
    """KubeRay creates it only once the cluster is ready."""
    main = {"name": "submit", "image": "ray", "resources": {"requests": {"cpu": "500m"}}}
    template = {"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [main]}}}}
    name = f"{job['metadata']['name']}-submit"
    await cluster.create(owned(job, "batch/v1", "Job", name, template))


async def _ray_cluster(cluster, ray):
    if not is_suspended(ray):
        await cluster.create(*ray_pods(ray))


async def _job_set(cluster, job_set, *, later=False):
    for replicated in job_set["spec"]["replicatedJobs"]:
        is_due = bool(replicated.get("dependsOn")) == later
        for index in range(replicated.get("replicas", 1) * is_due):
            labels = {"replicatedjob-name": replicated["name"], "job-index": str(index)}
            labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in labels.items()}
            name = f"{job_set['metadata']['name']}-{replicated['name']}-{index}"
            job = owned(job_set, "batch/v1", "Job", name, replicated["template"], labels)
            pods = job["spec"]["template"].setdefault("metadata", {})
            pods["labels"] = pods.get("labels", {}) | labels
            await cluster.create(job)


async def _train_job(cluster, job):
    """Its JobSet has the runtime's metadata, and none of the TrainJob's."""
    if is_suspended(job):
        return
    metadata, trainer = job["metadata"], job["spec"]["trainer"]
    named = {
        "kind": "TrainingRuntime",
        "metadata": metadata | {"name": job["spec"]["runtimeRef"]["name"]},
    }
    runtime = (await cluster.client.get(path_of(job | named)))["spec"]
    template, mpi = runtime["template"], runtime["mlPolicy"].get("mpi", {})
    nodes = trainer["numNodes"] - bool(mpi.get("runLauncherAsNode"))
    for replicated in template["spec"]["replicatedJobs"]:
        spec, size = replicated["template"]["spec"], nodes if replicated["name"] == "node" else 1
        spec |= {"parallelism": size, "completions": size}
        spec["template"]["spec"]["containers"][0]["resources"] = trainer["resourcesPerNode"]
    await submit(
        cluster, owned(job, "jobset.x-k8s.io/v1alpha2", "JobSet", metadata["name"], template)
    )


async def dependent_jobs_of(cluster, train_job):
    """JobSet's controller creates them once the Jobs that they depend on are ready."""
    job_set = train_job | {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
    await _job_set(cluster, await cluster.client.get(path_of(job_set)), later=True)


async def _leader_worker_set(cluster, lws):
    """The leaders are one StatefulSet, and each leader owns another with its workers."""
    for index in range(lws["spec"]["replicas"]):
        leader = await leader_of(cluster, lws, index)
        if lws["spec"].get("startupPolicy") == "LeaderReady":
            await cluster.running(leader["metadata"]["name"])
        await workers_of(cluster, lws, leader)


async def leader_of(cluster, lws, index):
    # The operator's own webhook gives each leader its index, so here each has its own set.
    name = f"{lws['metadata']['name']}-lead{index}"
    labels = {f"{_LWS}/group-index": str(index), f"{_LWS}/worker-index": "0"}
    await cluster.create(_set_of(lws, lws, name, range(index, index + 1), labels))
    [leader] = await until(lambda: cluster.pods(name))
    return leader | {"apiVersion": "v1", "kind": "Pod"}


async def workers_of(cluster, lws, leader):
    index = leader["metadata"]["labels"][f"{_LWS}/group-index"]
    ordinals = range(1, lws["spec"]["leaderWorkerTemplate"]["size"])
    labels = {f"{_LWS}/group-index": index, "role": "worker"}
    await cluster.create(
        _set_of(lws, leader, f"{lws['metadata']['name']}-{index}", ordinals, labels)
    )


def _set_of(lws, owner, name, ordinals, labels):
    group = lws["spec"]["leaderWorkerTemplate"]
    labels = labels | {f"{_LWS}/name": lws["metadata"]["name"]}
    template = (owner is lws and group.get("leaderTemplate")) or group["workerTemplate"]
    spec = {"replicas": len(ordinals), "ordinals": {"start": ordinals.start}}
    spec |= {"template": template | {"metadata": {"labels": labels}}}
    spec |= {"podManagementPolicy": "Parallel", "selector": {"matchLabels": labels}}
    return owned(owner, "apps/v1", "StatefulSet", name, {"spec": spec})


async def _training_job(cluster, job):
    [specs] = [value for key, value in job["spec"].items() if key.endswith("ReplicaSpecs")]
    for role, spec in {} if is_suspended(job) else specs.items():
        labels = {"training.kubeflow.org/replica-type": role.lower()}
        names = (f"{job['metadata']['name']}-{role.lower()}-{i}" for i in range(spec["replicas"]))
        await cluster.create(*(owned(job, "v1", "Pod", n, spec["template"], labels) for n in names))


async def _mpi_job(cluster, job):
    if is_suspended(job):
        return
    workers, labels = job["spec"]["mpiReplicaSpecs"]["Worker"], {_JOB_ROLE: "worker"}
    names = (f"{job['metadata']['name']}-worker-{i}" for i in range(workers["replicas"]))
    await cluster.create(*(owned(job, "v1", "Pod", n, workers["template"], labels) for n in names))
    if job["spec"].get("launcherCreationPolicy") != "WaitForWorkersReady":
        await launcher_of(cluster, job)


async def launcher_of(cluster, job):
    pods = job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]
    spec = pods["spec"] | {"restartPolicy": "OnFailure"}
    template = {
        "spec": {"template": {"metadata": {"labels": {_JOB_ROLE: "launcher"}}, "spec": spec}}
    }
    await cluster.create(
        owned(job, "batch/v1", "Job", f"{job['metadata']['name']}-launcher", template)
    )


async def _notebook(cluster, notebook):
    name = notebook["metadata"]["name"]
    labels = notebook["metadata"].get("labels", {}) | {"notebook-name": name}
    pods = notebook["spec"]["template"] | {"metadata": {"labels": labels}}
    spec = {"selector": {"matchLabels": {"notebook-name": name}}, "template": pods}
    await cluster.create(owned(notebook, "apps/v1", "StatefulSet", name, {"spec": spec}))


def _spark_pod(app, role, owner, name):
    """For memory in whole GiB, in a JVM."""
    own = app["spec"][role]
    heap = int(own["memory"].removesuffix("g")) * 1024
    amounts = {"cpu": str(own["cores"]), "memory": f"{heap + max(heap // 10, 384)}Mi"}
    amounts |= {own["gpu"]["name"]: str(own["gpu"]["quantity"])} if "gpu" in own else {}
    main = {"name": f"spark-kubernetes-{role}", "image": "spark", "resources": {"limits": amounts}}
    labels = app["metadata"].get("labels", {}) | {"spark-role": role}
    template = {"spec": {"restartPolicy": "Never", "containers": [main]}}
    return owned(owner, "v1", "Pod", f"{app['metadata']['name']}-{name}", template, labels)


async def _spark_application(cluster, app):
    if not is_suspended(app):
        await cluster.create(_spark_pod(app, "driver", app, "driver"))


async def executors_of(cluster, app):
    """The driver creates them once it runs, and is their controller."""
    [driver] = await cluster.running(f"{app['metadata']['name']}-driver")
    driver = driver | {"apiVersion": "v1", "kind": "Pod"}
    for index in range(app["spec"]["executor"]["instances"]):
        pod = _spark_pod(app, "executor", driver, f"exec-{index}")
        [of_app] = driver["metadata"]["ownerReferences"]
        pod["metadata"]["ownerReferences"].insert(0, of_app | {"controller": False})
        await cluster.create(pod)


def one_pod_deployment(owner, name, pods, labels):
    """Dask's operator gives a Deployment and its pods the same metadata."""
    pods = copy.deepcopy(pods)
    pods["metadata"]["labels"] |= labels
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": pods}
    return owned(owner, "apps/v1", "Deployment", name, pods | {"spec": spec})


async def _dask_job(cluster, job):
    name, spec = job["metadata"]["name"], job["spec"]
    await submit(
        cluster,
        owned(job, job["apiVersion"], "DaskCluster", name, _inheriting(job, spec["cluster"])),
    )
    labels = {"dask.org/cluster-name": name, "dask.org/component": "job-runner"}
    await cluster.create(
        owned(job, "v1", "Pod", f"{name}-runner", _inheriting(job, spec["job"]), labels)
    )


async def _dask_cluster(cluster, dask):
    name, spec = dask["metadata"]["name"], dask["spec"]
    labels = {"dask.org/cluster-name": name, "dask.org/component": "scheduler"}
    pods = _inheriting(dask, spec["scheduler"])
    await cluster.create(one_pod_deployment(dask, f"{name}-scheduler", pods, labels))
    group = {"apiVersion": dask["apiVersion"], "kind": "DaskWorkerGroup"}
    metadata = _inheriting(dask, spec["worker"])["metadata"] | {"name": f"{name}-default"}
    await submit(
        cluster, group | {"metadata": metadata, "spec": {"cluster": name, "worker": spec["worker"]}}
    )


async def _dask_worker_group(cluster, group):
    """It is created with no owner, and its cluster adopts it."""
    named = {
        "kind": "DaskCluster",
        "metadata": group["metadata"] | {"name": group["spec"]["cluster"]},
    }
    dask = await cluster.client.get(path_of(group | named))
    refs = owned(dask, "", "", "", {})["metadata"]["ownerReferences"]
    await cluster.client.patch(path_of(group), {"metadata": {"ownerReferences": refs}})
    await dask_workers_of(cluster, group, group["spec"]["worker"]["replicas"])


async def dask_workers_of(cluster, group, count):
    name, pods = group["metadata"]["name"], _inheriting(group, group["spec"]["worker"])
    labels = {"dask.org/cluster-name": group["spec"]["cluster"], "dask.org/component": "worker"}
    labels["dask.org/workergroup-name"] = name
    names = [f"{name}-worker-{next(_suffixes)}" for _ in range(count)]
    return await cluster.create(*(one_pod_deployment(group, each, pods, labels) for each in names))


async def _volcano_job(cluster, job):
    """It creates no pod until a scheduler has moved its PodGroup past Pending."""
    await install(cluster, "PodGroup")
    name, spec = job["metadata"]["name"], job["spec"]
    size, group_name = spec["minAvailable"], f"{name}-{job['metadata']['uid']}"
    least = {"minMember": size, "minResources": {"count/pods": str(size), "pods": str(size)}}
    template = {"spec": least, "status": {"phase": "Pending"}}
    [group] = await cluster.create(
        owned(job, "scheduling.volcano.sh/v1beta1", "PodGroup", group_name, template)
    )
    await _until(cluster, group, lambda now: now["status"]["phase"] != "Pending")
    await volcano_tasks_of(cluster, job, later=False)


async def volcano_tasks_of(cluster, job, *, later=True):
    """The tasks with `dependsOn` get their pods once the others are ready."""
    name, spec = job["metadata"]["name"], job["spec"]
    for task in (task for task in spec["tasks"] if ("dependsOn" in task) == later):
        for index in range(task["replicas"]):
            marks = {"volcano.sh/task-spec": task["name"]}
            pod = owned(job, "v1", "Pod", f"{name}-{task['name']}-{index}", task["template"], marks)
            group = {"scheduling.k8s.io/group-name": f"{name}-{job['metadata']['uid']}"}
            pod["metadata"]["annotations"] = marks | group
            pod["spec"]["schedulerName"] = spec.get("schedulerName", "volcano")
            await cluster.create(pod)


_OPERATORS = {
    "RayCluster": _ray_cluster,
    "RayJob": ray_cluster_of,
    "JobSet": _job_set,
    "LeaderWorkerSet": _leader_worker_set,
    "PyTorchJob": _training_job,
    "TFJob": _training_job,
    "RayService": ray_cluster_of,
    "MPIJob": _mpi_job,
    "TrainJob": _train_job,
    "Notebook": _notebook,
    "SparkApplication": _spark_application,
    "DaskJob": _dask_job,
    "DaskCluster": _dask_cluster,
    "DaskWorkerGroup": _dask_worker_group,
    "Job": _volcano_job,
}
