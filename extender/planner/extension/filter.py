"""Keeps kube-scheduler's choice of node in bounds, for filter, prioritize and bind."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from extender.planner.cache.actions import Rewrite
from extender.planner.cache.gang_topology import Layout
from extender.planner.cache.nodes import Room
from extender.planner.cache.queue import UNPLANNED, Reason
from extender.planner.cache.state import Books
from extender.planner.cache.workload import Member, Offers, Slot
from extender.planner.fit.view import Outlook
from extender.planner.lifecycle import attempts
from extender.planner.model.assignment import Cause, Hold
from extender.planner.model.objects import Role
from profiles import keys
from profiles.topology import Strategy

SMALLEST_SAMPLE = 100
"""kube-scheduler stops looking only once it has this many nodes, so a shorter offer is whole."""
_MAX_REFUSED = 24
"""Nodes to point kube-scheduler at, one by one, before giving up on a flavor and domain."""
_BURST_GAP = 0.5
_BURST_CALLS = 6

_OUTSIDE = "outside the pod's flavor or topology, or its room is held for another pod"
_SAMPLE_MISSED = "this sample of nodes misses the pod's slot"


class Verdict(NamedTuple):
    passed: list[str]
    reason: str
    """For the other nodes. It must not vary between calls: a new text wakes the pod."""
    back_off: bool = False
    """Answer with an error, so that kube-scheduler tries again by the clock and not on events."""


def waiting_reason(books: Books, member: Member) -> str:
    return str(reason_of(books, member))


def reason_of(books: Books, member: Member) -> Reason:
    if member.evicting:
        other = "node" if member.pin else "flavor"
        return Reason(f"it is being replaced, so that its successor can try another {other}")
    if member.request and member.request.can_start:
        return books.line.reason(member.request)
    return (
        Reason(member.workload.reason) if member.workload and member.workload.reason else UNPLANNED
    )


def screen(
    books: Books, member: Member, offered: list[str], nominated: str | None, now: float
) -> Verdict:
    """`nominated` is the hint as kube-scheduler has it."""
    if member.pod.role is Role.UNMANAGED or member.pod.node:
        return Verdict(offered, "")
    if member.pod.role is Role.PASSTHROUGH:
        rooms = books.fleet.rooms
        passed = [n for n in offered if n not in rooms or _spares_slots(books, member, rooms[n])]
        # Nothing would wake it when the slots are given up.
        return Verdict(passed, "its room is held for another pod", back_off=not passed)
    hint_only = offered == [nominated]
    if not hint_only:
        _note_offer(books, member, offered, now)
    if member.slot is None:
        return Verdict([], reason_of(books, member).text, _spins(member, offered, now))
    return _Scope(books, member.slot).screen(offered, nominated, hint_only, now)


def scores(books: Books, member: Member, offered: Sequence[str]) -> list[int]:
    """From 0 to 10. A lone pod gets none, which leaves its node to the profile's own scoring."""
    if member.slot is None or member.pod.gang is None:
        return [0] * len(offered)
    scope, rooms = _Scope(books, member.slot), books.fleet.rooms
    return [
        10 if room is member.room else scope.suits_strategy(room) if room else 0
        for room in map(rooms.get, offered)
    ]


def claim(books: Books, slot: Slot, node: str, now: float) -> str | None:
    """Holds the member on the node that kube-scheduler chose, or says why not."""
    member, room = slot.member, books.fleet.rooms.get(node)
    if slot.start.committing:
        return None
    if room is None or not _Scope(books, slot).move_to(room):
        attempts.drop_hold(slot)
        books.decisions.append(Rewrite(member))
        return f"node {node} is {_OUTSIDE}"
    attempts.hold(books, slot, now)
    return None


def forgo_hints(slot: Slot, now: float) -> None:
    """The member must then wait for a sample that has a node for it. A new record wakes it."""
    slot.takes_hints = False
    slot.admission = slot.member.admission = slot.admission._replace(at=round(now, 3))


def could_use(books: Books, slot: Slot, room: Room, victims: Sequence[str]) -> bool:
    pod = slot.member.pod
    return _Scope(books, slot).covers(room) and room.fits(pod.shape, (pod.uid, *victims))


class _Scope:
    """The nodes to which one admitted member's slot may move."""

    def __init__(self, books: Books, slot: Slot) -> None:
        self._books, self._slot, self._member = books, slot, slot.member
        pod = slot.member.pod
        self._pool = books.fleet.pool(pod.shape.needs, slot.flavors)
        self._gang = pod.gang
        self._domain = slot.admission.domain
        self._domain_keys = tuple(dict(self._domain))

    @cached_property
    def _siblings(self) -> Layout:
        return self._slot.start.workload.layout(without=self._member)

    def covers(self, room: Room) -> bool:
        return (
            room in self._pool.members
            and self._member.pin in (None, room.name)
            and (not self._domain or room.domain(self._domain_keys) == self._domain)
        )

    def suits_strategy(self, room: Room) -> int:
        """From 0 to 5."""
        if self._gang is None:
            return 0
        group = self._member.group
        return 5 * self._siblings.suits(room, group) // len(self._siblings.preferences(group))

    def screen(
        self, offered: list[str], nominated: str | None, hint_only: bool, now: float
    ) -> Verdict:
        slot, own = self._slot, self._member.room
        rooms = [room for room in map(self._books.fleet.rooms.get, offered) if room]
        if slot.start.committing:
            return Verdict([room.name for room in rooms if room is own], _OUTSIDE)
        usable = [r for r in rooms if self.covers(r) and (self._is_open(r) or self._twin_on(r))]
        passed = Verdict([room.name for room in usable], _OUTSIDE)
        if usable:
            slot.stuck = None
        # After refusing the hinted node alone, filter is called again with a sample.
        if own is None or own in usable or hint_only or slot.held:
            return passed
        if usable and self._gang is None:
            return passed

        is_whole = len(offered) < SMALLEST_SAMPLE
        if not is_whole and nominated != own.name and own not in slot.refused:
            if not slot.takes_hints:
                return passed if usable else Verdict([], _SAMPLE_MISSED, back_off=True)
            self._steer()
            return Verdict([], _SAMPLE_MISSED)
        # kube-scheduler has looked at the slot's node, and something there rules it out.
        slot.refused |= {own}
        if usable:
            slot.steered = False
            self.move_to(max(usable, key=self._merit))
        elif not is_whole and (untried := self._untried()):
            self.move_to(untried)
            self._steer()
        else:
            _offers(self._member).latest = frozenset(offered)
            where = "".join(f" in {key}={value}" for key, value in self._domain)
            why = f"its volumes, affinity or spreading rule out each node that has room{where}"
            attempts.mark_refused(self._books, slot, why, now)
        return passed

    def move_to(self, room: Room) -> bool:
        books, member, own = self._books, self._member, self._member.room
        if not self.covers(room) or own is None:
            return False
        if not self._is_open(room):
            if twin := self._twin_on(room):
                books.seat(twin, own.name, twin.admission)
                books.decisions.append(Rewrite(twin))
            elif not self._clear(room):
                return False
        if room is not own:
            books.seat(member, room.name, member.admission)
        return True

    def _is_open(self, room: Room) -> bool:
        pod = self._member.pod
        if room is self._member.room:
            return room.fits(pod.shape, without=(pod.uid,))
        space = room.space
        if room in self._books.holds.on_room:
            space = Outlook(self._books, self._heeds).space(room)
        return space.capacity(pod.shape) > 0 and not self._bars_siblings_on(room)

    def _heeds(self, hold: Hold) -> bool:
        return hold.cause is not Cause.KNOWN_START or self._member not in hold.awaits

    def _bars_siblings_on(self, room: Room) -> bool:
        gang = self._gang
        if gang is None or not self._slot.inside:
            return False
        is_strict = gang.within_groups or gang.topology.keys_with(Strategy.STRICT_SPREAD)
        return bool(is_strict) and not self._siblings.limit(room, self._member.group)

    def _twin_on(self, room: Room) -> Member | None:
        """A pod that would do as well in this member's slot, and so can trade with it."""
        slot, member = self._slot, self._member
        held = self._books.holds.on_room
        trades_freely = member.pod.gang is None and room not in held and member.room not in held
        for uid in room.occupants if room is not member.room else ():
            other = self._books.members[uid]
            if (
                (theirs := other.slot)
                and not (theirs.held or other.pin)
                and (theirs.start is slot.start or (trades_freely and _is_loose(other)))
                and (other.group, theirs.inside) == (member.group, slot.inside)
                and (other.pod.shape, theirs.flavors) == (member.pod.shape, slot.flavors)
                and member.room not in theirs.refused
            ):
                return other
        return None

    def _clear(self, room: Room) -> bool:
        """Moves lone pods' slots out of the way. One may have been given since filter ran."""
        books, pod = self._books, self._member.pod
        loose = [m for m in map(books.members.__getitem__, room.occupants) if _is_loose(m)]
        loose = [other for other in loose if other is not self._member]
        if self._bars_siblings_on(room) or not room.fits(pod.shape, [m.pod.uid for m in loose]):
            return False
        for other in loose:
            if other.slot and not self._is_open(room):
                scope = _Scope(books, other.slot)
                elsewhere = (r for r in scope._pool.rooms if r is not room and scope._is_open(r))
                if target := next(elsewhere, None):
                    scope.move_to(target)
        return self._is_open(room)

    def _untried(self) -> Room | None:
        if len(self._slot.refused) >= _MAX_REFUSED:
            return None
        rooms = filter(self.covers, self._pool.within(self._domain))
        untried = (r for r in rooms if r not in self._slot.refused and self._is_open(r))
        # Anti-affinity to the siblings is the likeliest cause, so a node without them first.
        return min(
            untried, key=lambda r: self._siblings.members(keys.NODE_ID, r.name), default=None
        )

    def _merit(self, room: Room) -> tuple[bool, int, int]:
        capacity = room.space.capacity(self._member.pod.shape)
        return self._is_open(room), self.suits_strategy(room), capacity

    def _steer(self) -> None:
        self._slot.steered, self._slot.stuck = True, None
        self._books.decisions.append(Rewrite(self._member))


def _is_loose(member: Member) -> bool:
    """A lone pod's slot that could as well be on any other node."""
    slot = member.slot
    if slot is None or member.pod.gang:
        return False
    return not (slot.held or slot.steered or member.pin)


def _spares_slots(books: Books, member: Member, room: Room) -> bool:
    if room in books.holds.on_room:
        return Outlook(books, lambda _: True).space(room).capacity(member.pod.shape) > 0
    has_slots = any(books.members[uid].slot for uid in room.occupants)
    return not has_slots or room.fits(member.pod.shape)


def _offers(member: Member) -> Offers:
    member.offers = member.offers or Offers()
    return member.offers


def _note_offer(books: Books, member: Member, offered: list[str], now: float) -> None:
    """After a failed start, a node that was never offered before is reason to try again soon."""
    retry = member.workload and member.workload.retry
    if not retry:
        return
    offers = _offers(member)
    is_whole = len(offered) < SMALLEST_SAMPLE
    if is_whole and member.slot is None:
        offers.latest = frozenset(offered)
    # Samples differ by chance, so only the first of them is news.
    if not offers.ever or (is_whole and not offers.ever.issuperset(offered)):
        offers.ever.update(offered)
        retry.at = min(retry.at, max(now, retry.failed_at + attempts.FIRST_RETRY))
        books.review(member.workload)


def _spins(member: Member, offered: list[str], now: float) -> bool:
    """kube-scheduler's message counts the nodes that each sample passed over. Where that count
    varies, every refusal rewrites the pod's status, which wakes the pod for the next."""
    if len(offered) < SMALLEST_SAMPLE:
        return False
    offers = _offers(member)
    if offers.bursts < _BURST_CALLS:
        offers.bursts = offers.bursts + 1 if now - offers.called_at < _BURST_GAP else 0
    offers.called_at = now
    return offers.bursts >= _BURST_CALLS
