"""What the planner asks the world to do."""

from typing import NamedTuple, TypeAlias

from extender.planner.cache.workload import Member, Start
from profiles.workloads.submission import OwnerRef


class Admitted(NamedTuple):
    start: Start


class Withdrawn(NamedTuple):
    """The members wait again. Any bind calls held for them must fail."""

    start: Start
    members: list[Member]
    reason: str


class Commit(NamedTuple):
    """Every member is held: bind them all, or abort at the start's deadline."""

    start: Start


class Rewrite(NamedTuple):
    """What should be written on the pod has changed."""

    member: Member


class Remove(NamedTuple):
    """Takes pods off their nodes: by suspending the owner if one is given, or by eviction."""

    members: list[Member]
    cause: str
    """One word, for the Event and the metrics."""
    message: str
    owner: OwnerRef | None = None
    requeues: bool = True
    """The owner is resumed once its pods are gone. Otherwise a person must do that."""
    claimant: Member | None = None
    """Nothing is done until its claim is stored."""


class Notice(NamedTuple):
    """Something that the pod's submitter should hear of."""

    member: Member
    cause: str
    message: str


Decision: TypeAlias = Admitted | Withdrawn | Commit | Rewrite | Remove | Notice
