"""The adapters for JobSet, and for Kubeflow's TrainJob, which runs as one."""

from enum import Enum, auto

from profiles import keys, limits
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
from profiles.workloads.kinds.batch import width

REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"
JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


class Split(Enum):
    """A way to divide a JobSet's replicated Jobs into gangs."""

    STAGES = auto()
    """The Jobs that are created together are a gang."""
    CHAINS = auto()
    """So are they in a TrainJob, where a Job that waits for them to be ready joins them later."""
    POD_SETS = auto()
    """Each replicated Job that has Kueue's topology is a gang, with any of its pod set group."""


def stages(job_set_spec: Json) -> list[list[Json]]:
    """Groups the Jobs that wait for the same others. A group is created together, as one gang."""
    in_order = (job_set_spec.get("startupPolicy") or {}).get("startupPolicyOrder") == "InOrder"
    found: dict[object, list[Json]] = {}
    for job in job_set_spec["replicatedJobs"]:
        after = frozenset((each["name"], each["status"]) for each in job.get("dependsOn") or ())
        found.setdefault(job["name"] if in_order else after, []).append(job)
    return list(found.values())


def _read(raw: Json) -> OwnerSpec:
    in_stages = stages(raw["spec"])
    gangs: dict[tuple[Split, str, str], GangSpec] = {}
    for jobs in in_stages:
        part, gang = jobs[0]["name"] if len(in_stages) > 1 else "", _gang(raw, jobs)
        gangs |= {(Split.STAGES, job["name"], part): gang for job in jobs}
    chains = _chains(in_stages)
    for jobs, later in chains:
        part, gang = jobs[0]["name"] if len(chains) > 1 else "", _gang(raw, jobs, later)
        gangs |= {(Split.CHAINS, job["name"], part): gang for job in (*jobs, *later)}

    every = raw["spec"]["replicatedJobs"]
    placed = templates.with_topology({job["name"]: (_pods(job), _size(job)) for job in every})
    together: dict[str, list[Json]] = {}
    for job in (job for job in every if job["name"] in placed):
        together.setdefault(templates.pod_set_group(_pods(job)) or job["name"], []).append(job)
    stage_of = {job["name"]: index for index, jobs in enumerate(in_stages) for job in jobs}
    for part, jobs in together.items():
        gang = _gang(raw, jobs)
        if len({stage_of[job["name"]] for job in jobs}) > 1:
            why = f"the Jobs of pod set group {part} wait for each other. Remove dependsOn."
            gang = gang._replace(objection=why)
        gangs |= {(Split.POD_SETS, job["name"], part): gang for job in jobs}
    return OwnerSpec(dict(gangs.items()), can_suspend=True, with_topology=placed)


def _chains(in_stages: list[list[Json]]) -> list[tuple[list[Json], list[Json]]]:
    """Returns the stages that wait for no Job to be ready, each with the Jobs that wait for it."""
    chains: list[tuple[list[Json], list[Json]]] = []
    later_of: dict[str, list[Json]] = {}
    for jobs in in_stages:
        after = [
            each["name"] for each in jobs[0].get("dependsOn") or () if each["status"] == "Ready"
        ]
        if after and after[-1] in later_of:
            later = later_of[after[-1]]
            later += jobs
        else:
            chains.append((jobs, later := []))
        later_of |= {job["name"]: later for job in jobs}
    return chains


def _gang(raw: Json, jobs: list[Json], later: list[Json] | None = None) -> GangSpec:
    statuses = (raw.get("status") or {}).get("replicatedJobsStatus") or ()
    finished = {status["name"]: count(status, "succeeded", 0) for status in statuses}

    def left(job: Json) -> int:
        return max(_size(job) - finished.get(job["name"], 0) * width(job["template"]["spec"]), 0)

    size, later = sum(map(_size, jobs)), [job for job in later or () if left(job)]
    return GangSpec(
        size,
        most=size,
        remaining=sum(map(left, (*jobs, *later))),
        roles=(("", size),) if later else (),
        accelerated=any(templates.uses_accelerators(_pods(job)) for job in later),
        later=tuple(templates.later(job["name"], left(job), _pods(job)) for job in later),
        objection=next(filter(None, (_objection(raw, job) for job in jobs)), None),
        shapes=limits.shapes_of([_pods(job) for job in jobs if _size(job)]),
    )


def _size(job: Json) -> int:
    return count(job, "replicas", 1) * width(job["template"]["spec"])


def _pods(job: Json) -> Json:
    return job["template"]["spec"].get("template") or {}


def _objection(job_set: Json, job: Json) -> str | None:
    template = job["template"]
    for holder in (job_set, template):
        annotations = (holder.get("metadata") or {}).get("annotations") or {}
        if _EXCLUSIVE in annotations and _BY_NODE_SELECTOR not in annotations:
            return (
                f"with {_EXCLUSIVE}, it creates no follower until its leader has a node. "
                f"Use {keys.GROUP_TOPOLOGY_STRATEGY} in its place."
            )
    if count(template["spec"], "completions", 0) > width(template["spec"]):
        return (
            f"Job {job['name']} has more completions than parallelism, so its pods come in waves. "
            f"Put {keys.GANG_SIZE} on that Job's template."
        )
    return None


def place(owner_spec: OwnerSpec, pod: Marked, split: Split = Split.STAGES) -> Membership | None:
    job = pod.labels.get(REPLICATED_JOB, "")
    group = f"{job}-{pod.labels[JOB_INDEX]}" if JOB_INDEX in pod.labels else ""
    for key, gang in owner_spec.gangs.items():
        if isinstance(key, tuple) and key[0] is split and (key[1] == job or not key[2]):
            is_later = any(each.role == job for each in gang.later)
            return Membership(gang, key[2], job if is_later else "", group, pod_set=job)
    return None


_SUSPEND = ("spec", "suspend")
JOB_SET = Kind("jobset.x-k8s.io", "JobSet", "jobsets", _read, place, _SUSPEND)
TRAIN_JOB = Kind("trainer.kubeflow.org", "TrainJob", "trainjobs", only_suspends, None, _SUSPEND)
