"""The life of a start: admitted, assembled in bind calls, then bound whole or withdrawn."""

from extender.planner.cache.actions import Admitted, Commit, SyncPod, Withdrawn
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import (
    AssumedPod,
    Attempt,
    AttemptBackoff,
    PartialBind,
    QueueEntry,
    Tier,
    Workload,
)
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


def admit(state: ClusterState, entry: QueueEntry, plan: Plan, now: float) -> Attempt:
    workload, size = entry.workload, entry.workload.size
    attempt_id = f"{int(now * 1000):x}-{next(state.counter):x}"
    if workload.partial_bind and entry.is_core:
        attempt_id = workload.partial_bind.start
    run = next((m.admission.run for m in workload.placed() if m.admission), attempt_id)
    deadline = now + state.defaults(workload).assembly_timeout
    is_repair = entry.is_core and entry.tier is Tier.REPAIR
    attempt = Attempt(attempt_id, workload, plan.option, deadline, entry.is_core, is_repair)
    workload.attempts.append(attempt)
    assignments = [assigned for assigned in plan.assignments if not assigned.member.expected]
    # A hint takes room in kube-scheduler's eyes. Where the planner is only guessing, one
    # member's hint may shut another out of the only node that it can use.
    hinted = all(
        assigned.member.pod.gang and not assigned.member.pod.unforeseeable
        for assigned in assignments
    )
    pinned = hinted and pins.suit(state, entry, now)
    alike: dict[object, tuple[Admission, tuple[Flavor, ...]]] = {}
    for member, node, choice, inside, domain in assignments:
        assert node is not None
        pod = member.pod
        if (kind := (choice, pod.shape.requests, domain, pod.queue, pod.max_runtime)) not in alike:
            charged = tuple(
                (meter.name, flavor.name)
                for group, flavor in choice
                for meter, _ in group.measure(pod.shape.requests)
            )
            facts = attempt_id, run, round(now, 3), size, pod.max_runtime
            alike[kind] = Admission(pod.queue, charged, domain, *facts), flavors_of(choice)
        admission, flavors = alike[kind]
        member.claim = member.told = None
        member.pin = node.name if pinned else member.pin
        assumed = AssumedPod(
            member, attempt, admission, flavors, inside, nominated=hinted and not member.pin
        )
        member.assumed = attempt.assumed[pod.uid] = assumed
        state.place(member, node.name, admission)
    for assumed in attempt.assumed.values():
        assumed.released = not _awaits_a_target(assumed)
        attempt.staged |= not assumed.released
        # It may be asleep in kube-scheduler, which only a change in the cluster would end.
        if assumed.member.pod.refusal and assumed.member.pod.follows is None:
            mark_refused(state, assumed, assumed.member.pod.refusal, now)
    state.actions.append(Admitted(attempt))
    state.requeue_at(workload, deadline)
    return attempt


def arrive(state: ClusterState, assumed: AssumedPod, now: float) -> None:
    attempt = assumed.attempt
    if not attempt.clock_runs:
        attempt.clock_runs, attempt.deadline = (
            True,
            now + state.defaults(attempt.workload).assembly_timeout,
        )
        state.last_served = assumed.admission.at, now
    attempt.at_barrier += not assumed.at_barrier
    assumed.at_barrier, assumed.stuck = True, None
    if attempt.staged or attempt.at_barrier == len(attempt.assumed):
        state.mark_dirty(attempt.workload)


def leave_barrier(assumed: AssumedPod) -> None:
    if assumed.at_barrier and not assumed.attempt.committing:
        assumed.at_barrier = False
        assumed.attempt.at_barrier -= 1


def mark_refused(state: ClusterState, assumed: AssumedPod, why: str, now: float) -> None:
    mark_stuck(
        state, assumed, f"kube-scheduler has no node for pod {assumed.member.pod.name}: {why}", now
    )


def mark_stuck(state: ClusterState, assumed: AssumedPod, why: str, now: float) -> None:
    if not (assumed.at_barrier or assumed.preempting):
        assumed.stuck = (assumed.stuck[0] if assumed.stuck else now, why)
        state.mark_dirty(assumed.attempt.workload)


def advance(state: ClusterState, attempt: Attempt, now: float) -> float | None:
    """Moves an assembling start on if it can. Returns when to look at it again."""
    workload, slots = attempt.workload, attempt.assumed.values()
    is_submitter = next(iter(slots)).member.role == SUBMITTER
    if workload.gang and not is_submitter and workload.missing() > len(slots) * attempt.is_core:
        withdraw(state, attempt, "the gang lost a member")
        return None
    if attempt.at_barrier == len(slots):
        _commit(state, attempt, now)
        return None
    if attempt.staged:
        _release_followers(state, attempt)
    stuck = min((assumed.stuck for assumed in slots if assumed.stuck), default=None)
    if stuck and now >= stuck[0] + STUCK_GRACE:
        fail(state, attempt, stuck[1], now)
        return None
    admitted_at, served_at = state.last_served
    if not attempt.clock_runs and admitted_at <= next(iter(slots)).admission.at:
        # kube-scheduler is still working through the pods before it, and those are finitely many.
        attempt.deadline = max(
            attempt.deadline, served_at + state.defaults(workload).assembly_timeout
        )
    if now >= attempt.deadline:
        late = next(assumed.member.pod for assumed in slots if not assumed.at_barrier)
        why = late.refusal or f"is a kube-scheduler running with the profile {late.profile}?"
        fail(state, attempt, f"kube-scheduler did not place pod {late.name} in time: {why}", now)
        return None
    return min(attempt.deadline, stuck[0] + STUCK_GRACE) if stuck else attempt.deadline


def still_fits(state: ClusterState, assumed: AssumedPod) -> bool:
    member = assumed.member
    pod, node, domain = member.pod, member.node, assumed.admission.domain
    return (
        node is not None
        and node in state.nodes.eligible(pod.shape.needs, assumed.flavors).node_set
        and node.domain(tuple(dict(domain))) == domain
        and node.fits(pod.shape, without=(pod.uid,))
    )


def note_bound(state: ClusterState, assumed: AssumedPod) -> None:
    attempt = assumed.attempt
    attempt.bound += 1
    _leave(state, assumed)
    if not attempt.assumed:
        workload = attempt.workload
        workload.backoff = workload.stall_backoff = workload.preempted_for = None
        state.retrying.pop(workload, None)


def lose(state: ClusterState, assumed: AssumedPod, why: str) -> None:
    """A member is gone, or is no longer what was admitted."""
    attempt = assumed.attempt
    if not attempt.committing:
        withdraw(state, attempt, why)
        return
    # The other Bindings are under way. A replacement has until the deadline to complete them.
    _leave(state, assumed)
    state.unplace(assumed.member)
    if attempt.is_core:
        attempt.workload.partial_bind = PartialBind(attempt.id, attempt.deadline)
    state.actions.append(Withdrawn(attempt, [assumed.member], why))


def withdraw(state: ClusterState, attempt: Attempt, reason: str) -> None:
    """Gives back the unbound members' room and quota. They may be planned again at once."""
    members = [assumed.member for assumed in attempt.assumed.values()]
    for assumed in list(attempt.assumed.values()):
        _leave(state, assumed)
        state.unplace(assumed.member)
    if attempt.bound and attempt.is_core and not attempt.workload.partial_bind:
        attempt.workload.partial_bind = PartialBind(attempt.id, attempt.deadline)
    state.actions.append(Withdrawn(attempt, members, reason))


def fail(state: ClusterState, attempt: Attempt, reason: str, now: float) -> None:
    """Withdraws a start that would fail again if it were repeated at once."""
    workload = attempt.workload
    withdraw(state, attempt, reason)
    backoff = workload.backoff = workload.backoff or AttemptBackoff()
    backoff.failed_at, backoff.reason = now, reason
    backoff.at = now + min(FIRST_RETRY * 2 ** min(backoff.rounds, 10), LAST_RETRY)
    backoff.avoid.add(attempt.option)
    state.retrying[workload] = None
    if workload.preempted_for:
        backoff.preempted_for.add(workload.preempted_for)
    if attempt.is_core:
        workload.broken_since = workload.broken_since or now


def abort(state: ClusterState, attempt: Attempt, why: str, now: float) -> None:
    """The commit ran out of time."""
    if attempt.assumed:
        fail(state, attempt, why, now)
        # Even with none known to be bound: a Binding that gave no answer may yet land.
        if attempt.is_core:
            attempt.workload.partial_bind = PartialBind(attempt.id, now)


def settle(state: ClusterState, workload: Workload, now: float) -> float | None:
    """Ends a half-done start, by seeing it complete or by undoing it. Returns its deadline."""
    if partial_bind := workload.partial_bind:
        if not workload.missing():
            workload.partial_bind = None
        elif any(attempt.committing for attempt in workload.attempts):
            return None
        elif now < partial_bind.deadline:
            return partial_bind.deadline
        else:
            for attempt in list(workload.attempts):
                withdraw(state, attempt, "the gang's start was not completed in time")
            workload.partial_bind = None
            if workload.size > 1:
                workload.rolled_back |= {partial_bind.start}
    running = workload.running() if workload.rolled_back else ()
    if rolled_back := [
        m for m in running if m.admission and m.admission.start in workload.rolled_back
    ]:
        why = "the rest of its gang could not be bound within the gang's timeout"
        eviction.remove(state, rolled_back, eviction.UNDONE, why, now)
    return None


def _commit(state: ClusterState, attempt: Attempt, now: float) -> None:
    workload = attempt.workload
    for assumed in attempt.assumed.values():
        if not still_fits(state, assumed):
            withdraw(state, attempt, f"the node for pod {assumed.member.pod.name} has changed")
            return
    attempt.committing = True
    attempt.deadline = now + state.defaults(workload).timeout
    if workload.partial_bind:
        attempt.deadline = min(attempt.deadline, workload.partial_bind.deadline)
    _release_followers(state, attempt)
    state.actions.append(Commit(attempt))


def _release_followers(state: ClusterState, attempt: Attempt) -> None:
    """kube-scheduler does not wake a pod when the target of its affinity is held, only when that
    is bound. So a follower that was tried first would sleep through the whole hold."""
    staged = [assumed for assumed in attempt.assumed.values() if not assumed.released]
    # With every released member held, what is left follows in a circle.
    all_arrived = all(
        assumed.at_barrier for assumed in attempt.assumed.values() if assumed.released
    )
    ready = [assumed for assumed in staged if assumed.at_barrier or not _awaits_a_target(assumed)]
    for assumed in ready or (staged if all_arrived else ()):
        assumed.released = True
        state.actions.append(SyncPod(assumed.member))
    attempt.staged = any(not assumed.released for assumed in staged)


def _awaits_a_target(assumed: AssumedPod) -> bool:
    pod = assumed.member.pod
    # The first of several pods that select each other may go anywhere.
    if pod.follows is None or selectors.matches(pod.follows, pod.labels):
        return False
    placed = assumed.attempt.workload.placed()
    targets = [other for other in placed if selectors.matches(pod.follows, other.pod.labels)]
    return bool(targets) and all(
        other.assumed and not other.assumed.at_barrier for other in targets
    )


def _leave(state: ClusterState, assumed: AssumedPod) -> None:
    attempt = assumed.attempt
    attempt.at_barrier -= assumed.at_barrier
    del attempt.assumed[assumed.member.pod.uid]
    assumed.member.assumed = None
    if not attempt.assumed:
        attempt.workload.attempts.remove(attempt)
    if not (attempt.assumed and attempt.committing):
        state.mark_dirty(attempt.workload)
