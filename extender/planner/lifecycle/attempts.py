"""An attempt's life: admitted, assembled at the barrier, then bound whole or withdrawn.

This is kube-scheduler's Assume, Permit and Unreserve, for all the pods of a gang at once.
"""

import math

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import (
    AssumedPod,
    Attempt,
    AttemptBackoff,
    PartialBind,
    Plan,
    QueueEntry,
    Stuck,
    Workload,
)
from extender.planner.lifecycle import eviction, phase, pins, repair
from extender.planner.model.actions import Admitted, Cause, Commit, SyncPod, Withdrawn
from extender.planner.model.assignment import Option, flavors_of
from extender.planner.model.ordering import Tier
from extender.planner.model.phases import PodPhase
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
    """Charges the entry's pods, and assumes each on its node in the plan."""
    workload, size, serial = entry.workload, entry.workload.size, state.new_id()
    start = f"{int(now * 1000):x}-{serial:x}"
    if workload.partial_bind and entry.is_core:
        start = workload.partial_bind.start
    run = next((m.admission.run for m in workload.placed() if m.admission), start)
    deadline = now + state.defaults(workload).assembly_timeout
    is_repair = entry.is_core and entry.tier is Tier.REPAIR
    attempt = Attempt(serial, start, workload, plan.option, deadline, entry.is_core, is_repair)
    workload.attempts.append(attempt)
    assignments = [assigned for assigned in plan.assignments if not assigned.member.expected]
    # A nominated node takes room in kube-scheduler's eyes. Where the planner is only guessing,
    # one member's nomination may shut another out of the only node that it can use.
    is_sure = all(a.member.pod.gang and not a.member.pod.unforeseeable for a in assignments)
    is_pinned = is_sure and pins.are_safe(state, entry, now)
    alike: dict[object, tuple[Admission, tuple[Flavor, ...]]] = {}
    for member, node, choice, inside, domain in assignments:
        assert node is not None
        pod = member.pod
        if (kind := (choice, pod.shape.charged, domain, pod.queue, pod.max_runtime)) not in alike:
            charged = tuple(
                (resource.name, flavor.name)
                for group, flavor in choice
                for resource, _ in group.measure(pod.shape.charged)
            )
            facts = start, run, round(now, 3), size, pod.max_runtime
            alike[kind] = Admission(pod.queue, charged, domain, *facts), flavors_of(choice)
        admission, flavors = alike[kind]
        member.claim, member.pin = None, node.name if is_pinned else member.pin
        assumed = AssumedPod(member, attempt, admission, flavors, inside)
        assumed.nominated = is_sure and not member.pin
        member.assumed = attempt.assumed[pod.uid] = assumed
        member.enter(PodPhase.ADMITTED)
        state.place(member, node.name, admission)
    for assumed in attempt.assumed.values():
        assumed.released = not _awaits_a_target(assumed)
        attempt.staged |= not assumed.released
        # It may be asleep in kube-scheduler, which only a change in the cluster would end.
        if assumed.member.pod.refusal and assumed.member.pod.follows is None:
            mark_refused(state, assumed, assumed.member.pod.refusal, now)
    state.actions.append(Admitted(workload.key, attempt.pods, plan.option))
    state.requeue_at(workload, deadline)
    phase.update(workload, now)
    return attempt


def arrive(state: ClusterState, assumed: AssumedPod, now: float) -> None:
    """Notes that the pod's bind call is open, for the node that it is assumed on."""
    attempt = assumed.attempt
    if not attempt.clock_runs:
        attempt.clock_runs = True
        attempt.deadline = now + state.defaults(attempt.workload).assembly_timeout
        state.last_served = assumed.admission.at, now
    attempt.at_barrier += not assumed.at_barrier
    assumed.member.enter(PodPhase.AT_BARRIER)
    assumed.stuck = None
    if attempt.staged or attempt.at_barrier == len(attempt.assumed):
        state.mark_dirty(attempt.workload)


def leave_barrier(assumed: AssumedPod) -> None:
    if assumed.member.phase is PodPhase.AT_BARRIER:
        assumed.member.enter(PodPhase.ADMITTED)
        assumed.attempt.at_barrier -= 1


def mark_refused(state: ClusterState, assumed: AssumedPod, why: str, now: float) -> None:
    name = assumed.member.pod.name
    mark_stuck(state, assumed, f"kube-scheduler has no node for pod {name}: {why}", now)


def mark_stuck(state: ClusterState, assumed: AssumedPod, why: str, now: float) -> None:
    if not (assumed.at_barrier or assumed.preempting):
        assumed.stuck = Stuck(assumed.stuck.since if assumed.stuck else now, why)
        state.mark_dirty(assumed.attempt.workload)


def advance(state: ClusterState, attempt: Attempt, now: float) -> float:
    """Commits, fails or withdraws an assembling attempt if it is time. Returns the next alarm."""
    workload, pods = attempt.workload, attempt.assumed.values()
    first = next(iter(pods))
    is_member = workload.gang and first.member.role != SUBMITTER
    if is_member and workload.missing() > len(pods) * attempt.is_core:
        withdraw(state, attempt, "the gang lost a member")
        return math.inf
    if attempt.at_barrier == len(pods):
        _commit(state, attempt, now)
        return math.inf
    if attempt.staged:
        _release_followers(state, attempt)
    stuck = min((assumed.stuck for assumed in pods if assumed.stuck), default=Stuck(math.inf, ""))
    if now >= stuck.since + STUCK_GRACE:
        fail(state, attempt, stuck.why, now)
        return math.inf
    admitted_at, served_at = state.last_served
    if not attempt.clock_runs and admitted_at <= first.admission.at:
        # kube-scheduler is still working through the pods before it, and those are finitely many.
        timeout = state.defaults(workload).assembly_timeout
        attempt.deadline = max(attempt.deadline, served_at + timeout)
    if now >= attempt.deadline:
        late = next(assumed.member.pod for assumed in pods if not assumed.at_barrier)
        why = late.refusal or f"is a kube-scheduler running with the profile {late.profile}?"
        fail(state, attempt, f"kube-scheduler did not place pod {late.name} in time: {why}", now)
        return math.inf
    return min(attempt.deadline, stuck.since + STUCK_GRACE)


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
    _leave(state, assumed, PodPhase.RUNNING)
    if not attempt.assumed:
        state.has_new_victims = True
        workload = attempt.workload
        workload.backoff, workload.stall_backoff, workload.has_preempted = None, None, False
        state.retrying.pop(workload, None)


def lose(state: ClusterState, assumed: AssumedPod, why: str) -> None:
    """Takes out of its attempt a pod that is gone, or is no longer what was admitted."""
    attempt = assumed.attempt
    if not attempt.committing:
        withdraw(state, attempt, why)
        return
    # The other Bindings are under way. A replacement has until the deadline to complete them.
    state.actions.append(Withdrawn(attempt.workload.key, (assumed.member.pod,), why))
    _leave(state, assumed, PodPhase.PENDING)
    state.unplace(assumed.member)
    if attempt.is_core:
        attempt.workload.partial_bind = PartialBind(attempt.start, attempt.deadline)


def withdraw(state: ClusterState, attempt: Attempt, reason: str) -> None:
    """Gives back the unbound pods' room and quota. They may be planned again at once."""
    state.actions.append(Withdrawn(attempt.workload.key, attempt.pods, reason))
    for assumed in list(attempt.assumed.values()):
        _leave(state, assumed, PodPhase.PENDING)
        state.unplace(assumed.member)
    if attempt.bound and attempt.is_core and not attempt.workload.partial_bind:
        attempt.workload.partial_bind = PartialBind(attempt.start, attempt.deadline)


def withdraw_if_reserved(state: ClusterState, assumed: AssumedPod, now: float) -> bool:
    """Withdraws the attempt of a pod that an advance reservation would by now keep off its node."""
    pod = assumed.member.pod
    spec = state.calendar.closed_to(pod.queue, now, pod.time_needed).by(assumed.member.node)
    if spec:
        withdraw(state, assumed.attempt, f"its node is set aside by {spec}")
    return spec is not None


def fail(state: ClusterState, attempt: Attempt, reason: str, now: float) -> None:
    """Withdraws an attempt that would fail again if it were repeated at once, and backs off."""
    workload = attempt.workload
    withdraw(state, attempt, reason)
    backoff = workload.backoff = workload.backoff or AttemptBackoff()
    backoff.failed_at, backoff.reason = now, reason
    backoff.at = now + min(FIRST_RETRY * 2 ** min(backoff.rounds, 10), LAST_RETRY)
    backoff.avoid.add(attempt.option)
    state.retrying[workload] = None
    backoff.wasted_victims |= workload.has_preempted
    if attempt.is_core:
        repair.start_timer(state, workload, now)


def abort(state: ClusterState, attempt: Attempt, why: str, now: float) -> None:
    """Ends a committed attempt whose Bindings could not all be created in time."""
    if attempt.assumed:
        fail(state, attempt, why, now)
        # Even with none known to be bound: a Binding that gave no answer may yet land.
        if attempt.is_core:
            attempt.workload.partial_bind = PartialBind(attempt.start, now)


def note_retry(workload: Workload, option: Option) -> None:
    """Begins a new round, with a longer backoff, when an option that failed is tried again."""
    if workload.backoff and option in workload.backoff.avoid:
        workload.backoff.avoid.clear()
        workload.backoff.rounds += 1


def note_change(workload: Workload) -> None:
    """Lets a workload preempt again, as what kube-scheduler refused is no longer the same."""
    if workload.backoff and workload.backoff.wasted_victims:
        workload.backoff.wasted_victims = workload.has_preempted = False


def retry_soon(state: ClusterState, workload: Workload, at: float) -> None:
    """Shortens a workload's backoff, after a change that may let its next attempt succeed."""
    if workload.backoff:
        workload.backoff.at = min(workload.backoff.at, at)
        state.mark_dirty(workload)


def settle(state: ClusterState, workload: Workload, now: float) -> float:
    """Ends a partial bind, by seeing it complete or by rolling it back. Returns its deadline."""
    if partial_bind := workload.partial_bind:
        if not workload.missing():
            workload.partial_bind = None
        elif any(attempt.committing for attempt in workload.attempts):
            return math.inf
        elif now < partial_bind.deadline:
            return partial_bind.deadline
        else:
            for attempt in list(workload.attempts):
                withdraw(state, attempt, "the gang's start was not completed in time")
            workload.partial_bind = None
            if workload.size > 1:
                workload.rolled_back |= {partial_bind.start}
    if starts := workload.rolled_back:
        bound = [m for m in workload.running() if m.admission and m.admission.start in starts]
        why = "the rest of its gang could not be bound within the gang's timeout"
        eviction.evict(state, bound, Cause.ROLLED_BACK, why, now)
    return math.inf


def _commit(state: ClusterState, attempt: Attempt, now: float) -> None:
    workload = attempt.workload
    for assumed in attempt.assumed.values():
        if not still_fits(state, assumed):
            withdraw(state, attempt, f"the node for pod {assumed.member.pod.name} has changed")
            return
        if state.calendar.bookings and withdraw_if_reserved(state, assumed, now):
            return
    attempt.committing = True
    for assumed in attempt.assumed.values():
        assumed.member.enter(PodPhase.BINDING)
    attempt.deadline = now + state.defaults(workload).timeout
    if workload.partial_bind:
        attempt.deadline = min(attempt.deadline, workload.partial_bind.deadline)
    _release_followers(state, attempt)
    state.actions.append(
        Commit(attempt.serial, attempt.pods, attempt.option, attempt.is_repair, attempt.deadline)
    )


def _release_followers(state: ClusterState, attempt: Attempt) -> None:
    """Releases the pods whose affinity targets have reached the barrier.

    kube-scheduler wakes a pod when the target of its affinity is bound, and not before. So a
    follower that was tried first would sleep until the attempt timed out.
    """
    staged = [assumed for assumed in attempt.assumed.values() if not assumed.released]
    # With every released member at the barrier, what is left follows in a circle.
    all_arrived = all(
        assumed.at_barrier for assumed in attempt.assumed.values() if assumed.released
    )
    ready = [assumed for assumed in staged if assumed.at_barrier or not _awaits_a_target(assumed)]
    for assumed in ready or (staged if all_arrived else ()):
        assumed.released = True
        state.actions.append(SyncPod(assumed.member.pod.uid))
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


def _leave(state: ClusterState, assumed: AssumedPod, into: PodPhase) -> None:
    attempt = assumed.attempt
    attempt.at_barrier -= assumed.at_barrier
    del attempt.assumed[assumed.member.pod.uid]
    assumed.member.assumed = None
    assumed.member.enter(into)
    if not attempt.assumed:
        attempt.workload.attempts.remove(attempt)
    if not (attempt.assumed and attempt.committing):
        state.mark_dirty(attempt.workload)
