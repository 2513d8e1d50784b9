"""What the planner asks the world to do."""

from typing import NamedTuple, TypeAlias

from extender.planner.cache.workload import Attempt, PodInfo
from profiles.workloads.submission import OwnerRef


class Admitted(NamedTuple):
    attempt: Attempt


class Withdrawn(NamedTuple):
    """The members wait again. Any bind calls held for them must fail."""

    attempt: Attempt
    members: list[PodInfo]
    reason: str


class Commit(NamedTuple):
    """Every member is held: bind them all, or abort at the start's deadline."""

    attempt: Attempt


class SyncPod(NamedTuple):
    """What should be written on the pod has changed."""

    member: PodInfo


class Evict(NamedTuple):
    """Takes pods off their nodes: by suspending the owner if one is given, or by eviction."""

    members: list[PodInfo]
    cause: str
    """One word, for the Event and the metrics."""
    message: str
    owner: OwnerRef | None = None
    requeues: bool = True
    """The owner is resumed once its pods are gone. Otherwise a person must do that."""
    claimant: PodInfo | None = None
    """Nothing is done until its claim is stored."""


class Notice(NamedTuple):
    """Something that the pod's submitter should hear of."""

    member: PodInfo
    cause: str
    message: str


Action: TypeAlias = Admitted | Withdrawn | Commit | SyncPod | Evict | Notice
