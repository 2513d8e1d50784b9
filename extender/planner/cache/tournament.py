"""Finds the few classes of entries that are worth a cycle after an event.

Each user has classes of their own, so there may be thousands. But classes that ask for the same,
and would all borrow it from the same cohort, stand or fall together: if the first of them in the
fair order cannot start, none can. So each demand plays a tournament up the tree, as in Kueue's fair
sharing iterator, and only its *heads* are tried. The winner at the root is a head. So is the winner
at any node that is *apart*, where something is true for it that is not true further up.

An event changes one path of the tree, and only the seats on that path are played again.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from extender.planner.cache import quota
from extender.planner.cache.cohort_tree import CohortTree, TreeNode
from extender.planner.cache.entry_class import EntryClass
from extender.planner.cache.quota import Need
from extender.planner.cache.shares import Shares
from extender.planner.cache.workload import QueueEntry
from extender.planner.model.reasons import Code
from profiles.policy import NO_QUEUE, Policy

_PLAYED_AT_ONCE = 150
"""Seats or classes, which take a few milliseconds."""


class Standing(NamedTuple):
    """How one demand stands at one node of the tree."""

    has_headroom: bool
    """It might start on the node's own quota."""
    is_apart: bool
    share_after: float = math.inf
    """The node's share with it. It may preempt for fairness in a sibling with a higher share."""


_PLAIN = Standing(False, False)


class Judge(Protocol):
    """Says how a demand, of which the entry is an example, stands at a node."""

    def __call__(self, node: TreeNode, needs: list[Need], entry: QueueEntry) -> Standing: ...


@dataclass(slots=True, eq=False)
class _Seat:
    """One demand's place at one node of the tree."""

    node: TreeNode
    demand: Hashable
    needs: list[Need]
    parent: _Seat | None
    members: dict[_Seat | EntryClass, None] = field(default_factory=dict)
    contenders: dict[_Seat | EntryClass, tuple[Any, ...]] = field(default_factory=dict)
    """For each member that is not apart, its winner: a sort key, whose last part is the class."""
    standing: Standing = _PLAIN
    code: Code | None = None
    """Why its head last waited."""

    def behind(self) -> Iterator[EntryClass]:
        """Yields the classes that its winner stands for."""
        for member in self.contenders:
            yield from member.behind() if isinstance(member, _Seat) else (member,)


class Tournament:
    """The seats of all demands under one configuration."""

    def __init__(self, policy: Policy, tree: CohortTree, shares: Shares) -> None:
        self._tree, self._shares = tree, shares
        self._by_namespace = any(flavor.on_workloads for flavor in policy.flavors.values())
        self._booked = {name for each in policy.reservations.values() for name in each.queues}
        self.heads: dict[EntryClass, _Seat | None] = {}
        """Each with the seat that it won. A class that has a reservation is a head by itself."""
        self.seats: dict[TreeNode, dict[Hashable, _Seat]] = {}
        self._winners: dict[_Seat, EntryClass] = {}
        self._homes: dict[EntryClass, tuple[_Seat, tuple[str, str]]] = {}
        self._of_user: dict[tuple[str, str], dict[EntryClass, None]] = {}
        self._unplayed: dict[int, dict[_Seat, None]] = {}
        """By height, so that the members of a seat are played before it."""
        self._unkeyed: dict[EntryClass, None] = {}
        self._promoted: dict[EntryClass, None] = {}
        self.reasons_changed: dict[_Seat, None] = {}

    @property
    def is_unplayed(self) -> bool:
        return bool(self._unkeyed or self._unplayed)

    def enter(self, alike: EntryClass, *, renews: bool = False) -> None:
        """Seats a class, or notes a change in it. With `renews`, as a head it counts as new."""
        if renews:
            self._promoted[alike] = None
        if alike not in self._homes:
            entry = alike.first()
            node, who = self._tree.node(entry.queue), (entry.queue, entry.user)
            needs = quota.needs_of(node.queue or NO_QUEUE, (m.pod for m in entry.members))
            demand, seat = self._demand(node, entry), None
            for above in reversed(node.path):
                seats = self.seats.setdefault(above, {})
                if demand not in seats:
                    seats[demand] = _Seat(above, demand, needs, seat)
                    if seat:
                        seat.members[seats[demand]] = None
                seat = seats[demand]
            assert seat is not None
            seat.members[alike], self._homes[alike] = None, (seat, who)
            self._of_user.setdefault(who, {})[alike] = None
        self._unkeyed[alike] = None

    def leave(self, alike: EntryClass) -> None:
        seat, who = self._homes.pop(alike)
        del seat.members[alike], self._of_user[who][alike]
        if not self._of_user[who]:
            del self._of_user[who]
        for index in (seat.contenders, self.heads, self._unkeyed, self._promoted):
            index.pop(alike, None)
        self._replay(seat)

    def note_user(self, queue: str, user: str) -> list[EntryClass]:
        """Notes that a user's rank or reservations have changed. Returns their classes."""
        self._unkeyed |= (own := self._of_user.get((queue, user), {}))
        return list(own)

    def note_node(self, node: TreeNode) -> None:
        """Notes that a node's usage has changed."""
        for seat in self.seats.get(node, {}).values():
            self._replay(seat)
        fair, share = self._shares.fair, self._shares.share(node)
        for sibling in node.parent.children if node.parent and fair and fair.preempts else ():
            for seat in self.seats.get(sibling, {}).values():
                _, is_apart, share_after = seat.standing
                if share_after < math.inf and is_apart != (share_after < share):
                    self._replay(seat)

    def note_all(self) -> None:
        self._unkeyed = dict.fromkeys(self._homes)
        self.reasons_changed |= dict.fromkeys(self._winners)

    def note_reason(self, alike: EntryClass) -> None:
        if (seat := self.heads.get(alike)) and seat.code is not alike.reason.code:
            seat.code, self.reasons_changed[seat] = alike.reason.code, None

    def take_outdated(self) -> list[EntryClass]:
        """Returns the classes whose reason is of another kind than that of their head."""
        seats, self.reasons_changed = self.reasons_changed, {}
        won = (seat for seat in seats if seat in self._winners)
        return [
            alike for seat in won for alike in seat.behind() if alike.reason.code is not seat.code
        ]

    def heights(self, alike: EntryClass) -> tuple[int, ...]:
        """Returns the heights at which a head is worth a cycle. The last is the root's."""
        seat, own = self._homes[alike][0], alike.first().reservation
        heights = {own.plan.borrows} if own else set()
        while seat.parent:
            heights |= {seat.node.height} if seat.standing.has_headroom else set()
            seat = seat.parent
        return (*sorted(each for each in heights if each < seat.node.height), seat.node.height)

    def may_preempt(self, alike: EntryClass) -> bool:
        """Returns False for a head that no policy could find a victim for."""
        seat = self._homes[alike][0]
        while seat.parent and not seat.standing.is_apart:
            seat = seat.parent
        return seat.parent is not None or seat.node.queue is not None

    def play(self, judge: Judge) -> list[EntryClass]:
        """Plays some of what has changed. Once none is left, it returns the new heads."""
        for _ in range(_PLAYED_AT_ONCE):
            if self._unkeyed:
                self._key(self._unkeyed.popitem()[0])
            elif self._unplayed:
                seats = self._unplayed[lowest := min(self._unplayed)]
                seat, _ = seats.popitem()
                if not seats:
                    del self._unplayed[lowest]
                self._play(seat, judge)
        if self.is_unplayed:
            return []
        promoted, self._promoted = self._promoted, {}
        return [alike for alike in promoted if alike in self.heads]

    def _demand(self, node: TreeNode, entry: QueueEntry) -> Hashable:
        """Returns all that a cycle reads of an entry and its queue, besides usage and limits."""
        queue, key = node.queue or NO_QUEUE, entry.equivalence_key
        groups = tuple((g.resources, g.flavors, tuple(g.quotas)) for g in queue.groups)
        namespace = entry.members[0].pod.namespace if self._by_namespace else ""
        whose = node if node.name in self._booked else node.root
        return key.demand, key.time_needed, namespace, whose, groups, queue.behaviour

    def _replay(self, seat: _Seat) -> None:
        self._unplayed.setdefault(seat.node.height, {})[seat] = None

    def _key(self, alike: EntryClass) -> None:
        (seat, who), entry = self._homes[alike], alike.first()
        seat.contenders.pop(alike, None)
        if entry.reservation and not alike.parked_on:
            if alike not in self.heads:
                self._promoted[alike] = None
            self.heads[alike] = None
        else:
            if self.heads.get(alike) is None:
                self.heads.pop(alike, None)
            if not alike.parked_on:
                use = self._shares.of_user(*who)
                seat.contenders[alike] = (), use, entry.order, alike.heap[0][1], alike
        self._replay(seat)

    def _play(self, seat: _Seat, judge: Judge) -> None:
        best, parent = min(seat.contenders.values(), default=None), seat.parent
        if parent and seat.members:
            example = best[-1] if best else _any_class(seat)
            seat.standing = judge(seat.node, seat.needs, example.first())
        stops = best if parent is None or seat.standing.is_apart else None
        self._crown(seat, stops[-1] if stops else None)
        if parent:
            parent.contenders.pop(seat, None)
            if best and not stops:
                parent.contenders[seat] = (self._shares.rank(seat.node), *best[0]), *best[1:]
            self._replay(parent)
        if not seat.members:
            del self.seats[seat.node][seat.demand]
            if not self.seats[seat.node]:
                del self.seats[seat.node]
            if parent:
                del parent.members[seat]

    def _crown(self, seat: _Seat, winner: EntryClass | None) -> None:
        before = self._winners.pop(seat, None)
        if before and before is not winner and self.heads.get(before) is seat:
            del self.heads[before]
        if winner:
            if winner not in self.heads:
                self._promoted[winner] = None
            self._winners[seat], self.heads[winner] = winner, seat


def _any_class(seat: _Seat) -> EntryClass:
    member = next(iter(seat.members))
    return _any_class(member) if isinstance(member, _Seat) else member
