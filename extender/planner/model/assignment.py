"""Where a request's members would go, and what is held until they can."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from extender.planner.cache.nodes import Room
from extender.planner.cache.quota import Charges
from extender.planner.model.objects import Shape
from extender.planner.model.records import Domain
from profiles.policy import Flavor, Group

if TYPE_CHECKING:
    from extender.planner.cache.workload import Member, Request

Option: TypeAlias = tuple[frozenset[str], Domain]
"""A way to start a workload: its flavors and its domain."""
Choice: TypeAlias = tuple[tuple[Group, Flavor], ...]
"""A flavor for each group that a shape requests of."""


def flavors_of(choice: Choice) -> tuple[Flavor, ...]:
    return tuple(dict.fromkeys(flavor for _, flavor in choice))


class Seat(NamedTuple):
    member: Member
    room: Room | None
    """None on a node that is yet to come."""
    choice: Choice
    inside: bool
    """Bound by its gang's topology."""
    domain: Domain = ()


class Plan(NamedTuple):
    seats: list[Seat]
    option: Option
    charges: Charges
    borrows: bool

    @property
    def scales(self) -> bool:
        return any(seat.room is None for seat in self.seats)


class Cause(Enum):
    PREEMPTION = auto()
    SCALE_UP = auto()
    KNOWN_START = auto()
    """Run-time limits say when it can start."""
    OPEN_ENDED = auto()


@dataclass(slots=True, eq=False)
class Hold:
    """Quota and room that are kept for a request until it can start."""

    request: Request
    cause: Cause
    plan: Plan
    awaits: set[Member]
    """Those that are to leave first. What they will free need not be kept free meanwhile."""
    at: float
    """When it is due: the start, or the end of the wait for victims or for nodes."""
    seats: dict[Room, list[Shape]] = field(default_factory=dict)
    is_stale: bool = False
    """Something has happened that may allow a better plan."""

    @property
    def is_firm(self) -> bool:
        """Work of any priority keeps off it."""
        return self.cause in (Cause.PREEMPTION, Cause.SCALE_UP)

    @property
    def effect(self) -> object:
        """All that other requests see of it."""
        return self.cause, self.at, self.seats, self.plan.charges, self.plan.borrows, self.awaits

    @property
    def is_ripe(self) -> bool:
        return self.is_firm and (
            self.is_stale or (self.cause is Cause.PREEMPTION and not self.awaits)
        )
