"""All of the planner's state. Room and quota change hands only here, and always together."""

import bisect
import heapq
import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.planner.cache.calendar import Calendar
from extender.planner.cache.charges import Usage, charges_of, choice_of, covers
from extender.planner.cache.cohort_tree import CohortTree
from extender.planner.cache.nodes import NodeCache
from extender.planner.cache.preemption_history import PreemptionHistory
from extender.planner.cache.queue import PendingQueue
from extender.planner.cache.quota import Ledger
from extender.planner.cache.reservations import ReservationIndex
from extender.planner.cache.shares import Shares
from extender.planner.cache.use import Counted, Use, ends_at
from extender.planner.cache.workload import (
    Eviction,
    PodInfo,
    Reservation,
    ReservationKind,
    Workload,
)
from extender.planner.model import ordering
from extender.planner.model.actions import Action, Cause, Metered
from extender.planner.model.objects import DisruptionBudget, Node, ResourceQuota, WorkloadKey
from extender.planner.model.phases import PodPhase
from extender.planner.model.reasons import Reason
from extender.planner.model.records import Admission
from profiles.policy import NO_QUEUE, GangDefaults, Policy, QuotaKey

STUCK_MARGIN = 15
"""Seconds past its grace period after which a pod is not counted on to leave, nor charged."""


_ROUNDING = 2
"""Seconds by which a pod's end may move as its time of binding is rounded."""


class PendingEviction(NamedTuple):
    """Victims that are chosen and not yet marked, as marking thousands takes several steps."""

    groups: list[list[PodInfo]]
    why: str
    at: float
    claimant: PodInfo
    cause: Cause
    max_grace: int
    force: bool
    policy: str


class Stop(NamedTuple):
    """How often a gang has been stopped at its ready timeout, and the pause after the last time."""

    times: int
    until: float
    reason: Reason


@dataclass(slots=True, eq=False)
class ClusterState:
    """The planner's cache of the cluster, with its queue, its timers and its pending actions."""

    policy: Policy
    now: float = 0
    """The time of the latest event or step."""
    tree: CohortTree = field(init=False)

    nodes: NodeCache = field(default_factory=NodeCache)
    pods: dict[str, PodInfo] = field(default_factory=dict)
    workloads: dict[WorkloadKey, Workload] = field(default_factory=dict)
    pdbs: dict[str, dict[str, DisruptionBudget]] = field(default_factory=dict)
    resource_quotas: dict[str, dict[str, ResourceQuota]] = field(default_factory=dict)
    """Both by namespace and UID."""

    calendar: Calendar = field(default_factory=Calendar)

    # Indexes of the records above.
    ledger: Ledger = field(init=False)
    use: Use = field(init=False)
    shares: Shares = field(init=False)
    queue: PendingQueue = field(init=False)
    reservations: ReservationIndex = field(default_factory=ReservationIndex)
    by_owner: dict[str, dict[PodInfo, None]] = field(default_factory=dict)
    """Pods by the UID of an owner that can be suspended."""
    by_parent: dict[str, dict[PodInfo, None]] = field(default_factory=dict)
    """Pods by the UID of a pod that owns them."""
    repelling: dict[PodInfo, None] = field(default_factory=dict)
    """The pods on nodes that have required anti-affinity."""
    incomplete: dict[str, dict[Workload, None]] = field(default_factory=dict)
    """By namespace, the gangs that do not run and lack some of their pods."""
    unready: dict[Workload, None] = field(default_factory=dict)
    """The gangs past their ready timeout, which any work that needs their room may stop."""
    ending: list[tuple[float, int, PodInfo]] = field(default_factory=list)
    """The pods on nodes whose end is known, the soonest first."""
    leaving: dict[PodInfo, Usage] = field(default_factory=dict)
    leaving_usage: Counter[QuotaKey] = field(default_factory=Counter)
    """The pods on nodes that are terminating or being evicted, and the sum of their charges."""
    running: dict[str, list[tuple[ordering.VictimOrder, Workload]]] = field(default_factory=dict)
    """The workloads that can be preempted, by queue and in victim order."""

    # What past decisions leave behind.
    preemption_history: PreemptionHistory = field(default_factory=PreemptionHistory)
    out_of_stock: dict[tuple[str, str], float] = field(default_factory=dict)
    """By the UID of a pod's controller and a flavor: until when to ask for no nodes of it."""
    unpinned: dict[str, float] = field(default_factory=dict)
    """By the UID of a Job: until when to pin none of its pods. The soonest first."""
    stops: dict[WorkloadKey, Stop] = field(default_factory=dict)
    """The gangs that were stopped at their ready timeout. It outlasts their pods."""
    last_served: tuple[float, float] = math.inf, 0.0
    """When the attempt that kube-scheduler reached last was admitted, and when it was reached."""

    # Work to do.
    dirty: dict[Workload, None] = field(default_factory=dict)
    reranked: dict[tuple[str, str | None], None] = field(default_factory=dict)
    """The queues, each with a user or none, whose place in the fair order may have changed."""
    alarms: list[tuple[float, int, WorkloadKey]] = field(default_factory=list)
    pending_evictions: deque[PendingEviction] = field(default_factory=deque)
    parked: dict[PodInfo, list[Eviction]] = field(default_factory=dict)
    """Evictions, by the preemptor's pod whose claim must be stored before they begin."""
    new_reasons: dict[WorkloadKey, None] = field(default_factory=dict)
    """The workloads with waiting pods whose reason may have changed."""
    retrying: dict[Workload, None] = field(default_factory=dict)
    """The workloads with a failed attempt behind them."""
    has_new_victims: bool = False
    actions: list[Action] = field(default_factory=list)

    generation: int = 0
    """It grows with every change to a workload or to a PodDisruptionBudget."""
    last_id: int = 0

    def __post_init__(self) -> None:
        self.tree = CohortTree(self.policy)
        self.ledger, self.use = Ledger(self.tree), Use(self.policy, self.tree)
        self.shares = Shares(self.policy, self.tree, self.ledger, self.use)
        self.queue = PendingQueue(self.policy, self.tree, self.shares)

    def set_policy(self, policy: Policy) -> None:
        self.policy, self.tree = policy, CohortTree(policy)
        self.ledger.set_tree(self.tree)
        self.use.set_policy(policy, self.tree, self.now)
        self.shares = Shares(policy, self.tree, self.ledger, self.use)
        self.queue.set_policy(policy, self.tree, self.shares)
        for name in self.tree.queues:
            self.rerank(name)

    def new_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def place(self, member: PodInfo, node_name: str, admission: Admission | None) -> None:
        """Gives a pod its room and its charges, in place of any that it had."""
        pod, node = member.pod, self.nodes.get_or_add(node_name)
        member.queue, charges = self._account(member, admission, node.spec)
        before, is_recharged = member.node, member.charges != charges
        if before is not node or node.pods[pod.uid] != pod.shape or is_recharged:
            self._vacate(member)
            member.node, member.charges = self.nodes.get_or_add(node_name), charges
            self.nodes.enter(member.node, pod.uid, pod.shape)
            self.ledger.add(charges)
            if before:
                self.queue.wake()
        member.admission = admission
        self._count(member, is_recharged=is_recharged)
        if pod.rules and pod.rules.anti_affinity:
            self.repelling[member] = None
        self.note_end(member)

    def recharge(self, member: PodInfo) -> None:
        if member.node:
            self.place(member, member.node.name, member.admission)

    def unplace(self, member: PodInfo, now: float | None = None) -> None:
        """Frees a pod's room and charges. `now` is given if the pod ran there."""
        if not (node := member.node):
            return
        has_ended_by_itself = member.pod.node_name and member.admission and not member.eviction
        if has_ended_by_itself and self.preemption_history:
            self.preemption_history.forget(self._rivals(member))
        self._vacate(member)
        self._count(member, is_recharged=True)
        member.admission = member.queue = None
        self.repelling.pop(member, None)
        self.note_end(member)
        self.queue.wake()
        awaiting = self.reservations.stop_awaiting(member)
        for reservation in awaiting:
            if reservation.is_ripe:
                self.mark_dirty(self.owner_of(reservation))
        for reservation in self.reservations.yielding:
            if reservation.kind is ReservationKind.KNOWN_START:
                reservation.is_stale |= reservation in awaiting or node in reservation.shapes
            elif member in reservation.blockers:
                reservation.blockers.remove(member)
                if now is not None and (backoff := self.owner_of(reservation).stall_backoff):
                    backoff.progress_at, reservation.ends_at = now, now + reservation.patience

    def note_end(self, member: PodInfo) -> None:
        """Updates the indexes of when a pod leaves its node, after anything that bears on that."""
        ends = _end_of(member) if member.node else math.inf
        if ends != member.ends:
            if member.ends < math.inf:
                del self.ending[bisect.bisect_left(self.ending, (member.ends, member.arrival))]
            if ends < math.inf:
                bisect.insort(self.ending, (ends, member.arrival, member))
            member.ends = ends
        is_leaving = member.node and (member.pod.ending or member.eviction)
        before, after = self.leaving.get(member), member.charges if is_leaving else None
        if before == after:
            return
        for charges, sign in ((before, -1), (after, 1)):
            for key, amount in charges or ():
                self.leaving_usage[key] += sign * amount
                if not self.leaving_usage[key]:
                    del self.leaving_usage[key]
                self.rerank(key.queue)
        if after is None:
            del self.leaving[member]
        else:
            self.leaving[member] = after
            self.queue.wake()

    def defaults(self, workload: Workload) -> GangDefaults:
        pod = next(iter(workload.members.values())).pod
        return self.policy.gang_defaults(pod.profile, pod.gang.spec.timeout if pod.gang else None)

    def stuck(self, now: float) -> list[PodInfo]:
        return [member for member in self.leaving if now >= member.ends + STUCK_MARGIN]

    def update_victim_order(self, workload: Workload) -> None:
        """Keeps a workload's place among the victims true. One found running has no place."""
        admitted = [(m, m.admission) for m in workload.members.values() if m.runs and m.admission]
        old, new = workload.victim_order, None
        if admitted:
            first, admission = min(admitted, key=lambda pair: (pair[1].at, pair[0].arrival))
            pods, started = [member.pod for member, _ in admitted], (admission.at, first.arrival)
            # An owner reference is a tenant's text, and counts only within its own namespace.
            children = (m for pod in pods for m in self.by_parent.get(pod.uid, ()) if m.runs)
            owned = [m.pod for m in children if m.pod.namespace == workload.key.namespace]
            new = ordering.victim_order(pods, owned, started, first.queue or "")
        if new == old:
            return
        if old:
            others = self.running[old.queue]
            del others[bisect.bisect_left(others, (old,))]
            if not others:
                del self.running[old.queue]
        if new:
            bisect.insort(self.running.setdefault(new.queue, []), (new, workload))
        workload.victim_order = new
        for name in {order.queue for order in (old, new) if order}:
            if self.policy.queues.get(name, NO_QUEUE).preempts_own:
                self.rerank(name)

    def owner_of(self, reservation: Reservation) -> Workload:
        return self.workloads[reservation.owner.workload]

    def reserve(self, new: Reservation) -> None:
        """Puts a reservation in force, in place of any with the same id."""
        own = self.owner_of(new).reservations
        if old := own.pop(new.id, None):
            self.reservations.remove(old)
        own[new.id] = new
        self.reservations.add(new)
        self.rerank(new.owner.queue, new.owner.user)
        # Even a new one bears on which plan others find, and so on whether that plan borrows.
        if old is None or old.effect != new.effect:
            is_alike = old is None or (old.plan.borrows == new.plan.borrows and not old.is_promised)
            if is_alike and not new.is_promised:
                self.queue.wake_behind(new.owner, new.plan.borrows)
            else:
                self.queue.wake()

    def unreserve(self, reservation: Reservation | None) -> None:
        if reservation:
            del self.owner_of(reservation).reservations[reservation.id]
            self.reservations.remove(reservation)
            self.rerank(reservation.owner.queue, reservation.owner.user)
            if not reservation.is_promised:
                self.queue.wake_behind(reservation.owner, reservation.plan.borrows)
            else:
                self.queue.wake()
                self._ease_limits(reservation.owner.queue, reservation.owner.user, budgets=True)

    def rerank(self, queue: str, user: str | None = None) -> None:
        if self.policy.orders_by_share:
            self.reranked[queue, user] = None

    def mark_stale(self, reservation: Reservation) -> None:
        """Has a reservation planned again, after a change that its plan may not survive."""
        reservation.is_stale, workload = True, self.owner_of(reservation)
        self.mark_dirty(workload)
        for entry in workload.entries:
            if entry.key == reservation.id:
                self.queue.retry(entry)

    def mark_dirty(self, workload: Workload | None) -> None:
        """Has a workload reconciled before the next scheduling cycle."""
        if workload:
            self.dirty[workload] = None
            workload.generation = self.generation = self.generation + 1

    def requeue_at(self, workload: Workload, at: float) -> None:
        """Has a workload looked at again by then. An earlier alarm stands, and sets the next."""
        if at < (math.inf if workload.alarm is None else workload.alarm):
            workload.alarm = at
            heapq.heappush(self.alarms, (at, self.new_id(), workload.key))
            # A week's run-time limit would otherwise outlast its pod by a week.
            if len(self.alarms) > 2 * len(self.workloads) + 64:
                self.alarms = sorted(
                    alarm
                    for alarm in self.alarms
                    if (owner := self.workloads.get(alarm[2])) and owner.alarm == alarm[0]
                )

    def ring_alarms(self, now: float) -> None:
        while self.alarms and self.alarms[0][0] <= now:
            at, _, key = heapq.heappop(self.alarms)
            if (workload := self.workloads.get(key)) and workload.alarm == at:
                workload.alarm = None
                self.mark_dirty(workload)
                for entry in workload.entries:
                    self.queue.retry(entry)

    def _account(
        self, member: PodInfo, admission: Admission | None, node: Node | None
    ) -> tuple[str | None, Usage]:
        """Returns the queue and the charges of a placed pod, under today's configuration.

        If the queue that admitted it no longer covers it, the queue that it now matches pays. If
        that does not cover it either, it borrows from its old cohort.
        """
        pod, admitted = member.pod, admission.queue if admission else None
        if member.workload is None or member.phase is PodPhase.OVERDUE:
            return admitted or pod.queue, ()
        partial = None
        for name in (admitted, pod.queue):
            if queue := self.policy.queues.get(name or ""):
                choice = choice_of(queue, admission, node)
                charged = queue.name, charges_of(queue.name, pod.shape.charged, choice)
                if len(choice) == len(queue.groups) or covers(queue, choice, pod):
                    return charged
                partial = partial or charged
        if admitted and (orphans := self.tree.orphanage(admitted)):
            choice = choice_of(orphans, admission, node)
            if charges := charges_of(orphans.name, pod.shape.charged, choice):
                return orphans.name, charges
        return partial or (admitted or pod.queue, ())

    def _count(self, member: PodInfo, *, is_recharged: bool) -> None:
        """Brings the tallies in line with a pod, and reports it if it runs or has run."""
        pod, old = member.pod, member.counted
        new = member.counted = _as_counted(member)
        if (old and old.is_bound) or (new and new.is_bound):
            evict = member.eviction.action if member.eviction else None
            if new != old or is_recharged or evict:
                runs = bool(new and new.is_bound)
                self.actions.append(
                    Metered(pod, member.queue, member.charges, runs, evict, self.now)
                )
        if new != old:
            for each, sign in ((old, -1), (new, 1)):
                if each:
                    self.use.count(each, sign, self.now)
        is_same = old and new and old[:3] == new[:3]
        if old and not (new and is_same and (new.ends or 0) + _ROUNDING >= (old.ends or 0)):
            self._ease_limits(old.queue, old.user, budgets=old.ends is not None)
        for each in filter(None, (old, new)) if is_recharged or not is_same else ():
            self.rerank(each.queue, each.user)
        # An admission may put work that holds room behind others, or over a limit.
        if new and not is_same and self.reservations.all:
            limits = self.policy.queues.get(new.queue, NO_QUEUE).user_limits
            if self.policy.orders_by_share or limits or self.tree.has_budgets:
                self.queue.wake()

    def _ease_limits(self, queue: str, user: str, *, budgets: bool) -> None:
        self.queue.unpark((queue, user))
        for node in self.tree.node(queue).path if budgets and self.tree.has_budgets else ():
            self.queue.unpark(node)

    def _rivals(self, member: PodInfo) -> set[str]:
        """Returns those of the queues with a history of preemption that share the pod's quota."""
        return {
            queue
            for queue in self.preemption_history.queues
            for key, _ in member.charges
            if self.tree.pool(key._replace(queue=queue)) == self.tree.pool(key)
        }

    def _vacate(self, member: PodInfo) -> None:
        if member.node:
            self.nodes.leave(member.node, member.pod.uid)
        self.ledger.add(member.charges, -1)
        member.node, member.charges = None, ()


def _as_counted(member: PodInfo) -> Counted | None:
    pod, admission = member.pod, member.admission
    if not (member.node and member.workload) or member.phase is PodPhase.OVERDUE:
        return None
    since = pod.bound_at or (admission and admission.at)
    ends = ends_at(since, admission and admission.limit, pod.active_deadline) if since else None
    return Counted(member.queue or "", pod.user, pod.shape.charged, bool(pod.node_name), ends)


def _end_of(member: PodInfo) -> float:
    pod, admission = member.pod, member.admission
    if eviction := member.eviction:
        if (cap := eviction.action.max_grace) is not None and cap < pod.grace:
            return min(eviction.at + cap, pod.gone_by or math.inf)
        if not pod.ending:
            return eviction.at + pod.grace
    if pod.ending:
        return pod.gone_by or math.inf
    since = pod.bound_at or (admission and admission.at)
    limits = list(filter(None, (admission and admission.limit, pod.active_deadline)))
    return since + min(limits) + pod.grace if since and limits else math.inf
