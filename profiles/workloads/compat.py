"""Readers of the gang settings on pods written for Kueue, Volcano, KAI or scheduler-plugins."""

from collections.abc import Mapping
from typing import NamedTuple

from profiles import keys
from profiles.refusal import Refusal, quote
from profiles.topology import Topology
from profiles.workloads import settings
from profiles.workloads.kinds import pod_groups
from profiles.workloads.kinds.adapter import Kind
from profiles.workloads.submission import Owner, Submission

VOLCANO_SIZE = "scheduling.volcano.sh/group-min-member"
VOLCANO_TOPOLOGY_MODE = "volcano.sh/network-topology-mode"
KUEUE_MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
_LABELLED_GROUP = "pod-group.scheduling.sigs.k8s.io/name"
_LABELLED_SIZE = "pod-group.scheduling.sigs.k8s.io/min-available"


class GroupRef(NamedTuple):
    """An object that sizes a pod's gang and does not own the pod, such as its PodGroup."""

    kind: Kind
    namespace: str
    name: str


def pod_group(pod: Submission) -> GroupRef | None:
    if name := pod.labels.get(pod_groups.LABEL):
        return GroupRef(pod_groups.POD_GROUP, pod.namespace, name)
    if name := next(filter(None, map(pod.annotations.get, pod_groups.VOLCANO_ANNOTATIONS)), None):
        return GroupRef(pod_groups.VOLCANO_POD_GROUP, pod.namespace, name)
    if name := pod.annotations.get(keys.KAI_GROUP):
        return GroupRef(pod_groups.KAI_POD_GROUP, pod.namespace, name)
    return None


def size_in(pod: Submission, annotation: str) -> int | None:
    text = pod.annotation(annotation)
    return None if text is None else settings.size(annotation, text)


def kueue_group(pod: Submission) -> tuple[str, int] | None:
    """Returns the name and size of the pod's Kueue pod group, or None if it has none."""
    if not (name := pod.labels.get(keys.KUEUE_GROUP) or pod.annotations.get(keys.KUEUE_GROUP)):
        return None
    if (text := pod.annotations.get(key := keys.KUEUE_GROUP_SIZE)) is None:
        raise Refusal(f"pod group {quote(name)} has no size. Add the annotation {key}.")
    return name, settings.size(key, text)


def labelled_group(pod: Submission) -> tuple[str, int] | None:
    """Returns the name and size in the labels that scheduler-plugins had before its PodGroup."""
    if not (pod.labels.get(_LABELLED_GROUP) and _LABELLED_SIZE in pod.labels):
        return None
    return pod.labels[_LABELLED_GROUP], settings.size(_LABELLED_SIZE, pod.labels[_LABELLED_SIZE])


def kueue_minimum(owner: Owner) -> int | None:
    """Returns the fewest pods with which Kueue would admit a Job, if it allows fewer than all."""
    text = owner.annotations.get(KUEUE_MIN_PARALLELISM)
    return None if text is None else settings.size(KUEUE_MIN_PARALLELISM, text)


def pod_set_topology(pod: Submission) -> Topology | None:
    return _topology(pod.annotations, keys.KAI_TOPOLOGIES | keys.KUEUE_TOPOLOGIES)


def slice_topology(pod: Submission) -> Topology | None:
    return _topology(pod.annotations, {keys.KUEUE_SLICE: "STRICT_PACK"})


def owner_topology(pod: Submission) -> Topology | None:
    given = (_topology(owner.annotations, keys.KAI_TOPOLOGIES) for owner in pod.levels()[1:])
    return next(filter(None, given), None)


def _topology(annotations: Mapping[str, str], strategies: Mapping[str, str]) -> Topology | None:
    """Reads annotations that each name a node label. `strategies` says what each asks of it."""
    entries: dict[str, str] = {}
    for key, strategy in strategies.items():
        if key in annotations and entries.get(annotations[key]) != "STRICT_PACK":
            entries[annotations[key]] = strategy
            try:
                Topology.read(entries)
            except ValueError as error:
                raise Refusal(f"{key}: {error}") from None
    return Topology.read(entries) if entries else None
