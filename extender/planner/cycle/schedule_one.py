"""One request's turn: start it, or make room for it, or hold room for it, or say why it waits."""

import math
from collections.abc import Hashable
from functools import cached_property

from extender.planner.cache.actions import Notice, SyncPod
from extender.planner.cache.queue import Reason
from extender.planner.cache.reservations import respected_by, shapes_by_node
from extender.planner.cache.state import STUCK_MARGIN, ClusterState
from extender.planner.cache.workload import QueueEntry, Tier
from extender.planner.cycle import backfill, scale_up
from extender.planner.cycle.backfill import BackfillPlanner
from extender.planner.fit import failures
from extender.planner.fit.assigner import Assigner, FitOptions
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import attempts, pins
from extender.planner.model.assignment import Plan, Reservation, ReservationKind
from extender.planner.preemption import issue
from extender.planner.preemption.candidates import Candidates
from extender.planner.preemption.targets import TargetSearch
from extender.planner.slicing import Effort, Sliced
from profiles import keys

_FREE_EFFORT = 2000
_EFFORT_A_SECOND = 20_000
"""A search that costs more than is free is not repeated until it has been paid for at this rate,
which is about a fifth of a core."""


class Cycle:
    def __init__(
        self, state: ClusterState, entry: QueueEntry, now: float, *, borrowing: bool
    ) -> None:
        """`borrowing` says that all work within its nominal quota has had its turn."""
        self._state, self.entry, self._workload, self.now = state, entry, entry.workload, now
        self._policy, self._borrowing = state.policy, borrowing
        self._queue = state.policy.queues.get(entry.queue)
        in_cohort = self._queue is not None and self._queue.cohort is not None
        self._may_borrow = borrowing or entry.tier is not Tier.NEW or not in_cohort
        self._effort = Effort()
        self._hindrance = ""

    @property
    def is_void(self) -> bool:
        return not self.entry.is_queued or self._state.policy is not self._policy

    def take(self) -> Sliced[None]:
        """Leaves the request due only if the books have changed under it."""
        state, entry = self._state, self.entry
        if self._follows_precedent():
            return
        ends = self.now + entry.equivalence_key.time_needed
        assigner = self._assigner(ends if entry.can_start else math.inf)
        if entry.pinned:
            yield from self._keep_to_pins(assigner)
            return
        plan = self._find(assigner)
        if plan and plan.borrows and not self._may_borrow and state.reservations.yielding:
            # As a borrower it will heed more holds. If those stop it, it tries its own quota now.
            respects = respected_by(entry, self._policy, borrowing=True, ends=ends)
            if not Assigner(entry, ClusterView(state, respects)).run(
                FitOptions(scales=self._policy.autoscaling)
            ):
                plan = assigner.run(FitOptions(borrows=False))
        if plan:
            yield from self._follow(plan, assigner.view)
            return
        self._drop_claims(scaling=True)
        reservation = entry.reservation
        if (
            reservation
            and reservation.cause is ReservationKind.PREEMPTION
            and not reservation.is_ripe
            and self.now < reservation.at
        ):
            self._block("waits for the pods that make way for it to end")
            return
        if reservation and reservation.is_exclusive:
            self._report_stuck(reservation)
            self._set_hold(None)

        when_idle = Assigner(entry, ClusterView(state, idle=True))
        if when_idle.run(FitOptions(scales=state.policy.autoscaling)) is None:
            self._drop_claims()
            self._keep_quota(assigner)
            self._block(f"{keys.NEVER}: {failures.told(when_idle.failures)}")
            return
        reason, detail = self._reason(assigner)
        if self.now >= self._workload.rests_until:
            if (yield from self._preempt()):
                return
            self._drop_claims()
            yield from self._reserve()
            if self._effort.spent > _FREE_EFFORT and self._may_borrow:
                self._workload.rests_until = self.now + self._effort.spent / _EFFORT_A_SECOND
        else:
            state.requeue_at(self._workload, self._workload.rests_until)
        if entry.reservation is None:
            self._keep_quota(assigner)
        if self._may_borrow:
            self._block(reason + self._hindrance, detail)
        else:
            self._defer()

    @cached_property
    def _case(self) -> Hashable:
        """Equal for lanes that differ only in run-time limits that no hold tells apart."""
        kind, time_needed = self.entry.equivalence_key
        passes = sum(
            self.now + time_needed <= reservation.at
            for reservation in self._state.reservations.yielding
            if reservation.cause is ReservationKind.KNOWN_START
        )
        return kind, passes, self._borrowing

    def _follows_precedent(self) -> bool:
        state, entry = self._state, self.entry
        earlier, reason = state.queue.precedents.get(self._case, (entry, None))
        if entry.reservation or not (earlier.is_queued and earlier.order < entry.order):
            return False
        if reason is None:
            state.queue.defer(entry)
        else:
            state.queue.block(entry, reason)
            if (due := backfill.open_hold_due(state, entry)) > self.now:
                state.requeue_at(self._workload, due)
        return True

    def _set_precedent(self, reason: Reason | None) -> None:
        precedents = self._state.queue.precedents
        earlier, _ = precedents.get(self._case, (self.entry, None))
        if not (earlier.is_queued and earlier.order < self.entry.order):
            precedents[self._case] = self.entry, reason

    def _defer(self) -> None:
        if not self.is_void:
            self._state.queue.defer(self.entry)
            self._set_precedent(None)

    def _assigner(self, ends: float = math.inf) -> Assigner:
        respects = respected_by(self.entry, self._policy, borrowing=self._borrowing, ends=ends)
        return Assigner(self.entry, ClusterView(self._state, respects))

    def _find(self, assigner: Assigner) -> Plan | None:
        reservation, backoff = self.entry.reservation, self._workload.backoff
        keeps = (
            reservation
            and not reservation.is_stale
            and (reservation.is_exclusive or not self.entry.can_start)
        )
        if reservation and keeps and assigner.view.fits(reservation.plan):
            return reservation.plan
        for scales in scale_up.flavors_to_ask(self._state, self.entry, self.now):
            options = FitOptions(scales=scales)
            if backoff is None or not self.entry.can_start:
                if plan := assigner.run(options):
                    return plan
                continue
            # After a failed start, what kube-scheduler has shown is tried before the same again.
            for avoid in (backoff.avoid, ()):
                options = options._replace(avoid=avoid)
                offered = options._replace(by_offers=True, scales=())
                if plan := assigner.run(offered) or assigner.run(options):
                    if plan.option in backoff.avoid and (self._may_borrow or not plan.borrows):
                        backoff.avoid.clear()
                        backoff.rounds += 1
                    return plan
        return None

    def _keep_to_pins(self, assigner: Assigner) -> Sliced[None]:
        """No one is preempted and nothing held for its nodes, as new pods could use any others."""
        if self.entry.can_start and (plan := assigner.run()):
            yield from self._follow(plan, assigner.view)
        elif self._workload.keeps_records:
            self._keep_quota(assigner)
            self._block("it waits for the nodes that it is pinned to, until its start times out")
        else:
            self._state.queue.remove(self.entry)
            pins.replace(self._state, self.entry.pinned, self.now)

    def _follow(self, plan: Plan, view: ClusterView) -> Sliced[None]:
        entry, reservation = self.entry, self.entry.reservation
        if plan.borrows and not self._may_borrow:
            self._defer()
        elif plan.scales:
            yield from self._scale_up(plan, view)
        elif not entry.can_start:
            if not (reservation and reservation.plan is plan):
                self._set_hold(
                    Reservation(entry, ReservationKind.OPEN_ENDED, plan, set(), math.inf)
                )
            self._block("its room is kept")
        else:
            self._admit(plan)

    def _admit(self, plan: Plan) -> None:
        state, entry = self._state, self.entry
        state.queue.remove(entry)
        state.unreserve(entry.reservation)
        attempt = attempts.admit(state, entry, plan, self.now)
        members = [assumed.member for assumed in attempt.assumed.values()]
        for reservation in state.reservations.overlapping(plan, self._policy):
            if reservation.cause is ReservationKind.KNOWN_START and all(
                m.ends <= reservation.at for m in members
            ):
                for member in members:
                    state.reservations.await_too(reservation, member)
            else:
                self._unsettle(reservation)
        if len(members) < len(entry.members):
            state.mark_dirty(self._workload)

    def _scale_up(self, plan: Plan, view: ClusterView) -> Sliced[None]:
        state, entry, reservation = self._state, self.entry, self.entry.reservation
        claim = scale_up.claim_of(entry)
        if not (
            claim
            and reservation
            and reservation.cause is ReservationKind.SCALE_UP
            and not reservation.is_stale
        ):
            self._set_firm_hold(scale_up.hold_for(state, entry, plan, self.now))
        elif self.now >= reservation.at and scale_up.move_on(state, entry, view, self.now):
            state.queue.remove(entry)
        elif self.now < reservation.at or not (yield from self._preempt()):
            self._block(scale_up.reason(state, claim, self.now))

    def _preempt(self) -> Sliced[bool]:
        """True if the turn is over."""
        state, entry, queue, backoff = self._state, self.entry, self._queue, self._workload.backoff
        if not (queue and entry.can_start and (queue.preempts_own or queue.reclaims)):
            return False
        if not entry.preempts:
            self._hindrance = "; its preemptionPolicy is Never"
            return False
        borrows = state.preemption_history.may_preempt_to_borrow((queue.name, entry.priority))
        options = FitOptions(borrows, avoid=backoff.preempted_for if backoff else ())
        pods = [member.pod for member in entry.members]
        if not (state.running or entry.tier is Tier.NOMINATED):
            return False
        preemption = TargetSearch(
            self._assigner, lambda: Candidates(state, queue, pods, self.now), options, self._effort
        )
        changes, began = state.nodes.changes, self.now
        found = None
        if entry.tier is Tier.NOMINATED or preemption.has_candidates():
            found = yield from preemption.find()
            yield from self._effort.spend(len(found.groups) if found else 0)
        is_stale = (state.nodes.changes, self.now) != (changes, began)
        if found and is_stale and (found := (yield from preemption.confirm(found))) is None:
            return True
        if found is None or (found.plan.borrows and not self._may_borrow):
            state.requeue_at(self._workload, preemption.allowed.more_at)
            if preemption.allowed.met_a_pdb:
                self._hindrance = "; a PodDisruptionBudget protects pods that it could preempt"
            elif options.avoid:
                self._hindrance = "; it preempts no more, as kube-scheduler refused the room it got"
            return False
        self._set_firm_hold(issue.stake(state, entry, found, self.now))
        return True

    def _reserve(self) -> Sliced[None]:
        state, entry, reservation = self._state, self.entry, self.entry.reservation
        if (
            reservation
            and reservation.plan.borrows
            and not self._may_borrow
            and not reservation.is_stale
        ):
            return
        if reservation and self.now >= backfill.stalls_at(state, reservation):
            backfill.give_up(state, reservation, self.now)
        elif reservation and not self._needs_replanning(reservation):
            return
        found, due = None, backfill.open_hold_due(state, entry)
        if entry.tier is Tier.REPAIR or backfill.has_a_place(state, entry):
            options = FitOptions(borrows=self._may_borrow)
            finder = BackfillPlanner(state, self._assigner, options, self._effort, self.now)
            found = (yield from finder.at_known_start()) if state.ending else None
            if found is None and self.now >= due:
                found = yield from finder.open_ended()
        if self.is_void:
            return
        if found:
            found.awaits = {member for member in found.awaits if member.node}
            self._set_hold(found)
        elif self._may_borrow and not (
            entry.tier is Tier.REPAIR and reservation and not reservation.shapes
        ):
            self._set_hold(None)
        if self.now < due:
            state.requeue_at(self._workload, due)

    def _needs_replanning(self, reservation: Reservation) -> bool:
        if reservation.cause is ReservationKind.KNOWN_START:
            return reservation.is_stale or self.now >= reservation.at + STUCK_MARGIN
        return reservation.is_stale or (self.entry.tier is Tier.REPAIR and not reservation.shapes)

    def _keep_quota(self, assigner: Assigner) -> None:
        """A gang in repair keeps its quota even while no node can take its replacements."""
        reservation = self.entry.reservation
        if self.entry.tier is not Tier.REPAIR:
            self._set_hold(None)
        elif reservation is None or reservation.shapes:
            plan = assigner.quota_alone()
            self._set_hold(
                Reservation(self.entry, ReservationKind.OPEN_ENDED, plan, set(), math.inf)
            )

    def _reason(self, assigner: Assigner) -> Reason:
        first = min(
            reservations_in_the_way(self._state, self.entry),
            key=lambda h: h.entry.order,
            default=None,
        )
        if first is None:
            return Reason(failures.told(assigner.failures))
        return Reason("the capacity that it needs is held", f" for {first.entry.workload.key}")

    def _report_stuck(self, reservation: Reservation) -> None:
        for member in sorted(reservation.awaits, key=lambda member: member.arrival):
            if self.now >= member.ends + STUCK_MARGIN:
                why = f"pod {member.pod.namespace}/{member.pod.name} is still on its node"
                notice = f"{why} after its grace period, so {self._workload.key} is planned again"
                self._state.actions += (
                    Notice(each, "StuckTerminating", notice)
                    for each in (member, self.entry.members[0])
                )

    def _drop_claims(self, *, scaling: bool = False) -> None:
        """With `scaling`, only those to new nodes."""
        for member in self.entry.members:
            if member.claim and (member.claim.scaling or not scaling):
                member.claim = None
                self._state.actions.append(SyncPod(member))
                self._state.mark_dirty(self._workload)

    def _set_firm_hold(self, reservation: Reservation) -> None:
        """It then changes lanes, so that the next of its kind gets a turn."""
        self._set_hold(reservation)
        for other in self._state.reservations.overlapping(reservation.plan, self._policy):
            self._unsettle(other)
        self._state.queue.remove(self.entry)
        self._state.mark_dirty(self._workload)

    def _set_hold(self, reservation: Reservation | None) -> None:
        state, old = self._state, self.entry.reservation
        if old:
            state.reservations.remove(old)
        if reservation:
            state.reservations.add(reservation)
        # Even a new one bears on which plan others find, and so on whether that plan borrows.
        if (old and old.effect) != (reservation and reservation.effect):
            state.queue.wake()

    def _unsettle(self, reservation: Reservation) -> None:
        """If it went ahead of the hold, the hold's plan may no longer stand."""
        if not respected_by(self.entry, self._policy, borrowing=self._borrowing)(reservation):
            reservation.is_stale = True
            self._state.queue.retry(reservation.entry)

    def _block(self, reason: str, detail: str = "") -> None:
        state, entry, workload = self._state, self.entry, self._workload
        if self.is_void:
            return
        state.queue.block(entry, Reason(reason, detail))
        self._set_precedent(Reason(reason, detail))
        if reservation := entry.reservation:
            due = reservation.at + STUCK_MARGIN * (reservation.cause is ReservationKind.KNOWN_START)
            due = min(due, backfill.stalls_at(state, reservation))
            state.requeue_at(workload, due if due > self.now else None)
        is_repair = entry.tier is Tier.REPAIR and entry.is_core and entry.can_start
        if is_repair and workload.broken_since is None:
            workload.broken_since = self.now
            state.mark_dirty(workload)


def reservations_in_the_way(state: ClusterState, entry: QueueEntry) -> set[Reservation]:
    """Empty unless it would fit but for them."""
    plan = Assigner(entry, ClusterView(state)).run() if state.reservations.all else None
    if plan is None:
        return set()
    sharers = (sharer for key, _ in plan.charges for sharer in state.policy.sharers(key))
    reservations = [
        reservation
        for node in shapes_by_node(plan)
        for reservation in state.reservations.on_node.get(node, ())
    ]
    reservations += [
        reservation
        for sharer in sharers
        for reservation in state.reservations.on_key.get(sharer, ())
    ]
    by_phase = (respected_by(entry, state.policy, borrowing=each) for each in (False, True))
    return {
        reservation
        for respects in by_phase
        for reservation in reservations
        if respects(reservation)
    }
