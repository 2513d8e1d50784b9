"""The adapter for Job."""

from profiles.keys import Json
from profiles.workloads.kinds.adapter import GangSpec, Kind, OwnerSpec, count, only_gang

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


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


JOB = Kind("batch", "Job", "jobs", _read_job, only_gang, ("spec", "suspend"))
