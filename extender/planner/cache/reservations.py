"""The reservations that are in force, with their indexes."""

from collections.abc import Collection, Container
from typing import TypeVar

from extender.planner.cache.cohort_tree import CohortTree
from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.workload import Plan, PodInfo, Reservation
from profiles.policy import QuotaKey

K = TypeVar("K")


class ReservationIndex:
    """Reservations by node, by quota key and by awaited pod. Its dicts are ordered sets."""

    def __init__(self) -> None:
        self.all: dict[Reservation, None] = {}
        self.yielding: dict[Reservation, None] = {}
        """Those that are not exclusive."""
        self.of_queue: dict[str, dict[Reservation, None]] = {}
        self.on_node: dict[NodeInfo, dict[Reservation, None]] = {}
        self.on_key: dict[QuotaKey, dict[Reservation, None]] = {}
        self.awaiting: dict[PodInfo, dict[Reservation, None]] = {}
        self.changes = 0

    def add(self, reservation: Reservation) -> None:
        self.changes += 1
        reservation.shapes = reservation.plan.shapes_by_node()
        self.all[reservation] = None
        self.of_queue.setdefault(reservation.owner.queue, {})[reservation] = None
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
        _unlist(self.of_queue, reservation.owner.queue, reservation)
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

    def in_pools(self, pools: Container[object], tree: CohortTree) -> list[Reservation]:
        """Returns the reservations of quota in any of these pools."""
        found = [key for key in self.on_key if tree.pool(key) in pools]
        found.sort(key=lambda key: account.number if (account := tree.accounts.get(key)) else 0)
        return list({reservation: None for key in found for reservation in self.on_key[key]})

    def overlapping(self, plan: Plan, tree: CohortTree) -> set[Reservation]:
        """Returns the reservations that share a node or a quota with the plan."""
        if not self.all:
            return set()
        found = [self.on_node.get(node, ()) for node in plan.shapes_by_node()]
        pools = {tree.pool(key) for key, _ in plan.charges}
        return set(self.in_pools(pools, tree)).union(*found)


def _unlist(index: dict[K, dict[Reservation, None]], key: K, reservation: Reservation) -> None:
    del index[key][reservation]
    if not index[key]:
        del index[key]
