"""The topology that a pod asks of its gang, from Berth's annotations and other schedulers'."""

from typing import NamedTuple

from profiles import keys
from profiles.refusal import Refusal, quote
from profiles.topology import Topology
from profiles.workloads import compat, settings
from profiles.workloads.kinds import batch, kubeflow, ray
from profiles.workloads.kinds.adapter import Membership
from profiles.workloads.owner_gangs import OwnerGang
from profiles.workloads.submission import Submission

UNGROUPED = "(ungrouped)"
"""The group of an owner's pods that are in no other. No label can have this value."""
_SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
_SLICE_LEVELS = f"{keys.KUEUE_SLICE}-constraints"
_IN_GROUPS = f"Use {keys.GROUP_TOPOLOGY_STRATEGY}, with the label {keys.GANG_GROUP}."


class Asked(NamedTuple):
    """The topologies that a pod and its owners name, whether or not it is in a gang."""

    own: Topology | None
    within_groups: Topology | None
    binds_all: bool
    of_owner: Topology | None
    """KAI's, for the whole workload."""
    of_pod_set: Topology | None
    """Kueue's or KAI's, for the pods of this one's template."""
    of_slices: Topology | None

    @classmethod
    def read(cls, pod: Submission, default: Topology) -> "Asked":
        return cls(
            settings.topology(pod, default),
            settings.group_topology(pod),
            settings.all_in_topology(pod),
            compat.owner_topology(pod),
            compat.pod_set_topology(pod),
            compat.slice_topology(pod),
        )

    @property
    def is_for_pod_set(self) -> bool:
        return bool(self.of_pod_set or self.of_slices)


class Resolved(NamedTuple):
    """What a pod has of its gang's topology. The fields are those of `Gang`."""

    topology: Topology
    within_groups: Topology | None
    all_in_topology: bool
    group: str
    group_size: int
    is_stated: bool
    """False where the topology is only the profile's default."""


def resolve(pod: Submission, asked: Asked, gang: OwnerGang, default: Topology) -> Resolved:
    place, within, of_set = gang.place, asked.within_groups, asked.of_pod_set
    if not (asked.own or within) and (what := _unreadable(pod, place)):
        raise Refusal(
            f"{what} requires a topology that Berth cannot read. Say it with node labels, in "
            f"{keys.TOPOLOGY_STRATEGY} or {keys.GROUP_TOPOLOGY_STRATEGY}."
        )
    group = pod.labels.get(keys.GANG_GROUP) or place.group
    group_size = place.group_size if place.group else 1
    if within and within.requirement() and place.group_size > 1 and not group:
        raise Refusal(
            f"{keys.GROUP_TOPOLOGY_STRATEGY} needs to know the hosts of each replica, and KubeRay "
            "has not labelled them. Use KubeRay 1.6, or its feature gate RayMultiHostIndexing."
        )
    # Each of Ray's workers is a replica, and so a group even if it is alone in it.
    if within and within.requirement() and gang.uid and not pod.owner_of(ray.RAY_CLUSTER):
        group = group or UNGROUPED
    if within is None and asked.of_slices:
        within, group = asked.of_slices, _slice(pod, place)
    elif within is None and of_set and sum(size > 1 for size in gang.with_topology.values()) > 1:
        within, of_set, group_size = of_set, None, 1
        group = pod.annotations.get(keys.KUEUE_POD_SET_GROUP) or place.pod_set
    foreign = _merged(asked.of_owner, place.spec.topology, of_set)
    is_foreign = bool(foreign) or asked.is_for_pod_set
    return Resolved(
        _merged(asked.own, foreign) or default,
        within,
        asked.binds_all or (asked.own is None and is_foreign),
        group,
        group_size,
        bool(asked.own or within or foreign),
    )


def _unreadable(pod: Submission, place: Membership) -> str | None:
    if pod.annotation(compat.VOLCANO_TOPOLOGY_MODE) == "hard":
        return compat.VOLCANO_TOPOLOGY_MODE
    return _SLICE_LEVELS if _SLICE_LEVELS in pod.annotations else place.spec.unreadable_topology


def _merged(*topologies: Topology | None) -> Topology | None:
    """Returns the first topology, with whatever the others require added to it."""
    if not (given := [each for each in topologies if each]):
        return None
    first, *others = given
    entries = dict(first.over_labels)
    for key, strategy in (entry for each in others for entry in each.over_labels):
        if strategy.is_strict:
            if key in entries and entries[key].is_strict and entries[key] is not strategy:
                raise Refusal(f"{key} is both {entries[key]} and {strategy}. Keep one annotation.")
            entries[key] = strategy
    return first._replace(over_labels=tuple(sorted(entries.items())))


def _slice(pod: Submission, place: Membership) -> str:
    """Returns the group that stands for the pod's slice: a run of consecutive ranks."""
    job = pod.owners[0].owner_spec if pod.owners and pod.owners[0].kind is batch.JOB else None
    width = next(iter(job.gangs.values())).size if job and place.group else None
    text = pod.annotations.get(_SLICE_SIZE)
    size = width if text is None else settings.size(_SLICE_SIZE, text)
    if not size:
        raise Refusal(f"{keys.KUEUE_SLICE} needs a size. Add the annotation {_SLICE_SIZE}.")
    if size == width:
        return place.group
    rank = pod.labels.get(batch.COMPLETION_INDEX) or pod.labels.get(kubeflow.REPLICA_INDEX, "")
    if not rank.isdecimal() or (width and width % size):
        raise Refusal(
            f"{_SLICE_SIZE} is {quote(text)}, and Berth cannot tell which slice this pod is in. "
            f"{_IN_GROUPS}"
        )
    return f"{place.group or place.pod_set}/{int(rank) // size}"
