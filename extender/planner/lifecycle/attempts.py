"""The life of a start: admitted, assembled in bind calls, then bound whole or withdrawn."""

from extender.planner.cache.actions import Admitted, Commit, Rewrite, Withdrawn
from extender.planner.cache.state import Books
from extender.planner.cache.workload import Rank, Request, Retry, Slot, Start, Unfinished, Workload
from extender.planner.lifecycle import eviction, pins
from extender.planner.model.assignment import Plan, flavors_of
from extender.planner.model.records import Admission
from profiles import selectors
from profiles.policy import Flavor
from profiles.workloads.kinds.adapter import SUBMITTER

STUCK_GRACE = 2.0
"""Seconds before a refusal counts. kube-scheduler may be an event behind the planner."""
FIRST_RETRY = 2.0
"""Seconds. Failed members come back through filter after one, and can then be woken together."""
LAST_RETRY = 32.0


def admit(books: Books, request: Request, plan: Plan, now: float) -> Start:
    workload, size = request.workload, request.workload.size
    start_id = f"{int(now * 1000):x}-{next(books.counter):x}"
    if workload.unfinished and request.is_core:
        start_id = workload.unfinished.start
    run = next((m.admission.run for m in workload.placed() if m.admission), start_id)
    deadline = now + books.defaults(workload).hold
    is_repair = request.is_core and request.rank is Rank.KEPT
    start = Start(start_id, workload, plan.option, deadline, request.is_core, is_repair)
    workload.starts.append(start)
    seats = [seat for seat in plan.seats if not seat.member.expected]
    # A hint takes room in kube-scheduler's eyes. Where the planner is only guessing, one
    # member's hint may shut another out of the only node that it can use.
    hinted = all(seat.member.pod.gang and not seat.member.pod.unforeseeable for seat in seats)
    pinned = hinted and pins.suit(books, request, now)
    alike: dict[object, tuple[Admission, tuple[Flavor, ...]]] = {}
    for member, room, choice, inside, domain in seats:
        assert room is not None
        pod = member.pod
        if (kind := (choice, pod.shape.requests, domain, pod.queue, pod.max_runtime)) not in alike:
            charged = tuple(
                (meter.name, flavor.name)
                for group, flavor in choice
                for meter, _ in group.measure(pod.shape.requests)
            )
            facts = start_id, run, round(now, 3), size, pod.max_runtime
            alike[kind] = Admission(pod.queue, charged, domain, *facts), flavors_of(choice)
        admission, flavors = alike[kind]
        member.claim = member.told = None
        member.pin = room.name if pinned else member.pin
        slot = Slot(member, start, admission, flavors, inside, steered=hinted and not member.pin)
        member.slot = start.slots[pod.uid] = slot
        books.seat(member, room.name, admission)
    for slot in start.slots.values():
        slot.released = not _awaits_a_target(slot)
        start.staged |= not slot.released
        # It may be asleep in kube-scheduler, which only a change in the cluster would end.
        if slot.member.pod.refusal and slot.member.pod.follows is None:
            mark_refused(books, slot, slot.member.pod.refusal, now)
    books.decisions.append(Admitted(start))
    books.set_alarm(workload, deadline)
    return start


def hold(books: Books, slot: Slot, now: float) -> None:
    start = slot.start
    if not start.clock_runs:
        start.clock_runs, start.deadline = True, now + books.defaults(start.workload).hold
        books.last_served = slot.admission.at, now
    start.held += not slot.held
    slot.held, slot.stuck = True, None
    if start.staged or start.held == len(start.slots):
        books.review(start.workload)


def drop_hold(slot: Slot) -> None:
    if slot.held and not slot.start.committing:
        slot.held = False
        slot.start.held -= 1


def mark_refused(books: Books, slot: Slot, why: str, now: float) -> None:
    mark_stuck(
        books, slot, f"kube-scheduler has no node for pod {slot.member.pod.name}: {why}", now
    )


def mark_stuck(books: Books, slot: Slot, why: str, now: float) -> None:
    if not (slot.held or slot.preempting):
        slot.stuck = (slot.stuck[0] if slot.stuck else now, why)
        books.review(slot.start.workload)


def advance(books: Books, start: Start, now: float) -> float | None:
    """Moves an assembling start on if it can. Returns when to look at it again."""
    workload, slots = start.workload, start.slots.values()
    is_submitter = next(iter(slots)).member.role == SUBMITTER
    if workload.gang and not is_submitter and workload.missing() > len(slots) * start.is_core:
        withdraw(books, start, "the gang lost a member")
        return None
    if start.held == len(slots):
        _commit(books, start, now)
        return None
    if start.staged:
        _release_followers(books, start)
    stuck = min((slot.stuck for slot in slots if slot.stuck), default=None)
    if stuck and now >= stuck[0] + STUCK_GRACE:
        fail(books, start, stuck[1], now)
        return None
    admitted_at, served_at = books.last_served
    if not start.clock_runs and admitted_at <= next(iter(slots)).admission.at:
        # kube-scheduler is still working through the pods before it, and those are finitely many.
        start.deadline = max(start.deadline, served_at + books.defaults(workload).hold)
    if now >= start.deadline:
        late = next(slot.member.pod for slot in slots if not slot.held)
        why = late.refusal or f"is a kube-scheduler running with the profile {late.profile}?"
        fail(books, start, f"kube-scheduler did not place pod {late.name} in time: {why}", now)
        return None
    return min(start.deadline, stuck[0] + STUCK_GRACE) if stuck else start.deadline


def still_fits(books: Books, slot: Slot) -> bool:
    member = slot.member
    pod, room, domain = member.pod, member.room, slot.admission.domain
    return (
        room is not None
        and room in books.fleet.pool(pod.shape.needs, slot.flavors).members
        and room.domain(tuple(dict(domain))) == domain
        and room.fits(pod.shape, without=(pod.uid,))
    )


def note_bound(books: Books, slot: Slot) -> None:
    start = slot.start
    start.bound += 1
    _leave(books, slot)
    if not start.slots:
        workload = start.workload
        workload.retry = workload.patience = workload.preempted_for = None
        books.retrying.pop(workload, None)


def lose(books: Books, slot: Slot, why: str) -> None:
    """A member is gone, or is no longer what was admitted."""
    start = slot.start
    if not start.committing:
        withdraw(books, start, why)
        return
    # The other Bindings are under way. A replacement has until the deadline to complete them.
    _leave(books, slot)
    books.unseat(slot.member)
    if start.is_core:
        start.workload.unfinished = Unfinished(start.id, start.deadline)
    books.decisions.append(Withdrawn(start, [slot.member], why))


def withdraw(books: Books, start: Start, reason: str) -> None:
    """Gives back the unbound members' room and quota. They may be planned again at once."""
    members = [slot.member for slot in start.slots.values()]
    for slot in list(start.slots.values()):
        _leave(books, slot)
        books.unseat(slot.member)
    if start.bound and start.is_core and not start.workload.unfinished:
        start.workload.unfinished = Unfinished(start.id, start.deadline)
    books.decisions.append(Withdrawn(start, members, reason))


def fail(books: Books, start: Start, reason: str, now: float) -> None:
    """Withdraws a start that would fail again if it were repeated at once."""
    workload = start.workload
    withdraw(books, start, reason)
    retry = workload.retry = workload.retry or Retry()
    retry.failed_at, retry.reason = now, reason
    retry.at = now + min(FIRST_RETRY * 2 ** min(retry.rounds, 10), LAST_RETRY)
    retry.avoid.add(start.option)
    books.retrying[workload] = None
    if workload.preempted_for:
        retry.preempted_for.add(workload.preempted_for)
    if start.is_core:
        workload.broken_since = workload.broken_since or now


def abort(books: Books, start: Start, why: str, now: float) -> None:
    """The commit ran out of time."""
    if start.slots:
        fail(books, start, why, now)
        # Even with none known to be bound: a Binding that gave no answer may yet land.
        if start.is_core:
            start.workload.unfinished = Unfinished(start.id, now)


def settle(books: Books, workload: Workload, now: float) -> float | None:
    """Ends a half-done start, by seeing it complete or by undoing it. Returns its deadline."""
    if unfinished := workload.unfinished:
        if not workload.missing():
            workload.unfinished = None
        elif any(start.committing for start in workload.starts):
            return None
        elif now < unfinished.deadline:
            return unfinished.deadline
        else:
            for start in list(workload.starts):
                withdraw(books, start, "the gang's start was not completed in time")
            workload.unfinished = None
            if workload.size > 1:
                workload.undone |= {unfinished.start}
    running = workload.running() if workload.undone else ()
    if undone := [m for m in running if m.admission and m.admission.start in workload.undone]:
        why = "the rest of its gang could not be bound within the gang's timeout"
        eviction.remove(books, undone, eviction.UNDONE, why, now)
    return None


def _commit(books: Books, start: Start, now: float) -> None:
    workload = start.workload
    for slot in start.slots.values():
        if not still_fits(books, slot):
            withdraw(books, start, f"the node for pod {slot.member.pod.name} has changed")
            return
    start.committing = True
    start.deadline = now + books.defaults(workload).timeout
    if workload.unfinished:
        start.deadline = min(start.deadline, workload.unfinished.deadline)
    _release_followers(books, start)
    books.decisions.append(Commit(start))


def _release_followers(books: Books, start: Start) -> None:
    """kube-scheduler does not wake a pod when the target of its affinity is held, only when that
    is bound. So a follower that was tried first would sleep through the whole hold."""
    staged = [slot for slot in start.slots.values() if not slot.released]
    # With every released member held, what is left follows in a circle.
    all_held = all(slot.held for slot in start.slots.values() if slot.released)
    ready = [slot for slot in staged if slot.held or not _awaits_a_target(slot)]
    for slot in ready or (staged if all_held else ()):
        slot.released = True
        books.decisions.append(Rewrite(slot.member))
    start.staged = any(not slot.released for slot in staged)


def _awaits_a_target(slot: Slot) -> bool:
    pod = slot.member.pod
    # The first of several pods that select each other may go anywhere.
    if pod.follows is None or selectors.matches(pod.follows, pod.labels):
        return False
    placed = slot.start.workload.placed()
    targets = [other for other in placed if selectors.matches(pod.follows, other.pod.labels)]
    return bool(targets) and all(other.slot and not other.slot.held for other in targets)


def _leave(books: Books, slot: Slot) -> None:
    start = slot.start
    start.held -= slot.held
    del start.slots[slot.member.pod.uid]
    slot.member.slot = None
    if not start.slots:
        start.workload.starts.remove(start)
    if not (start.slots and start.committing):
        books.review(start.workload)
