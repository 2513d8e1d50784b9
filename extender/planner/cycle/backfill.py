"""Holds capacity for a blocked request, so that later work cannot starve it."""

import math
from collections.abc import Callable

from extender.planner.cache.reservations import seats_by_room
from extender.planner.cache.state import STUCK_MARGIN, Books
from extender.planner.cache.workload import Member, Patience, Rank, Request
from extender.planner.fit.assigner import Search, Terms
from extender.planner.fit.minimal_set import PASSED_OVER, Clearer, Effort, Sliced, Unit
from extender.planner.model.assignment import Cause, Hold, Plan
from extender.planner.model.objects import Role
from profiles.config.models import DEFAULT_HOLD_AFTER

MAX_HOLDS = 8
"""For the new work of one queue. Each costs a search whenever its nodes change."""
_LEAST_PATIENCE = 60
"""Seconds. With none, a hold would be given up before anything could end."""


class Reservation:
    def __init__(
        self,
        books: Books,
        new_search: Callable[[], Search],
        terms: Terms,
        effort: Effort,
        now: float,
    ) -> None:
        self._books, self._new_search, self._now = books, new_search, now
        self._terms, self._effort = terms, effort

    def at_known_start(self) -> Sliced[Hold | None]:
        """Once enough of the pods that are sure to end have ended."""
        search = self._new_search()
        own = search.request.workload
        ending = (
            Unit((member,))
            if self._now < ends + STUCK_MARGIN and not (member.workload is own and member.runs)
            else PASSED_OVER
            for ends, _, member in self._books.ending.copy()
        )
        clearer = Clearer(search, self._terms, self._effort)
        if (found := (yield from clearer.shortest(ending))) is None:
            return None
        at = max((u.members[0].ends for u in found.units if u.members[0].room), default=self._now)
        gone = [
            m for ends, _, m in self._books.ending if ends <= at and ends + STUCK_MARGIN > self._now
        ]
        gone = [member for member in gone if not (member.workload is own and member.runs)]
        clearer.lift(Unit((member,)) for member in gone)
        plan = clearer.on_their_nodes(found.plan, gone)
        return Hold(search.request, Cause.KNOWN_START, plan, set(self._in_the_way(plan, gone)), at)

    def open_ended(self) -> Sliced[Hold | None]:
        """On the nodes that are nearest to having room, however long their pods take."""
        search = self._new_search()
        request, books = search.request, self._books
        patience = request.workload.patience or Patience()

        def may_end(member: Member) -> bool:
            return (
                (member.pod.role is not Role.UNMANAGED or member.ends < math.inf)
                and (member.workload is not request.workload or not member.runs)
                and member.pod.uid not in patience.immovable
            )

        by_room = []
        for room in list(books.fleet.rooms.values()):
            members = [m for m in map(books.members.__getitem__, room.occupants) if may_end(m)]
            by_room.append(sorted(members, key=_is_service))
            yield from self._effort.spend(1 + len(members) // 4)
        by_room.sort(key=lambda members: (any(map(_is_service, members)), len(members)))
        clearer = Clearer(search, self._terms, self._effort)
        found = yield from clearer.shortest(Unit((m,)) for members in by_room for m in members)
        if found is None:
            return None
        plan, units = yield from clearer.spare(found)
        plan = clearer.on_their_nodes(plan, (unit.members[0] for unit in units))
        seats, in_line = seats_by_room(plan), self._new_search().outlook
        blockers = [m for members in by_room for m in members if m.room in seats]
        if not in_line.has_quota(plan):
            blockers = self._in_the_way(plan, [m for members in by_room for m in members])
            # Only quota is short, so idle nodes need not be kept from other queues.
            if in_line.has_room(seats, seats) and request.rank is not Rank.KEPT:
                plan = plan._replace(seats=[seat._replace(room=None) for seat in plan.seats])
        if request.rank is not Rank.KEPT:
            self._begin_waiting(request, patience, blockers)
        return Hold(request, Cause.OPEN_ENDED, plan, set(), math.inf)

    def _begin_waiting(self, request: Request, patience: Patience, blockers: list[Member]) -> None:
        request.workload.patience = patience
        if patience.held_since is None:
            patience.held_since = patience.progress_at = self._now
        # Work that has gone ahead of the hold comes and goes, and that is no progress.
        since = patience.held_since
        patience.blockers = {m for m in blockers if not m.admission or m.admission.at <= since}

    def _in_the_way(self, plan: Plan, members: list[Member]) -> list[Member]:
        policy, seats = self._books.policy, seats_by_room(plan)
        shared = {s for a, _ in plan.charges if a in policy.quotas for s in policy.sharers(a)}
        return [m for m in members if m.room in seats or any(a in shared for a, _ in m.charges)]


def open_hold_due(books: Books, request: Request) -> float:
    """When it has waited long enough to have capacity held with no known start."""
    if request.rank is Rank.KEPT:
        return 0
    patience = request.workload.patience
    due = request.members[0].pod.created + _hold_after(books, request)
    return max(due, patience.resumes_at) if patience else due


def stalls_at(books: Books, hold: Hold) -> float:
    """Each stall doubles the patience, so work that is merely long is waited out in the end."""
    patience = hold.request.workload.patience
    if hold.cause is not Cause.OPEN_ENDED or hold.request.rank is Rank.KEPT or patience is None:
        return math.inf
    return patience.progress_at + _patience(books, hold.request) * 2.0 ** min(patience.stalls, 30)


def give_up(books: Books, hold: Hold, now: float) -> None:
    """The pods that it waited for in vain are not waited for again, so none idles nodes twice."""
    if patience := hold.request.workload.patience:
        patience.immovable &= books.members.keys()
        patience.immovable |= {member.pod.uid for member in patience.blockers}
        patience.blockers, patience.held_since = set(), None
        patience.stalls += 1
        patience.resumes_at = now + _patience(books, hold.request)
    books.release(hold)


def has_a_place(books: Books, request: Request) -> bool:
    """Whether it is among the first few of its queue to hold capacity."""
    ahead = (hold.request for hold in books.holds.yielding if hold.request.rank is not Rank.KEPT)
    return sum(r.queue == request.queue and r.order < request.order for r in ahead) < MAX_HOLDS


def _hold_after(books: Books, request: Request) -> int:
    queue = books.policy.queues.get(request.queue)
    return queue.hold_after if queue else DEFAULT_HOLD_AFTER


def _patience(books: Books, request: Request) -> int:
    return max(_hold_after(books, request), _LEAST_PATIENCE)


def _is_service(member: Member) -> bool:
    return member.pod.workload_type == "service"
