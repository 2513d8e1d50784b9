"""Where a request's members would go, and what is held until they can."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.quota import Usage
from extender.planner.model.objects import Shape
from extender.planner.model.records import Domain
from profiles.policy import Flavor, ResourceGroup

if TYPE_CHECKING:
    from extender.planner.cache.workload import PodInfo, QueueEntry

Option: TypeAlias = tuple[frozenset[str], Domain]
"""A way to start a workload: its flavors and its domain."""
Choice: TypeAlias = tuple[tuple[ResourceGroup, Flavor], ...]
"""A flavor for each group that a shape requests of."""


def flavors_of(choice: Choice) -> tuple[Flavor, ...]:
    return tuple(dict.fromkeys(flavor for _, flavor in choice))


class PodAssignment(NamedTuple):
    member: PodInfo
    node: NodeInfo | None
    """None on a node that is yet to come."""
    choice: Choice
    inside: bool
    """Bound by its gang's topology."""
    domain: Domain = ()


class Plan(NamedTuple):
    assignments: list[PodAssignment]
    option: Option
    charges: Usage
    borrows: bool

    @property
    def scales(self) -> bool:
        return any(assigned.node is None for assigned in self.assignments)


class ReservationKind(Enum):
    PREEMPTION = auto()
    SCALE_UP = auto()
    KNOWN_START = auto()
    """Run-time limits say when it can start."""
    OPEN_ENDED = auto()


@dataclass(slots=True, eq=False)
class Reservation:
    """Quota and room that are kept for a request until it can start."""

    entry: QueueEntry
    cause: ReservationKind
    plan: Plan
    awaits: set[PodInfo]
    """Those that are to leave first. What they will free need not be kept free meanwhile."""
    at: float
    """When it is due: the start, or the end of the wait for victims or for nodes."""
    shapes: dict[NodeInfo, list[Shape]] = field(default_factory=dict)
    is_stale: bool = False
    """Something has happened that may allow a better plan."""

    @property
    def is_exclusive(self) -> bool:
        """Work of any priority keeps off it."""
        return self.cause in (ReservationKind.PREEMPTION, ReservationKind.SCALE_UP)

    @property
    def effect(self) -> object:
        """All that other requests see of it."""
        return self.cause, self.at, self.shapes, self.plan.charges, self.plan.borrows, self.awaits

    @property
    def is_ripe(self) -> bool:
        return self.is_exclusive and (
            self.is_stale or (self.cause is ReservationKind.PREEMPTION and not self.awaits)
        )
