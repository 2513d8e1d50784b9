"""The adapters for Job and JobSet."""

from collections.abc import Mapping

from profiles import keys, limits
from profiles.keys import Json
from profiles.workloads.kinds.adapter import GangSpec, Kind, Membership, OwnerSpec, count, only_gang

REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"
JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


def _read_job(raw: Json) -> OwnerSpec:
    spec, status = raw["spec"], raw.get("status") or {}
    succeeded = count(status, "succeeded", 0)
    if spec.get("completions") is None:
        # A work queue: once one pod has succeeded, no other is created.
        remaining = 0 if succeeded else None
    else:
        given_up = _index_count(status.get("failedIndexes") or "")
        remaining = max(count(spec, "completions", 0) - succeeded - given_up, 0)
    gang = GangSpec(width(spec), most=count(spec, "parallelism", 1), remaining=remaining)
    return OwnerSpec({"": gang}, can_suspend=True)


def width(job_spec: Json) -> int:
    parallelism = count(job_spec, "parallelism", 1)
    return min(parallelism, count(job_spec, "completions", parallelism))


def _index_count(ranges: str) -> int:
    """Counts the indexes in a list of ranges, such as `1,3-5`."""
    ends = (each.partition("-") for each in ranges.split(",") if each)
    return sum(int(last or first) - int(first) + 1 for first, _, last in ends)


def stages(job_set_spec: Json) -> list[list[Json]]:
    """Groups the Jobs that wait for the same others. A group is created together, as one gang."""
    in_order = (job_set_spec.get("startupPolicy") or {}).get("startupPolicyOrder") == "InOrder"
    found: dict[object, list[Json]] = {}
    for job in job_set_spec["replicatedJobs"]:
        after = frozenset((each["name"], each["status"]) for each in job.get("dependsOn") or ())
        found.setdefault(job["name"] if in_order else after, []).append(job)
    return list(found.values())


def _read_job_set(raw: Json) -> OwnerSpec:
    in_stages = stages(raw["spec"])
    statuses = (raw.get("status") or {}).get("replicatedJobsStatus") or ()
    finished = {status["name"]: count(status, "succeeded", 0) for status in statuses}

    gangs: dict[str, GangSpec] = {}
    for jobs in in_stages:
        widths = {job["name"]: width(job["template"]["spec"]) for job in jobs}
        size = sum(count(job, "replicas", 1) * widths[job["name"]] for job in jobs)
        done = sum(finished.get(name, 0) * pods for name, pods in widths.items())
        objection = next(filter(None, (_objection(raw, job) for job in jobs)), None)
        made = (job["template"]["spec"] for job in jobs if count(job, "replicas", 1))
        gang = GangSpec(
            size,
            most=size,
            remaining=max(size - done, 0),
            objection=objection,
            shapes=limits.shapes_of([spec.get("template") or {} for spec in made if width(spec)]),
        )
        part = jobs[0]["name"] if len(in_stages) > 1 else ""
        gangs |= {f"{name} {part}": gang for name in widths}
    return OwnerSpec(gangs, can_suspend=True)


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


def _place_in_job_set(owner_spec: OwnerSpec, labels: Mapping[str, str]) -> Membership | None:
    job = labels.get(REPLICATED_JOB, "")
    group = f"{job}-{labels[JOB_INDEX]}" if JOB_INDEX in labels else ""
    for key, gang in owner_spec.gangs.items():
        name, _, part = key.partition(" ")
        if name == job or not part:
            return Membership(gang, part, group=group)
    return None


JOB = Kind("batch", "Job", "jobs", _read_job, only_gang, ("spec", "suspend"))
JOB_SET = Kind(
    "jobset.x-k8s.io", "JobSet", "jobsets", _read_job_set, _place_in_job_set, ("spec", "suspend")
)
