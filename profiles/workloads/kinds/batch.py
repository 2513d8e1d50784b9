"""The adapter for Job."""

from profiles.keys import Json
from profiles.workloads.kinds.adapter import (
    GangSpec,
    Kind,
    NativeGroup,
    OwnerSpec,
    count,
    only_gang,
)

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
GROUP_FIELDS = ("workloadRef", "schedulingGroup")
"""The fields of a pod's spec that name its native group: in Kubernetes 1.35, and from 1.36."""
_DELEGATED = ("scheduling.k8s.io/workload-name", "scheduling.k8s.io/group-template-name")
_ASKS_NOTHING: Json = {"schedulingPolicy": {"basic": {}}, "disruptionMode": {"single": {}}}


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
    return OwnerSpec({"": gang}, can_suspend=True, native_group=_native_group(raw))


def _native_group(raw: Json) -> NativeGroup:
    spec, notes = raw["spec"], (raw.get("metadata") or {}).get("annotations") or {}
    scheduling, pods = spec.get("scheduling"), (spec.get("template") or {}).get("spec") or {}
    if any(value and value != _ASKS_NOTHING.get(key) for key, value in (scheduling or {}).items()):
        return NativeGroup.IN_SPEC
    if any(map(pods.get, GROUP_FIELDS)) or any(map(notes.get, _DELEGATED)):
        return NativeGroup.NAMED
    is_indexed = spec.get("completionMode") == "Indexed"
    is_one_wave = count(spec, "completions", 0) == count(spec, "parallelism", 1) > 1
    is_implied = scheduling is None and is_indexed and is_one_wave
    return NativeGroup.IMPLIED if is_implied else NativeGroup.BASIC


def width(job_spec: Json) -> int:
    parallelism = count(job_spec, "parallelism", 1)
    return min(parallelism, count(job_spec, "completions", parallelism))


def _index_count(ranges: str) -> int:
    """Counts the indexes in a list of ranges, such as `1,3-5`."""
    ends = (each.partition("-") for each in ranges.split(",") if each)
    return sum(int(last or first) - int(first) + 1 for first, _, last in ends)


JOB = Kind("batch", "Job", "jobs", _read_job, only_gang, ("spec", "suspend"))
