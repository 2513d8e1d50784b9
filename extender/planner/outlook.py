"""The cluster as one request sees it: with the holds that it must heed, and without some pods.

Whatever is admitted must fit now, and again at each time that a hold comes due. By then the pods
which that hold awaits have left, and its own have taken their place.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from extender.planner import quota
from extender.planner.books import Books
from extender.planner.facts import Shape
from extender.planner.fleet import Pool, Room, Space, Tally
from extender.planner.holds import seats_by_room
from extender.planner.plan import Hold, Plan, flavors_of
from extender.planner.quota import Charges
from extender.planner.workload import Member
from profiles.policy import Account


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
        self._stages: dict[Account, list[Counter[Account]]] = {}
        self._stages_at = 0, 0
        self._ignored: set[Hold] = set()

    @property
    def is_idle(self) -> bool:
        return self._idle

    def reset(self) -> None:
        """Puts back everything at once."""
        for kept in (self._lifted, self._spaces, self._usage, self._tallies, self._stages):
            kept.clear()
        self._changed.clear()
        self._ignored.clear()

    def ignore(self, holds: list[Hold], *, ignores: bool) -> None:
        if holds:
            (self._ignored.update if ignores else self._ignored.difference_update)(holds)
            self._stages.clear()

    def lift(self, member: Member) -> None:
        """As if it had left."""
        if (room := member.room) and member not in self._lifted:
            shape = room.occupants[member.pod.uid]
            self._lifted[member] = room, shape, member.charges
            self.give_back(room, shape, member.charges)
            self._note_moved(member)

    def put_back(self, member: Member) -> None:
        if seat := self._lifted.pop(member, None):
            self.take(*seat)
            self._note_moved(member)

    def take(self, room: Room, shape: Shape, charges: Charges = ()) -> None:
        self._own_space(room).take(shape)
        self._charge(charges, 1)

    def give_back(self, room: Room, shape: Shape, charges: Charges = ()) -> None:
        self._own_space(room).give_back(shape)
        self._charge(charges, -1)

    def space(self, room: Room) -> Space:
        """Not to be changed."""
        if self._idle:
            return self._bare_space(room)
        space = self._spaces.get(room) or room.space
        if not (holds := self.books.holds.on_room.get(room)):
            return space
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
        return self._bare_use(account) + max(self._stages_of(account)[1][account], 0)

    def available(self, account: Account) -> float:
        if not self.books.holds.on_account:
            return quota.available(self.books.policy, account, self._bare_use)
        return min(self._available(account, more) for more in self._stages_of(account))

    def borrows(self, charges: Iterable[tuple[Account, int]]) -> bool:
        policy = self.books.policy
        return any(quota.borrowed(policy, a, self.used(a) + need) for a, need in charges)

    def has_quota(self, plan: Plan, *, may_borrow: bool = True) -> bool:
        return all(self.available(account) >= need for account, need in plan.charges) and (
            may_borrow or not self.borrows(plan.charges)
        )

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
        if (space := self._spaces.get(room)) is None:
            space = self._spaces[room] = self._bare_space(room).copy()
        return space

    def _bare_use(self, account: Account) -> int:
        return self._usage[account] + (0 if self._idle else self.books.ledger.usage.get(account, 0))

    def _charge(self, charges: Charges, sign: int) -> None:
        for account, amount in charges:
            self._usage[account] += sign * amount

    def _note_moved(self, member: Member) -> None:
        """Stages cost a pass over all that holds await, so other pods' moves leave them be."""
        if member in self.books.holds.awaiting:
            self._stages.clear()

    def _stages_of(self, account: Account) -> list[Counter[Account]]:
        """What holds add to its sharers' use: now, once the firm ones are due, then one by one."""
        if self._stages_at != (state := (self.books.fleet.changes, len(self.books.holds.all))):
            self._stages_at = state
            self._stages.clear()
        if (stages := self._stages.get(account)) is None:
            sharers, on_account = self.books.policy.sharers(account), self.books.holds.on_account
            holds = {hold: None for sharer in sharers for hold in on_account.get(sharer, ())}
            stages, gone = [Counter()], set[Member]()
            for stage in self._in_stages(() if self._idle else holds):
                more = stages[-1].copy()
                for hold in stage:
                    more.update(dict(hold.plan.charges))
                    for member in hold.awaits.difference(gone, self._lifted):
                        more.subtract(dict(member.charges))
                    gone |= hold.awaits
                stages.append(more)
            self._stages[account] = stages
        return stages

    def _in_stages(self, holds: Iterable[Hold]) -> Iterator[list[Hold]]:
        heeded = [hold for hold in holds if hold not in self._ignored and self._heeds(hold)]
        yield [hold for hold in heeded if hold.is_firm]
        later = (hold for hold in heeded if not hold.is_firm)
        yield from ([hold] for hold in sorted(later, key=lambda hold: hold.at))
