"""The holds that are in force, and who must heed which."""

import math
from collections.abc import Callable
from typing import TypeVar

from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.workload import PodInfo, QueueEntry, Tier
from extender.planner.model.assignment import Plan, Reservation, ReservationKind
from extender.planner.model.objects import Shape
from profiles.policy import Policy, QuotaKey

K = TypeVar("K")


class ReservationIndex:
    def __init__(self) -> None:
        # Dicts serve as sets that keep their order.
        self.all: dict[Reservation, None] = {}
        self.yielding: dict[Reservation, None] = {}
        """Those that are not firm."""
        self.on_node: dict[NodeInfo, dict[Reservation, None]] = {}
        self.on_key: dict[QuotaKey, dict[Reservation, None]] = {}
        self.awaiting: dict[PodInfo, dict[Reservation, None]] = {}
        self.changes = 0

    def add(self, reservation: Reservation) -> None:
        self.changes += 1
        reservation.entry.workload.reservations[reservation.entry.key] = reservation
        reservation.shapes = shapes_by_node(reservation.plan)
        self.all[reservation] = None
        if not reservation.is_exclusive:
            self.yielding[reservation] = None
        for node in reservation.shapes:
            self.on_node.setdefault(node, {})[reservation] = None
        for quota_key, _ in reservation.plan.charges:
            self.on_key.setdefault(quota_key, {})[reservation] = None
        for member in reservation.awaits:
            self.awaiting.setdefault(member, {})[reservation] = None

    def remove(self, reservation: Reservation) -> None:
        self.changes += 1
        del reservation.entry.workload.reservations[reservation.entry.key]
        del self.all[reservation]
        self.yielding.pop(reservation, None)
        for node in reservation.shapes:
            _unlist(self.on_node, node, reservation)
        for quota_key, _ in reservation.plan.charges:
            _unlist(self.on_key, quota_key, reservation)
        for member in reservation.awaits:
            _unlist(self.awaiting, member, reservation)

    def await_too(self, reservation: Reservation, member: PodInfo) -> None:
        self.changes += 1
        reservation.awaits.add(member)
        self.awaiting.setdefault(member, {})[reservation] = None

    def overlapping(self, plan: Plan, policy: Policy) -> list[Reservation]:
        """The yielding holds that share a node or a quota with the plan."""
        if not self.yielding:
            return []
        found = [self.on_node.get(node, ()) for node in shapes_by_node(plan)]
        found += [self.on_key.get(s, ()) for a, _ in plan.charges for s in policy.sharers(a)]
        return [
            reservation
            for reservation in self.yielding
            if any(reservation in each for each in found)
        ]


def shapes_by_node(plan: Plan) -> dict[NodeInfo, list[Shape]]:
    assignments: dict[NodeInfo, list[Shape]] = {}
    for assigned in plan.assignments:
        if assigned.node:
            assignments.setdefault(assigned.node, []).append(assigned.member.pod.shape)
    return assignments


def respected_by(
    entry: QueueEntry, policy: Policy, *, borrowing: bool, ends: float = math.inf
) -> Callable[[Reservation], bool]:
    """`ends` is when the request's pods are sure to be gone, if they start now."""
    own, queue = entry.reservation, policy.queues.get(entry.queue)

    def respects(reservation: Reservation) -> bool:
        theirs = reservation.entry
        if reservation is own or reservation.is_exclusive or (own and own.is_exclusive):
            return reservation.is_exclusive and reservation is not own
        if reservation.cause is ReservationKind.KNOWN_START and ends <= reservation.at:
            return False
        if theirs.queue == entry.queue or reservation.plan.borrows == borrowing:
            return theirs.order < entry.order
        if theirs.tier is Tier.REPAIR and not borrowing:
            # Only an owner that may take its quota back by force takes it from a gang in repair.
            other = policy.queues.get(theirs.queue)
            return not (queue and other and queue.reclaims and queue.cohort == other.cohort)
        return borrowing

    return respects


def _unlist(index: dict[K, dict[Reservation, None]], key: K, reservation: Reservation) -> None:
    del index[key][reservation]
    if not index[key]:
        del index[key]
