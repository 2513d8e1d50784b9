"""The advance reservations, with the nodes that each has, and whom each keeps off them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum, auto

from extender.planner.cache.nodes import NodeInfo
from profiles.policy import AdvanceReservation

MARGIN = 2
"""Seconds from an admission to its binding, which work must have to spare before a start."""


class Stage(StrEnum):
    """Where an advance reservation stands in time. The values are its `state` in `berth status`."""

    PLANNED = auto()
    LEAD = auto()
    ACTIVE = auto()
    ENDED = auto()


@dataclass(slots=True, eq=False)
class Booking:
    """An advance reservation with its nodes."""

    spec: AdvanceReservation
    nodes: set[NodeInfo] = field(default_factory=set)
    stage: Stage | None = None
    """The stage that the planner has acted on."""
    is_stale: bool = True
    """Its nodes are to be chosen or matched again."""

    def stage_at(self, now: float) -> Stage:
        spec = self.spec
        return list(Stage)[(now >= spec.lead) + (now >= spec.start) + (now >= spec.end)]

    def bars(self, queue: str | None, now: float, ends: float) -> bool:
        """Returns whether it keeps off work that would start now, and be gone by `ends`."""
        spec = self.spec
        is_in_the_way = now >= spec.start or (now >= spec.lead and ends + MARGIN > spec.start)
        return is_in_the_way and now < spec.end and queue not in spec.queues

    @property
    def missing(self) -> int:
        return max((self.spec.size or 0) - len(self.nodes), 0)


class Closed:
    """The nodes that some bookings keep one piece of work off."""

    __slots__ = ("bookings",)

    def __init__(self, bookings: list[Booking]) -> None:
        self.bookings = bookings

    def __contains__(self, node: object) -> bool:
        return any(node in booking.nodes for booking in self.bookings)

    def __bool__(self) -> bool:
        return bool(self.bookings)


NONE_CLOSED = Closed([])


@dataclass(slots=True, eq=False)
class Calendar:
    """Every advance reservation of the configuration, by name."""

    bookings: dict[str, Booking] = field(default_factory=dict)
    due_at: float = math.inf
    """When one next needs looking at."""

    def closed_to(self, queue: str | None, now: float, ends: float = math.inf) -> Closed:
        if not self.bookings:
            return NONE_CLOSED
        return Closed([each for each in self.bookings.values() if each.bars(queue, now, ends)])

    def closed_now(self, queue: str | None, now: float) -> Closed:
        """Returns the nodes of the reservations that have started, however short the work."""
        return self.closed_to(queue, now, -math.inf)

    def booked_for(self, queue: str, now: float) -> set[NodeInfo]:
        own = (b for b in self.bookings.values() if queue in b.spec.queues)
        return set[NodeInfo]().union(*(b.nodes for b in own if b.stage_at(now) is Stage.ACTIVE))

    def stopping(
        self, queue: str | None, node: NodeInfo, ends: float, now: float
    ) -> Iterator[Booking]:
        """Yields the bookings at whose start, now or later, such work on a node is preempted."""
        for booking in self.bookings.values():
            spec = booking.spec
            is_in_the_way = now < spec.end and (ends > spec.start or now >= spec.start)
            if is_in_the_way and node in booking.nodes and queue not in spec.queues:
                yield booking
