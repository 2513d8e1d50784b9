"""Finds which pods would have to leave for a request to fit, given the order to take them in.

The searches here are generators. They yield every few milliseconds' worth of work, and the books
may change meanwhile, so what they return is checked again before anything is done.
"""

import itertools
from collections.abc import Generator, Iterable
from typing import NamedTuple, TypeAlias, TypeVar

from extender.planner.cache.nodes import Room
from extender.planner.cache.reservations import seats_by_room
from extender.planner.cache.workload import Member
from extender.planner.fit.assigner import Search, Terms
from extender.planner.model.assignment import Hold, Plan

T = TypeVar("T")
Sliced: TypeAlias = Generator[None, None, T]

_SLICE = 120
"""Units of effort, each some microseconds."""
_TRIAL = 10
_UNITS_AT_ONCE = 40


class Unit(NamedTuple):
    """Pods that leave together or not at all."""

    members: tuple[Member, ...]
    policy: str = ""
    """The preemption policy that allows it to be taken. Empty for what leaves by itself."""
    is_whole: bool = False
    """It is all of its workloads, so what is kept for their repair goes too."""

    @property
    def holds(self) -> list[Hold]:
        holds: dict[Hold, None] = {}
        for member in self.members if self.is_whole else ():
            if member.workload and member.workload.holds:
                holds |= dict.fromkeys(member.workload.holds.values())
        return list(holds)

    @property
    def rooms(self) -> set[Room]:
        """Those that its going would free."""
        rooms, has_holds = set(), False
        for member in self.members:
            if member.room:
                rooms.add(member.room)
            if member.workload and member.workload.holds:
                has_holds = True
        for hold in self.holds if has_holds else ():
            rooms.update(hold.seats)
        return rooms

    @property
    def likeness(self) -> object:
        """Equal for lone pods whose going would free just the same."""
        member = self.members[0]
        if len(self.members) > 1 or member.pod.gang or not self.policy or self.holds:
            return self
        return member.room, member.pod.shape, member.charges


PASSED_OVER = Unit(())
"""In place of one that may not be taken, so that looking at it counts as effort."""


class Clearing(NamedTuple):
    plan: Plan
    units: list[Unit]


def at_once(work: Sliced[T]) -> T:
    while True:
        try:
            next(work)
        except StopIteration as done:
            result: T = done.value
            return result


class Effort:
    def __init__(self) -> None:
        self.spent = self._paused_at = 0

    def spend(self, amount: int) -> Sliced[None]:
        self.spent += amount
        if self.spent - self._paused_at > _SLICE:
            self._paused_at = self.spent
            yield


class Clearer:
    def __init__(self, search: Search, terms: Terms, effort: Effort) -> None:
        self.search, self.outlook = search, search.outlook
        self.terms, self.effort = terms, effort
        self._lifts: dict[Member, int] = {}
        """Units may overlap: a gang's spare members are also in the whole gang."""
        self._needed_by_any_plan: set[Unit] = set()

    def has_quota(self, plan: Plan) -> bool:
        return self.outlook.has_quota(plan, may_borrow=self.terms.borrows)

    def shortest(self, units: Iterable[Unit]) -> Sliced[Clearing | None]:
        """The fewest from the front, left lifted. It doubles its step and then halves it."""
        rest, taken = iter(units), list[Unit]()
        too_few, plan = 0, None
        while plan is None:
            too_few = len(taken)
            more = itertools.islice(rest, max(too_few, 1))
            while some := list(itertools.islice(more, _UNITS_AT_ONCE)):
                taken += some
                yield from self.move(some, 1)
            if len(taken) == too_few:
                return None
            plan = yield from self._trial()
        lifted = enough = len(taken)
        while lifted != (middle := max((too_few + enough) // 2, too_few + 1)) or lifted != enough:
            between = taken[min(lifted, middle) : max(lifted, middle)]
            yield from self.move(between, 1 if middle > lifted else -1)
            lifted = middle
            if middle < enough and (better := (yield from self._trial())):
                plan, enough = better, middle
            elif middle < enough:
                too_few = middle
        return Clearing(plan, [unit for unit in taken[:enough] if unit.members])

    def spare(self, clearing: Clearing) -> Sliced[Clearing]:
        """Puts back, from the last, each unit that the plan as it stands can do without."""
        plan, units = clearing
        seats, outlook = seats_by_room(plan), self.outlook
        # Most are on other nodes, and unless quota is short they can all go back at once.
        near, far = list[Unit](), list[Unit]()
        for unit in units:
            (far if seats.keys().isdisjoint(unit.rooms) else near).append(unit)
            if not (len(near) + len(far)) % _UNITS_AT_ONCE:
                yield from self.effort.spend(_UNITS_AT_ONCE // 2)
        has_one_way = len(self.search.pools()) == len(self.search.parts)
        if far:
            outlook.reset()
            self._lifts.clear()
            yield from self.move(near, 1)
            if self.has_quota(plan):
                units = near
                # Another plan may count on the quota of those that leave anyway.
                has_one_way &= all(unit.policy for unit in far)
            else:
                yield from self.move(far, 1)

        needed = []
        for unit in reversed(units):
            self.lift([unit], -1)
            if not (is_in_quota := self.has_quota(plan)) and has_one_way:
                self._needed_by_any_plan.add(unit)
            if not (is_in_quota and outlook.has_room(seats, unit.rooms)):
                needed.append(unit)
                self.lift([unit])
            yield from self.effort.spend(2 * len(unit.members) + 2)
        return Clearing(plan, needed[::-1])

    def spare_by_replanning(self, clearing: Clearing) -> Sliced[Clearing]:
        """Puts back, from the last, each unit without which there is some other plan."""
        plan, needed, tried = clearing.plan, [], set()
        awaited = self.outlook.books.holds.awaiting
        for unit in reversed(clearing.units):
            # Where there was no plan without one, there is none without its like.
            like = None if unit in self._needed_by_any_plan else unit.likeness
            if like and (like not in tried or unit.members[0] in awaited):
                self.lift([unit], -1)
                if other := (yield from self._trial()):
                    plan = other
                    continue
                self.lift([unit])
                if unit.members[0] not in awaited:
                    tried.add(like)
            needed.append(unit)
        return Clearing(plan, needed[::-1])

    def on_their_nodes(self, plan: Plan, members: Iterable[Member]) -> Plan:
        """Room that is in use anyway costs nothing to hold, so a plan there is better."""
        rooms = {member.room for member in members if member.room}
        if all(seat.room in rooms for seat in plan.seats):
            return plan
        return self.search.run(self.terms._replace(only=rooms)) or plan

    def lift(self, units: Iterable[Unit], step: int = 1) -> None:
        """A step of -1 puts them back."""
        outlook, lifts = self.outlook, self._lifts
        lift, put_back, has_holds = outlook.lift, outlook.put_back, outlook.books.holds.all
        for unit in units:
            if has_holds:
                outlook.ignore(unit.holds, ignores=step > 0)
            for member in unit.members:
                count = lifts[member] = lifts.get(member, 0) + step
                (lift if count else put_back)(member)

    def _trial(self) -> Sliced[Plan | None]:
        plan = self.search.run(self.terms)
        yield from self.effort.spend(_TRIAL + (len(plan.seats) if plan else 0))
        return plan

    def move(self, units: list[Unit], step: int) -> Sliced[None]:
        """As `lift`, with pauses."""
        for first in range(0, len(units), _UNITS_AT_ONCE):
            some = units[first : first + _UNITS_AT_ONCE]
            self.lift(some, step)
            yield from self.effort.spend(sum(len(unit.members) + 1 for unit in some))
