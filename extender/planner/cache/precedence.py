"""The rules for which waiting work must keep off which reservation."""

import math
from collections.abc import Callable

from extender.planner.cache.calendar import NONE_CLOSED, Closed
from extender.planner.cache.shares import SortKey
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import (
    QueueEntry,
    Reservation,
    ReservationKind,
    ReservationOwner,
)
from extender.planner.model.ordering import Tier


def place_of(state: ClusterState, owner: ReservationOwner, height: int) -> SortKey:
    """Returns a sort key among work that borrows from equally far away."""
    borrowing = height > 0 and state.policy.orders_by_share
    return state.shares.order(owner.queue, owner.user, owner.order, borrowing=borrowing)


def respected_by(
    entry: QueueEntry, state: ClusterState, *, height: int, ends: float = math.inf
) -> Callable[[Reservation], bool]:
    """Returns a test of whether the entry must keep off a reservation.

    `height` is how far away it borrows, and `ends` when its pods are sure to be gone if they start
    now.
    """
    own, node = entry.reservation, state.tree.node(entry.queue)
    known: dict[Reservation, bool] = {}

    def is_ahead(reservation: Reservation) -> bool:
        owner, theirs = reservation.owner, reservation.plan.borrows
        if owner.queue == entry.queue or theirs == height:
            return place_of(state, owner, height) < place_of(state, entry.as_owner, height)
        if owner.order.tier is Tier.REPAIR and height < theirs:
            # Only a lender that may take its quota back by force takes it from a gang in repair.
            is_kin = state.tree.node(owner.queue).root is node.root
            return not (is_kin and node.queue and node.queue.reclaims)
        return theirs < height

    def respects(reservation: Reservation) -> bool:
        if reservation is own or reservation.is_exclusive or (own and own.is_exclusive):
            return reservation.is_exclusive and reservation is not own
        if reservation.kind is ReservationKind.KNOWN_START and ends <= reservation.starts_at:
            return False
        if reservation not in known:
            known[reservation] = is_ahead(reservation)
        return known[reservation]

    return respects


def closed_to(
    state: ClusterState, entry: QueueEntry, now: float, latest: float = -math.inf
) -> Closed:
    """Returns what advance reservations keep an entry off, if it starts from now to `latest`."""
    if not state.calendar.bookings:
        return NONE_CLOSED
    time_needed = max(member.pod.time_needed for member in entry.members)
    return state.calendar.closed_to(entry.queue, now, time_needed, latest)
