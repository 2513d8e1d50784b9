"""The objects that each kind's controller creates at first, for the manifests that are checked."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from profiles import keys
from profiles.config.workload_kinds import WorkloadKind
from profiles.keys import Json
from profiles.refusal import Refusal
from profiles.workloads import train_jobs
from profiles.workloads.kinds import batch, dask, declared, job_set, kubeflow, ray, spark, volcano
from profiles.workloads.kinds.adapter import count
from profiles.workloads.kinds.leader_worker_set import PREFIX as _LWS

Controller = Callable[[Json], Iterator[Json]]


def _child(template: Json, labels: Mapping[str, str] = {}, kind: str = "v1 Pod") -> Json:
    metadata = template.get("metadata") or {}
    metadata = metadata | {"labels": {**(metadata.get("labels") or {}), **labels}}
    api_version, name = kind.split()
    return {"apiVersion": api_version, "kind": name, "metadata": metadata, "spec": template["spec"]}


def _inheriting(raw: Json, part: Json) -> Json:
    """Returns a template whose metadata is the owner's, with the template's own over it."""
    own = part.get("metadata") or {}
    fields = ("labels", "annotations")
    metadata = {key: (raw["metadata"].get(key) or {}) | (own.get(key) or {}) for key in fields}
    return {"metadata": metadata, "spec": part["spec"]}


def _of_job(raw: Json) -> Iterator[Json]:
    is_indexed = raw["spec"].get("completionMode") == "Indexed"
    for index in range(batch.width(raw["spec"])):
        labels = {batch.COMPLETION_INDEX: str(index)} if is_indexed else {}
        yield _child(raw["spec"]["template"], labels)


def _of_cron_job(raw: Json) -> Iterator[Json]:
    yield _child(raw["spec"]["jobTemplate"], kind="batch/v1 Job")


def _of_replicas(raw: Json) -> Iterator[Json]:
    return (_child(raw["spec"]["template"]) for _ in range(count(raw["spec"], "replicas", 1)))


def _of_deployment(raw: Json) -> Iterator[Json]:
    yield _child({"spec": raw["spec"]}, kind="apps/v1 ReplicaSet")


def _of_job_set(raw: Json) -> Iterator[Json]:
    for job in next(iter(job_set.stages(raw["spec"])), ()):
        for index in range(count(job, "replicas", 1)):
            labels = {job_set.REPLICATED_JOB: job["name"], job_set.JOB_INDEX: str(index)}
            child = _child(job["template"], labels, "batch/v1 Job")
            child["spec"] = child["spec"] | {"template": _child(child["spec"]["template"], labels)}
            yield child


def _of_leader_worker_set(raw: Json) -> Iterator[Json]:
    group = raw["spec"]["leaderWorkerTemplate"]
    for replica in range(count(raw["spec"], "replicas", 1)):
        for index in range(count(group, "size", 1)):
            template = (not index and group.get("leaderTemplate")) or group["workerTemplate"]
            labels = {f"{_LWS}/group-index": str(replica), f"{_LWS}/worker-index": str(index)}
            yield _child(template, labels)


def _of_kubeflow_job(raw: Json) -> Iterator[Json]:
    for role, (template, size) in kubeflow.pod_sets(raw["kind"], raw["spec"]).items():
        is_later = role == kubeflow.LAUNCHER and kubeflow.launcher_waits(raw["spec"])
        for index in range(0 if is_later else size):
            yield _child(
                template, {kubeflow.REPLICA_TYPE: role, kubeflow.REPLICA_INDEX: str(index)}
            )


def _of_train_job(raw: Json) -> Iterator[Json]:
    yield _child(train_jobs.job_set_of(raw), kind="jobset.x-k8s.io/v1alpha2 JobSet")


def _of_notebook(raw: Json) -> Iterator[Json]:
    template = _child(raw["spec"]["template"], raw["metadata"].get("labels") or {})
    yield _child({"spec": {"template": template}}, kind="apps/v1 StatefulSet")


def _of_app_wrapper(raw: Json) -> Iterator[Json]:
    for template in (each["template"] for each in raw["spec"]["components"]):
        if template["kind"] == "Pod" or of(template["apiVersion"], template["kind"]):
            yield _child(template, kind=f"{template['apiVersion']} {template['kind']}")


def _of_ray_cluster(raw: Json) -> Iterator[Json]:
    yield _child(raw["spec"]["headGroupSpec"]["template"], {"ray.io/node-type": "head"})
    for group in raw["spec"].get("workerGroupSpecs") or ():
        name, hosts = group["groupName"], count(group, "numOfHosts", 1)
        for index in range(0 if group.get("suspend") else ray.replicas(group) * hosts):
            replica = {ray.REPLICA_NAME: f"{name}-{index // hosts}"} if hosts > 1 else {}
            yield _child(group["template"], {"ray.io/group": name, **replica})


def _of_ray_owner(field: str, raw: Json) -> Iterator[Json]:
    template = _inheriting(raw, {"spec": raw["spec"][field]})
    yield _child(template, kind=f"{raw['apiVersion']} RayCluster")


def _of_spark_application(raw: Json) -> Iterator[Json]:
    template = spark.pod_template(raw["spec"], spark.DRIVER)
    labels = (raw["metadata"].get("labels") or {}) | template["metadata"]["labels"]
    labels.pop(keys.KUEUE_QUEUE, None)
    yield _child(template, labels | {spark.ROLE: spark.DRIVER})


def _of_dask_job(raw: Json) -> Iterator[Json]:
    yield _child(_inheriting(raw, raw["spec"]["cluster"]), kind=f"{raw['apiVersion']} DaskCluster")
    yield _child(_inheriting(raw, raw["spec"]["job"]), {dask.COMPONENT: dask.RUNNER})


def _of_dask_cluster(raw: Json) -> Iterator[Json]:
    yield _dask_deployment(raw, dask.SCHEDULER)
    group = _inheriting(raw, raw["spec"]["worker"]) | {"spec": {"worker": raw["spec"]["worker"]}}
    yield _child(group, kind=f"{raw['apiVersion']} DaskWorkerGroup")


def _of_dask_worker_group(raw: Json) -> Iterator[Json]:
    workers = count(raw["spec"]["worker"], "replicas", 1)
    return (_dask_deployment(raw, dask.WORKER) for _ in range(workers))


def _dask_deployment(raw: Json, component: str) -> Json:
    pods = _child(_inheriting(raw, raw["spec"][component]), {dask.COMPONENT: component})
    return _child(pods | {"spec": {"template": pods}}, kind="apps/v1 Deployment")


def _of_volcano_job(raw: Json) -> Iterator[Json]:
    spec = raw["spec"]
    inherited = {key: spec[key] for key in ("schedulerName", "priorityClassName") if spec.get(key)}
    for name, task in volcano.tasks_of(spec).items():
        pods = {"schedulerName": "volcano"} | inherited | task["template"]["spec"]
        for _ in range(0 if volcano.awaited(task) else count(task, "replicas", 0)):
            yield _child(task["template"] | {"spec": pods}, {volcano.TASK: name})


def of_declared(kind: WorkloadKind, raw: Json) -> Iterator[Json]:
    for template, size in declared.pod_sets(kind, raw) if kind.pod_sets else [(None, 1)]:
        if template is None and size:
            raise Refusal(
                f"Berth finds no pod template in this {kind.kind}. Its entry in workload_kinds "
                "needs pod_sets that each have a template_path."
            )
        for _ in range(size if template else 0):
            yield _child({"spec": template} if "containers" in (template or ()) else template or {})


_BY_KIND: dict[tuple[str, str], Controller] = {
    ("batch", "Job"): _of_job,
    ("batch", "CronJob"): _of_cron_job,
    ("apps", "Deployment"): _of_deployment,
    ("apps", "ReplicaSet"): _of_replicas,
    ("apps", "StatefulSet"): _of_replicas,
    job_set.JOB_SET[:2]: _of_job_set,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): _of_leader_worker_set,
    **{kind[:2]: _of_kubeflow_job for kind in kubeflow.JOBS},
    job_set.TRAIN_JOB[:2]: _of_train_job,
    kubeflow.NOTEBOOK[:2]: _of_notebook,
    ray.RAY_CLUSTER[:2]: _of_ray_cluster,
    ray.RAY_JOB[:2]: partial(_of_ray_owner, "rayClusterSpec"),
    ray.RAY_SERVICE[:2]: partial(_of_ray_owner, "rayClusterConfig"),
    spark.SPARK_APPLICATION[:2]: _of_spark_application,
    dask.CLUSTER[:2]: _of_dask_cluster,
    dask.JOB[:2]: _of_dask_job,
    dask.WORKER_GROUP[:2]: _of_dask_worker_group,
    volcano.JOB[:2]: _of_volcano_job,
    ("workload.codeflare.dev", "AppWrapper"): _of_app_wrapper,
}
NAMES = tuple(dict.fromkeys(name for _, name in _BY_KIND))


def of(api_version: str, kind: str) -> Controller | None:
    return _BY_KIND.get((api_version.partition("/")[0], kind))
