"""The planner's state. Room and quota change hands only here, and always together."""

import bisect
import heapq
import itertools
import math
from collections import deque
from typing import NamedTuple

from extender.planner.cache import quota
from extender.planner.cache.actions import Action
from extender.planner.cache.nodes import NodeCache
from extender.planner.cache.preemption_history import PreemptionHistory
from extender.planner.cache.queue import PendingQueue
from extender.planner.cache.reservations import ReservationIndex
from extender.planner.cache.workload import PodInfo, Workload, WorkloadKey
from extender.planner.model.assignment import Reservation, ReservationKind
from extender.planner.model.objects import DisruptionBudget
from extender.planner.model.records import Admission
from profiles.policy import GangDefaults, Policy

STUCK_MARGIN = 15
"""Seconds past its grace period after which a pod is no longer counted on to leave."""


class PendingEviction(NamedTuple):
    lots: list[list[PodInfo]]
    """Each is removed in one go."""
    why: str
    at: float
    claimant: PodInfo


class ClusterState:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.nodes = NodeCache()
        self.ledger = quota.Ledger()
        self.queue = PendingQueue()
        self.reservations = ReservationIndex()
        self.preemption_history = PreemptionHistory()
        self.pods: dict[str, PodInfo] = {}
        self.workloads: dict[WorkloadKey, Workload] = {}
        self.pdbs: dict[str, dict[str, DisruptionBudget]] = {}
        """By namespace and UID."""
        self.by_owner: dict[str, dict[PodInfo, None]] = {}
        """By the UID of an owner that can be suspended."""
        self.ending: list[tuple[float, int, PodInfo]] = []
        """Those on nodes whose end is known, the soonest first."""
        self.leaving: dict[PodInfo, None] = {}
        """Those on nodes that are deleted, or about to be."""
        self.running: dict[str, list[tuple[int, float, int, Workload]]] = {}
        """By queue: the lowest priority first, and of those the latest to start."""
        self.out_of_stock: dict[tuple[str, str], float] = {}
        """By the UID of a pod's controller and a flavor: until when to ask for no nodes of it."""
        self.unpinned: dict[str, float] = {}
        """By the UID of a Job: until when to pin none of its pods. The soonest first."""
        self.last_served = math.inf, 0.0
        """Of the start that kube-scheduler reached last: when it was admitted, and when reached."""
        self.pending_evictions: deque[PendingEviction] = deque()
        """Victims that are chosen and not yet marked. No one takes a turn until they all are."""
        self.dirty: dict[Workload, None] = {}
        self.reviews = 0
        """How many have been asked for. Every change to a workload asks for one."""
        self.retold: dict[Workload, None] = {}
        """Those with waiting members whose reason may be new."""
        self.retrying: dict[Workload, None] = {}
        self.alarms: list[tuple[float, int, WorkloadKey]] = []
        self.actions: list[Action] = []
        self.counter = itertools.count(1)

    def place(self, member: PodInfo, node_name: str, admission: Admission | None) -> None:
        """Gives a pod its room and its charges, in place of any that it had."""
        pod, node = member.pod, self.nodes.get_or_add(node_name)
        queue = self.policy.queues.get((admission.queue if admission else None) or pod.queue or "")
        charges: quota.Usage = ()
        if queue and member.workload:
            charges = quota.charges_of(queue, pod.shape.requests, admission, node.spec)
        before = member.node
        if not before or (before, before.pods[pod.uid], member.charges) != (
            node,
            pod.shape,
            charges,
        ):
            self._vacate(member)
            member.node, member.charges = self.nodes.get_or_add(node_name), charges
            self.nodes.enter(member.node, pod.uid, pod.shape)
            self.ledger.add(charges)
            if before:
                self.queue.wake()
        member.admission = admission
        self.note_end(member)

    def recharge(self, member: PodInfo) -> None:
        if member.node:
            self.place(member, member.node.name, member.admission)

    def unplace(self, member: PodInfo, now: float | None = None) -> None:
        """`now` is given where the pod ran there."""
        if not (node := member.node):
            return
        if member.pod.node_name and member.admission and not member.evicting:
            self.preemption_history.forget()
        self._vacate(member)
        member.admission = None
        self.note_end(member)
        self.queue.wake()
        awaiting = self.reservations.awaiting.pop(member, {})
        for reservation in awaiting:
            reservation.awaits.remove(member)
            if reservation.is_ripe:
                self.mark_dirty(reservation.entry.workload)
        for reservation in self.reservations.yielding:
            stall_backoff = reservation.entry.workload.stall_backoff
            if reservation.cause is ReservationKind.KNOWN_START:
                reservation.is_stale |= reservation in awaiting or node in reservation.shapes
            elif stall_backoff and member in stall_backoff.blockers:
                stall_backoff.blockers.remove(member)
                stall_backoff.progress_at = stall_backoff.progress_at if now is None else now

    def note_end(self, member: PodInfo) -> None:
        """Call when anything has changed that bears on when the pod leaves its node."""
        ends = _end_of(member) if member.node else math.inf
        if ends != member.ends:
            if member.ends < math.inf:
                del self.ending[bisect.bisect_left(self.ending, (member.ends, member.arrival))]
            if ends < math.inf:
                bisect.insort(self.ending, (ends, member.arrival, member))
            member.ends = ends
        is_leaving = member.node and (member.pod.ending or member.evicting)
        if is_leaving and member not in self.leaving:
            self.leaving[member] = None
            self.queue.wake()
        elif not is_leaving:
            self.leaving.pop(member, None)

    def defaults(self, workload: Workload) -> GangDefaults:
        pod = next(iter(workload.members.values())).pod
        return self.policy.gang_defaults(pod.profile, pod.gang.spec.timeout if pod.gang else None)

    def stuck(self, now: float) -> list[PodInfo]:
        return [member for member in self.leaving if now >= member.ends + STUCK_MARGIN]

    def update_victim_order(self, workload: Workload) -> None:
        """Keeps its place among the victims true. One that was found running has none."""
        admitted = [(m, m.admission) for m in workload.members.values() if m.runs and m.admission]
        victim_order = None
        if admitted:
            first, admission = min(admitted, key=lambda pair: (pair[1].at, pair[0].arrival))
            priority = max(member.pod.priority for member, _ in admitted)
            victim_order = admission.queue or "", priority, -admission.at, -first.arrival
        if victim_order == workload.victim_order:
            return
        if workload.victim_order:
            others = self.running[workload.victim_order[0]]
            del others[bisect.bisect_left(others, workload.victim_order[1:])]
            if not others:
                del self.running[workload.victim_order[0]]
        if victim_order:
            bisect.insort(
                self.running.setdefault(victim_order[0], []), (*victim_order[1:], workload)
            )
        workload.victim_order = victim_order

    def unreserve(self, reservation: Reservation | None) -> None:
        if reservation:
            self.reservations.remove(reservation)
            self.queue.wake()

    def mark_dirty(self, workload: Workload | None) -> None:
        if workload:
            self.dirty[workload] = None
            workload.review = self.reviews = self.reviews + 1

    def requeue_at(self, workload: Workload, at: float | None) -> None:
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

    def _vacate(self, member: PodInfo) -> None:
        if member.node:
            self.nodes.leave(member.node, member.pod.uid)
        self.ledger.remove(member.charges)
        member.node, member.charges = None, ()


def _end_of(member: PodInfo) -> float:
    pod, admission = member.pod, member.admission
    if pod.ending:
        return pod.gone_by or math.inf
    if member.evicting:
        return member.evicting + pod.grace
    since = pod.bound_at or (admission and admission.at)
    limits = list(filter(None, (admission and admission.limit, pod.active_deadline)))
    return since + min(limits) + pod.grace if since and limits else math.inf
