"""The advance reservations, with the nodes that each has, and whom each keeps off them."""

import math
from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from extender.planner.cache.nodes import NodeInfo
from extender.planner.model.objects import Node
from profiles import selectors
from profiles.policy import AdvanceReservation, Flavor

MARGIN = 2
"""Seconds from an admission to its binding, which work must have to spare before a start."""
_MAX_UNIONS = 256
_UNHEALTHY = "node.kubernetes.io/"
"""The prefix of the taints of a node that is cordoned, not ready or under pressure."""


class Stage(StrEnum):
    """Where an advance reservation stands in time. The values are its `state` in `berth status`."""

    PLANNED = auto()
    LEAD = auto()
    ACTIVE = auto()
    ENDED = auto()


_STAGES = tuple(Stage)


def selects(spec: AdvanceReservation, node: Node) -> bool:
    """Returns whether a node is in a reservation's selector and flavor."""
    is_in_flavor = spec.flavor is None or node.is_in(spec.flavor)
    return is_in_flavor and selectors.matches(spec.selector, node.keys)


def overlap(a: AdvanceReservation, b: AdvanceReservation) -> bool:
    return a.start < b.end and b.start < a.end


@dataclass(slots=True, eq=False)
class Booking:
    """An advance reservation with its nodes."""

    spec: AdvanceReservation
    nodes: set[NodeInfo] = field(default_factory=set)
    """Only `Calendar.give` changes them."""
    former: set[NodeInfo] = field(default_factory=set)
    """Until its nodes are chosen, those that it had before a change or a restart."""
    suitable: set[NodeInfo] = field(default_factory=set)
    """The nodes that it could have."""
    is_matched: bool = False
    """Every node has been judged for `suitable`."""
    stage: Stage | None = None
    """The stage that the planner has acted on."""
    is_stale: bool = True
    """Its nodes are to be chosen again."""
    replaces_at: float = math.inf
    """When it stops waiting for its nodes that are down to come back."""

    def stage_at(self, now: float) -> Stage:
        spec = self.spec
        return _STAGES[(now >= spec.lead) + (now >= spec.start) + (now >= spec.end)]

    def judge(self, node: NodeInfo) -> None:
        """Takes in a node that is new, changed or gone."""
        spec = node.spec
        is_down = (
            spec and self.needs_health and any(t.key.startswith(_UNHEALTHY) for t in spec.taints)
        )
        if spec and not is_down and selects(self.spec, spec):
            self.suitable.add(node)
        else:
            self.suitable.discard(node)

    def bars(self, queue: str | None, at: float, time_needed: float) -> bool:
        """Returns whether it keeps off work that starts at this time, or else has ended by then."""
        spec = self.spec
        is_late = at >= spec.start or (at >= spec.lead and at + time_needed + MARGIN > spec.start)
        return is_late and queue not in spec.queues

    @property
    def needs_health(self) -> bool:
        """Whether it replaces a node that fails. Maintenance expects its nodes to go down."""
        return bool(self.spec.size and self.spec.queues)

    @property
    def held(self) -> set[NodeInfo]:
        """The nodes that it has, or will keep if it can."""
        return self.nodes or self.former

    @property
    def down(self) -> set[NodeInfo]:
        """Those of its nodes that would be suitable, if they were healthy."""
        return {n for n in self.held - self.suitable if n.spec and selects(self.spec, n.spec)}

    @property
    def missing(self) -> int:
        return self.spec.size - len(self.nodes & self.suitable) if self.spec.size else 0


class Closed(NamedTuple):
    """The bookings that keep one piece of work off their nodes, and those nodes."""

    bookings: tuple[Booking, ...] = ()
    nodes: Set[NodeInfo] = frozenset()

    def by(self, node: NodeInfo | None) -> AdvanceReservation | None:
        """Returns the first reservation to start of those that close a node."""
        found = (each.spec for each in self.bookings if node in each.nodes)
        return min(found, key=lambda spec: spec.start) if node in self.nodes else None

    def takes_new_nodes(self, flavors: Collection[Flavor], labels: Mapping[str, str]) -> bool:
        """Returns whether a new node of these flavors, with these labels, is sure to be closed."""
        specs = (each.spec for each in self.bookings if each.spec.size is None)
        return any(
            (spec.flavor is None or spec.flavor in flavors)
            and all(each.key in labels and each.holds(labels) for each in spec.selector)
            for spec in specs
        )


NONE_CLOSED = Closed()


@dataclass(slots=True, eq=False)
class Calendar:
    """Every advance reservation of the configuration, by name."""

    bookings: dict[str, Booking] = field(default_factory=dict)
    due_at: float = math.inf
    """When one next needs looking at."""
    _unions: dict[tuple[Booking, ...], Set[NodeInfo]] = field(default_factory=dict)

    def set_specs(self, specs: Mapping[str, AdvanceReservation]) -> bool:
        """Takes on a configuration's reservations. Returns whether any has changed."""
        before = self.bookings
        if {name: booking.spec for name, booking in before.items()} == specs:
            return False
        self.bookings = {}
        for name, spec in specs.items():
            if (old := before.get(name)) is None or old.spec != spec:
                former = old.held if old and old.spec.size and spec.size else set()
                old = Booking(spec, former=former)
            old.is_stale |= spec.size is not None
            self.bookings[name] = old
        self._unions.clear()
        self.due_at = -math.inf
        return True

    def give(self, booking: Booking, nodes: set[NodeInfo]) -> None:
        booking.nodes, booking.former = nodes, set()
        self._unions.clear()

    def mark_stale(self, booking: Booking) -> None:
        booking.is_stale, self.due_at = True, -math.inf

    def rivals(self, booking: Booking, now: float) -> list[Booking]:
        """Returns the others that overlap it in time, and have not ended."""
        others = (each for each in self.bookings.values() if each is not booking)
        return [b for b in others if now < b.spec.end and overlap(b.spec, booking.spec)]

    def closed_to(
        self, queue: str | None, now: float, time_needed: float, latest: float = -math.inf
    ) -> Closed:
        """Returns what is closed to work that starts now, or at any time up to `latest`."""
        if not self.bookings:
            return NONE_CLOSED
        at, unended = max(now, latest), (b for b in self.bookings.values() if now < b.spec.end)
        found = tuple(each for each in unended if each.bars(queue, at, time_needed))
        return Closed(found, self._union(found))

    def closed_now(self, queue: str | None, now: float) -> Closed:
        """Returns what is closed by the reservations that have started, however short the work."""
        return self.closed_to(queue, now, -math.inf)

    def booked_for(self, queue: str | None, now: float) -> Set[NodeInfo]:
        if not self.bookings:
            return NONE_CLOSED.nodes
        own = (each for each in self.bookings.values() if queue in each.spec.queues)
        return self._union(tuple(b for b in own if b.spec.start <= now < b.spec.end))

    def stopping(
        self, queue: str | None, node: NodeInfo, ends: float, now: float
    ) -> Iterator[Booking]:
        """Yields the bookings at whose start, now or later, such work on a node is preempted."""
        for booking in self.bookings.values():
            spec = booking.spec
            is_in_the_way = now < spec.end and (ends > spec.start or now >= spec.start)
            if is_in_the_way and node in booking.nodes and queue not in spec.queues:
                yield booking

    def _union(self, bookings: tuple[Booking, ...]) -> Set[NodeInfo]:
        if len(bookings) < 2:
            return bookings[0].nodes if bookings else NONE_CLOSED.nodes
        if bookings not in self._unions:
            if len(self._unions) >= _MAX_UNIONS:
                self._unions.clear()
            self._unions[bookings] = set[NodeInfo]().union(*(each.nodes for each in bookings))
        return self._unions[bookings]
