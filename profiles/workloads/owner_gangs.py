"""The gang that one of a pod's owners makes: which owner that is, and the pod's part in it."""

from collections.abc import Mapping
from typing import NamedTuple

from profiles.refusal import Refusal, quote
from profiles.workloads.compat import GroupRef
from profiles.workloads.kinds import app_wrapper, apps, batch, dask, job_set, ray
from profiles.workloads.kinds.adapter import SUBMITTER, GangSpec, Kind, Membership, OwnerSpec
from profiles.workloads.kinds.job_set import Split
from profiles.workloads.submission import Owner, Submission


class OwnerGang(NamedTuple):
    """A pod's membership in the gang of an owner."""

    name: str
    uid: str
    place: Membership
    with_topology: Mapping[str, int] = {}
    """The sizes of the gang's pod sets that have a topology of their own."""


def up_to(pod: Submission, annotation: str) -> tuple[Owner, ...]:
    """Returns the owners up to the outermost with an annotation, as some copy theirs inwards."""
    has = [annotation in level.annotations for level in pod.levels()]
    last = max(depth for depth, is_there in enumerate(has) if is_there)
    depths = [(depth, owner.kind) for depth, owner in enumerate(pod.owners, 1) if owner.kind]
    # Dask copies nothing to a worker group that is added later, so its annotation is its own.
    for depth, kind in depths:
        if kind is dask.WORKER_GROUP and dask.is_added_worker(pod) and any(has[depth : depth + 1]):
            return pod.owners[:depth]
    return pod.owners[: max(last, 1, *(depth for depth, kind in depths if kind.is_whole))]


def child_of(pod: Submission) -> GroupRef | None:
    """Returns the object that has the live size of the pod's gang, where no owner may have it."""
    for owner in reversed(pod.owners):
        name = owner.owner_spec and owner.owner_spec.scaled_through
        if name and owner.kind and owner.kind.child:
            return GroupRef(owner.kind.child.kind, pod.namespace, name)
    return None


def of(
    pod: Submission,
    owners: tuple[Owner, ...],
    size: int | None,
    key: str,
    *,
    by_pod_set: bool = False,
) -> OwnerGang | None:
    """Returns the gang that `owners` make, of which the last has the setting `key`.

    `size` defaults to the owner's. `by_pod_set` gives a JobSet a gang for each of Kueue's pod sets.
    """
    unit = _unit(pod, owners, size)
    what, kind = f"{unit.ref.kind} {quote(unit.ref.name)}", unit.kind
    if kind is None or kind.place is None or unit.owner_spec is None:
        if size is None:
            raise Refusal(
                f"{key}: Berth cannot read a size from {what}. Give a number as the gang's size, "
                "or have the kind declared under workload_kinds."
            )
        return OwnerGang(unit.ref.name, unit.ref.uid, Membership(GangSpec(size)))

    owner_spec = _live(pod, kind, unit.owner_spec)
    if kind is job_set.JOB_SET and (split := _split(pod, by_pod_set=by_pod_set)):
        place = job_set.place(owner_spec, pod, split) or kind.place_of(owner_spec, pod)
    else:
        place = kind.place_of(owner_spec, pod)
    if place and kind in (ray.RAY_CLUSTER, ray.RAY_JOB):
        place = _in_ray(owners, place)
    if place is None:
        return None
    if place.spec.objection and size != 1:
        raise Refusal(f"{key}: {what} cannot be a gang: {place.spec.objection}")
    if size is not None:
        if (most := _most(place.spec)) and size > most:
            raise Refusal(f"{key} is {size}, and {what} runs only {most} at once. Lower it.")
        place = _resized(place, size)
    named = owners[-1] if owners[-1].ref.kind == "Deployment" and unit in owners else unit
    return OwnerGang(
        f"{named.ref.name}-{place.part}" if place.part else named.ref.name,
        unit.ref.uid,
        place._replace(spec=place.spec._replace(size=max(place.spec.size, 1), objection=None)),
        {} if by_pod_set else owner_spec.with_topology,
    )


def _most(spec: GangSpec) -> int | None:
    return spec.most and spec.most + sum(each.size for each in spec.later)


def _unit(pod: Submission, owners: tuple[Owner, ...], size: int | None) -> Owner:
    """Returns the outermost owner that has gangs, or one above it if it is too small alone."""
    top = owners[-1]
    unit = next((o for o in reversed(owners) if o.kind and o.kind.place and o.owner_spec), top)
    if size is None or unit.owner_spec is None:
        return unit
    most = unit.owner_spec.deployment_size or max(
        (_most(gang) or size for gang in unit.owner_spec.gangs.values()), default=size
    )
    if size <= most:
        return unit
    if top is not unit and _combines(top):
        return top
    # The size has been passed down by an owner that runs each of its pods as a Deployment.
    is_one_of_many = unit.kind is apps.REPLICA_SET and most == 1 and len(pod.owners) > 2
    return pod.owners[2] if is_one_of_many and pod.owners[0] is unit else unit


def _combines(owner: Owner) -> bool:
    """Whether the owners below this one may be parts of one workload, and not runs of it."""
    if owner.kind:
        return owner.kind is app_wrapper.APP_WRAPPER or bool(owner.kind.workload_type)
    name = owner.ref.kind
    return not (name in ("Deployment", "Pod") or "Cron" in name or name.startswith("Scheduled"))


def _live(pod: Submission, kind: Kind, owner_spec: OwnerSpec) -> OwnerSpec:
    if kind.child is None:
        return owner_spec
    name = owner_spec.scaled_through
    own = (o for o in pod.owners if o.kind is kind.child.kind and name in ("", o.ref.name))
    child = next((owner.owner_spec for owner in own), None) or pod.child
    return kind.child.resize(owner_spec, child) if child else owner_spec


def _split(pod: Submission, *, by_pod_set: bool) -> Split | None:
    if by_pod_set:
        return Split.POD_SETS
    return Split.CHAINS if pod.owner_of(job_set.TRAIN_JOB) else None


def _resized(place: Membership, size: int) -> Membership:
    """Gives a gang a size that a user has typed, which may count the pods that come later."""
    spec, role = place.spec, place.role
    first, later = min(size, spec.most or size) if spec.later else size, spec.later
    if size > first and len(later) == 1:
        later = (later[0]._replace(size=size - first),)
    if later and all(each.role != role for each in later):
        role = ""
    roles, shapes = (("", first),) if later else (), spec.shapes if first >= spec.size else 0
    return place._replace(
        spec=spec._replace(size=first, roles=roles, later=later, shapes=shapes), role=role
    )


def _in_ray(owners: tuple[Owner, ...], place: Membership) -> Membership | None:
    """Adjusts for KubeRay's Jobs: a RayJob's is the submitter, and a clean-up is in no gang."""
    if owners[0].kind is not batch.JOB:
        return place
    return Membership(place.spec, role=SUBMITTER) if owners[1].kind is ray.RAY_JOB else None
