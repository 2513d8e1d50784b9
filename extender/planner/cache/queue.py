"""The scheduling queue: the entries that wait, in order.

Entries with equal equivalence keys form a class, so a change in the cluster costs at most one
search for each class. All work that may start on its queue's own quota is tried first, then work
that borrows within its cohort, and so on up the tree.
"""

import heapq
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from extender.planner.cache.cohort_tree import CohortTree
from extender.planner.cache.entry_class import EntryClass
from extender.planner.cache.shares import Shares, SortKey
from extender.planner.cache.strict_fifo import IN_LINE, StrictLine
from extender.planner.cache.tournament import Judge, Tournament
from extender.planner.cache.workload import QueueEntry, ReservationOwner
from extender.planner.model.reasons import Reason
from profiles.policy import Policy

_REASONS_A_SECOND = 100
"""The rate at which classes that are not heads get a cycle, to bring their reasons up to date."""

_Place = tuple[int, SortKey, int, EntryClass]


class Head(NamedTuple):
    """The entry to try next."""

    entry: QueueEntry
    height: int
    """How far away it may borrow. All work that borrows from nearer has been tried."""


class CachedResult(NamedTuple):
    """Why an entry did not fit. It serves classes that differ only in their run-time limits."""

    entry: QueueEntry
    reason: Reason | None


class PendingQueue:
    """The entries of all queues. A class is due at some height, blocked, or parked on a limit."""

    def __init__(self, policy: Policy, tree: CohortTree, shares: Shares) -> None:
        self._classes: dict[Hashable, EntryClass] = {}
        self._due: list[_Place] = []
        self._borrowers: list[_Place] = []
        """Heaps of the classes that are due at height 0, and further up, among stale places."""
        self._sorted_at = 0
        """The count of the ledger's changes at which the borrowers' shares were read."""
        self._parked: dict[Hashable, dict[EntryClass, None]] = {}
        self._unexplained: dict[EntryClass, None] = {}
        """The classes that are not heads, and need a cycle only for the sake of their reason."""
        self._explains_at = 0.0
        self._new_reasons: dict[EntryClass, None] = {}
        self._results: dict[Hashable, CachedResult] = {}
        self._tickets = itertools.count()
        self.set_policy(policy, tree, shares)

    def set_policy(self, policy: Policy, tree: CohortTree, shares: Shares) -> None:
        self._tree, self._shares, self._woken = tree, shares, True
        self.tournament = Tournament(policy, tree, shares) if policy.orders_by_share else None
        self._strict = {name: StrictLine() for name, q in policy.queues.items() if q.is_strict_fifo}
        self._parked.clear()
        self._unexplained.clear()
        for alike in self._classes.values():
            alike.parked_on = None
            self._renew(alike, explains=True)

    def add(self, entry: QueueEntry) -> None:
        alike = self._classes.setdefault(entry.equivalence_key, EntryClass())
        heapq.heappush(alike.heap, (entry.order, next(self._tickets), entry))
        alike.size += 1
        for member in entry.members:
            member.entry = entry
        if alike.first() is entry:
            self._renew(alike, explains=alike.size == 1)

    def remove(self, entry: QueueEntry) -> None:
        if not entry.is_queued:
            return
        alike = self._classes[entry.equivalence_key]
        was_first = alike.first() is entry
        entry.is_queued = False
        alike.size -= 1
        for member in entry.members:
            if member.entry is entry:
                member.entry = None
        if not alike.size:
            del self._classes[entry.equivalence_key]
            self._take_off_limit(alike)
            alike.turn = None
            self._note_in_line(entry.queue, alike)
            self._unexplained.pop(alike, None)
            self._new_reasons.pop(alike, None)
            if self.tournament:
                self.tournament.leave(alike)
            return
        if len(alike.heap) > 2 * alike.size:
            alike.heap = sorted(item for item in alike.heap if item[2].is_queued)
        if was_first:
            self._renew(alike)

    def wake(self) -> None:
        """Makes every class due, after a change that may let any entry fit."""
        self._woken = True

    def wake_behind(self, owner: ReservationOwner, height: int) -> None:
        """Makes due the classes that keep off a reservation which has changed."""
        self._results.clear()
        place = self._shares.order(owner.queue, owner.user, owner.order, borrowing=height > 0)
        for alike in [each for each in self._heads() if each.turn is None]:
            entry = alike.first()
            own = self._shares.order(entry.queue, entry.user, entry.order, borrowing=height > 0)
            if own > place or self._tree.node(entry.queue).root.height != height:
                self._make_due(alike)

    def retry(self, entry: QueueEntry) -> None:
        if entry.is_queued:
            alike = self._classes[entry.equivalence_key]
            if alike.turn is None or alike.heights[0]:
                self._renew(alike)

    def unpark(self, limit: Hashable) -> None:
        for alike in list(self._parked.get(limit, ())):
            self._renew(alike)

    def explain(self, classes: Iterable[EntryClass]) -> None:
        self._unexplained |= {alike: None for alike in classes if not alike.parked_on}

    def firsts(self) -> list[QueueEntry]:
        return [alike.first() for alike in self._classes.values()]

    def heads(self) -> list[QueueEntry]:
        """Returns the entries that a wake would have tried."""
        return [alike.first() for alike in self._heads()]

    def startable(self) -> list[QueueEntry]:
        """Returns the entries that could start, in no order."""
        heaps = (alike.heap for alike in self._classes.values())
        return [e for heap in heaps for _, _, e in heap if e.is_queued and e.can_start]

    def __iter__(self) -> Iterator[QueueEntry]:
        """Yields every entry, by priority and age."""
        entries = sorted(item for alike in self._classes.values() for item in alike.heap)
        return (entry for _, _, entry in entries if entry.is_queued)

    def play(self, judge: Judge) -> None:
        """Does a part of the tournament's work. `next` is valid only once that is all done."""
        for alike in self.tournament.play(judge) if self.tournament else ():
            self._make_due(alike)

    def next(self, now: float, ledger_changes: int) -> Head | None:
        """Returns the first entry that may fit. The caller removes, defers or blocks it."""
        if self._woken:
            self._woken, self._due, self._borrowers = False, [], []
            self._results.clear()
            for alike in self._heads():
                self._make_due(alike)
        # A user's rank bears on the order at height 0 too.
        if not self._shares.fair and (head := self._first(self._due)):
            return head
        if self._sorted_at != ledger_changes:
            places, self._sorted_at = [*self._due, *self._borrowers], ledger_changes
            self._due, self._borrowers = [], []
            for alike in [alike for _, _, turn, alike in places if alike.turn == turn]:
                self._line_up(alike, alike.heights)
        return self._first(self._due) or self._first(self._borrowers) or self._next_to_explain(now)

    def next_alarm(self) -> float:
        return (
            self._explains_at if self.tournament and self.tournament.reasons_changed else math.inf
        )

    def cached_result(self, case: Hashable, entry: QueueEntry) -> CachedResult | None:
        """Returns how an earlier entry of this case has fared since the last wake, if one has."""
        cached = self._results.get(case)
        is_valid = cached and cached.entry.is_queued and cached.entry.order < entry.order
        return cached if is_valid else None

    def block(
        self, entry: QueueEntry, reason: Reason | None, case: Hashable, limit: Hashable = None
    ) -> None:
        """Sets the entry's class aside until a wake, or with a `limit` until that is eased.

        With no reason, it is deferred to its next height instead.
        """
        alike = self._classes[entry.equivalence_key]
        if not (limit or self.cached_result(case, entry)):
            self._results[case] = CachedResult(entry, reason)
        if reason is None:
            self._line_up(alike, alike.heights[1:] or (self._tree.node(entry.queue).root.height,))
            return
        if reason.text != alike.reason.text:
            self._new_reasons[alike] = None
        alike.reason, alike.turn = reason, None
        self._unexplained.pop(alike, None)
        if limit:
            self._take_off_limit(alike)
            alike.parked_on = limit
            self._parked.setdefault(limit, {})[alike] = None
            self._note_in_line(entry.queue, alike)
        if self.tournament:
            (self.tournament.enter if limit else self.tournament.note_reason)(alike)

    def reason(self, entry: QueueEntry) -> Reason:
        return self._classes[entry.equivalence_key].reason

    def may_preempt(self, entry: QueueEntry) -> bool:
        """Returns False where the tournament shows that no policy would give it a victim."""
        alike = self._classes[entry.equivalence_key]
        return not self.tournament or self.tournament.may_preempt(alike)

    def is_behind(self, entry: QueueEntry) -> bool:
        """Returns whether the entry's queue is strict, and has other work first in line."""
        line = self._strict.get(entry.queue)
        return line is not None and line.is_behind(entry)

    def is_parked(self, entry: QueueEntry) -> bool:
        """Returns whether a limit keeps the entry out of line."""
        return entry.is_queued and self._classes[entry.equivalence_key].parked_on not in (
            None,
            IN_LINE,
        )

    def take_new_reasons(self) -> list[QueueEntry]:
        """Returns the entries whose reason has changed since the last call."""
        classes, self._new_reasons = self._new_reasons, {}
        return [entry for alike in classes for _, _, entry in alike.heap if entry.is_queued]

    def _heads(self) -> Iterable[EntryClass]:
        classes = self.tournament.heads if self.tournament else self._classes.values()
        return [alike for alike in classes if not alike.parked_on]

    def _renew(self, alike: EntryClass, *, explains: bool = False) -> None:
        """Has a class tried again from its lowest height, if it is or becomes a head."""
        was_parked = self._take_off_limit(alike)
        if self.tournament:
            alike.turn = None
            self.tournament.enter(alike, renews=True)
            self.explain([alike] if explains or was_parked else [])
        else:
            self._make_due(alike)
        self._note_in_line(alike.first().queue, alike)

    def _note_in_line(self, queue: str, alike: EntryClass) -> None:
        """In a strict queue, has both the old and the new first in line tried again."""
        if line := self._strict.get(queue):
            for changed in line.note(alike):
                self._renew(changed)

    def _take_off_limit(self, alike: EntryClass) -> bool:
        if limit := alike.parked_on:
            del self._parked[limit][alike]
            if not self._parked[limit]:
                del self._parked[limit]
        alike.parked_on = None
        return bool(limit)

    def _make_due(self, alike: EntryClass) -> None:
        if self.tournament:
            self._line_up(alike, self.tournament.heights(alike))
        else:
            self._line_up(alike, tuple(n.height for n in self._tree.node(alike.first().queue).path))

    def _line_up(self, alike: EntryClass, heights: tuple[int, ...]) -> None:
        entry, height = alike.first(), heights[0]
        key = self._shares.order(entry.queue, entry.user, entry.order, borrowing=height > 0)
        alike.heights, alike.turn = heights, next(self._tickets)
        heapq.heappush(self._borrowers if height else self._due, (height, key, alike.turn, alike))

    def _first(self, places: list[_Place]) -> Head | None:
        while places:
            height, _, turn, alike = places[0]
            if alike.turn == turn:
                if not self.tournament or alike in self.tournament.heads:
                    return Head(alike.first(), height)
                # The head that has taken its place stands for it.
                alike.turn = None
            heapq.heappop(places)
        return None

    def _next_to_explain(self, now: float) -> Head | None:
        if self.tournament and not self._unexplained and now >= self.next_alarm():
            self.explain(self.tournament.take_outdated())
            self._explains_at = now + max(len(self._unexplained) / _REASONS_A_SECOND, 1)
        if not self._unexplained:
            return None
        # The last one, as taking a dict's first again and again costs its whole length each time.
        entry = next(reversed(self._unexplained)).first()
        return Head(entry, self._tree.node(entry.queue).root.height)
