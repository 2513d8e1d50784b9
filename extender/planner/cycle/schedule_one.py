"""One request's turn: start it, or make room for it, or hold room for it, or say why it waits."""

import math
from collections.abc import Hashable
from functools import cached_property

from extender.planner.cache.actions import Notice, Rewrite
from extender.planner.cache.queue import Reason
from extender.planner.cache.reservations import heeded_by, seats_by_room
from extender.planner.cache.state import STUCK_MARGIN, Books
from extender.planner.cache.workload import Rank, Request
from extender.planner.cycle import backfill, scale_up
from extender.planner.cycle.backfill import Reservation
from extender.planner.fit import failures
from extender.planner.fit.assigner import Search, Terms
from extender.planner.fit.minimal_set import Effort, Sliced
from extender.planner.fit.view import Outlook
from extender.planner.lifecycle import attempts, pins
from extender.planner.model.assignment import Cause, Hold, Plan
from extender.planner.preemption import issue
from extender.planner.preemption.candidates import Victims
from extender.planner.preemption.targets import Preemption
from profiles import keys

_FREE_EFFORT = 2000
_EFFORT_A_SECOND = 20_000
"""A search that costs more than is free is not repeated until it has been paid for at this rate,
which is about a fifth of a core."""


class Turn:
    def __init__(self, books: Books, request: Request, now: float, *, borrowing: bool) -> None:
        """`borrowing` says that all work within its nominal quota has had its turn."""
        self._books, self.request, self._workload, self.now = books, request, request.workload, now
        self._policy, self._borrowing = books.policy, borrowing
        self._queue = books.policy.queues.get(request.queue)
        in_cohort = self._queue is not None and self._queue.cohort is not None
        self._may_borrow = borrowing or request.rank is not Rank.NEW or not in_cohort
        self._effort = Effort()
        self._hindrance = ""

    @property
    def is_void(self) -> bool:
        return not self.request.in_line or self._books.policy is not self._policy

    def take(self) -> Sliced[None]:
        """Leaves the request due only if the books have changed under it."""
        books, request = self._books, self.request
        if self._follows_precedent():
            return
        ends = self.now + request.likeness.time_needed
        search = self._search(ends if request.can_start else math.inf)
        if request.pinned:
            yield from self._keep_to_pins(search)
            return
        plan = self._find(search)
        if plan and plan.borrows and not self._may_borrow and books.holds.yielding:
            # As a borrower it will heed more holds. If those stop it, it tries its own quota now.
            heeds = heeded_by(request, self._policy, borrowing=True, ends=ends)
            if not Search(request, Outlook(books, heeds)).run(
                Terms(scales=self._policy.autoscaling)
            ):
                plan = search.run(Terms(borrows=False))
        if plan:
            yield from self._follow(plan, search.outlook)
            return
        self._drop_claims(scaling=True)
        hold = request.hold
        if hold and hold.cause is Cause.PREEMPTION and not hold.is_ripe and self.now < hold.at:
            self._block("waits for the pods that make way for it to end")
            return
        if hold and hold.is_firm:
            self._report_stuck(hold)
            self._set_hold(None)

        when_idle = Search(request, Outlook(books, idle=True))
        if when_idle.run(Terms(scales=books.policy.autoscaling)) is None:
            self._drop_claims()
            self._keep_quota(search)
            self._block(f"{keys.NEVER}: {failures.told(when_idle.obstacles)}")
            return
        reason, detail = self._reason(search)
        if self.now >= self._workload.rests_until:
            if (yield from self._preempt()):
                return
            self._drop_claims()
            yield from self._reserve()
            if self._effort.spent > _FREE_EFFORT and self._may_borrow:
                self._workload.rests_until = self.now + self._effort.spent / _EFFORT_A_SECOND
        else:
            books.set_alarm(self._workload, self._workload.rests_until)
        if request.hold is None:
            self._keep_quota(search)
        if self._may_borrow:
            self._block(reason + self._hindrance, detail)
        else:
            self._defer()

    @cached_property
    def _case(self) -> Hashable:
        """Equal for lanes that differ only in run-time limits that no hold tells apart."""
        kind, time_needed = self.request.likeness
        passes = sum(
            self.now + time_needed <= hold.at
            for hold in self._books.holds.yielding
            if hold.cause is Cause.KNOWN_START
        )
        return kind, passes, self._borrowing

    def _follows_precedent(self) -> bool:
        books, request = self._books, self.request
        earlier, reason = books.line.precedents.get(self._case, (request, None))
        if request.hold or not (earlier.in_line and earlier.order < request.order):
            return False
        if reason is None:
            books.line.defer(request)
        else:
            books.line.block(request, reason)
            if (due := backfill.open_hold_due(books, request)) > self.now:
                books.set_alarm(self._workload, due)
        return True

    def _set_precedent(self, reason: Reason | None) -> None:
        precedents = self._books.line.precedents
        earlier, _ = precedents.get(self._case, (self.request, None))
        if not (earlier.in_line and earlier.order < self.request.order):
            precedents[self._case] = self.request, reason

    def _defer(self) -> None:
        if not self.is_void:
            self._books.line.defer(self.request)
            self._set_precedent(None)

    def _search(self, ends: float = math.inf) -> Search:
        heeds = heeded_by(self.request, self._policy, borrowing=self._borrowing, ends=ends)
        return Search(self.request, Outlook(self._books, heeds))

    def _find(self, search: Search) -> Plan | None:
        hold, retry = self.request.hold, self._workload.retry
        keeps = hold and not hold.is_stale and (hold.is_firm or not self.request.can_start)
        if hold and keeps and search.outlook.fits(hold.plan):
            return hold.plan
        for scales in scale_up.flavors_to_ask(self._books, self.request, self.now):
            terms = Terms(scales=scales)
            if retry is None or not self.request.can_start:
                if plan := search.run(terms):
                    return plan
                continue
            # After a failed start, what kube-scheduler has shown is tried before the same again.
            for avoid in (retry.avoid, ()):
                terms = terms._replace(avoid=avoid)
                offered = terms._replace(by_offers=True, scales=())
                if plan := search.run(offered) or search.run(terms):
                    if plan.option in retry.avoid and (self._may_borrow or not plan.borrows):
                        retry.avoid.clear()
                        retry.rounds += 1
                    return plan
        return None

    def _keep_to_pins(self, search: Search) -> Sliced[None]:
        """No one is preempted and nothing held for its nodes, as new pods could use any others."""
        if self.request.can_start and (plan := search.run()):
            yield from self._follow(plan, search.outlook)
        elif self._workload.keeps_records:
            self._keep_quota(search)
            self._block("it waits for the nodes that it is pinned to, until its start times out")
        else:
            self._books.line.remove(self.request)
            pins.replace(self._books, self.request.pinned, self.now)

    def _follow(self, plan: Plan, outlook: Outlook) -> Sliced[None]:
        request, hold = self.request, self.request.hold
        if plan.borrows and not self._may_borrow:
            self._defer()
        elif plan.scales:
            yield from self._scale_up(plan, outlook)
        elif not request.can_start:
            if not (hold and hold.plan is plan):
                self._set_hold(Hold(request, Cause.OPEN_ENDED, plan, set(), math.inf))
            self._block("its room is kept")
        else:
            self._admit(plan)

    def _admit(self, plan: Plan) -> None:
        books, request = self._books, self.request
        books.line.remove(request)
        books.release(request.hold)
        start = attempts.admit(books, request, plan, self.now)
        members = [slot.member for slot in start.slots.values()]
        for hold in books.holds.overlapping(plan, self._policy):
            if hold.cause is Cause.KNOWN_START and all(m.ends <= hold.at for m in members):
                for member in members:
                    books.holds.await_too(hold, member)
            else:
                self._unsettle(hold)
        if len(members) < len(request.members):
            books.review(self._workload)

    def _scale_up(self, plan: Plan, outlook: Outlook) -> Sliced[None]:
        books, request, hold = self._books, self.request, self.request.hold
        claim = scale_up.claim_of(request)
        if not (claim and hold and hold.cause is Cause.SCALE_UP and not hold.is_stale):
            self._set_firm_hold(scale_up.hold_for(books, request, plan, self.now))
        elif self.now >= hold.at and scale_up.move_on(books, request, outlook, self.now):
            books.line.remove(request)
        elif self.now < hold.at or not (yield from self._preempt()):
            self._block(scale_up.reason(books, claim, self.now))

    def _preempt(self) -> Sliced[bool]:
        """True if the turn is over."""
        books, request, queue, retry = self._books, self.request, self._queue, self._workload.retry
        if not (queue and request.can_start and (queue.preempts_own or queue.reclaims)):
            return False
        if not request.preempts:
            self._hindrance = "; its preemptionPolicy is Never"
            return False
        borrows = books.feuds.may_preempt_to_borrow((queue.name, request.priority))
        terms = Terms(borrows, avoid=retry.preempted_for if retry else ())
        pods = [member.pod for member in request.members]
        if not (books.running or request.rank is Rank.CLAIMED):
            return False
        preemption = Preemption(
            self._search, lambda: Victims(books, queue, pods, self.now), terms, self._effort
        )
        changes, began = books.fleet.changes, self.now
        found = None
        if request.rank is Rank.CLAIMED or preemption.has_candidates():
            found = yield from preemption.find()
            yield from self._effort.spend(len(found.units) if found else 0)
        is_stale = (books.fleet.changes, self.now) != (changes, began)
        if found and is_stale and (found := (yield from preemption.confirm(found))) is None:
            return True
        if found is None or (found.plan.borrows and not self._may_borrow):
            books.set_alarm(self._workload, preemption.allowed.more_at)
            if preemption.allowed.met_a_budget:
                self._hindrance = "; a PodDisruptionBudget protects pods that it could preempt"
            elif terms.avoid:
                self._hindrance = "; it preempts no more, as kube-scheduler refused the room it got"
            return False
        self._set_firm_hold(issue.stake(books, request, found, self.now))
        return True

    def _reserve(self) -> Sliced[None]:
        books, request, hold = self._books, self.request, self.request.hold
        if hold and hold.plan.borrows and not self._may_borrow and not hold.is_stale:
            return
        if hold and self.now >= backfill.stalls_at(books, hold):
            backfill.give_up(books, hold, self.now)
        elif hold and not self._needs_replanning(hold):
            return
        found, due = None, backfill.open_hold_due(books, request)
        if request.rank is Rank.KEPT or backfill.has_a_place(books, request):
            terms = Terms(borrows=self._may_borrow)
            reservation = Reservation(books, self._search, terms, self._effort, self.now)
            found = (yield from reservation.at_known_start()) if books.ending else None
            if found is None and self.now >= due:
                found = yield from reservation.open_ended()
        if self.is_void:
            return
        if found:
            found.awaits = {member for member in found.awaits if member.room}
            self._set_hold(found)
        elif self._may_borrow and not (request.rank is Rank.KEPT and hold and not hold.seats):
            self._set_hold(None)
        if self.now < due:
            books.set_alarm(self._workload, due)

    def _needs_replanning(self, hold: Hold) -> bool:
        if hold.cause is Cause.KNOWN_START:
            return hold.is_stale or self.now >= hold.at + STUCK_MARGIN
        return hold.is_stale or (self.request.rank is Rank.KEPT and not hold.seats)

    def _keep_quota(self, search: Search) -> None:
        """A gang in repair keeps its quota even while no node can take its replacements."""
        hold = self.request.hold
        if self.request.rank is not Rank.KEPT:
            self._set_hold(None)
        elif hold is None or hold.seats:
            plan = search.quota_alone()
            self._set_hold(Hold(self.request, Cause.OPEN_ENDED, plan, set(), math.inf))

    def _reason(self, search: Search) -> Reason:
        first = min(
            holds_in_the_way(self._books, self.request), key=lambda h: h.request.order, default=None
        )
        if first is None:
            return Reason(failures.told(search.obstacles))
        return Reason("the capacity that it needs is held", f" for {first.request.workload.key}")

    def _report_stuck(self, hold: Hold) -> None:
        for member in sorted(hold.awaits, key=lambda member: member.arrival):
            if self.now >= member.ends + STUCK_MARGIN:
                why = f"pod {member.pod.namespace}/{member.pod.name} is still on its node"
                notice = f"{why} after its grace period, so {self._workload.key} is planned again"
                self._books.decisions += (
                    Notice(each, "StuckTerminating", notice)
                    for each in (member, self.request.members[0])
                )

    def _drop_claims(self, *, scaling: bool = False) -> None:
        """With `scaling`, only those to new nodes."""
        for member in self.request.members:
            if member.claim and (member.claim.scaling or not scaling):
                member.claim = None
                self._books.decisions.append(Rewrite(member))
                self._books.review(self._workload)

    def _set_firm_hold(self, hold: Hold) -> None:
        """It then changes lanes, so that the next of its kind gets a turn."""
        self._set_hold(hold)
        for other in self._books.holds.overlapping(hold.plan, self._policy):
            self._unsettle(other)
        self._books.line.remove(self.request)
        self._books.review(self._workload)

    def _set_hold(self, hold: Hold | None) -> None:
        books, old = self._books, self.request.hold
        if old:
            books.holds.remove(old)
        if hold:
            books.holds.add(hold)
        # Even a new one bears on which plan others find, and so on whether that plan borrows.
        if (old and old.effect) != (hold and hold.effect):
            books.line.wake()

    def _unsettle(self, hold: Hold) -> None:
        """If it went ahead of the hold, the hold's plan may no longer stand."""
        if not heeded_by(self.request, self._policy, borrowing=self._borrowing)(hold):
            hold.is_stale = True
            self._books.line.retry(hold.request)

    def _block(self, reason: str, detail: str = "") -> None:
        books, request, workload = self._books, self.request, self._workload
        if self.is_void:
            return
        books.line.block(request, Reason(reason, detail))
        self._set_precedent(Reason(reason, detail))
        if hold := request.hold:
            due = hold.at + STUCK_MARGIN * (hold.cause is Cause.KNOWN_START)
            due = min(due, backfill.stalls_at(books, hold))
            books.set_alarm(workload, due if due > self.now else None)
        is_repair = request.rank is Rank.KEPT and request.is_core and request.can_start
        if is_repair and workload.broken_since is None:
            workload.broken_since = self.now
            books.review(workload)


def holds_in_the_way(books: Books, request: Request) -> set[Hold]:
    """Empty unless it would fit but for them."""
    plan = Search(request, Outlook(books)).run() if books.holds.all else None
    if plan is None:
        return set()
    sharers = (sharer for account, _ in plan.charges for sharer in books.policy.sharers(account))
    holds = [hold for room in seats_by_room(plan) for hold in books.holds.on_room.get(room, ())]
    holds += [hold for sharer in sharers for hold in books.holds.on_account.get(sharer, ())]
    by_phase = (heeded_by(request, books.policy, borrowing=each) for each in (False, True))
    return {hold for heeds in by_phase for hold in holds if heeds(hold)}
