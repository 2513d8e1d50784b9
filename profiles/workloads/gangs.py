"""The rules that find which gang a pod belongs to, and what that gang asks for."""

from typing import NamedTuple

from profiles import keys
from profiles.refusal import Refusal, quote
from profiles.topology import Topology
from profiles.workloads import compat, gang_topologies, owner_gangs, settings, yunikorn
from profiles.workloads.gang_topologies import Asked
from profiles.workloads.kinds import apps, batch, job_set, ray, spark, volcano
from profiles.workloads.kinds.adapter import SUBMITTER, GangSpec, Membership, OwnerSpec
from profiles.workloads.owner_gangs import OwnerGang, up_to
from profiles.workloads.submission import Owner, Submission

_ALL = "all"
_ONE_TEMPLATE = (batch.JOB, apps.STATEFUL_SET, apps.REPLICA_SET)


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
    if ray.is_clean_up(pod):
        return None
    asked, awaits, is_kueues = Asked.read(pod, default), None, False
    if not (gang := _by_own_keys(pod)):
        if group := compat.kueue_group(pod):
            gang, is_kueues = _named(*group), True
        else:
            gang, awaits = _by_pod_group(pod, pod_group)
    gang = gang or _by_markers(pod) or _by_spec(pod)
    if gang is None and as_kueue and pod.in_managed_namespace:
        gang = _as_kueue_admits(pod)
    if (gang := gang or _for_topology(pod, asked) or _for_pod_sets(pod, asked)) is None:
        return None
    name, spec = gang.name, gang.place.spec
    if spec.size > 1 and pod.owners and pod.owners[0].kind is apps.STATEFUL_SET:
        _check_creation(pod.owners[0], f"gang {quote(name)}")
    if (size := spec.size + sum(each.size for each in spec.later)) > settings.MAX_GANG_SIZE:
        raise Refusal(
            f"gang {quote(name)} has {size} members, over the limit of "
            f"{settings.MAX_GANG_SIZE}. Set {keys.GANG_SIZE} to those that must start together."
        )
    found = gang_topologies.resolve(pod, asked, gang, default)
    return Gang(
        name,
        spec,
        found.topology,
        found.within_groups,
        found.all_in_topology,
        gang.uid,
        awaits,
        gang.place.role,
        found.group,
        found.group_size,
        abstains=(is_kueues or bool(gang.with_topology)) and not found.is_stated,
    )


def is_declared(pod: Submission) -> bool:
    """Whether the pod asks Berth for a gang, as opposed to some other scheduler."""
    return pod.label(keys.GANG) is not None or pod.annotation(keys.GANG_SIZE) is not None


def _named(name: str, size: int) -> OwnerGang:
    return OwnerGang(name, "", Membership(GangSpec(size)))


def _by_own_keys(pod: Submission) -> OwnerGang | None:
    name, text = pod.label(keys.GANG), pod.annotation(keys.GANG_SIZE)
    if text is None:
        if name is None:
            return None
        raise Refusal(
            f"gang {quote(name)} has no size. Add the annotation {keys.GANG_SIZE} with the "
            "number of members that must start together."
        )
    size = None if text.strip() == _ALL else settings.size(keys.GANG_SIZE, text)
    if name and size and not pod.owner_of(spark.SPARK_APPLICATION):
        return _named(name, size)
    if not pod.owners:
        if size is None:
            raise Refusal(f"{keys.GANG_SIZE} is all, and the pod has no owner. Use a number.")
        raise Refusal(f"{keys.GANG_SIZE} needs a gang. Name one with the label {keys.GANG}.")
    gang = owner_gangs.of(pod, up_to(pod, keys.GANG_SIZE), size, keys.GANG_SIZE)
    return gang._replace(name=name, uid="") if gang and name else gang


def _by_pod_group(pod: Submission, found: OwnerSpec | None) -> tuple[OwnerGang | None, str | None]:
    """Returns the gang of the PodGroup that the pod names, and what that gang waits for."""
    ref = compat.pod_group(pod)
    # A Volcano Job's PodGroup also counts the tasks that wait for others.
    if ref is None or (pod.in_managed_namespace and pod.owner_of(volcano.JOB)):
        return None, None
    if found and (place := ref.kind.place_of(found, pod)):
        awaits = place.spec.objection and f"PodGroup {quote(ref.name)}: {place.spec.objection}"
        group = pod.labels.get(ray.REPLICA_NAME, "")
        return OwnerGang(ref.name, "", place._replace(group=group)), awaits
    size = compat.size_in(pod, compat.VOLCANO_SIZE)
    awaits = f"there is no PodGroup {quote(ref.name)} of {ref.kind.group}. Create it."
    return _named(ref.name, size or 1), None if size else awaits


def _by_markers(pod: Submission) -> OwnerGang | None:
    if group := compat.labelled_group(pod):
        return _named(*group)
    for key in (compat.VOLCANO_SIZE, keys.KAI_SIZE):
        if (size := compat.size_in(pod, key)) and pod.owners:
            return owner_gangs.of(pod, up_to(pod, key), size, key)
        if size and size > 1:
            raise Refusal(f"{key} needs a gang, and the pod has no owner. Name its group.")
    rays = [owner for owner in pod.owners if owner.ref.api_version.startswith("ray.io/")]
    enabled = next((o.labels[ray.GANG_ENABLED] for o in rays if ray.GANG_ENABLED in o.labels), None)
    if pod.in_managed_namespace and enabled is not None and enabled.lower() != "false":
        return owner_gangs.of(pod, _through(pod, rays[-1]), None, ray.GANG_ENABLED)
    if yunikorn.TASK_GROUP not in pod.annotations:
        return None
    # These operators write task groups for pods that come later, which their adapters know of.
    if owner := next(reversed(rays), None) or pod.owner_of(spark.SPARK_APPLICATION):
        return owner_gangs.of(pod, _through(pod, owner), None, yunikorn.TASK_GROUPS)
    name, place = yunikorn.membership(pod)
    return OwnerGang(name, "", place)


def _by_spec(pod: Submission) -> OwnerGang | None:
    """Returns the gang of an owner whose own spec asks for one."""
    for owner in reversed(pod.owners if pod.in_managed_namespace else ()):
        if owner.owner_spec and owner.owner_spec.is_gang:
            return owner_gangs.of(pod, _through(pod, owner), None, owner.ref.kind)
    return None


def _as_kueue_admits(pod: Submission) -> OwnerGang | None:
    """Returns the gang of all the pods of an owner that has Kueue's queue label.

    Kueue queues a Deployment's pods one by one. Pods that cannot be a gang are admitted so too.
    """
    marked = [o for o in pod.owners if o.owner_spec and keys.KUEUE_QUEUE in o.labels]
    if not marked or pod.owners[0].kind is apps.REPLICA_SET:
        return None
    size = compat.kueue_minimum(marked[-1]) if marked[-1].kind is batch.JOB else None
    gang = _of_owner(pod, _through(pod, marked[-1]), keys.KUEUE_QUEUE, size=size, must=False)
    spec = gang and gang.place.spec
    return gang if spec and (spec.later or 1 < spec.size <= settings.MAX_GANG_SIZE) else None


def _for_topology(pod: Submission, asked: Asked) -> OwnerGang | None:
    """Returns the gang of an owner that requires a topology and gives no size."""
    # Dask's operator copies a template's annotations to the owners that it puts in between.
    is_of_template = keys.KAI_REQUIRED in pod.annotations and _with_pod_sets(pod)
    given = {
        keys.TOPOLOGY_STRATEGY: pod.annotation(keys.TOPOLOGY_STRATEGY) and asked.own,
        keys.GROUP_TOPOLOGY_STRATEGY: asked.within_groups,
        keys.KAI_REQUIRED: None if is_of_template else asked.of_owner,
    }
    key = next((key for key, each in given.items() if each and each.requirement()), None)
    if key is None or not pod.owners:
        return None
    owners = up_to(pod, key)
    is_on_owner = any(key in level.annotations for level in pod.levels()[1:])
    if not (is_on_owner or owners[-1].kind in _ONE_TEMPLATE):
        raise Refusal(
            f"{key} requires a topology, which only a gang has. Put {keys.GANG_SIZE} on "
            f"{owners[-1].ref.kind} {quote(owners[-1].ref.name)}."
        )
    return owner_gangs.of(pod, owners, None, key)


def _for_pod_sets(pod: Submission, asked: Asked) -> OwnerGang | None:
    """Returns the gang that keeps the topologies on an owner's pod templates."""
    key = "the topology annotation of Kueue or KAI"
    must = bool(asked.of_slices or (asked.of_pod_set and asked.of_pod_set.requirement()))
    owner = _with_pod_sets(pod)
    if owner and (owner.kind is not job_set.JOB_SET or pod.owner_of(job_set.TRAIN_JOB)):
        return _of_owner(pod, _through(pod, owner), key, must=must)
    if not (asked.is_for_pod_set and pod.owners):
        return None
    if owner and _shares_its_pod_set(pod, owner):
        return _of_owner(pod, _through(pod, owner), key, must=must, by_pod_set=True)
    # Kueue places the pods of a Deployment, and of a kind that it does not know, one by one.
    kind = pod.owners[0].kind
    is_gang = kind is not None and kind.place is not None and kind is not apps.REPLICA_SET
    return _of_owner(pod, pod.owners[:1], key, must=must) if is_gang else None


def _with_pod_sets(pod: Submission) -> Owner | None:
    """Returns the outermost owner that has a topology on one of its pod templates."""
    return next((o for o in pod.owners[::-1] if o.owner_spec and o.owner_spec.with_topology), None)


def _shares_its_pod_set(pod: Submission, owner: Owner) -> bool:
    """Whether a JobSet has other Jobs that must be in the domain of the pod's own."""
    sizes = owner.owner_spec.with_topology if owner.owner_spec else {}
    own = pod.owners[0].owner_spec
    width = sum(gang.size for gang in own.gangs.values()) if own else 0
    size = sizes.get(pod.labels.get(job_set.REPLICATED_JOB, ""), 0)
    return size > width or keys.KUEUE_POD_SET_GROUP in pod.annotations


def _of_owner(
    pod: Submission,
    owners: tuple[Owner, ...],
    key: str,
    *,
    must: bool,
    size: int | None = None,
    by_pod_set: bool = False,
) -> OwnerGang | None:
    """Returns an owner's gang. Unless it `must` have one, pods that cannot be a gang stay apart."""
    try:
        return owner_gangs.of(pod, owners, size, key, by_pod_set=by_pod_set)
    except Refusal:
        if must:
            raise
        return None


def _through(pod: Submission, owner: Owner) -> tuple[Owner, ...]:
    return pod.owners[: pod.owners.index(owner) + 1]


def _check_creation(owner: Owner, gang: str) -> None:
    """Refuses an owner that creates pods one by one: they never meet, however the gang is named."""
    for spec in owner.owner_spec.gangs.values() if owner.owner_spec else ():
        if spec.objection:
            raise Refusal(f"{gang} has pods of {quote(owner.ref.name)}, but {spec.objection}")
