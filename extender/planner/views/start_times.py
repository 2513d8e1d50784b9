"""When waiting work can be expected to start, as far as run-time limits tell.

It plays the line forwards on an outlook: pods leave at their limits, and each request starts as
soon as it fits, but not before one ahead of it that wants the same nodes or quota.
"""

import heapq
import itertools
import math
from collections.abc import Sequence

from extender.planner.cache.nodes import Pool, Room
from extender.planner.cache.quota import Charges
from extender.planner.cache.state import STUCK_MARGIN, Books
from extender.planner.cache.workload import Member, Request
from extender.planner.fit.assigner import Search
from extender.planner.fit.minimal_set import Sliced, at_once
from extender.planner.fit.view import Outlook
from extender.planner.model.assignment import Cause, Plan
from extender.planner.model.objects import Shape

MAX_REQUESTS = 200
"""Estimates further down the line would rest on too much else."""
_MAX_TRIALS = 2000


def starts(books: Books, in_line: Sequence[Request], now: float) -> dict[Request, float]:
    """In seconds since 1970. Work that ends early, and work that jumps the line, move them."""
    return at_once(in_slices(books, in_line, now))


def in_slices(books: Books, in_line: Sequence[Request], now: float) -> Sliced[dict[Request, float]]:
    """What changes between the slices may put an estimate out, until the next forecast."""
    if not books.ending:
        return {}
    found: dict[Request, float] = {}
    for rivals in (yield from _rivals(books, in_line[:MAX_REQUESTS])):
        found |= yield from _Future(books, now).play(rivals)
    for request in in_line:
        yield
        hold = request.hold
        if hold and hold.cause in (Cause.KNOWN_START, Cause.PREEMPTION):
            found[request] = max((member.ends for member in hold.awaits), default=now)
    return {request: round(max(at, now), 3) for request, at in found.items()}


def _rivals(books: Books, requests: Sequence[Request]) -> Sliced[list[list[Request]]]:
    """Splits the line into parts that want none of the same nodes."""
    parts: list[tuple[set[Pool], list[Request]]] = []
    for request in requests:
        yield
        if not request.in_line:
            continue
        pools, rivals = set(Search(request, Outlook(books)).pools()), [request]
        for part in list(parts):
            if any(a is b or not a.members.isdisjoint(b.members) for a in pools for b in part[0]):
                parts.remove(part)
                pools, rivals = pools | part[0], part[1] + rivals
        parts.append((pools, rivals))
    return [sorted(rivals, key=lambda request: request.order) for _, rivals in parts]


class _Future:
    def __init__(self, books: Books, now: float) -> None:
        self._at, self._trials = now, _MAX_TRIALS
        self._outlook, self._at_last = Outlook(books), Outlook(books)
        self._ends: list[tuple[float, int, Member | list[tuple[Room, Shape, Charges]]]] = [
            entry for entry in books.ending if now < entry[0] + STUCK_MARGIN
        ]
        self._tickets = itertools.count(-1, -1)
        self._leavers = books.ending[len(books.ending) - len(self._ends) :]

    def play(self, requests: Sequence[Request]) -> Sliced[dict[Request, float]]:
        for _, _, member in self._leavers:
            self._at_last.lift(member)
            yield
        found = {}
        for request in requests:
            yield
            # One that waits for work with no limit has no estimate, and holds nobody up yet.
            if not request.in_line or Search(request, self._at_last).run() is None:
                continue
            if plan := (yield from self._first_fit(request)):
                found[request] = self._at
                self._start(request, plan)
            elif request.in_line:
                break
        return found

    def _first_fit(self, request: Request) -> Sliced[Plan | None]:
        search = Search(request, self._outlook)
        while request.in_line:
            if (plan := search.run()) or not (self._ends and self._trials):
                return plan
            self._trials -= 1
            yield from self._advance()
        return None

    def _advance(self) -> Sliced[None]:
        self._at = max(self._at, self._ends[0][0])
        while self._ends and self._ends[0][0] <= self._at:
            _, _, leaver = heapq.heappop(self._ends)
            if isinstance(leaver, Member):
                self._outlook.lift(leaver)
            else:
                for seat in leaver:
                    self._outlook.give_back(*seat)
            yield

    def _start(self, request: Request, plan: Plan) -> None:
        seats = [
            (seat.room, seat.member.pod.shape, plan.charges if index == 0 else ())
            for index, seat in enumerate(plan.seats)
            if seat.room
        ]
        ends = self._at + max(member.pod.time_needed for member in request.members)
        for outlook in (self._outlook,) if ends < math.inf else (self._outlook, self._at_last):
            for seat in seats:
                outlook.take(*seat)
        if ends < math.inf:
            heapq.heappush(self._ends, (ends, next(self._tickets), seats))
