"""The cluster as one request sees it: with the holds that it must heed, and without some pods.

Whatever is admitted must fit now, and again at each time that a hold comes due. By then the pods
which that hold awaits have left, and its own have taken their place.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from extender.planner.cache import quota
from extender.planner.cache.nodes import Pool, Room, Space, Tally
from extender.planner.cache.quota import Charges
from extender.planner.cache.reservations import seats_by_room
from extender.planner.cache.state import Books
from extender.planner.cache.workload import Member
from extender.planner.model.assignment import Hold, Plan, flavors_of
from extender.planner.model.objects import Shape
from profiles.policy import Account

_CHARGES = attrgetter("charges")


class _Stage(NamedTuple):
    holds: set[Hold]
    """Those that come due in it."""
    more: Counter[Account]
    """What all that are due by then add to the use of an account's sharers."""


class Outlook:
    def __init__(
        self, books: Books, heeds: Callable[[Hold], bool] | None = None, *, idle: bool = False
    ) -> None:
        """With `idle`, nothing runs anywhere."""
        self.books, self._idle = books, idle
        self._heeds = heeds or (lambda _: False)
        self._lifted: dict[Member, tuple[Room, Shape, Charges]] = {}
        self._spaces: dict[Room, Space] = {}
        self._usage: defaultdict[Account, int] = defaultdict(int)
        """Over the ledger's."""
        self._changed: list[Room] = []
        self._tallies: dict[object, Tally] = {}
        self._stages: dict[Account, list[_Stage]] = {}
        self._held_spaces: dict[Room, Space] = {}
        self._holds_at = 0, 0
        """The state of the books that the two above were worked out for."""
        self._ignored: set[Hold] = set()

    @property
    def is_idle(self) -> bool:
        return self._idle

    def reset(self) -> None:
        """Puts back everything at once."""
        for kept in (self._lifted, self._spaces, self._usage, self._tallies):
            kept.clear()
        self._changed.clear()
        self._ignored.clear()
        self._forget_holds()

    def ignore(self, holds: list[Hold], *, ignores: bool) -> None:
        if holds:
            (self._ignored.update if ignores else self._ignored.difference_update)(holds)
            self._forget_holds()

    def lift(self, member: Member) -> None:
        """As if it had left."""
        if (room := member.room) and member not in self._lifted:
            shape = room.occupants[member.pod.uid]
            self._lifted[member] = room, shape, member.charges
            self.give_back(room, shape, member.charges)
            if self._stages:
                self._restage(member, member.charges, 1)

    def put_back(self, member: Member) -> None:
        if seat := self._lifted.pop(member, None):
            self.take(*seat)
            if self._stages:
                self._restage(member, seat[2], -1)

    def take(self, room: Room, shape: Shape, charges: Charges = ()) -> None:
        self._own_space(room).take(shape)
        for account, amount in charges:
            self._usage[account] += amount

    def give_back(self, room: Room, shape: Shape, charges: Charges = ()) -> None:
        self._own_space(room).give_back(shape)
        for account, amount in charges:
            self._usage[account] -= amount

    def space(self, room: Room) -> Space:
        """Not to be changed."""
        if self._idle:
            return self._bare_space(room)
        space = self._spaces.get(room) or room.space
        if not (holds := self.books.holds.on_room.get(room)):
            return space
        self._catch_up()
        if room not in self._held_spaces:
            self._held_spaces[room] = self._space_under(holds, room, space)
        return self._held_spaces[room]

    def _space_under(self, holds: Iterable[Hold], room: Room, space: Space) -> Space:
        then, gone = space.copy(), set[Member]()
        for stage in self._in_stages(holds):
            for hold in stage:
                for uid, shape in room.occupants.items():
                    member = self.books.members[uid]
                    if member in hold.awaits and member not in gone and member not in self._lifted:
                        gone.add(member)
                        then.give_back(shape)
                for shape in hold.seats[room]:
                    then.take(shape)
            space = space.least(then)
        return space

    def tally(self, pool: Pool, shape: Shape, domain_keys: tuple[str, ...]) -> Tally:
        """It knows nothing of holds, so it may count too many."""
        key = pool, shape, domain_keys
        if (tally := self._tallies.get(key)) is None:
            tally = self.books.fleet.tally(pool, shape, domain_keys, idle=self._idle)
            if not self._changed:
                return tally
            tally = self._tallies[key] = tally.copy()
        tally.count(dict.fromkeys(self._changed[tally.seen :]), self._bare_space)
        tally.seen = len(self._changed)
        return tally

    def used(self, account: Account) -> int:
        """With what firm holds will bring."""
        if not self.books.holds.on_account:
            return self._bare_use(account)
        return self._bare_use(account) + max(self._stages_of(account)[1].more[account], 0)

    def available(self, account: Account) -> float:
        if not self.books.holds.on_account:
            return quota.available(self.books.policy, account, self._bare_use)
        return min(self._available(account, more) for _, more in self._stages_of(account))

    def borrows(self, charges: Iterable[tuple[Account, int]]) -> bool:
        policy = self.books.policy
        return any(quota.borrowed(policy, a, self.used(a) + need) for a, need in charges)

    def has_quota(self, plan: Plan, *, may_borrow: bool = True) -> bool:
        for account, need in plan.charges:
            if self.available(account) < need:
                return False
        return may_borrow or not self.borrows(plan.charges)

    def has_room(self, seats: Mapping[Room, list[Shape]], rooms: Iterable[Room]) -> bool:
        """Whether the seats on these rooms fit."""
        for room in rooms:
            if room in seats:
                space = self.space(room).copy()
                for shape in seats[room]:
                    if not space.capacity(shape):
                        return False
                    space.take(shape)
        return True

    def fits(self, plan: Plan) -> bool:
        seats, pool = seats_by_room(plan), self.books.fleet.pool
        return (
            all(
                seat.room
                and seat.room in pool(seat.member.pod.shape.needs, flavors_of(seat.choice)).members
                and seat.room.domain(tuple(dict(seat.domain))) == seat.domain
                for seat in plan.seats
            )
            and self.has_quota(plan)
            and self.has_room(seats, seats)
        )

    def _available(self, account: Account, more: Counter[Account]) -> float:
        return quota.available(self.books.policy, account, lambda a: self._bare_use(a) + more[a])

    def _bare_space(self, room: Room) -> Space:
        return self._spaces.get(room) or (room.idle if self._idle else room.space)

    def _own_space(self, room: Room) -> Space:
        self._changed.append(room)
        if self._held_spaces:
            self._held_spaces.pop(room, None)
        if (space := self._spaces.get(room)) is None:
            space = self._spaces[room] = self._bare_space(room).copy()
        return space

    def _bare_use(self, account: Account) -> int:
        return self._usage[account] + (0 if self._idle else self.books.ledger.usage.get(account, 0))

    def _catch_up(self) -> None:
        if self._holds_at != (state := (self.books.fleet.changes, self.books.holds.changes)):
            self._holds_at = state
            self._forget_holds()

    def _forget_holds(self) -> None:
        self._stages.clear()
        self._held_spaces.clear()

    def _restage(self, member: Member, charges: Charges, sign: int) -> None:
        """The stages that await a member give back its charges, unless it is lifted already."""
        if awaiting := self.books.holds.awaiting.get(member):
            for stages in self._stages.values():
                is_gone = False
                for due, more in stages:
                    is_gone = is_gone or not due.isdisjoint(awaiting)
                    for account, amount in charges if is_gone else ():
                        more[account] += sign * amount

    def _stages_of(self, account: Account) -> list[_Stage]:
        """Now, once the firm holds are due, and then after each of the others."""
        self._catch_up()
        if (stages := self._stages.get(account)) is None:
            sharers, on_account = self.books.policy.sharers(account), self.books.holds.on_account
            holds = {hold: None for sharer in sharers for hold in on_account.get(sharer, ())}
            stages, gone = [_Stage(set(), Counter())], set[Member]()
            for due in self._in_stages(() if self._idle else holds):
                more = stages[-1].more.copy()
                for hold in due:
                    more.update(dict(hold.plan.charges))
                    going = hold.awaits.difference(gone, self._lifted)
                    for charges, count in Counter(map(_CHARGES, going)).items():
                        more.subtract({each: amount * count for each, amount in charges})
                    gone |= hold.awaits
                stages.append(_Stage(set(due), more))
            self._stages[account] = stages
        return stages

    def _in_stages(self, holds: Iterable[Hold]) -> Iterator[list[Hold]]:
        heeded = [hold for hold in holds if hold not in self._ignored and self._heeds(hold)]
        yield [hold for hold in heeded if hold.is_firm]
        later = (hold for hold in heeded if not hold.is_firm)
        yield from ([hold] for hold in sorted(later, key=lambda hold: hold.at))
