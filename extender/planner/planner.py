"""Events in, decisions out.

An event only updates the books. All deciding happens in `step`, one workload at a time, and each
step sees the books as they then are. So the caller may take events between any two steps.
"""

import heapq
import logging
from functools import partial

from extender.planner.cache import quota
from extender.planner.cache.actions import Decision, Rewrite
from extender.planner.cache.nodes import Room
from extender.planner.cache.queue import Reason
from extender.planner.cache.state import Books
from extender.planner.cache.workload import Member, Request, Unfinished, Workload, WorkloadKey
from extender.planner.cycle.schedule_one import Turn
from extender.planner.fit.assigner import Search
from extender.planner.fit.minimal_set import Sliced
from extender.planner.fit.view import Outlook
from extender.planner.lifecycle import attempts, enqueue, eviction, pins
from extender.planner.model.objects import Budget, Node, Pod
from extender.planner.preemption import issue
from profiles.policy import Policy
from profiles.workloads.submission import OwnerRef

log = logging.getLogger(__name__)


class Planner:
    def __init__(self, policy: Policy) -> None:
        self.books = Books(policy)
        self._turn: tuple[Turn, Sliced[None]] | None = None
        """One that has paused."""
        self._has_new_victims = False

    def set_policy(self, policy: Policy, now: float) -> None:
        books = self.books
        for hold in list(books.holds.all):
            books.release(hold)
            books.review(hold.request.workload)
        books.policy = policy
        books.feuds.forget()
        for workload in books.workloads.values():
            for start in [start for start in workload.starts if not start.committing]:
                attempts.withdraw(books, start, "the configuration changed")
            for member in workload.members.values():
                books.reseat(member)
            workload.rests_until = 0
            if workload.broken_since is not None:
                books.review(workload)
        self._retry_all(now)

    def put_node(self, node: Node, now: float) -> None:
        room = self.books.fleet.room(node.name)
        if room.node != node:
            self._describe(room, node)
            self._retry_all(now, room)

    def drop_node(self, name: str) -> None:
        if room := self.books.fleet.rooms.get(name):
            self._describe(room, None)
            self.books.line.wake()

    def put_budget(self, budget: Budget) -> None:
        known = self.books.budgets.setdefault(budget.namespace, {})
        if known.get(budget.uid) != budget:
            known[budget.uid] = budget
            self._has_new_victims = True

    def drop_budget(self, uid: str) -> None:
        for namespace, known in list(self.books.budgets.items()):
            self._has_new_victims |= known.pop(uid, None) is not None
            if not known:
                del self.books.budgets[namespace]

    def put_pod(self, pod: Pod, now: float) -> None:
        books = self.books
        member = books.members.get(pod.uid)
        if member and member.pod.node and not pod.node:
            return  # The watch is behind a Binding that the planner has been told of.
        is_done_member = pod.succeeded and pod.gang and pod.record
        if (pod.ending and not pod.node) or (pod.succeeded and not is_done_member):
            self.drop_pod(pod.uid, now)
            return
        if member is None:
            member = books.members[pod.uid] = Member(pod, next(books.counter))
        elif member.pod == pod:
            return
        if pod.ending and member.runs and not pod.succeeded:
            _note_loss(member)
        self._list_under_owner(member, pod.suspendable)
        before, member.pod = member.pod, pod
        admission = pod.record or member.admission
        pin, member.pin = member.pin, pod.pin or (member.pin if pod.takes_pin else None)
        if slot := member.slot:
            if pod.node:
                attempts.note_bound(books, slot)
                self._has_new_victims |= not slot.start.slots
            elif WorkloadKey.of(pod) != slot.start.workload.key or (
                not slot.start.committing
                and (_as_admitted(before) != _as_admitted(pod) or pod.pin not in (None, pin))
            ):
                attempts.lose(books, slot, f"pod {pod.name} was changed")
            elif pod.refusal and pod.refusal != before.refusal:
                attempts.mark_refused(books, slot, pod.refusal, now)
        else:
            books.review(member.workload)
        self._file(member, WorkloadKey.of(pod))
        if pod.succeeded:
            books.unseat(member, now)
        elif pod.node:
            is_stranger = member.room is None
            books.seat(member, pod.node, admission)
            self._check_slots(books.fleet.rooms[pod.node], moves_holds=is_stranger)
        elif pod.pin and pod.refusal and not (member.workload or member.evicting):
            pins.replace(books, [member], now)

    def drop_pod(self, uid: str, now: float) -> None:
        if member := self.books.members.pop(uid, None):
            if member.slot:
                attempts.lose(self.books, member.slot, f"pod {member.pod.name} was deleted")
            _note_loss(member)
            self.books.unseat(member, now)
            self._list_under_owner(member, None)
            self._file(member, None)

    def note_bound(self, uid: str, node: str, now: float) -> None:
        """A Binding has been accepted. Its pod counts as bound before the watch says so."""
        member = self.books.members.get(uid)
        if member and not member.pod.node:
            self.put_pod(member.pod._replace(node=node, record=member.admission, bound_at=now), now)

    def resume(self, now: float) -> None:
        """Call once, when the first lists are in: takes up the starts that were under way.

        Only the records of bound pods are trusted. The unbound ones are planned again, before
        anything else, so that they get back what they had.
        """
        books = self.books
        resumed = []
        for workload in dict.fromkeys(m.workload for m in books.members.values() if not m.pod.node):
            if workload is None:
                continue
            members = workload.members.values()
            pending = {m.pod.record.start for m in members if m.waits and m.pod.record}
            begun = pending & {m.admission.start for m in members if m.admission}
            if begun:
                workload.unfinished = Unfinished(min(begun), now + books.defaults(workload).timeout)
            for member in members:
                member.claim = member.pod.claim if member.waits else None
            requests, _ = enqueue.requests_of(workload, now) if pending else ([], "")
            resumed += [each for each in requests if any(m.pod.record for m in each.members)]
        for request in sorted(resumed, key=lambda request: request.order):
            if request.can_start and (plan := Search(request, Outlook(books)).run()):
                attempts.admit(books, request, plan, now)
        eviction.finish_claimed(books, now)

    def step(self, now: float) -> bool:
        """Does one piece of work. False when there is none until an event or `next_alarm`."""
        books = self.books
        while books.alarms and books.alarms[0][0] <= now:
            at, _, key = heapq.heappop(books.alarms)
            if (workload := books.workloads.get(key)) and workload.alarm == at:
                workload.alarm = None
                books.review(workload)
                for request in workload.requests:
                    books.line.retry(request)
        # Reviews come first: they keep the line true to the pods.
        if books.to_review:
            self._review(books.to_review.popitem()[0], now)
            return True
        if books.doomed:
            issue.mark_victims(books)
            return True
        if self._turn is None or self._turn[0].is_void:
            turn = self._next_turn(now)
            self._turn = (turn, turn.take()) if turn else None
        if self._turn is None:
            return False
        (turn, work), self._turn = self._turn, None
        turn.now = now
        try:
            next(work)
            self._turn = turn, work
        except StopIteration:
            pass
        # A fault that one workload brings out must not stop the planning of all the others.
        except Exception:
            log.exception("planning failed", extra={"workload": str(turn.request.workload.key)})
            if turn.request.in_line:
                books.line.block(turn.request, Reason("Berth failed to plan it. Its log says why."))
        return True

    def next_alarm(self) -> float | None:
        return self.books.alarms[0][0] if self.books.alarms else None

    def take_decisions(self) -> list[Decision]:
        decisions, self.books.decisions = self.books.decisions, []
        return decisions

    def _next_turn(self, now: float) -> Turn | None:
        books, queues = self.books, self.books.policy.queues
        if self._has_new_victims:
            self._has_new_victims = False
            for request in books.line.firsts():
                if (queue := queues.get(request.queue)) and (queue.preempts_own or queue.reclaims):
                    books.line.retry(request)
        if first := books.line.next():
            return Turn(books, first, now, borrowing=False)
        first = books.line.next_borrower(partial(quota.dominant_share, books.policy, books.ledger))
        return Turn(books, first, now, borrowing=True) if first else None

    def _review(self, workload: Workload, now: float) -> None:
        books = self.books
        alarms: list[float | None] = []
        if workload.members:
            alarms += [
                attempts.advance(books, s, now) for s in workload.starts[:] if not s.committing
            ]
            alarms += (
                attempts.settle(books, workload, now),
                *eviction.review(books, workload, now),
            )
            _forget_past_losses(workload)
        if workload.retry and workload.retry.at > now:
            alarms.append(workload.retry.at)
        books.set_alarm(workload, min(filter(None, alarms), default=None))
        books.rank(workload)
        requests, workload.reason = enqueue.requests_of(workload, now)
        self._line_up(workload, requests)
        pins.review(books, workload, now)
        if any(member.waits for member in workload.members.values()):
            books.retold[workload] = None
        else:
            books.retold.pop(workload, None)
        if not workload.keeps_records:
            stale = (m for m in workload.members.values() if m.waits and m.pod.record)
            books.decisions += map(Rewrite, stale)

    def _line_up(self, workload: Workload, requests: list[Request]) -> None:
        """A request that has not changed keeps its place, and stays blocked if it was."""
        books = self.books
        before = {(r.key, r.order, r.likeness): r for r in workload.requests if r.in_line}
        workload.requests = [before.pop((r.key, r.order, r.likeness), r) for r in requests]
        for outdated in before.values():
            books.line.remove(outdated)
        for request, fresh in zip(workload.requests, requests, strict=True):
            if request is fresh:
                books.line.add(request)
        by_key = {request.key: request for request in workload.requests} if workload.holds else {}
        for key, hold in list(workload.holds.items()):
            if key in by_key and _likeness_of(hold.request) == _likeness_of(by_key[key]):
                hold.request = by_key[key]
            else:
                books.release(hold)

    def _list_under_owner(self, member: Member, owner: OwnerRef | None) -> None:
        by_owner = self.books.by_owner
        if (old := member.pod.suspendable) and member in by_owner.get(old.uid, ()):
            del by_owner[old.uid][member]
            if not by_owner[old.uid]:
                del by_owner[old.uid]
        if owner:
            by_owner.setdefault(owner.uid, {})[member] = None

    def _file(self, member: Member, key: WorkloadKey | None) -> None:
        """Makes the member one of the workload with this key."""
        books, old = self.books, member.workload
        if (old.key if old else None) == key:
            return
        if member.request:
            books.line.remove(member.request)
        if old:
            del old.members[member.pod.uid]
            books.review(old)
            if not old.members:
                del books.workloads[old.key]
                books.retrying.pop(old, None)
        member.workload = books.workloads.setdefault(key, Workload(key)) if key else None
        if member.workload:
            member.workload.members[member.pod.uid] = member
            books.review(member.workload)

    def _describe(self, room: Room, node: Node | None) -> None:
        self.books.fleet.describe(room, node)
        self._check_slots(room, moves_holds=True)
        # A pod that was found running is charged to the flavor that its node is in.
        for uid in list(room.occupants):
            self.books.reseat(self.books.members[uid])

    def _check_slots(self, room: Room, *, moves_holds: bool) -> None:
        """The node has changed, or a pod that the planner did not place has landed on it."""
        for hold in self.books.holds.on_room.get(room, ()) if moves_holds else ():
            hold.is_stale = True
            self.books.review(hold.request.workload)
            self.books.line.retry(hold.request)
        for uid in list(room.occupants):
            slot = self.books.members[uid].slot
            if slot and not slot.start.committing and not attempts.still_fits(self.books, slot):
                attempts.withdraw(self.books, slot.start, f"node {room.name} no longer has room")

    def _retry_all(self, now: float, changed: Room | None = None) -> None:
        self.books.line.wake()
        for workload in self.books.retrying:
            if retry := workload.retry:
                retry.at = min(retry.at, now)
                retry.avoid = {
                    (flavors, domain)
                    for flavors, domain in retry.avoid
                    if changed and changed.domain(tuple(dict(domain))) != domain
                }
                self.books.review(workload)


def _as_admitted(pod: Pod) -> tuple[object, ...]:
    return pod.queue, pod.gang, pod.obstacle, pod.shape.requests


def _likeness_of(request: Request) -> object:
    """What must stay the same for a hold's plan to be this request's."""
    return request.queue, request.can_start, request.priority


def _note_loss(member: Member) -> None:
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
