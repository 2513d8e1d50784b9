"""The pods that a workload's controllers would create for it at first."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping

from profiles import resources
from profiles.keys import Json
from profiles.refusal import Refusal, quote
from profiles.workloads import users
from profiles.workloads.kinds import batch, ray
from profiles.workloads.kinds.adapter import count
from profiles.workloads.settings import MAX_GANG_SIZE
from profiles.workloads.submission import Owner, OwnerRef, Submission

_LWS = "leaderworkerset.sigs.k8s.io"


def pods_of(manifest: Json, uids: Iterator[str]) -> list[tuple[Json, tuple[Owner, ...]]]:
    """Returns the pods that a manifest would create, each with its owners, nearest first."""
    kind = manifest.get("kind")
    if kind != "Pod" and kind not in _CHILDREN:
        raise Refusal(
            f"{quote(kind)} is not a kind that Berth reads. Use Pod, {', '.join(_CHILDREN)}."
        )
    try:
        pods = list(itertools.islice(_descend(manifest, (), uids), MAX_GANG_SIZE + 1))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise Refusal(f"this is not a valid {kind}: {why}") from None
    if len(pods) > MAX_GANG_SIZE:
        raise Refusal(
            f"this {kind} has more than {MAX_GANG_SIZE} pods, the most that can be checked"
        )
    return pods


def first_pod(namespace: str, owner: Json, outer: tuple[Owner, ...] = ()) -> Submission | None:
    """Returns an owner's first pod as rules would see it in a managed namespace.

    `outer` are the owner's own owners. Returns None if it has no pods, or Berth cannot tell.
    """
    uids = itertools.chain([owner["metadata"].get("uid", "")], itertools.repeat(""))
    try:
        pod, owners = next(_descend(owner, outer, uids))
        submission = Submission.read(namespace, pod)
    except (StopIteration, KeyError, TypeError, ValueError, AttributeError):
        return None
    creator = users.of_owners(owners[len(owners) - len(outer) - 1 :])
    return submission._replace(owners=owners, in_managed_namespace=True, creator=creator)


def _descend(
    raw: Json, owners: tuple[Owner, ...], uids: Iterator[str]
) -> Iterator[tuple[Json, tuple[Owner, ...]]]:
    metadata = raw["metadata"]
    name = metadata.get("name") or metadata["generateName"]
    raw = raw | {"metadata": metadata | {"name": name, "uid": next(uids)}}
    if raw["kind"] == "Pod":
        raw = copy.deepcopy(raw | {"spec": resources.with_default_requests(raw["spec"])})
        raw["spec"].setdefault("terminationGracePeriodSeconds", 30)
        yield raw, owners
        return
    ref = OwnerRef(raw["apiVersion"], raw["kind"], name, raw["metadata"]["uid"])
    owners = (Owner.read(ref, raw), *owners)
    reference = {"apiVersion": ref.api_version, "kind": ref.kind, "name": name, "uid": ref.uid}
    for index, child in enumerate(_CHILDREN[ref.kind](raw)):
        child["metadata"] |= {"name": f"{name}-{index}", "ownerReferences": [reference]}
        yield from _descend(child, owners, uids)


def _child(template: Json, labels: Mapping[str, str] = {}, kind: str = "v1 Pod") -> Json:
    metadata = template.get("metadata") or {}
    metadata = metadata | {"labels": {**(metadata.get("labels") or {}), **labels}}
    api_version, name = kind.split()
    return {"apiVersion": api_version, "kind": name, "metadata": metadata, "spec": template["spec"]}


def _of_job(raw: Json) -> Iterator[Json]:
    return (_child(raw["spec"]["template"]) for _ in range(batch.width(raw["spec"])))


def _of_cron_job(raw: Json) -> Iterator[Json]:
    yield _child(raw["spec"]["jobTemplate"], kind="batch/v1 Job")


def _of_replicas(raw: Json) -> Iterator[Json]:
    return (_child(raw["spec"]["template"]) for _ in range(count(raw["spec"], "replicas", 1)))


def _of_deployment(raw: Json) -> Iterator[Json]:
    yield _child({"spec": raw["spec"]}, kind="apps/v1 ReplicaSet")


def _of_job_set(raw: Json) -> Iterator[Json]:
    for job in next(iter(batch.stages(raw["spec"])), ()):
        for index in range(count(job, "replicas", 1)):
            labels = {batch.REPLICATED_JOB: job["name"], batch.JOB_INDEX: str(index)}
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


def _of_pytorch_job(raw: Json) -> Iterator[Json]:
    for role, spec in raw["spec"]["pytorchReplicaSpecs"].items():
        for _ in range(count(spec, "replicas", 1)):
            yield _child(spec["template"], {"training.kubeflow.org/replica-type": role.lower()})


def _of_ray_cluster(raw: Json) -> Iterator[Json]:
    yield _child(raw["spec"]["headGroupSpec"]["template"], {"ray.io/node-type": "head"})
    for group in raw["spec"].get("workerGroupSpecs") or ():
        name, hosts = group["groupName"], count(group, "numOfHosts", 1)
        for index in range(0 if group.get("suspend") else ray.replicas(group) * hosts):
            replica = {ray.REPLICA_NAME: f"{name}-{index // hosts}"} if hosts > 1 else {}
            yield _child(group["template"], {"ray.io/group": name, **replica})


def _of_ray_job(raw: Json) -> Iterator[Json]:
    passed_on = {key: raw["metadata"].get(key) for key in ("labels", "annotations")}
    template = {"metadata": passed_on, "spec": raw["spec"]["rayClusterSpec"]}
    yield _child(template, kind=f"{raw['apiVersion']} RayCluster")


_CHILDREN: dict[str, Callable[[Json], Iterator[Json]]] = {
    "Job": _of_job,
    "CronJob": _of_cron_job,
    "Deployment": _of_deployment,
    "ReplicaSet": _of_replicas,
    "StatefulSet": _of_replicas,
    "JobSet": _of_job_set,
    "LeaderWorkerSet": _of_leader_worker_set,
    "PyTorchJob": _of_pytorch_job,
    "RayCluster": _of_ray_cluster,
    "RayJob": _of_ray_job,
}
KINDS = ("Pod", *_CHILDREN)
