"""The rules that find which gang a pod belongs to, and what that gang asks for."""

from typing import NamedTuple

from profiles import keys
from profiles.refusal import Refusal, quote
from profiles.topology import Topology
from profiles.workloads import compat, kinds, settings
from profiles.workloads.kinds import apps, batch, leader_worker_set, ray
from profiles.workloads.kinds.adapter import SUBMITTER, GangSpec, Membership, OwnerSpec
from profiles.workloads.submission import Owner, Submission

_ALL = "all"


class Gang(NamedTuple):
    """A gang as one of its pods declares it, with that pod's part in it."""

    name: str
    spec: GangSpec
    topology: Topology = Topology()
    within_groups: Topology | None = None
    all_in_topology: bool = False
    """The topology applies to members with no accelerator, even when others have one."""
    owner: str = ""
    """The UID of the owner that the gang is named after, as two owners may share a name."""
    awaits: str | None = None
    """What must exist before the gang's size is known."""

    # The pod's own part in the gang.
    role: str = ""
    group: str = ""
    group_size: int = 1
    abstains: bool = False
    """The pod asks for no topology and so, as in Kueue, is outside that of the others."""

    @property
    def size(self) -> int:
        """The number of members that must start together."""
        return self.spec.size

    @property
    def is_submitter(self) -> bool:
        return self.role == SUBMITTER


def gang_of(
    pod: Submission,
    default: Topology,
    pod_group: OwnerSpec | None = None,
    *,
    as_kueue: bool = False,
) -> Gang | None:
    """Returns the pod's gang, or None if it is in none.

    `default` is the topology of the pod's profile, and `pod_group` the PodGroup that the pod names.
    `as_kueue` is for a rule with `resume_suspended`, which admits an owner's pods as Kueue does.
    """
    topology, kueues = settings.topology(pod, default), compat.kueue_topology(pod)
    within_groups, all_in_topology = settings.group_topology(pod), settings.all_in_topology(pod)
    gang = _by_own_keys(pod) or _by_markers(pod, pod_group)
    if gang is None and as_kueue and pod.in_managed_namespace:
        gang = _as_kueue_admits(pod)
    if gang is None and kueues and pod.owners and pod.owners[0].ref.kind == batch.JOB.name:
        gang = _of_owner(pod, pod.owners[:1], None, "Kueue's topology annotation")
    if gang is None:
        return None
    if gang.size > 1 and pod.owners and pod.owners[0].ref.kind == apps.STATEFUL_SET.name:
        _check_creation(pod.owners[0], f"gang {quote(gang.name)}")
    if gang.size > settings.MAX_GANG_SIZE:
        raise Refusal(
            f"gang {quote(gang.name)} has {gang.size} members, over the limit of "
            f"{settings.MAX_GANG_SIZE}. Set {keys.GANG_SIZE} to those that must start together."
        )
    return gang._replace(
        topology=topology or kueues or default,
        within_groups=within_groups,
        all_in_topology=all_in_topology or (topology is None and kueues is not None),
        group=pod.labels.get(keys.GANG_GROUP) or gang.group,
        abstains=gang.abstains and not (topology or kueues),
    )


def is_declared(pod: Submission) -> bool:
    """Whether the pod asks Berth for a gang, as opposed to some other scheduler."""
    return pod.label(keys.GANG) is not None or pod.annotation(keys.GANG_SIZE) is not None


def _by_own_keys(pod: Submission) -> Gang | None:
    name, text = pod.label(keys.GANG), pod.annotation(keys.GANG_SIZE)
    if text is None:
        if name is None:
            return None
        raise Refusal(
            f"gang {quote(name)} has no size. Add the annotation {keys.GANG_SIZE} with the "
            "number of members that must start together."
        )
    size = None if text.strip() == _ALL else settings.size(keys.GANG_SIZE, text)
    if name and size:
        return Gang(name, GangSpec(size))
    if not pod.owners:
        if size is None:
            raise Refusal(f"{keys.GANG_SIZE} is all, and the pod has no owner. Use a number.")
        raise Refusal(f"{keys.GANG_SIZE} needs a gang. Name one with the label {keys.GANG}.")
    gang = _of_owner(pod, _up_to(pod, keys.GANG_SIZE), size, keys.GANG_SIZE)
    return gang._replace(name=name, owner="") if gang and name else gang


def _by_markers(pod: Submission, pod_group: OwnerSpec | None) -> Gang | None:
    if group := compat.kueue_group(pod):
        return Gang(group[0], GangSpec(group[1]), abstains=True)
    ref, size = compat.pod_group(pod), compat.volcano_size(pod)
    if ref and pod_group:
        [spec] = pod_group.gangs.values()
        awaits = spec.objection and f"PodGroup {quote(ref.name)}: {spec.objection}"
        return Gang(ref.name, spec, awaits=awaits, group=pod.labels.get(ray.REPLICA_NAME, ""))
    if ref:
        awaits = f"there is no PodGroup {quote(ref.name)} of {ref.kind.group}. Create it."
        return Gang(ref.name, GangSpec(size or 1), awaits=None if size else awaits)
    if size and pod.owners:
        return _of_owner(pod, _up_to(pod, compat.VOLCANO_SIZE), size, compat.VOLCANO_SIZE)
    rays = [owner for owner in pod.owners if owner.ref.api_version.startswith("ray.io/")]
    enabled = next((o.labels[ray.GANG_ENABLED] for o in rays if ray.GANG_ENABLED in o.labels), None)
    if pod.in_managed_namespace and enabled is not None and enabled.lower() != "false":
        return _of_owner(pod, pod.owners[: pod.owners.index(rays[-1]) + 1], None, ray.GANG_ENABLED)
    return None


def _as_kueue_admits(pod: Submission) -> Gang | None:
    """Returns the gang of all the pods of an owner that has Kueue's queue label.

    Kueue queues a Deployment's pods one by one. Pods that cannot be a gang are admitted so too.
    """
    marked = [
        depth
        for depth, owner in enumerate(pod.owners, 1)
        if owner.owner_spec and keys.KUEUE_QUEUE in owner.labels
    ]
    if not marked or pod.owners[0].ref.kind == apps.REPLICA_SET.name:
        return None
    owners = pod.owners[: marked[-1]]
    size = compat.kueue_minimum(owners[-1]) if owners[-1].ref.kind == batch.JOB.name else None
    try:
        gang = _of_owner(pod, owners, size, keys.KUEUE_QUEUE)
    except Refusal:
        return None
    return gang if gang and 1 < gang.size <= settings.MAX_GANG_SIZE else None


def _up_to(pod: Submission, annotation: str) -> tuple[Owner, ...]:
    """Returns the owners up to the outermost with the annotation, as some copy theirs inwards."""
    levels = pod.levels()
    last = max(i for i, level in enumerate(levels) if annotation in level.annotations)
    # These two kinds spread one gang over several owners, whichever has the annotation.
    wholes = (leader_worker_set.LEADER_WORKER_SET.name, ray.RAY_JOB.name)
    outer = [i for i, owner in enumerate(pod.owners, 1) if owner.ref.kind in wholes]
    return pod.owners[: max(last, 1, *outer)]


def _of_owner(
    pod: Submission, owners: tuple[Owner, ...], size: int | None, key: str
) -> Gang | None:
    """Returns the gang of the outermost owner with an adapter. `size` defaults to its spec's."""
    unit = next((owner for owner in reversed(owners) if owner.owner_spec), owners[-1])
    what = f"{unit.ref.kind} {quote(unit.ref.name)}"
    kind = kinds.of(unit.ref.api_version, unit.ref.kind)
    if kind is None or unit.owner_spec is None:
        if size is None:
            raise Refusal(f"{key}: Berth cannot read a size from {what}. Give a number.")
        return Gang(unit.ref.name, GangSpec(size), owner=unit.ref.uid)

    place = kind.place_of(unit.owner_spec, pod.labels)
    if place and kind in (ray.RAY_CLUSTER, ray.RAY_JOB):
        place = _in_ray(owners, place)
    if place is None:
        return None
    spec = place.spec
    if spec.objection and size != 1:
        raise Refusal(f"{key}: {what} cannot be a gang: {spec.objection}")
    if size is not None:
        if spec.most is not None and size > spec.most > 0:
            raise Refusal(f"{key} is {size}, and {what} runs only {spec.most} at once. Lower it.")
        spec = spec._replace(size=size, roles=(), shapes=spec.shapes if size >= spec.size else 0)
    named = owners[-1] if owners[-1].ref.kind == "Deployment" else unit
    return Gang(
        f"{named.ref.name}-{place.part}" if place.part else named.ref.name,
        spec._replace(size=max(spec.size, 1), objection=None),
        owner=unit.ref.uid,
        role=place.role,
        group=place.group,
        group_size=place.group_size,
    )


def _check_creation(owner: Owner, gang: str) -> None:
    """Refuses an owner that creates pods one by one: they never meet, however the gang is named."""
    for spec in owner.owner_spec.gangs.values() if owner.owner_spec else ():
        if spec.objection:
            raise Refusal(f"{gang} has pods of {quote(owner.ref.name)}, but {spec.objection}")


def _in_ray(owners: tuple[Owner, ...], place: Membership) -> Membership | None:
    """Adjusts for KubeRay's Jobs: a RayJob's is the submitter, and a clean-up is in no gang."""
    if owners[0].ref.kind != batch.JOB.name:
        return place
    return (
        Membership(place.spec, role=SUBMITTER) if owners[1].ref.kind == ray.RAY_JOB.name else None
    )
