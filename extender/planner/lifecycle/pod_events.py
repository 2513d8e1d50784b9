"""Brings the state in line with a pod that has appeared, changed or gone."""

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.lifecycle import attempts, clearing, live_changes, node_events, pins, repair
from extender.planner.model.actions import Cancelled
from extender.planner.model.objects import Pod, WorkloadKey
from extender.planner.model.phases import PodPhase
from profiles.workloads.submission import OwnerRef


def put(state: ClusterState, pod: Pod, now: float) -> None:
    member = state.pods.get(pod.uid)
    if member and member.pod.node_name and not pod.node_name:
        return  # The watch is behind a Binding that the planner has been told of.
    # A gang counts a member that succeeded as present, for the rest of its run.
    # But one that exits cleanly because it was deleted is lost, and has not finished its work.
    had_succeeded = member and member.phase is PodPhase.SUCCEEDED
    is_counted = pod.node_name and pod.gang and pod.record and (had_succeeded or not pod.ending)
    if (pod.ending and not pod.node_name) or (pod.succeeded and not is_counted):
        drop(state, pod.uid, now)
        return
    if member is None:
        member = state.pods[pod.uid] = PodInfo(pod, state.new_id())
    elif member.pod == pod:
        return
    if pod.ending and member.runs and not pod.succeeded:
        repair.note_loss(member)
    _list_under_owners(state, member, pod)
    live_changes.note(state, member, pod)
    before, member.pod = member.pod, pod
    admission, key = pod.record or member.admission, WorkloadKey.of(pod)
    if not (assumed := member.assumed):
        state.mark_dirty(member.workload)
    elif pod.node_name:
        attempts.note_bound(state, assumed)
    elif key != assumed.attempt.workload.key or (
        not assumed.attempt.committing
        and (_as_admitted(before) != _as_admitted(pod) or pod.pin not in (None, member.pin))
    ):
        attempts.lose(state, assumed, f"pod {pod.name} was changed")
    elif pod.refusal and pod.refusal != before.refusal:
        attempts.mark_refused(state, assumed, pod.refusal, now)
    if before.shape != pod.shape and member.workload and not pod.node_name:
        attempts.note_change(member.workload)
    _follow_status(member)
    _join(state, member, key)
    pins.follow(state, member, now)
    if pod.succeeded:
        state.unplace(member, now)
        member.eviction = None
    elif pod.node_name:
        is_unplanned = member.node is None
        state.place(member, pod.node_name, admission)
        node_events.recheck(state, state.nodes.by_name[pod.node_name], is_unplanned=is_unplanned)
        if state.calendar.bookings:
            clearing.clear_passthrough(state, member, now)


def drop(state: ClusterState, uid: str, now: float) -> None:
    if member := state.pods.get(uid):
        if member.assumed:
            attempts.lose(state, member.assumed, f"pod {member.pod.name} was deleted")
        if member.waits:
            state.actions.append(Cancelled(member.pod, now))
        repair.note_loss(member)
        state.unplace(member, now)
        _list_under_owners(state, member, None)
        _join(state, member, None)
        del state.pods[uid]


def _follow_status(member: PodInfo) -> None:
    """Moves a bound pod to the phase that its status shows, through any that the watch skipped."""
    pod = member.pod
    is_revived = member.phase is PodPhase.SUCCEEDED and not pod.succeeded
    if is_revived or (member.phase is PodPhase.PENDING and pod.node_name):
        member.enter(PodPhase.RUNNING)
    if pod.succeeded or (pod.ending and member.phase is not PodPhase.OVERDUE):
        member.enter(PodPhase.SUCCEEDED if pod.succeeded else PodPhase.TERMINATING)


def _join(state: ClusterState, member: PodInfo, key: WorkloadKey | None) -> None:
    """Makes the pod a member of the workload with this key, and of no other."""
    old = member.workload
    if (old.key if old else None) == key:
        return
    if member.entry:
        state.queue.remove(member.entry)
    if old:
        member.claim = None
        del old.members[member.pod.uid]
        state.mark_dirty(old)
        if not old.members:
            for reservation in list(old.reservations.values()):
                state.unreserve(reservation)
            del state.workloads[old.key]
            state.retrying.pop(old, None)
            state.unready.pop(old, None)
    member.workload = key and (state.workloads.get(key) or Workload(key))
    if member.workload:
        state.workloads[member.workload.key] = member.workload
        member.workload.members[member.pod.uid] = member
        state.mark_dirty(member.workload)


def _list_under_owners(state: ClusterState, member: PodInfo, new: Pod | None) -> None:
    old = member.pod
    _relist(state.by_owner, member, old.suspendable, new.suspendable if new else None)
    if old.parent and old.parent.kind == "Pod":
        _relist(state.by_parent, member, old.parent, None)
    if (parent := (new or old).parent) and parent.kind == "Pod":
        owner = state.pods.get(parent.uid)
        if new:
            _relist(state.by_parent, member, None, parent)
        state.mark_dirty(owner.workload if owner else None)


def _relist(
    index: dict[str, dict[PodInfo, None]],
    member: PodInfo,
    old: OwnerRef | None,
    new: OwnerRef | None,
) -> None:
    if old and member in index.get(old.uid, ()):
        del index[old.uid][member]
        if not index[old.uid]:
            del index[old.uid]
    if new:
        index.setdefault(new.uid, {})[member] = None


def _as_admitted(pod: Pod) -> tuple[object, ...]:
    return pod.queue, pod.user, pod.gang, pod.obstacle, pod.shape.requests, pod.shape.charged
