"""Acts on a workload that is paused, given another priority or moved to another queue.

The queue's order follows by itself. What is left is to call off what the change no longer warrants.
Victims whose eviction has not begun then run on.
"""

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, ReservationKind, Workload
from extender.planner.lifecycle import attempts, enqueue
from extender.planner.model.actions import SyncPod
from extender.planner.model.objects import Pod


def note(state: ClusterState, member: PodInfo, pod: Pod) -> None:
    """Acts on a pod's new queue or priority. Call it while the member still has the old pod."""
    before, workload = member.pod, member.workload
    if workload is None or (pod.queue, pod.priority) == (before.queue, before.priority):
        return
    workload.rests_until = 0
    # An entry reads its queue from its pods, so it must leave that queue's line before they change.
    if member.entry and pod.queue != before.queue:
        state.queue.remove(member.entry)
    is_moved = pod.queue != before.queue and before.queue in state.policy.queues
    if member.waits and (is_moved or pod.priority < before.priority):
        _call_off_preemption(state, workload)
    elif pod.priority < before.priority:
        state.has_new_victims = True
    elif pod.priority > before.priority and member.eviction and not member.eviction.is_due:
        for claimant, evictions in state.parked.items():
            if claimant.workload and member.eviction in evictions:
                _call_off_preemption(state, claimant.workload)


def review(state: ClusterState, workload: Workload) -> None:
    """Takes back the claims and the admission of a workload that is paused."""
    if enqueue.paused_member(workload):
        for member in workload.members.values():
            drop_claim(state, member)
        for attempt in [each for each in workload.attempts if each.is_core and not each.committing]:
            attempts.withdraw(state, attempt, "it was paused")
    for member in workload.members.values():
        if member.claim and member.pod.is_paused:
            drop_claim(state, member)


def drop_claim(state: ClusterState, member: PodInfo) -> None:
    if member.claim:
        member.claim = None
        state.actions.append(SyncPod(member.pod.uid))


def _call_off_preemption(state: ClusterState, workload: Workload) -> None:
    for member in workload.members.values():
        if member.claim and not member.claim.scaling:
            drop_claim(state, member)
    for reservation in list(workload.reservations.values()):
        if reservation.kind is ReservationKind.PREEMPTION:
            state.unreserve(reservation)
    state.mark_dirty(workload)
