"""Reconciles one workload: runs its timers, then updates its phase and its queue entries."""

import math

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import QueueEntry, Workload
from extender.planner.lifecycle import (
    attempts,
    clearing,
    drivers,
    enqueue,
    eviction,
    live_changes,
    phase,
    pins,
    readiness,
    repair,
    resource_quotas,
)
from extender.planner.model.actions import SyncPod
from extender.planner.model.reasons import Code


def reconcile(state: ClusterState, workload: Workload, now: float) -> None:
    if now < workload.quarantined_until:
        workload.reason = Code.PLANNING_FAILED.reason()
        state.requeue_at(workload, workload.quarantined_until)
        state.new_reasons[workload.key] = None
        return
    if workload.members:
        live_changes.review(state, workload)
        state.requeue_at(workload, clearing.review(state, workload, now))
        state.requeue_at(workload, _run_timers(state, workload, now))
        phase.update(workload, now)
    state.update_victim_order(workload)
    entries, workload.reason = enqueue.entries_of(state, workload, now)
    _requeue(state, workload, entries)
    resource_quotas.review(state, workload, now)
    pins.review(state, workload, now)
    if waiting := [member for member in workload.members.values() if member.waits]:
        state.new_reasons[workload.key] = None
        if not workload.keeps_records:
            state.actions += (SyncPod(m.pod.uid) for m in waiting if m.pod.record)
    elif workload.members or workload.key not in state.workloads:
        state.new_reasons.pop(workload.key, None)


def _run_timers(state: ClusterState, workload: Workload, now: float) -> float:
    """Does whatever is due, and returns when the next thing will be."""
    assembling = [attempt for attempt in workload.attempts if not attempt.committing]
    return min(
        *(attempts.advance(state, attempt, now) for attempt in assembling),
        attempts.settle(state, workload, now),
        eviction.review(state, workload, now),
        repair.review(state, workload, now),
        drivers.review(state, workload, now),
        readiness.review(state, workload, now),
        readiness.pause_ends(state, workload, now),
        workload.backoff.at if workload.backoff and now < workload.backoff.at else math.inf,
    )


def _requeue(state: ClusterState, workload: Workload, entries: list[QueueEntry]) -> None:
    """Swaps in new entries. One that has not changed keeps its place, and stays blocked."""
    before = {(e.key, e.order, e.equivalence_key): e for e in workload.entries if e.is_queued}
    workload.entries = [before.pop((e.key, e.order, e.equivalence_key), e) for e in entries]
    for outdated in before.values():
        state.queue.remove(outdated)
    for entry, fresh in zip(workload.entries, entries, strict=True):
        if entry is fresh:
            state.queue.add(entry)
    by_key = {entry.key: entry for entry in workload.entries} if workload.reservations else {}
    for reservation in list(workload.reservations.values()):
        heir, owner = by_key.get(reservation.id), reservation.owner
        was = owner.queue, owner.user, owner.order.priority
        if heir and (heir.queue, heir.user, heir.priority) == was:
            reservation.owner = heir.as_owner
        else:
            state.unreserve(reservation)
