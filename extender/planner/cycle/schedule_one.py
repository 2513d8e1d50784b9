"""Decides what to do with one queue entry: admit it, else preempt, else reserve, else wait.

Nothing here changes the state.
"""

import math
from functools import cached_property, partial

from extender.planner.cache.precedence import closed_to, respected_by
from extender.planner.cache.preemption_history import Side
from extender.planner.cache.quota import ANY_HEIGHT
from extender.planner.cache.state import STUCK_MARGIN, ClusterState
from extender.planner.cache.workload import Plan, QueueEntry, Reservation, ReservationKind
from extender.planner.cycle import backfill, scale_up
from extender.planner.cycle.decisions import (
    Admit,
    Decision,
    GiveUp,
    Preempt,
    Replace,
    Reserve,
    ScaleUp,
    Wait,
)
from extender.planner.fit import failures, limits, pod_filters
from extender.planner.fit.assigner import (
    Assigner,
    FitOptions,
    bookings_in_the_way,
    reservations_in_the_way,
)
from extender.planner.fit.minimal_set import Targets
from extender.planner.fit.pod_filters import PodFilters
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import pins
from extender.planner.model.actions import Cause
from extender.planner.model.ordering import Tier
from extender.planner.model.reasons import Code, NoPreemption, Reason
from extender.planner.preemption.candidates import Candidates
from extender.planner.preemption.targets import Generation, TargetSearch
from extender.planner.slicing import Effort, Sliced
from profiles.policy import NO_QUEUE, Queue

_MUCH_SOONER = 300
"""Seconds that evicting must save, besides half of the wait, to be worth a victim."""
_FREE_EFFORT = 2000
_EFFORT_A_SECOND = 20_000
"""A search that costs more than is free is not repeated until it has been paid for at this rate,
which is about a fifth of a core."""


class Cycle:
    """One entry's scheduling cycle. The planner moves `now` on after each pause."""

    def __init__(
        self,
        state: ClusterState,
        entry: QueueEntry,
        now: float,
        *,
        height: int,
        may_preempt: bool = True,
        backfill_interval: float = 0,
    ) -> None:
        """All work that borrows from nearer than `height`, or not at all, has been tried."""
        self._backfill_interval = backfill_interval
        self.state, self.entry, self.now, self.height = state, entry, now, height
        self._policy, self._began, self._began_at = state.policy, Generation(state), now
        self._is_last = height >= state.tree.node(entry.queue).root.height
        self._is_last |= entry.tier is not Tier.NEW
        self.reach = ANY_HEIGHT if self._is_last else height
        """How far away a plan may borrow in this cycle."""
        self._effort, self._retry_at, self._may_preempt = Effort(), math.inf, may_preempt
        self._no_preemption: NoPreemption | None = None
        self._detail = ""
        self._filters: PodFilters | None = None

    @property
    def is_void(self) -> bool:
        """Whether the entry or the configuration has been replaced since the cycle began."""
        return not self.entry.is_queued or self.state.policy is not self._policy

    @property
    def is_stale(self) -> bool:
        """Whether time has passed, or anything has changed, since the cycle began."""
        return self.now != self._began_at or not self._began.lasts

    @cached_property
    def case(self) -> object:
        """A key shared by entries that differ only in run-time limits which make no difference."""
        demand, submitter, time_needed = self.entry.equivalence_key
        starts = [r.starts_at for r in self.state.reservations.yielding if r.starts_at < math.inf]
        passed = sum(self.now + time_needed <= at for at in starts)
        if not self.state.calendar.bookings:
            return demand, submitter, passed, self.height
        grace = self._policy.queues.get(self.entry.queue, NO_QUEUE).preemption.max_grace_seconds
        now, latest = (
            closed_to(self.state, self.entry, self.now, self.now + wait).bookings
            for wait in (0, grace + STUCK_MARGIN)
        )
        return demand, submitter, passed, self.height, now if now == latest else time_needed

    def decide(self) -> Sliced[Decision]:
        state, entry = self.state, self.entry

        # 1. It is over a limit, or an equivalent entry ahead of it has just failed to fit.
        if over := limits.exceeded(state, entry, self.now):
            return self._wait_for_limit(over)
        if (cached := state.queue.cached_result(self.case, entry)) and not entry.reservation:
            due = backfill.open_ended_due(state, entry)
            return Wait(cached.reason, due if cached.reason and due > self.now else math.inf)

        # 2. It fits, on today's nodes or on new ones.
        ends = self.now + entry.equivalence_key.time_needed if entry.can_start else math.inf
        assigner = self._assigner(ends)
        yield from assigner.prepare(self._effort, idle_too=True)
        if (yield from self._is_ruled_out()) and (preempt := (yield from self._preempt())):
            return preempt
        # No pause may come between the search for a plan and its admission.
        assigner = self._assigner(ends) if self._effort.pauses else assigner
        if pins.pinned(entry):
            return self._keep_to_pins(assigner)
        if plan := self._fit(assigner, ends):
            if plan.scales and self._may_use(plan):
                return (yield from self._scale_up(plan, assigner.view))
            return self._follow(plan)

        # 3. A preemption or a scale-up for it is under way, or has come to nothing.
        if scale_up.claim_of(entry):
            return GiveUp(entry.reservation, claims=True)
        if (own := entry.reservation) and own.is_exclusive:
            is_under_way = own.kind is ReservationKind.PREEMPTION and not own.is_ripe
            if is_under_way and self.now < own.ends_at:
                return Wait(Code.PREEMPTING.reason(self._longest_wait(own)))
            return GiveUp(own)

        # 4. It would not fit an idle cluster either.
        has_claim = any(member.claim for member in entry.members)
        if never := self._never_fits():
            return GiveUp(claims=True) if has_claim else self._keep_only_quota(never)

        # 5. Preempt, else reserve, else wait.
        if assigner.view.closed.nodes:
            # Its reason takes two more searches.
            yield from self._effort.pause(len(entry.members))
        reason, reservation = self._reason(assigner) if self._is_last else None, entry.reservation
        if self.now < entry.workload.rests_until:
            self._retry_at = entry.workload.rests_until
        elif preempt := (yield from self._preempt()):
            return preempt
        elif has_claim:
            return GiveUp(claims=True)
        elif reservation and self._has_stalled(reservation):
            return GiveUp(reservation)
        else:
            reservation = yield from self._reserve()
        is_costly = self._effort.spent > _FREE_EFFORT and self._is_last
        wait = Wait(
            reason.but(self._no_preemption, self._detail) if reason else None,
            self._retry_at,
            self._effort.spent / _EFFORT_A_SECOND if is_costly else 0,
        )
        if reservation is None:
            return self._keep_only_quota(wait)
        return wait if reservation is entry.reservation else Reserve(reservation, wait)

    def _never_fits(self) -> Wait | None:
        idle, own = ClusterView(self.state, idle=True), self.entry.reservation
        if own and own.kind is ReservationKind.KNOWN_START and idle.fits(own.plan):
            return None
        assigner = Assigner(self.entry, idle)
        if assigner.run(FitOptions(scales=self._policy.autoscaling)):
            return None
        return Wait(failures.reason(assigner.failures, Code.NEVER_FITS))

    def _wait_for_limit(self, over: limits.Exceeded) -> Decision:
        """Gives up all that the entry holds, unless it is a running gang's."""
        entry = self.entry
        if any(member.claim for member in entry.members):
            return GiveUp(entry.reservation, claims=True)
        if pins.pinned(entry) and not entry.workload.keeps_records:
            return Replace(Cause.UNPINNED)
        keeps = entry.tier is Tier.REPAIR
        return Wait(over.reason, over.until, keeps_reservation=keeps, limit=over.eased_by)

    def _view(self, ends: float = math.inf, latest: float = -math.inf) -> ClusterView:
        """`latest` is how long the entry may have to wait for the room that a search finds."""
        respects = respected_by(self.entry, self.state, height=self.height, ends=ends)
        closed = closed_to(self.state, self.entry, self.now, latest)
        return ClusterView(self.state, respects, closed=closed)

    def _assigner(self, ends: float = math.inf, latest: float = -math.inf) -> Assigner:
        return Assigner(self.entry, self._view(ends, latest))

    def _closes(self, plan: Plan, by: float) -> bool:
        """Returns whether an advance reservation closes a node of the plan by this time."""
        closed = closed_to(self.state, self.entry, self.now, by).nodes
        return bool(closed) and any(assigned.node in closed for assigned in plan.assignments)

    def _may_use(self, plan: Plan) -> bool:
        return plan.borrows <= self.reach

    def _fit(self, assigner: Assigner, ends: float) -> Plan | None:
        plan = self._first_plan(assigner)
        if plan and not self._may_use(plan) and self.state.reservations.yielding:
            # As a borrower it must respect more reservations. If those stop it, try nearer quota.
            respects = respected_by(self.entry, self.state, height=plan.borrows, ends=ends)
            as_borrower = Assigner(
                self.entry, ClusterView(self.state, respects, closed=assigner.view.closed)
            )
            if not as_borrower.run(FitOptions(scales=self._policy.autoscaling)):
                return assigner.run(FitOptions(borrows=self.reach))
        return plan

    def _first_plan(self, assigner: Assigner) -> Plan | None:
        entry, own = self.entry, self.entry.reservation
        keeps = own and not own.is_stale and (own.is_exclusive or not entry.can_start)
        if own and keeps and assigner.view.fits(own.plan):
            return own.plan
        backoff = entry.workload.backoff if entry.can_start else None
        for scales in scale_up.flavors_to_ask(self.state, entry, self.now):
            tries = [*self._preferences(scales), FitOptions(scales=scales)]
            if backoff:
                # After a failed attempt, try new options and nodes that were offered first.
                offered = FitOptions(by_offers=True)
                tries = [
                    o._replace(avoid=a) for a in (backoff.avoid, ()) for o in (offered, *tries)
                ]
            if plan := next(filter(None, map(assigner.run, tries)), None):
                return plan
        return None

    def _preferences(self, scales: frozenset[str]) -> list[FitOptions]:
        """Returns the narrower searches whose plan, if there is one, is better than any other."""
        node, found = self.state.tree.node(self.entry.queue), []
        if node.queue and node.queue.tries_next_flavor:
            found = [FitOptions(each.height, scales) for each in node.path[:-1]]
        if booked := self.state.calendar.booked_for(self.entry.queue, self.now):
            found = [FitOptions(o.borrows, only=booked) for o in (*found, FitOptions())] + found
        return found

    def _follow(self, plan: Plan) -> Decision:
        if not self._may_use(plan):
            return Wait(None)
        if self.entry.can_start:
            return Admit(plan)
        wait, own = Wait(Code.ROOM_KEPT.reason()), self.entry.reservation
        return wait if own and own.plan is plan else Reserve(self._open_ended(plan), wait)

    def _keep_to_pins(self, assigner: Assigner) -> Decision:
        """Never preempts or reserves for pinned pods, as new pods could use any other nodes."""
        if self.entry.can_start and (plan := assigner.run()):
            return self._follow(plan)
        if self.entry.workload.keeps_records:
            return self._keep_only_quota(Wait(Code.PINNED.reason()))
        return Replace(Cause.UNPINNED)

    def _scale_up(self, plan: Plan, view: ClusterView) -> Sliced[Decision]:
        claim, own = scale_up.claim_of(self.entry), self.entry.reservation
        if not (claim and own and own.kind is ReservationKind.SCALE_UP and not own.is_stale):
            return ScaleUp(plan)
        if self.now >= own.ends_at:
            if scale_up.has_other_flavor(self.state, self.entry, view):
                return Replace(Cause.NO_NODES)
            if preempt := (yield from self._preempt()):
                return preempt
        return Wait(scale_up.reason(self.state, claim, self.now), self._retry_at)

    def _preempt(self) -> Sliced[Preempt | None]:
        state, entry, backoff = self.state, self.entry, self.entry.workload.backoff
        queue = self._policy.queues.get(entry.queue, NO_QUEUE)
        if not (entry.can_start and (queue.preempts_own or queue.reclaims or state.unready)):
            return None
        if not entry.preempts:
            self._no_preemption = NoPreemption.NEVER
            return None
        if backoff and backoff.wasted_victims:
            self._no_preemption = NoPreemption.REFUSED
            return None
        if not (state.running or state.leaving or entry.tier is Tier.NOMINATED):
            return None
        if not (self._may_preempt or state.unready):
            return None
        found, search = yield from self._search(queue)
        if pdb := None if found else search.allowed.pdb_met:
            # A borrower's PodDisruptionBudget delays a queue's getting its quota back, and no more.
            overrides_at = entry.order.created + search.allowed.max_grace
            if queue.reclaims and self.now >= overrides_at:
                found, search = yield from self._search(queue, overrides_pdbs=True)
            elif queue.reclaims:
                self._retry_at = overrides_at
            self._no_preemption = NoPreemption.PDB
            self._detail = f" ({pdb.namespace}/{pdb.name})"
        if found is None:
            self._retry_at = min(self._retry_at, search.allowed.more_at)
            return None
        # Victims that would be gone much sooner are better than a pod that is terminating anyway.
        leaving = (g.members[0] for g in found.groups if not (g.policy or g.members[0].eviction))
        wait = min(max((m.ends - self.now for m in leaving), default=0), search.allowed.max_grace)
        if wait > _MUCH_SOONER and entry.tier is not Tier.NOMINATED:
            sooner, other = yield from self._search(
                queue, within=min(wait / 2, wait - _MUCH_SOONER)
            )
            found, search = (sooner, other) if sooner else (found, search)
        return Preempt(found, search)

    def _search(
        self,
        queue: Queue,
        *,
        within: float = math.inf,
        overrides_pdbs: bool = False,
        latest: float = -math.inf,
    ) -> Sliced[tuple[Targets | None, TargetSearch]]:
        state, entry, pods = self.state, self.entry, [member.pod for member in self.entry.members]

        def candidates() -> Candidates:
            return Candidates(
                state, queue, pods, self.now, within=within, overrides_pdbs=overrides_pdbs
            )

        borrows = state.preemption_history.may_preempt_to_borrow(Side(queue.name, entry.priority))
        options = FitOptions(ANY_HEIGHT if borrows else 0)
        assigner = partial(self._filtered, latest)
        search = TargetSearch(state, entry.workload, assigner, candidates, options, self._effort)
        if not (entry.tier is Tier.NOMINATED or search.has_candidates()):
            return None, search
        self._filters = self._filters or (yield from pod_filters.gather(state, entry, self._effort))
        found = yield from search.find()
        yield from self._effort.spend(len(found.groups) if found else 0)
        if found and state.calendar.bookings:
            # Victims would be wasted on nodes that close before they have gone.
            gone = max(self._gone_by(found, search.allowed.max_grace), latest)
            if self._closes(found.plan, gone):
                rest = {"within": within, "latest": gone}
                return (yield from self._search(queue, overrides_pdbs=overrides_pdbs, **rest))
        return found if found and self._may_use(found.plan) else None, search

    def _gone_by(self, targets: Targets, max_grace: int) -> float:
        members = (member for group in targets.groups for member in group.members)
        waits = (min(m.ends - self.now, m.pod.grace, max_grace) for m in members)
        return self.now + max(waits, default=0) + STUCK_MARGIN

    def _filtered(self, latest: float = -math.inf) -> Assigner:
        return Assigner(self.entry, self._view(latest=latest), self._filters)

    def _is_ruled_out(self) -> Sliced[bool]:
        """Returns whether rules about other pods bar all free room, after a failed attempt."""
        entry, workload = self.entry, self.entry.workload
        if workload.backoff is None or self.now < workload.rests_until:
            return False
        if entry.reservation or pins.pinned(entry):
            return False
        self._filters = yield from pod_filters.gather(self.state, entry, self._effort)
        return self._filters is not None and self._filtered().run() is None

    def _is_for_borrowing(self, reservation: Reservation) -> bool:
        """Returns whether only the entry's cycle as a borrower may change its reservation."""
        return not (self._may_use(reservation.plan) or self._is_outdated(reservation))

    def _is_outdated(self, own: Reservation) -> bool:
        return own.is_stale and self.now >= self._replans_at(own)

    def _replans_at(self, own: Reservation) -> float:
        return own.planned_at + self._backfill_interval if self._backfill_interval else -math.inf

    def _has_stalled(self, own: Reservation) -> bool:
        is_overdue = own.kind is ReservationKind.OPEN_ENDED and self.now >= own.ends_at
        return is_overdue and not self._is_for_borrowing(own)

    def _reserve(self) -> Sliced[Reservation | None]:
        """Returns the reservation to have: its present one, a new one or none."""
        state, entry, own = self.state, self.entry, self.entry.reservation
        is_only_quota = own and entry.tier is Tier.REPAIR and not own.shapes
        is_current = own and not (self._is_outdated(own) or self.now >= own.ends_at)
        is_current = is_current and not is_only_quota
        if own and is_current:
            is_current = not self._closes(
                own.plan, own.starts_at if own.starts_at < math.inf else 0
            )
        if own and (self._is_for_borrowing(own) or (is_current and self._may_keep(own))):
            if own.is_stale:
                self._retry_at = min(self._retry_at, self._replans_at(own))
            return own
        found, due = None, backfill.open_ended_due(state, entry)
        if self.now < due:
            self._retry_at = min(self._retry_at, due)
        if entry.tier is Tier.REPAIR or backfill.may_reserve(state, entry, self.height):
            found = yield from self._backfill(is_due=self.now >= due)
        if found and self._may_keep(found):
            return found
        return entry.reservation if is_only_quota or not self._is_last else None

    def _backfill(self, *, is_due: bool, latest: float = -math.inf) -> Sliced[Reservation | None]:
        """Returns a reservation on nodes that will not have closed by its start."""
        assigner, options = partial(self._assigner, latest=latest), FitOptions(borrows=self.reach)
        planner = backfill.BackfillPlanner(assigner, options, self._effort, self.now)
        found = (yield from planner.at_known_start()) if self.state.ending else None
        if found and self._closes(found.plan, found.starts_at):
            return (yield from self._backfill(is_due=is_due, latest=max(found.starts_at, latest)))
        return (yield from planner.open_ended()) if found is None and is_due else found

    def _may_keep(self, reservation: Reservation) -> bool:
        """Returns False for a reservation that changing shares have put too far behind."""
        if self.entry.tier is Tier.REPAIR or not self._policy.orders_by_share:
            return True
        return backfill.may_reserve(self.state, self.entry, reservation.plan.borrows)

    def _keep_only_quota(self, wait: Wait) -> Wait | Reserve:
        """Drops any reservation, but a gang in repair keeps its quota even with no node to use."""
        if self.entry.tier is Tier.REPAIR:
            if (own := self.entry.reservation) and not own.shapes:
                return wait
            plan = self._assigner().quota_alone()
            if ClusterView(self.state, idle=True).has_quota(plan):
                return Reserve(self._open_ended(plan), wait)
        return wait._replace(keeps_reservation=False)

    def _open_ended(self, plan: Plan) -> Reservation:
        return Reservation(self.entry.key, self.entry.as_owner, ReservationKind.OPEN_ENDED, plan)

    def _reason(self, assigner: Assigner) -> Reason:
        if bookings := bookings_in_the_way(self.state, self.entry, self.now):
            return Code.SET_ASIDE.reason(reservation=bookings[0].spec)
        if owners := [each.owner for each in reservations_in_the_way(self.state, self.entry)]:
            first = min(owners, key=lambda owner: owner.order)
            return Code.RESERVED.reason(f" for {first.workload}")
        return failures.reason(assigner.failures)._replace(detail=self._overdue_pod())

    def _longest_wait(self, own: Reservation) -> str:
        last = max(own.awaits, key=lambda member: (member.ends, member.arrival))
        if last.pod.grace <= _MUCH_SOONER:
            return ""
        pod = last.pod
        return f"; pod {pod.namespace}/{pod.name} has a grace period of {pod.grace} s"

    def _overdue_pod(self) -> str:
        """Names a pod that should have gone, if the entry would fit without such pods."""
        if not (stuck := [m for m in self.state.stuck(self.now) if m.pod.ending]):
            return ""
        assigner = self._assigner()
        for member in stuck:
            assigner.view.remove_pod(member)
        nodes = plan.shapes_by_node() if (plan := assigner.run()) else ()
        if pod := next((member.pod for member in stuck if member.node in nodes), None):
            name = f"{pod.namespace}/{pod.name}"
            return f"; pod {name} is still on node {pod.node_name} after its grace period"
        return ""
