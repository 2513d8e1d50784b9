"""Readers of the gang settings on pods written for Kueue, Volcano or scheduler-plugins."""

from typing import NamedTuple

from profiles.refusal import Refusal, quote
from profiles.topology import Topology
from profiles.workloads import settings
from profiles.workloads.kinds import pod_groups
from profiles.workloads.kinds.adapter import Kind
from profiles.workloads.submission import Owner, Submission

VOLCANO_SIZE = "scheduling.volcano.sh/group-min-member"
_VOLCANO_GROUPS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_KUEUE_SIZE = "kueue.x-k8s.io/pod-group-total-count"
KUEUE_MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
_KUEUE_TOPOLOGIES = {
    "kueue.x-k8s.io/podset-preferred-topology": "PACK",
    "kueue.x-k8s.io/podset-required-topology": "STRICT_PACK",
}


class GroupRef(NamedTuple):
    """A PodGroup that a pod names."""

    kind: Kind
    namespace: str
    name: str


def pod_group(pod: Submission) -> GroupRef | None:
    if name := pod.labels.get(pod_groups.LABEL):
        return GroupRef(pod_groups.POD_GROUP, pod.namespace, name)
    if name := next(filter(None, map(pod.annotations.get, _VOLCANO_GROUPS)), None):
        return GroupRef(pod_groups.VOLCANO_POD_GROUP, pod.namespace, name)
    return None


def volcano_size(pod: Submission) -> int | None:
    text = pod.annotation(VOLCANO_SIZE)
    return None if text is None else settings.size(VOLCANO_SIZE, text)


def kueue_group(pod: Submission) -> tuple[str, int] | None:
    """Returns the name and size of the pod's Kueue pod group, or None if it has none."""
    if not (name := pod.labels.get(_KUEUE_GROUP) or pod.annotations.get(_KUEUE_GROUP)):
        return None
    if _KUEUE_SIZE not in pod.annotations:
        raise Refusal(f"pod group {quote(name)} has no size. Add the annotation {_KUEUE_SIZE}.")
    return name, settings.size(_KUEUE_SIZE, pod.annotations[_KUEUE_SIZE])


def kueue_minimum(owner: Owner) -> int | None:
    """Returns the fewest pods with which Kueue would admit a Job, if it allows fewer than all."""
    text = owner.annotations.get(KUEUE_MIN_PARALLELISM)
    return None if text is None else settings.size(KUEUE_MIN_PARALLELISM, text)


def kueue_topology(pod: Submission) -> Topology | None:
    entries: dict[str, str] = {}
    for key, strategy in _KUEUE_TOPOLOGIES.items():
        if key in pod.annotations:
            entries[pod.annotations[key]] = strategy
            try:
                Topology.read(entries)
            except ValueError as error:
                raise Refusal(f"{key}: {error}") from None
    return Topology.read(entries) if entries else None
