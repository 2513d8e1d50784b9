"""What the planner asks the world to do."""

from typing import NamedTuple, TypeAlias

from extender.planner.workload import Member, Start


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


class Evict(NamedTuple):
    member: Member
    reason: str


Decision: TypeAlias = Admitted | Withdrawn | Commit | Rewrite | Evict
