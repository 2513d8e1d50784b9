"""Events in, decisions out.

An event only updates the books. All deciding happens in `step`, one workload at a time, and each
step sees the books as they then are. So the caller may take events between any two steps.
"""

import heapq
import logging
from functools import partial

from extender.planner.cache import quota
from extender.planner.cache.actions import Action, SyncPod
from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.queue import Reason
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PartialBind, PodInfo, QueueEntry, Workload, WorkloadKey
from extender.planner.cycle.schedule_one import Cycle
from extender.planner.fit.assigner import Assigner
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import attempts, enqueue, eviction, pins
from extender.planner.model.objects import DisruptionBudget, Node, Pod
from extender.planner.preemption import issue
from extender.planner.slicing import Sliced
from profiles.policy import Policy
from profiles.workloads.submission import OwnerRef

log = logging.getLogger(__name__)


class Planner:
    def __init__(self, policy: Policy) -> None:
        self.state = ClusterState(policy)
        self._cycle: tuple[Cycle, Sliced[None]] | None = None
        """One that has paused."""
        self._has_new_victims = False

    def set_policy(self, policy: Policy, now: float) -> None:
        state = self.state
        for reservation in list(state.reservations.all):
            state.unreserve(reservation)
            state.mark_dirty(reservation.entry.workload)
        state.policy = policy
        state.preemption_history.forget()
        for workload in state.workloads.values():
            for attempt in [attempt for attempt in workload.attempts if not attempt.committing]:
                attempts.withdraw(state, attempt, "the configuration changed")
            for member in workload.members.values():
                state.recharge(member)
            workload.rests_until = 0
            if workload.broken_since is not None:
                state.mark_dirty(workload)
        self._retry_all(now)

    def put_node(self, spec: Node, now: float) -> None:
        node = self.state.nodes.get_or_add(spec.name)
        if node.spec != spec:
            self._describe(node, spec)
            self._retry_all(now, node)

    def drop_node(self, name: str) -> None:
        if node := self.state.nodes.by_name.get(name):
            self._describe(node, None)
            self.state.queue.wake()

    def put_pdb(self, pdb: DisruptionBudget) -> None:
        known = self.state.pdbs.setdefault(pdb.namespace, {})
        if known.get(pdb.uid) != pdb:
            known[pdb.uid] = pdb
            self._has_new_victims = True

    def drop_pdb(self, uid: str) -> None:
        for namespace, known in list(self.state.pdbs.items()):
            self._has_new_victims |= known.pop(uid, None) is not None
            if not known:
                del self.state.pdbs[namespace]

    def put_pod(self, pod: Pod, now: float) -> None:
        state = self.state
        member = state.pods.get(pod.uid)
        if member and member.pod.node_name and not pod.node_name:
            return  # The watch is behind a Binding that the planner has been told of.
        is_done_member = pod.succeeded and pod.gang and pod.record
        if (pod.ending and not pod.node_name) or (pod.succeeded and not is_done_member):
            self.drop_pod(pod.uid, now)
            return
        if member is None:
            member = state.pods[pod.uid] = PodInfo(pod, next(state.counter))
        elif member.pod == pod:
            return
        if pod.ending and member.runs and not pod.succeeded:
            _note_loss(member)
        self._list_under_owner(member, pod.suspendable)
        before, member.pod = member.pod, pod
        admission = pod.record or member.admission
        pin, member.pin = member.pin, pod.pin or (member.pin if pod.takes_pin else None)
        if assumed := member.assumed:
            if pod.node_name:
                attempts.note_bound(state, assumed)
                self._has_new_victims |= not assumed.attempt.assumed
            elif WorkloadKey.of(pod) != assumed.attempt.workload.key or (
                not assumed.attempt.committing
                and (_as_admitted(before) != _as_admitted(pod) or pod.pin not in (None, pin))
            ):
                attempts.lose(state, assumed, f"pod {pod.name} was changed")
            elif pod.refusal and pod.refusal != before.refusal:
                attempts.mark_refused(state, assumed, pod.refusal, now)
        else:
            state.mark_dirty(member.workload)
        self._file(member, WorkloadKey.of(pod))
        if pod.succeeded:
            state.unplace(member, now)
        elif pod.node_name:
            is_stranger = member.node is None
            state.place(member, pod.node_name, admission)
            self._check_slots(state.nodes.by_name[pod.node_name], moves_reservations=is_stranger)
        elif pod.pin and pod.refusal and not (member.workload or member.evicting):
            pins.replace(state, [member], now)

    def drop_pod(self, uid: str, now: float) -> None:
        if member := self.state.pods.pop(uid, None):
            if member.assumed:
                attempts.lose(self.state, member.assumed, f"pod {member.pod.name} was deleted")
            _note_loss(member)
            self.state.unplace(member, now)
            self._list_under_owner(member, None)
            self._file(member, None)

    def note_bound(self, uid: str, node_name: str, now: float) -> None:
        """A Binding has been accepted. Its pod counts as bound before the watch says so."""
        member = self.state.pods.get(uid)
        if member and not member.pod.node_name:
            self.put_pod(
                member.pod._replace(node_name=node_name, record=member.admission, bound_at=now), now
            )

    def resume(self, now: float) -> None:
        """Call once, when the first lists are in: takes up the starts that were under way.

        Only the records of bound pods are trusted. The unbound ones are planned again, before
        anything else, so that they get back what they had.
        """
        state = self.state
        resumed = []
        for workload in dict.fromkeys(
            m.workload for m in state.pods.values() if not m.pod.node_name
        ):
            if workload is None:
                continue
            members = workload.members.values()
            pending = {m.pod.record.start for m in members if m.waits and m.pod.record}
            begun = pending & {m.admission.start for m in members if m.admission}
            if begun:
                workload.partial_bind = PartialBind(
                    min(begun), now + state.defaults(workload).timeout
                )
            for member in members:
                member.claim = member.pod.claim if member.waits else None
            entries, _ = enqueue.entries_of(workload, now) if pending else ([], "")
            resumed += [each for each in entries if any(m.pod.record for m in each.members)]
        for entry in sorted(resumed, key=lambda entry: entry.order):
            if entry.can_start and (plan := Assigner(entry, ClusterView(state)).run()):
                attempts.admit(state, entry, plan, now)
        eviction.finish_claimed(state, now)

    def step(self, now: float) -> bool:
        """Does one piece of work. False when there is none until an event or `next_alarm`."""
        state = self.state
        while state.alarms and state.alarms[0][0] <= now:
            at, _, key = heapq.heappop(state.alarms)
            if (workload := state.workloads.get(key)) and workload.alarm == at:
                workload.alarm = None
                state.mark_dirty(workload)
                for entry in workload.entries:
                    state.queue.retry(entry)
        # Reviews come first: they keep the line true to the pods.
        if state.dirty:
            self._review(state.dirty.popitem()[0], now)
            return True
        if state.pending_evictions:
            issue.mark_victims(state)
            return True
        if self._cycle is None or self._cycle[0].is_void:
            cycle = self._next_cycle(now)
            self._cycle = (cycle, cycle.take()) if cycle else None
        if self._cycle is None:
            return False
        (cycle, work), self._cycle = self._cycle, None
        cycle.now = now
        try:
            next(work)
            self._cycle = cycle, work
        except StopIteration:
            pass
        # A fault that one workload brings out must not stop the planning of all the others.
        except Exception:
            log.exception("planning failed", extra={"workload": str(cycle.entry.workload.key)})
            if cycle.entry.is_queued:
                state.queue.block(cycle.entry, Reason("Berth failed to plan it. Its log says why."))
        return True

    def next_alarm(self) -> float | None:
        return self.state.alarms[0][0] if self.state.alarms else None

    def take_actions(self) -> list[Action]:
        actions, self.state.actions = self.state.actions, []
        return actions

    def _next_cycle(self, now: float) -> Cycle | None:
        state, queues = self.state, self.state.policy.queues
        if self._has_new_victims:
            self._has_new_victims = False
            for entry in state.queue.firsts():
                if (queue := queues.get(entry.queue)) and (queue.preempts_own or queue.reclaims):
                    state.queue.retry(entry)
        if first := state.queue.next():
            return Cycle(state, first, now, borrowing=False)
        first = state.queue.next_borrower(partial(quota.dominant_share, state.policy, state.ledger))
        return Cycle(state, first, now, borrowing=True) if first else None

    def _review(self, workload: Workload, now: float) -> None:
        state = self.state
        alarms: list[float | None] = []
        if workload.members:
            alarms += [
                attempts.advance(state, s, now) for s in workload.attempts[:] if not s.committing
            ]
            alarms += (
                attempts.settle(state, workload, now),
                *eviction.review(state, workload, now),
            )
            _forget_past_losses(workload)
        if workload.backoff and workload.backoff.at > now:
            alarms.append(workload.backoff.at)
        state.requeue_at(workload, min(filter(None, alarms), default=None))
        state.update_victim_order(workload)
        entries, workload.reason = enqueue.entries_of(workload, now)
        self._line_up(workload, entries)
        pins.review(state, workload, now)
        if any(member.waits for member in workload.members.values()):
            state.retold[workload] = None
        else:
            state.retold.pop(workload, None)
        if not workload.keeps_records:
            stale = (m for m in workload.members.values() if m.waits and m.pod.record)
            state.actions += map(SyncPod, stale)

    def _line_up(self, workload: Workload, entries: list[QueueEntry]) -> None:
        """A request that has not changed keeps its place, and stays blocked if it was."""
        state = self.state
        before = {(r.key, r.order, r.equivalence_key): r for r in workload.entries if r.is_queued}
        workload.entries = [before.pop((r.key, r.order, r.equivalence_key), r) for r in entries]
        for outdated in before.values():
            state.queue.remove(outdated)
        for entry, fresh in zip(workload.entries, entries, strict=True):
            if entry is fresh:
                state.queue.add(entry)
        by_key = {entry.key: entry for entry in workload.entries} if workload.reservations else {}
        for key, reservation in list(workload.reservations.items()):
            if key in by_key and _likeness_of(reservation.entry) == _likeness_of(by_key[key]):
                reservation.entry = by_key[key]
            else:
                state.unreserve(reservation)

    def _list_under_owner(self, member: PodInfo, owner: OwnerRef | None) -> None:
        by_owner = self.state.by_owner
        if (old := member.pod.suspendable) and member in by_owner.get(old.uid, ()):
            del by_owner[old.uid][member]
            if not by_owner[old.uid]:
                del by_owner[old.uid]
        if owner:
            by_owner.setdefault(owner.uid, {})[member] = None

    def _file(self, member: PodInfo, key: WorkloadKey | None) -> None:
        """Makes the member one of the workload with this key."""
        state, old = self.state, member.workload
        if (old.key if old else None) == key:
            return
        if member.entry:
            state.queue.remove(member.entry)
        if old:
            del old.members[member.pod.uid]
            state.mark_dirty(old)
            if not old.members:
                del state.workloads[old.key]
                state.retrying.pop(old, None)
        member.workload = state.workloads.setdefault(key, Workload(key)) if key else None
        if member.workload:
            member.workload.members[member.pod.uid] = member
            state.mark_dirty(member.workload)

    def _describe(self, node: NodeInfo, spec: Node | None) -> None:
        self.state.nodes.describe(node, spec)
        self._check_slots(node, moves_reservations=True)
        # A pod that was found running is charged to the flavor that its node is in.
        for uid in list(node.pods):
            self.state.recharge(self.state.pods[uid])

    def _check_slots(self, node: NodeInfo, *, moves_reservations: bool) -> None:
        """The node has changed, or a pod that the planner did not place has landed on it."""
        for reservation in (
            self.state.reservations.on_node.get(node, ()) if moves_reservations else ()
        ):
            reservation.is_stale = True
            self.state.mark_dirty(reservation.entry.workload)
            self.state.queue.retry(reservation.entry)
        for uid in list(node.pods):
            assumed = self.state.pods[uid].assumed
            if (
                assumed
                and not assumed.attempt.committing
                and not attempts.still_fits(self.state, assumed)
            ):
                attempts.withdraw(
                    self.state, assumed.attempt, f"node {node.name} no longer has room"
                )

    def _retry_all(self, now: float, changed: NodeInfo | None = None) -> None:
        self.state.queue.wake()
        for workload in self.state.retrying:
            if backoff := workload.backoff:
                backoff.at = min(backoff.at, now)
                backoff.avoid = {
                    (flavors, domain)
                    for flavors, domain in backoff.avoid
                    if changed and changed.domain(tuple(dict(domain))) != domain
                }
                self.state.mark_dirty(workload)


def _as_admitted(pod: Pod) -> tuple[object, ...]:
    return pod.queue, pod.gang, pod.obstacle, pod.shape.requests


def _likeness_of(entry: QueueEntry) -> object:
    """What must stay the same for a hold's plan to be this request's."""
    return entry.queue, entry.can_start, entry.priority


def _note_loss(member: PodInfo) -> None:
    """Call before a member leaves its gang."""
    workload, pod = member.workload, member.pod
    if workload is None or pod.gang is None or pod.gang.is_submitter:
        return
    if member.runs and member.admission:
        workload.lost.append(enqueue.stand_in(workload, pod, f"lost-{pod.uid}"))
    elif pod.succeeded and pod.record:
        runs = {other.admission.run for other in workload.running() if other.admission}
        workload.finished += pod.record.run in runs


def _forget_past_losses(workload: Workload) -> None:
    if workload.lost and not enqueue.is_in_repair(workload):
        workload.lost = []
    if (workload.finished or workload.had_submitter) and not workload.placed():
        workload.finished, workload.had_submitter = 0, False
