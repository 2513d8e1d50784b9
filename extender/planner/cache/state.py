"""The planner's state. Room and quota change hands only here, and always together."""

import bisect
import heapq
import itertools
import math
from collections import deque
from typing import NamedTuple

from extender.planner.cache import quota
from extender.planner.cache.actions import Decision
from extender.planner.cache.nodes import Fleet
from extender.planner.cache.preemption_history import Feuds
from extender.planner.cache.queue import Line
from extender.planner.cache.reservations import Holds
from extender.planner.cache.workload import Member, Workload, WorkloadKey
from extender.planner.model.assignment import Cause, Hold
from extender.planner.model.objects import Budget
from extender.planner.model.records import Admission
from profiles.policy import GangDefaults, Policy

STUCK_MARGIN = 15
"""Seconds past its grace period after which a pod is no longer counted on to leave."""


class Doom(NamedTuple):
    lots: list[list[Member]]
    """Each is removed in one go."""
    why: str
    at: float
    claimant: Member


class Books:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.fleet = Fleet()
        self.ledger = quota.Ledger()
        self.line = Line()
        self.holds = Holds()
        self.feuds = Feuds()
        self.members: dict[str, Member] = {}
        self.workloads: dict[WorkloadKey, Workload] = {}
        self.budgets: dict[str, dict[str, Budget]] = {}
        """By namespace and UID."""
        self.by_owner: dict[str, dict[Member, None]] = {}
        """By the UID of an owner that can be suspended."""
        self.ending: list[tuple[float, int, Member]] = []
        """Those on nodes whose end is known, the soonest first."""
        self.leaving: dict[Member, None] = {}
        """Those on nodes that are deleted, or about to be."""
        self.running: dict[str, list[tuple[int, float, int, Workload]]] = {}
        """By queue: the lowest priority first, and of those the latest to start."""
        self.out_of_stock: dict[tuple[str, str], float] = {}
        """By the UID of a pod's controller and a flavor: until when to ask for no nodes of it."""
        self.unpinned: dict[str, float] = {}
        """By the UID of a Job: until when to pin none of its pods. The soonest first."""
        self.last_served = math.inf, 0.0
        """Of the start that kube-scheduler reached last: when it was admitted, and when reached."""
        self.doomed: deque[Doom] = deque()
        """Victims that are chosen and not yet marked. No one takes a turn until they all are."""
        self.to_review: dict[Workload, None] = {}
        self.reviews = 0
        """How many have been asked for. Every change to a workload asks for one."""
        self.retold: dict[Workload, None] = {}
        """Those with waiting members whose reason may be new."""
        self.retrying: dict[Workload, None] = {}
        self.alarms: list[tuple[float, int, WorkloadKey]] = []
        self.decisions: list[Decision] = []
        self.counter = itertools.count(1)

    def seat(self, member: Member, node: str, admission: Admission | None) -> None:
        """Gives a pod its room and its charges, in place of any that it had."""
        pod, room = member.pod, self.fleet.room(node)
        queue = self.policy.queues.get((admission.queue if admission else None) or pod.queue or "")
        charges: quota.Charges = ()
        if queue and member.workload:
            charges = quota.charges_of(queue, pod.shape.requests, admission, room.node)
        before = member.room
        if not before or (before, before.occupants[pod.uid], member.charges) != (
            room,
            pod.shape,
            charges,
        ):
            self._vacate(member)
            member.room, member.charges = self.fleet.room(node), charges
            self.fleet.enter(member.room, pod.uid, pod.shape)
            self.ledger.add(charges)
            if before:
                self.line.wake()
        member.admission = admission
        self.note_end(member)

    def reseat(self, member: Member) -> None:
        if member.room:
            self.seat(member, member.room.name, member.admission)

    def unseat(self, member: Member, now: float | None = None) -> None:
        """`now` is given where the pod ran there."""
        if not (room := member.room):
            return
        if member.pod.node and member.admission and not member.evicting:
            self.feuds.forget()
        self._vacate(member)
        member.admission = None
        self.note_end(member)
        self.line.wake()
        awaiting = self.holds.awaiting.pop(member, {})
        for hold in awaiting:
            hold.awaits.remove(member)
            if hold.is_ripe:
                self.review(hold.request.workload)
        for hold in self.holds.yielding:
            patience = hold.request.workload.patience
            if hold.cause is Cause.KNOWN_START:
                hold.is_stale |= hold in awaiting or room in hold.seats
            elif patience and member in patience.blockers:
                patience.blockers.remove(member)
                patience.progress_at = patience.progress_at if now is None else now

    def note_end(self, member: Member) -> None:
        """Call when anything has changed that bears on when the pod leaves its node."""
        ends = _end_of(member) if member.room else math.inf
        if ends != member.ends:
            if member.ends < math.inf:
                del self.ending[bisect.bisect_left(self.ending, (member.ends, member.arrival))]
            if ends < math.inf:
                bisect.insort(self.ending, (ends, member.arrival, member))
            member.ends = ends
        is_leaving = member.room and (member.pod.ending or member.evicting)
        if is_leaving and member not in self.leaving:
            self.leaving[member] = None
            self.line.wake()
        elif not is_leaving:
            self.leaving.pop(member, None)

    def defaults(self, workload: Workload) -> GangDefaults:
        pod = next(iter(workload.members.values())).pod
        return self.policy.gang_defaults(pod.profile, pod.gang.crew.timeout if pod.gang else None)

    def stuck(self, now: float) -> list[Member]:
        return [member for member in self.leaving if now >= member.ends + STUCK_MARGIN]

    def rank(self, workload: Workload) -> None:
        """Keeps its place among the victims true. One that was found running has none."""
        admitted = [(m, m.admission) for m in workload.members.values() if m.runs and m.admission]
        standing = None
        if admitted:
            first, admission = min(admitted, key=lambda pair: (pair[1].at, pair[0].arrival))
            priority = max(member.pod.priority for member, _ in admitted)
            standing = admission.queue or "", priority, -admission.at, -first.arrival
        if standing == workload.standing:
            return
        if workload.standing:
            others = self.running[workload.standing[0]]
            del others[bisect.bisect_left(others, workload.standing[1:])]
            if not others:
                del self.running[workload.standing[0]]
        if standing:
            bisect.insort(self.running.setdefault(standing[0], []), (*standing[1:], workload))
        workload.standing = standing

    def release(self, hold: Hold | None) -> None:
        if hold:
            self.holds.remove(hold)
            self.line.wake()

    def review(self, workload: Workload | None) -> None:
        if workload:
            self.to_review[workload] = None
            workload.review = self.reviews = self.reviews + 1

    def set_alarm(self, workload: Workload, at: float | None) -> None:
        """An earlier alarm stands: a review that finds nothing due sets the next."""
        if at is not None and at < (math.inf if workload.alarm is None else workload.alarm):
            workload.alarm = at
            heapq.heappush(self.alarms, (at, next(self.counter), workload.key))
            # A week's run-time limit would otherwise outlast its pod by a week.
            if len(self.alarms) > 2 * len(self.workloads) + 64:
                self.alarms = sorted(
                    alarm
                    for alarm in self.alarms
                    if (owner := self.workloads.get(alarm[2])) and owner.alarm == alarm[0]
                )

    def _vacate(self, member: Member) -> None:
        if member.room:
            self.fleet.leave(member.room, member.pod.uid)
        self.ledger.remove(member.charges)
        member.room, member.charges = None, ()


def _end_of(member: Member) -> float:
    pod, admission = member.pod, member.admission
    if pod.ending:
        return pod.gone_by or math.inf
    if member.evicting:
        return member.evicting + pod.grace
    since = pod.bound_at or (admission and admission.at)
    limits = list(filter(None, (admission and admission.limit, pod.active_deadline)))
    return since + min(limits) + pod.grace if since and limits else math.inf
