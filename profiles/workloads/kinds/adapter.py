"""The types of an adapter, and of what it reads from a workload's spec."""

from collections.abc import Callable, Hashable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from profiles.keys import Json
from profiles.resources import Requests
from profiles.topology import Topology

SUBMITTER = "(submitter)"
"""The role of a pod that comes once its gang runs. No worker group can have this name."""
_UNREADABLE = "(unreadable)"


class LaterPods(NamedTuple):
    """Pods that are created only once their gang runs, such as a Spark driver's executors."""

    role: str
    """It must not be one of the roles in the gang's size."""
    size: int
    """The declared minimum. The gang is admitted only together with room for so many."""
    spec: bytes
    """Their pod spec as JSON, with requests filled in."""


class GangSpec(NamedTuple):
    """The spec of a gang: pods that a controller creates without waiting for any of them."""

    size: int
    """How many pods must start together."""
    most: int | None = None
    """How many the controller will ever have at once, where that is certain."""
    remaining: int | None = None
    """How many the controller still wants to run, where finished pods are not replaced."""
    roles: tuple[tuple[str, int], ...] = ()
    """The size by role, where members above the minimum of one cannot stand in for another."""
    accelerated: bool = False
    """Some of the gang's pods use accelerators, even if none of those exists yet."""
    submitter: bytes | None = None
    """As JSON, the spec of a pod that is created only once the others run."""
    later: tuple[LaterPods, ...] = ()
    """A gang with these must give `roles`, so that they do not count towards its size."""
    later_together: bool = False
    """Its later pods are created at once and replaced if lost, so they start all or none."""
    timeout: int | None = None
    min_resources: Requests = ()
    objection: str | None = None
    """Why the pods cannot be a gang, and what to change."""
    shapes: int = 0
    """How many kinds of pod its minimum is known to have, by its owner's templates."""
    topology: Topology | None = None
    """What a PodGroup asks for in another scheduler's words."""
    unreadable_topology: str | None = None
    """The field that requires a topology which Berth cannot turn into node labels."""


class Membership(NamedTuple):
    """One pod's part in a workload."""

    spec: GangSpec
    part: str = ""
    """The part's name, which tells its gang from the others where a workload has several."""
    role: str = ""
    group: str = ""
    """The pod's group: the members that a group topology keeps together."""
    group_size: int = 1
    """Above the minimum, members join in whole groups of this size."""
    pod_set: str = ""
    """The name of the template that it was made from, where its owner has several."""


class NativeGroup(Enum):
    """The origin of the group in which Kubernetes' own gang scheduling may have a pod."""

    NAMED = auto()
    """Someone has named a Workload or a PodGroup, which may ask for anything."""
    IN_SPEC = auto()
    """A Job asks for something in its `spec.scheduling`."""
    IMPLIED = auto()
    """Kubernetes 1.36 makes a gang of such a Job unasked."""
    BASIC = auto()
    """Kubernetes 1.37 gives any other Job a group that asks for nothing."""


class OwnerSpec(NamedTuple):
    """What an adapter reads from an owner: its gangs, and whether it can be suspended."""

    gangs: Mapping[Hashable, GangSpec]
    """The gang specs, under keys that only the adapter knows."""
    group_sizes: Mapping[str, int] = {}
    can_suspend: bool = False
    is_suspended: bool = False
    ignores_suspend: bool = False
    """Its controller heeds no suspension just now, so the owner below it is suspended."""
    is_gang: bool = False
    """Its spec asks for a gang, so it needs no annotation."""
    deployment_size: int | None = None
    """For a ReplicaSet, how many pods its Deployment wants."""
    with_topology: Mapping[str, int] = {}
    """The sizes of the pod sets whose templates have Kueue's or KAI's topology."""
    scaled_through: str = ""
    """The name of the object of `Kind.child` that has its live size, where that is known."""
    native_group: NativeGroup = NativeGroup.NAMED


class Marked(Protocol):
    """A pod's own labels, and those of its annotations that Berth keeps."""

    @property
    def labels(self) -> Mapping[str, str]: ...

    @property
    def annotations(self) -> Mapping[str, str]: ...


class Child(NamedTuple):
    """A kind that an owner creates, and that is scaled without the owner's spec showing it."""

    kind: "Kind"
    resize: Callable[[OwnerSpec, OwnerSpec], OwnerSpec]
    """Returns the owner's spec, given second that of the child."""


class Kind(NamedTuple):
    """A kind of workload, with the adapter's functions that read it."""

    group: str
    name: str
    plural: str
    read: Callable[[Json], OwnerSpec]
    place: Callable[[OwnerSpec, Marked], Membership | None] | None
    """Finds a pod's membership, if any. Without it, the gangs are those of the owners below."""
    suspend_field: tuple[str, ...] = ()
    is_whole: bool = False
    """Its gang spans the owners below it, whichever of them has the annotation."""
    child: Child | None = None
    workload_type: str = ""
    """Set for a kind that the configuration declares."""

    @property
    def is_stopped_by_annotation(self) -> bool:
        """Whether `suspend_field` is an annotation, which counts whatever its value."""
        return self.suspend_field[:2] == ("metadata", "annotations")

    @property
    def how_to_resume(self) -> str:
        """The start of a sentence that tells a person."""
        if self.is_stopped_by_annotation:
            return f"Remove its annotation {self.suspend_field[-1]}"
        return f"Set its `{self.suspend_field[-1]}` field to false"

    def owner_spec(self, raw: Json) -> OwnerSpec:
        try:
            return self.read(raw)._replace(is_suspended=self.is_suspended(raw))
        # A custom resource may have no schema, and then holds whatever was typed.
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            why = f"its spec cannot be read ({type(error).__name__}: {error}). Correct it."
            return OwnerSpec({_UNREADABLE: GangSpec(1, objection=why)})

    def is_suspended(self, raw: Json) -> bool:
        value: Any = raw if self.suspend_field else None
        for key in self.suspend_field:
            value = value.get(key) if isinstance(value, dict) else None
        return value is not None if self.is_stopped_by_annotation else bool(value)

    def place_of(self, owner_spec: OwnerSpec, pod: Marked) -> Membership | None:
        if gang := owner_spec.gangs.get(_UNREADABLE):
            return Membership(gang)
        return self.place(owner_spec, pod) if self.place else None


def only_gang(owner_spec: OwnerSpec, _: Marked) -> Membership:
    return Membership(owner_spec.gangs[""])


def only_suspends(_: Json) -> OwnerSpec:
    """Reads an owner that Berth suspends, and whose gangs are those of the owners below it."""
    return OwnerSpec({}, can_suspend=True)


def count(holder: Json, key: str, default: int) -> int:
    value: Any = holder.get(key)
    if value is not None and (type(value) is not int or value < 0):
        raise ValueError(f"{key} must be a whole number")
    return default if value is None else value
