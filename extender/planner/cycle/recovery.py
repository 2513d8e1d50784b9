"""Takes up unfinished work after a restart, or after an error that may have harmed the state."""

from extender.planner.cache.precedence import closed_to
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PartialBind, PodInfo, QueueEntry, Workload
from extender.planner.fit import limits
from extender.planner.fit.assigner import Assigner
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import attempts, bookings, enqueue, eviction, repair
from extender.planner.lifecycle.rebuild import rebuild
from extender.planner.model.actions import Cause, SyncPod, Withdrawn
from extender.planner.model.objects import Pod, WorkloadKey
from extender.planner.slicing import at_once

_QUARANTINE = 60
"""Seconds for which a workload is left alone after its second error, doubled at each later one."""


def resume(state: ClusterState, now: float) -> None:
    """Takes up the attempts and the preemptions that the pods' records show to be under way.

    Only the records of bound pods are trusted. The unbound pods are planned again before anything
    else, so that they get back what they had.
    """
    while now >= state.calendar.due_at:
        at_once(bookings.update(state))
    resumed: list[QueueEntry] = []
    for workload in dict.fromkeys(m.workload for m in state.pods.values() if m.waits):
        resumed += _resume(state, workload, now) if workload else ()
    for entry in sorted(resumed, key=lambda entry: entry.order):
        view = ClusterView(state, closed=closed_to(state, entry, now))
        may_start = entry.can_start and not limits.exceeded(state, entry, now)
        if may_start and (plan := Assigner(entry, view).run()):
            state.unreserve(entry.reservation)
            attempts.admit(state, entry, plan, now)
    _finish_evictions(state, now)


def recover(
    old: ClusterState, culprit: WorkloadKey | str | None, now: float, *, omit: bool = False
) -> ClusterState:
    """Returns a sound state in place of one that an error may have left half changed.

    As in a restart, every attempt is planned again. `culprit` is the workload that the error came
    from, or the UID of a pod with none. With `omit` it is left out of the new state.
    """

    def recast(member: PodInfo) -> Pod | None:
        if omit and culprit in (WorkloadKey.of(member.pod), member.pod.uid):
            return None
        return member.pod._replace(record=member.admission or member.pod.record)

    new = at_once(rebuild(old, recast, now))
    new.actions[:0] = old.actions
    for attempt in dict.fromkeys(m.assumed.attempt for m in old.pods.values() if m.assumed):
        new.actions.append(Withdrawn(attempt.workload.key, attempt.pods, "Berth met an error"))
    if isinstance(culprit, WorkloadKey) and (workload := new.workloads.get(culprit)):
        if workload.faults:
            workload.quarantined_until = now + _QUARANTINE * 2 ** min(workload.faults - 1, 6)
        workload.faults += 1
        for reservation in list(workload.reservations.values()):
            new.unreserve(reservation)
    for pending in [each for each in new.pending_evictions if not _is_sound(each.claimant, now)]:
        new.pending_evictions.remove(pending)
    resume(new, now)
    new.actions += (SyncPod(uid) for uid, member in new.pods.items() if not member.runs)
    return new


def _is_sound(member: PodInfo, now: float) -> bool:
    return member.workload is not None and now >= member.workload.quarantined_until


def _resume(state: ClusterState, workload: Workload, now: float) -> list[QueueEntry]:
    members = workload.members.values()
    unbound = {m.pod.record.start for m in members if m.waits and m.pod.record}
    begun = unbound & {m.admission.start for m in members if m.admission}
    if begun and not workload.partial_bind:
        workload.partial_bind = PartialBind(min(begun), now + state.defaults(workload).timeout)
    is_quarantined = now < workload.quarantined_until
    for member in members:
        member.claim = member.pod.claim if member.waits and not is_quarantined else None
    if is_quarantined or not unbound:
        return []
    repair.review(state, workload, now)
    entries, _ = enqueue.entries_of(state, workload, now)
    return [entry for entry in entries if any(member.pod.record for member in entry.members)]


def _finish_evictions(state: ClusterState, now: float) -> None:
    """Evicts the rest of any gang that was being evicted whole, and has lost members."""
    claimants = {run: m for m in state.pods.values() if m.claim for run in m.claim.gangs}
    for workload in state.workloads.values():
        if len(workload.members) == 1 and not any(m.pod.gang for m in workload.members.values()):
            continue
        running = [member for member in workload.members.values() if member.runs]
        runs = (member.admission.run for member in running if member.admission)
        claimant = next((claimants[run] for run in runs if run in claimants), None)
        record = next((r for m in running if (r := m.pod.eviction) and r.whole), None)
        if claimant and claimant.workload and workload.is_in_repair:
            why = f"preempted by {claimant.workload.key}"
            eviction.evict(
                state, running, Cause.PREEMPTED, why, now, preemptor=claimant.workload.key
            )
        elif record and record.cause in list(Cause) and workload.is_in_repair:
            why = "the rest of its gang was evicted"
            eviction.evict(state, running, Cause(record.cause), why, now, force=True)
