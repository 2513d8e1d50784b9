"""What an adapter makes of a workload's spec."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from profiles.keys import Json
from profiles.resources import Requests

SUBMITTER = "(submitter)"
"""The role of a pod that comes once its gang runs. No worker group can have this name."""
_UNREADABLE = "(unreadable)"


class GangSpec(NamedTuple):
    """Pods that a controller creates without waiting for any of them."""

    size: int
    """Those that must start together."""
    most: int | None = None
    """How many the controller will ever have at once, where that is certain."""
    remaining: int | None = None
    """How many it still wants to run, where finished pods are not replaced."""
    roles: tuple[tuple[str, int], ...] = ()
    """The size by role, where members above the minimum of one cannot stand in for another."""
    accelerated: bool = False
    """Some of its pods use accelerators, even if none of those exists yet."""
    submitter: bytes | None = None
    """As JSON, the spec of a pod that is created only once the others run."""
    timeout: int | None = None
    min_resources: Requests = ()
    objection: str | None = None
    """Why it cannot be a gang, and what to change."""


class Membership(NamedTuple):
    """One pod's part in a workload."""

    spec: GangSpec
    part: str = ""
    """Names the gang, where a workload has several."""
    role: str = ""
    group: str = ""
    """Members that a group topology keeps together."""
    group_size: int = 1
    """Above the minimum, members join in whole groups of this size."""


class OwnerSpec(NamedTuple):
    gangs: Mapping[str, GangSpec]
    """Under keys that only the adapter knows."""
    group_sizes: Mapping[str, int] = {}
    can_suspend: bool = False


class Kind(NamedTuple):
    group: str
    name: str
    plural: str
    read: Callable[[Json], OwnerSpec]
    place: Callable[[OwnerSpec, Mapping[str, str]], Membership | None]
    """From a pod's labels. None for a pod that is in no gang."""
    suspend_field: tuple[str, ...] = ()
    built_in: bool = False

    def owner_spec(self, raw: Json) -> OwnerSpec:
        try:
            return self.read(raw)
        # A custom resource may have no schema, and then holds whatever was typed.
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            why = f"its spec cannot be read ({type(error).__name__}: {error}). Correct it."
            return OwnerSpec({_UNREADABLE: GangSpec(1, objection=why)})

    def place_of(self, owner_spec: OwnerSpec, labels: Mapping[str, str]) -> Membership | None:
        gang = owner_spec.gangs.get(_UNREADABLE)
        return Membership(gang) if gang else self.place(owner_spec, labels)


def only_gang(owner_spec: OwnerSpec, _: Mapping[str, str]) -> Membership:
    return Membership(owner_spec.gangs[""])


def count(holder: Json, key: str, default: int) -> int:
    value: Any = holder.get(key)
    if value is not None and (type(value) is not int or value < 0):
        raise ValueError(f"{key} must be a whole number")
    return default if value is None else value
