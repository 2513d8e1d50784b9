"""The reservations that are in force, and the rule for who must respect which."""

import math
from collections.abc import Callable, Collection
from typing import TypeVar

from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.quota import Quotas
from extender.planner.cache.workload import Plan, PodInfo, QueueEntry, Reservation, ReservationKind
from extender.planner.model.ordering import Tier
from profiles.policy import Policy, QuotaKey

K = TypeVar("K")


class ReservationIndex:
    """Reservations by node, by quota key and by awaited pod. Its dicts are ordered sets."""

    def __init__(self) -> None:
        self.all: dict[Reservation, None] = {}
        self.yielding: dict[Reservation, None] = {}
        """Those that are not exclusive."""
        self.on_node: dict[NodeInfo, dict[Reservation, None]] = {}
        self.on_key: dict[QuotaKey, dict[Reservation, None]] = {}
        self.awaiting: dict[PodInfo, dict[Reservation, None]] = {}
        self.changes = 0

    def add(self, reservation: Reservation) -> None:
        self.changes += 1
        reservation.shapes = reservation.plan.shapes_by_node()
        self.all[reservation] = None
        if not reservation.is_exclusive:
            self.yielding[reservation] = None
        for node in reservation.shapes:
            self.on_node.setdefault(node, {})[reservation] = None
        for key, _ in reservation.plan.charges:
            self.on_key.setdefault(key, {})[reservation] = None
        for member in reservation.awaits:
            self.awaiting.setdefault(member, {})[reservation] = None

    def remove(self, reservation: Reservation) -> None:
        self.changes += 1
        del self.all[reservation]
        self.yielding.pop(reservation, None)
        for node in reservation.shapes:
            _unlist(self.on_node, node, reservation)
        for key, _ in reservation.plan.charges:
            _unlist(self.on_key, key, reservation)
        for member in reservation.awaits:
            _unlist(self.awaiting, member, reservation)

    def await_too(self, reservation: Reservation, member: PodInfo) -> None:
        self.changes += 1
        reservation.awaits.add(member)
        self.awaiting.setdefault(member, {})[reservation] = None

    def stop_awaiting(self, member: PodInfo) -> Collection[Reservation]:
        """Returns the reservations that awaited a pod which has gone, or will stay after all."""
        awaiting = self.awaiting.pop(member, {})
        for reservation in awaiting:
            self.changes += 1
            reservation.awaits.remove(member)
        return awaiting

    def overlapping(self, plan: Plan, quotas: Quotas) -> set[Reservation]:
        """Returns the reservations that share a node or a quota with the plan."""
        if not self.all:
            return set()
        keys = (contender for key, _ in plan.charges for contender in quotas.contenders(key))
        found = [self.on_node.get(node, ()) for node in plan.shapes_by_node()]
        return set[Reservation]().union(*found, *(self.on_key.get(key, ()) for key in keys))


def respected_by(
    entry: QueueEntry, policy: Policy, *, borrowing: bool, ends: float = math.inf
) -> Callable[[Reservation], bool]:
    """Returns a test of whether the entry must keep off a reservation.

    `ends` is when the entry's pods are sure to be gone, if they start now.
    """
    own, queue = entry.reservation, policy.queues.get(entry.queue)

    def respects(reservation: Reservation) -> bool:
        owner = reservation.owner
        if reservation is own or reservation.is_exclusive or (own and own.is_exclusive):
            return reservation.is_exclusive and reservation is not own
        if reservation.kind is ReservationKind.KNOWN_START and ends <= reservation.starts_at:
            return False
        if owner.queue == entry.queue or reservation.plan.borrows == borrowing:
            return owner.order < entry.order
        if owner.order.tier is Tier.REPAIR and not borrowing:
            # Only a lender that may take its quota back by force takes it from a gang in repair.
            other = policy.queues.get(owner.queue)
            return not (queue and other and queue.reclaims and queue.cohort == other.cohort)
        return borrowing

    return respects


def _unlist(index: dict[K, dict[Reservation, None]], key: K, reservation: Reservation) -> None:
    del index[key][reservation]
    if not index[key]:
        del index[key]
