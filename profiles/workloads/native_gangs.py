"""The refusal of Kubernetes' own gangs, whose Workloads and PodGroups Berth does not read."""

from profiles import keys
from profiles.keys import Json
from profiles.refusal import Refusal, quote
from profiles.workloads.kinds import batch
from profiles.workloads.kinds.adapter import NativeGroup
from profiles.workloads.submission import Submission

_INSTEAD = f"Give the size in {keys.GANG_SIZE}, and any topology in {keys.TOPOLOGY_STRATEGY}."


def check(pod: Submission, spec: Json, *, is_sized: bool) -> None:
    """Refuses a pod whose group may ask for a size or a topology, which would not be kept.

    `is_sized` says that the pod's gang is settled in words that Berth reads.
    """
    job = pod.owners[0] if pod.owners and pod.owners[0].kind is batch.JOB else None
    group = job.owner_spec.native_group if job and job.owner_spec else NativeGroup.NAMED
    field = next((each for each in batch.GROUP_FIELDS if spec.get(each)), None)
    what = job and f"Job {quote(job.ref.name)}"
    if group is NativeGroup.IN_SPEC:
        raise Refusal(
            f"{what} has spec.scheduling, for Kubernetes' own gang scheduling, which Berth does "
            f"not read. Remove it. {_INSTEAD}"
        )
    if field and group is NativeGroup.NAMED:
        raise Refusal(
            f"spec.{field} is for Kubernetes' own gang scheduling, which Berth does not read. "
            f"Remove it, or the setting that makes the pod's controller add it. {_INSTEAD}"
        )
    if field and group is NativeGroup.IMPLIED and not is_sized:
        where = what if pod.in_managed_namespace else f"the pod template of {what}"
        raise Refusal(
            f"Kubernetes has put the pods of {what} in a group, by spec.{field}, which may be a "
            f"gang and which Berth does not read. Annotate {where} with {keys.GANG_SIZE}: all to "
            'start them together, or "1" to start them one by one.'
        )
