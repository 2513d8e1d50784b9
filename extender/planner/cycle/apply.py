"""Validates a cycle's decision, and applies it to the state."""

import math

from extender.planner.cache.precedence import place_of, respected_by
from extender.planner.cache.shares import SortKey
from extender.planner.cache.state import STUCK_MARGIN
from extender.planner.cache.workload import Plan, Reservation, ReservationKind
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
from extender.planner.cycle.schedule_one import Cycle
from extender.planner.fit.minimal_set import Targets
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import attempts, live_changes, pins, repair
from extender.planner.model.actions import Cause, Notice
from extender.planner.preemption import issue
from extender.planner.preemption.borrowers import NOT_READY, setting
from extender.planner.slicing import Sliced
from profiles.policy import NO_QUEUE


def apply(cycle: Cycle, decision: Decision) -> Sliced[None]:
    """Carries the decision out, unless events during a pause have outdated it.

    An outdated decision changes nothing, which leaves the entry due for another cycle.
    """
    state, entry = cycle.state, cycle.entry
    valid = (yield from _validate(cycle, decision)) if cycle.is_stale else decision
    match None if cycle.is_void else valid:
        case Admit(plan):
            _admit(cycle, plan)
        case Preempt(targets, search):
            _reserve_exclusively(
                cycle, issue.issue(state, entry, targets, search.allowed, cycle.now)
            )
        case ScaleUp(plan):
            attempts.note_retry(entry.workload, plan.option)
            _reserve_exclusively(cycle, scale_up.request(state, entry, plan, cycle.now))
        case Reserve(reservation, wait):
            _reserve(cycle, reservation)
            _wait(cycle, wait)
        case Wait() as wait:
            _wait(cycle, wait)
        case GiveUp(reservation, claims):
            _give_up(cycle, reservation, claims=claims)
        case Replace(Cause.UNPINNED):
            pins.replace(state, pins.pinned(entry), cycle.now)
        case Replace():
            scale_up.replace(state, entry, cycle.now)


def _validate(cycle: Cycle, decision: Decision) -> Sliced[Decision | None]:
    """Checks what a search found before a pause. The other decisions follow no pause, or wait."""
    match decision:
        case Preempt(targets, search):
            found = yield from search.confirm(targets)
            if found and found.plan.borrows <= cycle.reach and _outranks(cycle, found):
                return Preempt(found, search)
        case Reserve(reservation):
            if ClusterView(cycle.state).is_eligible(reservation.plan):
                return decision
        case _:
            return decision
    return None


def _outranks(cycle: Cycle, targets: Targets) -> bool:
    """Returns False if a victim's priority has been raised too far since it was chosen."""
    queue = cycle.state.policy.queues.get(cycle.entry.queue, NO_QUEUE)
    policies = {group.policy for group in targets.groups} - {"", NOT_READY}
    bounded = {policy for policy in policies if setting(queue, policy) == "lower_priority"}
    theirs = [m.pod.priority for g in targets.groups if g.policy in bounded for m in g.members]
    return max(theirs, default=-math.inf) < cycle.entry.priority


def _admit(cycle: Cycle, plan: Plan) -> None:
    state, entry = cycle.state, cycle.entry
    state.queue.remove(entry)
    state.unreserve(entry.reservation)
    attempts.note_retry(entry.workload, plan.option)
    attempt = attempts.admit(state, entry, plan, cycle.now)
    members = [assumed.member for assumed in attempt.assumed.values()]
    ends = max(member.ends for member in members)
    for other in _overlapping(cycle, plan):
        if other.kind is ReservationKind.KNOWN_START and ends <= other.starts_at:
            for member in members:
                state.reservations.await_too(other, member)
        else:
            _outdate_if_passed(cycle, other)
    if len(members) < len(entry.members):
        state.mark_dirty(entry.workload)


def _reserve(cycle: Cycle, new: Reservation) -> None:
    """Puts a reservation in force, and has those that it went ahead of planned around it."""
    old = cycle.entry.reservation
    backfill.reserve(cycle.state, cycle.entry, new, cycle.now)
    if old is None or old.effect != new.effect:
        for other in _overlapping(cycle, new.plan):
            # Only in one strict order, or two reservations could outdate each other for ever.
            if _place(cycle, new) < _place(cycle, other):
                _outdate_if_passed(cycle, other)


def _place(cycle: Cycle, reservation: Reservation) -> tuple[int, SortKey]:
    height = reservation.plan.borrows
    return height, place_of(cycle.state, reservation.owner, height)


def _reserve_exclusively(cycle: Cycle, reservation: Reservation) -> None:
    state, entry = cycle.state, cycle.entry
    state.reserve(reservation)
    for other in _overlapping(cycle, reservation.plan):
        _outdate_if_passed(cycle, other)
    # It is queued again in a new equivalence class, so that it does not block its old one.
    state.queue.remove(entry)
    state.mark_dirty(entry.workload)


def _overlapping(cycle: Cycle, plan: Plan) -> list[Reservation]:
    index = cycle.state.reservations
    found = index.overlapping(plan, cycle.state.tree) if index.yielding else ()
    return [reservation for reservation in index.yielding if reservation in found]


def _outdate_if_passed(cycle: Cycle, other: Reservation) -> None:
    """Has a reservation planned again if the entry went ahead of it."""
    if not (other.is_stale or respected_by(cycle.entry, cycle.state, height=cycle.height)(other)):
        cycle.state.mark_stale(other)


def _wait(cycle: Cycle, wait: Wait) -> None:
    state, entry, workload, now = cycle.state, cycle.entry, cycle.entry.workload, cycle.now
    if not wait.keeps_reservation:
        state.unreserve(entry.reservation)
    if wait.rest:
        workload.rests_until = now + wait.rest
    state.queue.block(entry, wait.reason, cycle.case, wait.limit)
    state.requeue_at(workload, wait.retry_at)
    if wait.reason:
        ends_at = entry.reservation.ends_at if entry.reservation else math.inf
        state.requeue_at(workload, ends_at if ends_at > now else math.inf)
        if entry.is_core and entry.can_start and workload.lost:
            repair.start_timer(state, workload, now)


def _give_up(cycle: Cycle, reservation: Reservation | None, *, claims: bool) -> None:
    state, entry = cycle.state, cycle.entry
    if reservation and reservation.is_exclusive:
        _report_stuck(cycle, reservation)
    elif reservation and not claims:
        backfill.note_stall(state, entry, reservation, cycle.now)
    state.unreserve(reservation)
    for member in entry.members if claims else ():
        live_changes.drop_claim(state, member)
    state.mark_dirty(entry.workload)


def _report_stuck(cycle: Cycle, reservation: Reservation) -> None:
    for member in sorted(reservation.awaits, key=lambda member: member.arrival):
        if cycle.now >= member.ends + STUCK_MARGIN:
            why = f"pod {member.pod.namespace}/{member.pod.name} is still on its node"
            text = f"{why} after its grace period, so {reservation.owner.workload} is planned again"
            pods = member.pod, cycle.entry.members[0].pod
            cycle.state.actions += (Notice(pod, "StuckTerminating", text) for pod in pods)
