"""Checks a configuration's reservations against the cluster's nodes.

The nodes are divided as the planner divides them, but as if nothing ran on them.
"""

import math
from collections.abc import Iterable, Iterator

from extender.planner.cache import allotment
from extender.planner.cache.calendar import Booking, Calendar, selects
from extender.planner.cache.nodes import NodeInfo
from extender.planner.model.objects import Node
from extender.planner.slicing import at_once
from profiles import resources, times
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import AdvanceReservation, Policy, Queue
from profiles.refusal import quote

_MAX_NAMED = 3


def unmet(
    policy: Policy, active: SchedulerConfig | None, nodes: list[Node], now: float
) -> list[str]:
    """Returns why each new or changed reservation cannot be met, and what to change.

    One that is as in the active configuration is never named. Nor is one that only ends sooner,
    as that is a way to end it.
    """
    if not policy.reservations:
        return []
    before = Policy(active, single_scheduler=True).reservations if active else {}
    specs = policy.reservations.values()
    old = {spec.name for spec in specs if _asks_no_more(spec, before.get(spec.name))}
    new = [spec for spec in specs if spec.name not in old]
    if not new:
        return []
    division = _Division(policy, nodes, now)
    division.add(spec for spec in specs if spec.name in old)
    missing = {booking: booking.missing for booking in division.calendar.bookings.values()}
    division.add(new)
    found = ((spec, _objection(division, spec, missing)) for spec in new)
    return [f"reservation {quote(spec.name)} {why}" for spec, why in found if why]


def warnings(policy: Policy, nodes: list[Node], now: float) -> list[str]:
    """Returns what is allowed, and may not be what was meant."""
    if not policy.reservations:
        return []
    division = _Division(policy, nodes, now)
    division.add(policy.reservations.values())
    return [
        f"reservation {quote(spec.name)} {text}"
        for spec in policy.reservations.values()
        for text in _doubts(division, spec)
    ]


class _Division:
    """The nodes, divided among the reservations that have been added and have not ended."""

    def __init__(self, policy: Policy, nodes: list[Node], now: float) -> None:
        self.policy, self.nodes, self.now, self.calendar = policy, nodes, now, Calendar()
        self._suitable: dict[object, set[NodeInfo]] = {}
        self._infos = [NodeInfo(node.name) for node in nodes]
        for info, node in zip(self._infos, nodes, strict=True):
            info.spec = node

    def add(self, specs: Iterable[AdvanceReservation]) -> None:
        calendar, policy = self.calendar, self.policy
        for spec in (each for each in specs if self.now < each.end):
            booking = calendar.bookings[spec.name] = Booking(spec)
            kind = spec.selector, spec.flavor, booking.needs_health
            for node in () if kind in self._suitable else self._infos:
                booking.judge(node)
            booking.suitable = self._suitable.setdefault(kind, booking.suitable)
        labels = policy.gang_defaults(policy.default_profile).topology.labels
        for booking in sorted(calendar.bookings.values(), key=allotment.turn_of):
            if allotment.is_met(calendar, booking, self.now):
                continue
            chosen = at_once(allotment.choose(calendar, booking, labels, {}, self.now))
            for each, nodes in chosen.items():
                calendar.give(each, nodes)

    def rivals(self, booking: Booking) -> list[Booking]:
        """Returns the others that have, at the same time, some node that it could have."""
        others = self.calendar.rivals(booking, self.now)
        return [other for other in others if not other.nodes.isdisjoint(booking.suitable)]

    def windows_on(self, booking: Booking) -> list[Booking]:
        """Returns the maintenance that closes some of a booking's nodes to its queues."""
        windows = filter(allotment.is_window, self.rivals(booking) if booking.spec.queues else ())
        return [window for window in windows if not window.nodes.isdisjoint(booking.nodes)]


def _asks_no_more(new: AdvanceReservation, old: AdvanceReservation | None) -> bool:
    """Compares flavors by name, so that a change to a flavor is not one to its reservations."""

    def request(spec: AdvanceReservation) -> object:
        return spec.start, spec.selector, spec.flavor and spec.flavor.name, spec.size, spec.queues

    return old is not None and request(new) == request(old) and new.end <= old.end


def _objection(
    division: _Division, spec: AdvanceReservation, missing_before: dict[Booking, int]
) -> str | None:
    if division.now >= spec.end:
        return f"{_is_over(spec)} Give it a later start, or remove it."
    booking = division.calendar.bookings[spec.name]
    if why := _shortage(division, booking):
        return why
    if spec.size and (windows := division.windows_on(booking)):
        lost = len(booking.nodes & set().union(*(window.nodes for window in windows)))
        return _too_few(spec, spec.size - lost, windows)
    if spec.size or not spec.queues:
        return None
    clashes = [
        other
        for other in division.calendar.rivals(booking, division.now)
        if (other.missing > missing_before.get(other, other.missing) or _shuts_out(spec, other))
        and not other.suitable.isdisjoint(booking.nodes)
    ]
    if clashes:
        return (
            f"takes nodes that are needed at that time by {_named(clashes)}. "
            "Narrow its selector, give it a number of nodes, or move it to another time."
        )
    return None


def _shuts_out(spec: AdvanceReservation, other: Booking) -> bool:
    """Returns whether two bookings of all their nodes are for different queues."""
    return other.spec.size is None and bool(other.spec.queues) and other.spec.queues != spec.queues


def _shortage(division: _Division, booking: Booking) -> str | None:
    spec = booking.spec
    if booking.nodes and not booking.missing:
        return None
    selected = sum(selects(spec, node) for node in division.nodes)
    if not selected:
        return f"matches no node{_where(spec)}. Check it against the nodes' labels, or add nodes."
    if spec.size and len(booking.suitable) < spec.size:
        down = selected - len(booking.suitable)
        but = f", of which {down} cordoned or unhealthy" if down else ""
        return (
            f"needs {_count(spec.size)}{_where(spec)}, and the cluster has {selected}{but}. "
            "Ask for fewer, or add nodes."
        )
    return _too_few(spec, len(booking.nodes), division.rivals(booking))


def _too_few(spec: AdvanceReservation, left: int, rivals: list[Booking]) -> str:
    return (
        f"needs {_count(spec.size or 0)}{_where(spec)}, and at that time {left} would be left by "
        f"{_named(rivals)}. Ask for fewer, or move it to another time."
    )


def _doubts(division: _Division, spec: AdvanceReservation) -> Iterator[str]:
    if division.now >= spec.end:
        yield f"{_is_over(spec)} It can be removed."
        return
    booking, now = division.calendar.bookings[spec.name], division.now
    if why := _shortage(division, booking):
        yield why
    if windows := division.windows_on(booking):
        yield f"loses some of its nodes for a time to the maintenance of {_named(windows)}"
    if now >= spec.start:
        yield "has started, so other work that is on its nodes is preempted at once"
    nodes = [node.spec for node in booking.suitable if node.spec]
    if spec.size and len({_gpus(node) for node in nodes}) > 1:
        yield "chooses among nodes with different numbers of GPUs. Narrow its flavor or selector."
    for name in sorted(spec.queues):
        queue = division.policy.queues[name]
        if queue.state != "open":
            yield f"is for queue {quote(name)}, which is {queue.state}. Resume it by the start."
        if nodes and not any(_can_use(queue, node) for node in nodes):
            yield f"is for queue {quote(name)}, which has no flavor with its nodes. Give it one."
    gpus = sum(_gpus(node.spec) for node in booking.nodes if node.spec)
    own = sum(_own_gpus(division.policy.queues[name], nodes) for name in spec.queues)
    if spec.queues and own < gpus:
        yield (
            f"has {gpus} GPUs, and its queues have a nominal quota of {own:g} on those nodes. "
            "A reservation gives no quota, so raise that, or they must borrow the rest."
        )


def _can_use(queue: Queue, node: Node) -> bool:
    return all(any(node.is_in(flavor) for flavor in group.flavors) for group in queue.groups)


def _own_gpus(queue: Queue, nodes: list[Node]) -> float:
    """Returns a queue's nominal quota of GPUs in the flavors that have any of these nodes."""
    quotas = [
        (quota := group.quotas.get((flavor.name, resource.name)))
        and resource.display(quota.nominal)
        for group in queue.groups
        for resource in group.resources
        if not set(resource.counts).isdisjoint(resources.ALIASES["gpu"])
        for flavor in group.flavors
        if any(node.is_in(flavor) for node in nodes)
    ]
    return sum(filter(None, quotas)) if quotas and None not in quotas else math.inf


def _gpus(node: Node) -> int:
    return sum(node.allocatable.get(name, 0) for name in resources.ALIASES["gpu"])


def _is_over(spec: AdvanceReservation) -> str:
    return f"ended at {times.rfc_3339(spec.end)}."


def _where(spec: AdvanceReservation) -> str:
    flavor = f" of flavor {quote(spec.flavor.name)}" if spec.flavor else ""
    return flavor + (f" with {' and '.join(map(str, spec.selector))}" if spec.selector else "")


def _count(nodes: int) -> str:
    return "1 node" if nodes == 1 else f"{nodes} nodes"


def _named(bookings: list[Booking]) -> str:
    names = ", ".join(quote(booking.spec.name) for booking in bookings[:_MAX_NAMED])
    more = f" and {len(bookings) - _MAX_NAMED} more" if len(bookings) > _MAX_NAMED else ""
    return f"reservation{'s' * (len(bookings) > 1)} {names}{more}"
