"""Requeues the running work of a queue that is draining, and of nodes that are reserved."""

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.lifecycle import eviction
from extender.planner.model.actions import Cause
from profiles.policy import NO_QUEUE
from profiles.refusal import quote
from profiles.workloads.kinds import batch


def review(state: ClusterState, workload: Workload, now: float) -> None:
    if not (state.policy.has_draining_queues or state.calendar.bookings):
        return
    if not (
        found := next(filter(None, (_why(state, m, now) for m in workload.members.values())), None)
    ):
        return
    going = [member for member in workload.members.values() if _why(state, member, now)]
    owner = going[0].pod.suspendable
    # An owner's pods go together, so that it is suspended, and keeps its age, if all of them go.
    kin = [member for member in state.by_owner[owner.uid] if member.runs] if owner else []
    if workload.shortfall(without=set(going)):
        going = [member for member in workload.members.values() if member.runs]
        going += kin if owner and owner.kind != batch.JOB.name else ()
    going += (m for m in kin if not m.pod.gang and _why(state, m, now))
    eviction.evict(state, list(dict.fromkeys(going)), *found, now, force=True)


def _why(state: ClusterState, member: PodInfo, now: float) -> tuple[Cause, str] | None:
    """Returns why a pod must go. One that was found running has no admission, and stays."""
    if not (member.runs and member.admission):
        return None
    if state.policy.queues.get(member.queue or "", NO_QUEUE).state == "draining":
        return Cause.DRAINED, f"queue {quote(member.queue)} is draining"
    for booking in state.calendar.closed_now(member.queue, now).bookings:
        if member.node in booking.nodes and not booking.is_stale:
            return Cause.RESERVED, f"its node is set aside by {booking.spec}"
    return None
