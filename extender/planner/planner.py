"""Events in, decisions out.

An event only updates the books. All deciding happens in `step`, one workload at a time, and each
step sees the books as they then are. So the caller may take events between any two steps.
"""

import heapq
import itertools

from extender.planner import roster, starts
from extender.planner.books import Books
from extender.planner.decisions import Decision, Rewrite
from extender.planner.facts import Node, Pod
from extender.planner.fleet import Room
from extender.planner.search import Plan, Search
from extender.planner.workload import Member, Request, Unfinished, Workload, WorkloadKey
from profiles.policy import Policy


class Planner:
    def __init__(self, policy: Policy) -> None:
        self.books = Books(policy)
        self._alarms: list[tuple[float, int, WorkloadKey]] = []
        self._counter = itertools.count(1)

    def set_policy(self, policy: Policy, now: float) -> None:
        books = self.books
        books.policy = policy
        for workload in books.workloads.values():
            for start in [start for start in workload.starts if not start.committing]:
                starts.withdraw(books, start, "the configuration changed")
            for member in workload.members.values():
                books.reseat(member)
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

    def put_pod(self, pod: Pod, now: float) -> None:
        books = self.books
        member = books.members.get(pod.uid)
        if member and member.pod.node and not pod.node:
            return  # The watch is behind a Binding that the planner has been told of.
        is_done_member = pod.succeeded and pod.gang and pod.record
        if (pod.ending and not pod.node) or (pod.succeeded and not is_done_member):
            self.drop_pod(pod.uid)
            return
        if member is None:
            member = books.members[pod.uid] = Member(pod, next(self._counter))
        elif member.pod == pod:
            return
        before, member.pod = member.pod, pod
        admission = pod.record or member.admission
        if slot := member.slot:
            if pod.node:
                starts.note_bound(books, slot)
            elif WorkloadKey.of(pod) != slot.start.workload.key or (
                not slot.start.committing and _as_admitted(before) != _as_admitted(pod)
            ):
                starts.lose(books, slot, f"pod {pod.name} was changed")
            elif pod.refusal and pod.refusal != before.refusal:
                starts.mark_refused(books, slot, pod.refusal, now)
        else:
            books.review(member.workload)
        self._file(member, WorkloadKey.of(pod))
        if pod.succeeded:
            books.unseat(member)
        elif pod.node:
            books.seat(member, pod.node, admission)
            self._check_slots(books.fleet.rooms[pod.node])

    def drop_pod(self, uid: str) -> None:
        if member := self.books.members.pop(uid, None):
            if member.slot:
                starts.lose(self.books, member.slot, f"pod {member.pod.name} was deleted")
            self.books.unseat(member)
            self._file(member, None)

    def note_bound(self, uid: str, node: str, now: float) -> None:
        """A Binding has been accepted. Its pod counts as bound before the watch says so."""
        member = self.books.members.get(uid)
        if member and not member.pod.node:
            self.put_pod(member.pod._replace(node=node, record=member.admission), now)

    def resume(self, now: float) -> None:
        """Call once, when the first lists are in: takes up the starts that were under way.

        Only the records of bound pods are trusted. The unbound ones are planned again, before
        anything else, so that they get back what they had.
        """
        books = self.books
        resumed = []
        for workload in books.workloads.values():
            members = workload.members.values()
            pending = {m.pod.record.start for m in members if m.waits and m.pod.record}
            begun = pending & {m.admission.start for m in members if m.admission}
            if begun:
                timeout = books.policy.gang_defaults(next(iter(members)).pod.profile).timeout
                workload.unfinished = Unfinished(min(begun), now + timeout)
            requests, _ = roster.requests_of(workload, now) if pending else ([], "")
            resumed += [each for each in requests if any(m.pod.record for m in each.members)]
        for request in sorted(resumed, key=lambda request: request.order):
            if plan := Search(books, request).run():
                self._admit(request, plan, now)

    def step(self, now: float) -> bool:
        """Does one piece of work. False when there is none until an event or `next_alarm`."""
        books = self.books
        while self._alarms and self._alarms[0][0] <= now:
            at, _, key = heapq.heappop(self._alarms)
            if (workload := books.workloads.get(key)) and workload.alarm == at:
                workload.alarm = None
                books.review(workload)
        # Reviews come first: they keep the line true to the pods.
        if books.to_review:
            workload, _ = books.to_review.popitem()
            self._review(workload, now)
        elif request := books.line.next():
            self._plan(request, now)
        else:
            return False
        return True

    def next_alarm(self) -> float | None:
        return self._alarms[0][0] if self._alarms else None

    def take_decisions(self) -> list[Decision]:
        decisions, self.books.decisions = self.books.decisions, []
        return decisions

    def _review(self, workload: Workload, now: float) -> None:
        books = self.books
        if not workload.members:
            return
        alarms = [starts.advance(books, s, now) for s in workload.starts[:] if not s.committing]
        alarms.append(starts.settle(books, workload, now))
        if workload.retry and workload.retry.at > now:
            alarms.append(workload.retry.at)
        self._set_alarm(workload, min(filter(None, alarms), default=None))

        # New before old, so that a lane outlives the change and stays blocked if it was.
        outdated = [m.request for m in workload.members.values() if m.request]
        requests, workload.reason = roster.requests_of(workload, now)
        for request in requests:
            books.line.add(request)
        for request in outdated:
            books.line.remove(request)
        if not workload.keeps_records:
            stale = (m for m in workload.members.values() if m.waits and m.pod.record)
            books.decisions += map(Rewrite, stale)

    def _plan(self, request: Request, now: float) -> None:
        search = Search(self.books, request)
        if plan := self._find(search, request.workload):
            self.books.line.remove(request)
            self._admit(request, plan, now)
            return
        when_idle = Search(self.books, request, idle=True)
        if when_idle.run():
            self.books.line.block(request, search.obstacles)
        else:
            self.books.line.block(request, f"cannot fit even when idle: {when_idle.obstacles}")

    def _find(self, search: Search, workload: Workload) -> Plan | None:
        """After a failed start, what kube-scheduler has shown is tried before the same again."""
        retry = workload.retry
        if retry is None:
            return search.run()
        for avoid in (retry.avoid, ()):
            if plan := search.run(avoid, use_offers=True) or search.run(avoid):
                if plan.option in retry.avoid:
                    retry.avoid.clear()
                    retry.rounds += 1
                return plan
        return None

    def _admit(self, request: Request, plan: Plan, now: float) -> None:
        start_id = f"{int(now * 1000):x}-{next(self._counter):x}"
        starts.admit(self.books, request.workload, plan, start_id, now)
        self._set_alarm(request.workload, request.workload.starts[-1].deadline)

    def _set_alarm(self, workload: Workload, at: float | None) -> None:
        """An earlier alarm stands: a review that finds nothing due sets the next."""
        if at is not None and (workload.alarm is None or at < workload.alarm):
            workload.alarm = at
            heapq.heappush(self._alarms, (at, next(self._counter), workload.key))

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
        self._check_slots(room)
        # A pod that was found running is charged to the flavor that its node is in.
        for uid in list(room.occupants):
            self.books.reseat(self.books.members[uid])

    def _check_slots(self, room: Room) -> None:
        """The node has changed, or a pod that the planner did not place has landed on it."""
        for uid in list(room.occupants):
            slot = self.books.members[uid].slot
            if slot and not slot.start.committing and not starts.still_fits(self.books, slot):
                starts.withdraw(self.books, slot.start, f"node {room.name} no longer has room")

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
