"""The holds that are in force, and who must heed which."""

import math
from collections.abc import Callable
from typing import TypeVar

from extender.planner.cache.nodes import Room
from extender.planner.cache.workload import Member, Rank, Request
from extender.planner.model.assignment import Cause, Hold, Plan
from extender.planner.model.objects import Shape
from profiles.policy import Account, Policy

K = TypeVar("K")


class Holds:
    def __init__(self) -> None:
        # Dicts serve as sets that keep their order.
        self.all: dict[Hold, None] = {}
        self.yielding: dict[Hold, None] = {}
        """Those that are not firm."""
        self.on_room: dict[Room, dict[Hold, None]] = {}
        self.on_account: dict[Account, dict[Hold, None]] = {}
        self.awaiting: dict[Member, dict[Hold, None]] = {}
        self.changes = 0

    def add(self, hold: Hold) -> None:
        self.changes += 1
        hold.request.workload.holds[hold.request.key] = hold
        hold.seats = seats_by_room(hold.plan)
        self.all[hold] = None
        if not hold.is_firm:
            self.yielding[hold] = None
        for room in hold.seats:
            self.on_room.setdefault(room, {})[hold] = None
        for account, _ in hold.plan.charges:
            self.on_account.setdefault(account, {})[hold] = None
        for member in hold.awaits:
            self.awaiting.setdefault(member, {})[hold] = None

    def remove(self, hold: Hold) -> None:
        self.changes += 1
        del hold.request.workload.holds[hold.request.key]
        del self.all[hold]
        self.yielding.pop(hold, None)
        for room in hold.seats:
            _unlist(self.on_room, room, hold)
        for account, _ in hold.plan.charges:
            _unlist(self.on_account, account, hold)
        for member in hold.awaits:
            _unlist(self.awaiting, member, hold)

    def await_too(self, hold: Hold, member: Member) -> None:
        self.changes += 1
        hold.awaits.add(member)
        self.awaiting.setdefault(member, {})[hold] = None

    def overlapping(self, plan: Plan, policy: Policy) -> list[Hold]:
        """The yielding holds that share a node or a quota with the plan."""
        if not self.yielding:
            return []
        found = [self.on_room.get(room, ()) for room in seats_by_room(plan)]
        found += [self.on_account.get(s, ()) for a, _ in plan.charges for s in policy.sharers(a)]
        return [hold for hold in self.yielding if any(hold in each for each in found)]


def seats_by_room(plan: Plan) -> dict[Room, list[Shape]]:
    seats: dict[Room, list[Shape]] = {}
    for seat in plan.seats:
        if seat.room:
            seats.setdefault(seat.room, []).append(seat.member.pod.shape)
    return seats


def heeded_by(
    request: Request, policy: Policy, *, borrowing: bool, ends: float = math.inf
) -> Callable[[Hold], bool]:
    """`ends` is when the request's pods are sure to be gone, if they start now."""
    own, queue = request.hold, policy.queues.get(request.queue)

    def heeds(hold: Hold) -> bool:
        theirs = hold.request
        if hold is own or hold.is_firm or (own and own.is_firm):
            return hold.is_firm and hold is not own
        if hold.cause is Cause.KNOWN_START and ends <= hold.at:
            return False
        if theirs.queue == request.queue or hold.plan.borrows == borrowing:
            return theirs.order < request.order
        if theirs.rank is Rank.KEPT and not borrowing:
            # Only an owner that may take its quota back by force takes it from a gang in repair.
            other = policy.queues.get(theirs.queue)
            return not (queue and other and queue.reclaims and queue.cohort == other.cohort)
        return borrowing

    return heeds


def _unlist(index: dict[K, dict[Hold, None]], key: K, hold: Hold) -> None:
    del index[key][hold]
    if not index[key]:
        del index[key]
