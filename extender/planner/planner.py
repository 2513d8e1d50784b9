"""The planner's interface: events and calls in, immutable actions and answers out.

Events only update the state, and `step` does one piece of the work that follows. So the caller may
deliver events, and kube-scheduler's calls, between any two steps.
"""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, TypeVar

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import AssumedPod, PodInfo
from extender.planner.cycle import fair_order, recovery
from extender.planner.cycle.apply import apply
from extender.planner.cycle.decisions import Wait
from extender.planner.cycle.schedule_one import Cycle
from extender.planner.extension import filter as filtering
from extender.planner.extension import preempt
from extender.planner.lifecycle import (
    attempts,
    bookings,
    eviction,
    node_events,
    phase,
    pins,
    pod_events,
    reconfigure,
    resource_quotas,
)
from extender.planner.lifecycle.reconcile import reconcile
from extender.planner.model.actions import (
    Action,
    Binding,
    Commit,
    Evict,
    Metered,
    Release,
    Verdict,
    Withhold,
)
from extender.planner.model.objects import DisruptionBudget, Node, Pod, ResourceQuota, WorkloadKey
from extender.planner.model.past_use import PastRow, PastUse
from extender.planner.model.reasons import Code, Reason
from extender.planner.preemption import issue
from extender.planner.slicing import Sliced
from profiles.policy import Policy

log = logging.getLogger(__name__)

T = TypeVar("T")
_FAILED = Code.PLANNING_FAILED.reason()


class Planner:
    """Makes every decision about quota, placement and preemption. It has no clock and no I/O.

    Only `views` reads `state` from outside. An error replaces it with a rebuilt one.
    """

    def __init__(self, policy: Policy, *, backfill_interval: float = 0) -> None:
        """A reservation is planned again at most once a `backfill_interval`, as in Slurm.

        Only a replay sets one. Meanwhile a reservation may keep nodes that are no longer its best.
        """
        self.state, self._backfill_interval = ClusterState(policy), backfill_interval
        bookings.set_policy(self.state)
        self._paused: tuple[Cycle, Sliced[None]] | None = None
        self._booking: tuple[Policy, Sliced[None]] | None = None
        """The calendar's work that has paused, with the configuration that it is for."""

    # Events from the cluster.

    def set_policy(self, policy: Policy, now: float) -> None:
        self._change(None, now, lambda: reconfigure.set_policy(self.state, policy, now))

    def put_node(self, node: Node, now: float) -> None:
        self._change(None, now, lambda: node_events.put(self.state, node, now))

    def drop_node(self, name: str, now: float) -> None:
        self._change(None, now, lambda: node_events.drop(self.state, name))

    def put_pod(self, pod: Pod, now: float) -> None:
        self._change(pod, now, lambda: pod_events.put(self.state, pod, now))

    def drop_pod(self, uid: str, now: float) -> None:
        self._change(self.pod(uid), now, lambda: pod_events.drop(self.state, uid, now))

    def put_pdb(self, pdb: DisruptionBudget) -> None:
        known = self.state.pdbs.setdefault(pdb.namespace, {})
        if known.get(pdb.uid) != pdb:
            known[pdb.uid] = pdb
            self._note_pdb_change()

    def drop_pdb(self, uid: str) -> None:
        for namespace, known in list(self.state.pdbs.items()):
            if known.pop(uid, None):
                self._note_pdb_change()
            if not known:
                del self.state.pdbs[namespace]

    def put_resource_quota(self, uid: str, quota: ResourceQuota | None) -> None:
        resource_quotas.put(self.state, uid, quota)

    def restore_use(self, past: PastUse, now: float) -> Sliced[None]:
        """Takes on the use that an earlier leader stored. Run it to its end before `resume`."""
        yield from self.state.use.restore(past, now)

    def restore_bookings(self, chosen: Mapping[str, Sequence[str]]) -> None:
        """Takes on the nodes that an earlier leader chose for each advance reservation."""
        bookings.restore(self.state, chosen)

    def resume(self, now: float) -> None:
        """Takes up what was under way before a restart. Call it once the first lists are in."""
        self._change(None, now, lambda: recovery.resume(self.state, now))

    # The main loop.

    def step(self, now: float) -> bool:
        """Does one piece of work. Returns False if there is none until an event or `next_alarm`."""
        state, culprit = self.state, None
        state.now = now
        try:
            state.ring_alarms(now)
            # Reconciling comes before cycles, so that each finds the queue true to the pods.
            if now >= state.calendar.due_at:
                self._update_calendar()
            elif state.dirty:
                workload, _ = state.dirty.popitem()
                culprit = workload.key
                reconcile(state, workload, now)
            elif state.pending_evictions:
                culprit = WorkloadKey.of(state.pending_evictions[0].claimant.pod)
                issue.mark_victims(state)
            elif state.parked and (claimant := eviction.settled_claimant(state)):
                eviction.unpark(state, claimant)
            elif not self._is_in_cycle and fair_order.is_outdated(state, now):
                fair_order.update(state, now)
            elif not self._is_in_cycle and state.has_new_victims:
                self._retry_preemptors()
            elif running := self._current_cycle(now):
                cycle, work = running
                culprit, cycle.now = cycle.entry.workload.key, now
                self._paused = None if next(work, True) else running
            else:
                return False
        except Exception:
            self._recover(culprit, now)
        return True

    def next_alarm(self) -> float | None:
        state = self.state
        alarms = state.alarms[0][0] if state.alarms else math.inf
        first = min(alarms, state.queue.next_alarm(), fair_order.next_sample(state))
        first = min(first, max(state.calendar.due_at, state.now))
        return first if first < math.inf else None

    def take_actions(self) -> list[Action]:
        actions, self.state.actions = self.state.actions, []
        return actions

    # kube-scheduler's calls. The pod may be one that the watch has not brought yet.

    def filter(self, pod: Pod, offered: list[str], nominated: str | None, now: float) -> Verdict:
        verdict = self._call(
            pod, now, lambda m: filtering.filter_nodes(self.state, m, offered, nominated, now)
        )
        return verdict or Verdict([], _FAILED.text, back_off=True)

    def score(self, pod: Pod, offered: Sequence[str]) -> list[int]:
        member = self.state.pods.get(pod.uid) or PodInfo(pod, 0)
        return filtering.score_nodes(self.state, member, offered)

    def preempt(
        self, pod: Pod, victims: Mapping[str, Sequence[str]], now: float, *, is_system: bool
    ) -> list[str]:
        """Returns the nodes on which kube-scheduler may delete the victims that it has chosen."""

        def allowed(member: PodInfo) -> list[str]:
            return preempt.allowed_nodes(self.state, member, victims, now, is_system=is_system)

        return self._call(pod, now, allowed) or []

    def reserve(self, pod: Pod, node: str, now: float) -> str | None:
        """Puts an admitted pod at the barrier, on this node. Returns why not, if it refuses."""

        def arrive(member: PodInfo) -> str:
            if member.assumed is None:
                return f"not admitted: {phase.reason_of(self.state, member)}"
            return filtering.reserve(self.state, member.assumed, node, now) or ""

        refusal = self._call(pod, now, arrive)
        return _FAILED.text if refusal is None else refusal or None

    # Reports from the barrier and the writers.

    def bind_abandoned(self, uid: str) -> None:
        """Notes that kube-scheduler has hung up on the pod's bind call."""
        if assumed := self._assumed(uid):
            attempts.leave_barrier(assumed)

    def note_bound(self, uid: str, node: str, now: float) -> None:
        """Notes an accepted Binding, so that the pod counts as bound before the watch says so."""
        if (member := self.state.pods.get(uid)) and not member.pod.node_name:
            pod = member.pod._replace(node_name=node, record=member.admission, bound_at=now)
            self.put_pod(pod, now)

    def commit_failed(self, commit: Commit, why: str, now: float) -> None:
        """Notes that a commit's deadline has passed with some of its pods still unbound."""

        def abort() -> None:
            left = (self._assumed(pod.uid, commit) for pod in commit.pods)
            if assumed := next(filter(None, left), None):
                attempts.abort(self.state, assumed.attempt, why, now)

        self._change(commit.pods[0], now, abort)

    def write_refused(
        self, uid: str, what: Literal["nomination", "pin", "release"], why: str, now: float
    ) -> None:
        """Notes that the API server will not accept a write on an admitted pod."""
        if (assumed := self._assumed(uid)) is None:
            return
        if what == "nomination":
            filtering.forgo_nomination(assumed, now)
        elif what == "pin":
            pins.forgo(assumed.member)
        else:
            why = f"the API server refused to release pod {assumed.member.pod.name}: {why}"
            attempts.mark_stuck(self.state, assumed, why, now)

    # Questions from the informers, the barrier and the writers.

    @property
    def policy(self) -> Policy:
        return self.state.policy

    @property
    def is_busy(self) -> bool:
        """Whether some workload has yet to be reconciled with its latest event."""
        return bool(self.state.dirty)

    def pod(self, uid: str) -> Pod | None:
        return member.pod if (member := self.state.pods.get(uid)) else None

    def running(self, now: float) -> Iterator[Metered]:
        """Yields the report that each running pod would get if it had only now begun."""
        for m in self.state.pods.values():
            if m.counted and m.counted.is_bound:
                yield Metered(m.pod, m.queue, m.charges, True, None, now)

    def booked_nodes(self) -> dict[str, list[str]]:
        """Returns the nodes of each advance reservation for which Berth chooses them."""
        return bookings.chosen(self.state)

    def past_use(self, now: float) -> Iterator[PastRow]:
        return self.state.use.rows(now)

    def pods_of_owner(self, uid: str) -> list[Pod]:
        return [member.pod for member in self.state.by_owner.get(uid, ())]

    def has_incomplete_gang(self, namespace: str, until: float) -> bool:
        return resource_quotas.has_incomplete_gang(self.state, namespace, until)

    def desired(self, uid: str) -> Release | Withhold | None:
        """Returns what an unbound pod should carry, or None if it is to be left as it is."""
        member = self.state.pods.get(uid)
        if member is None or member.pod.node_name:
            return None
        if assumed := member.assumed:
            is_nominated = assumed.nominated and assumed.can_be_nominated and not assumed.stuck
            node = (
                member.node.name
                if member.node and is_nominated and not assumed.at_barrier
                else None
            )
            release = Release(assumed.admission, assumed.flavors, member.pin, node)
            return release if assumed.released else None
        names = member.claim.scaling if member.claim else ()
        scaling = tuple(filter(None, map(self.policy.flavors.get, names)))
        keeps_record = member.workload is not None and member.workload.keeps_records
        return Withhold(member.pod, member.claim, scaling, keeps_record)

    def binding(self, uid: str, commit: Commit) -> Binding | None:
        """Returns where to bind a pod of this commit, or None once it is bound or withdrawn."""
        if not ((assumed := self._assumed(uid, commit)) and (node := assumed.member.node)):
            return None
        return Binding(node.name, assumed.admission, attempts.still_fits(self.state, assumed))

    def eviction_of(self, uid: str) -> Evict | None:
        """Returns the eviction that the pod is due to go by, until it is terminating in time."""
        return eviction.due(member) if (member := self.state.pods.get(uid)) else None

    def is_marked(self, uid: str) -> bool:
        """Returns whether the pod is chosen for eviction, even if that is not due yet."""
        return (member := self.state.pods.get(uid)) is not None and member.eviction is not None

    def take_new_reasons(self) -> list[WorkloadKey]:
        """Returns the workloads whose waiting pods may have a new reason since the last call."""
        keys, self.state.new_reasons = self.state.new_reasons, {}
        return list(keys | {e.workload.key: None for e in self.state.queue.take_new_reasons()})

    def waiting_pods(self, key: WorkloadKey) -> list[tuple[Pod, Reason]]:
        members = phase.waiting_members(w) if (w := self.state.workloads.get(key)) else ()
        return [(member.pod, phase.reason_of(self.state, member)) for member in members]

    def _assumed(self, uid: str, commit: Commit | None = None) -> AssumedPod | None:
        assumed = member.assumed if (member := self.state.pods.get(uid)) else None
        return None if assumed and commit and assumed.attempt.serial != commit.attempt else assumed

    def _note_pdb_change(self) -> None:
        self.state.has_new_victims = True
        self.state.generation += 1

    @property
    def _is_in_cycle(self) -> bool:
        return self._paused is not None and not self._paused[0].is_void

    def _update_calendar(self) -> None:
        """Does a part of the calendar's work. A cycle that has paused knew other closed nodes."""
        state, self._paused = self.state, None
        if self._booking is None or self._booking[0] is not state.policy:
            self._booking = state.policy, bookings.update(state)
        if next(self._booking[1], True):
            self._booking = None

    def _retry_preemptors(self) -> None:
        state = self.state
        state.has_new_victims = False
        for entry in state.queue.heads():
            queue = state.policy.queues.get(entry.queue)
            if queue and (queue.preempts_own or queue.reclaims) and state.queue.may_preempt(entry):
                state.queue.retry(entry)

    def _current_cycle(self, now: float) -> tuple[Cycle, Sliced[None]] | None:
        if self._is_in_cycle:
            return self._paused
        state, self._paused = self.state, None
        if (head := state.queue.next(now, state.ledger.changes)) is None:
            return None
        cycle = Cycle(
            state,
            head.entry,
            now,
            height=head.height,
            may_preempt=state.queue.may_preempt(head.entry),
            backfill_interval=self._backfill_interval,
        )
        return cycle, _run(cycle)

    def _call(self, pod: Pod, now: float, verb: Callable[[PodInfo], T]) -> T | None:
        """Runs a verb. An unknown pod's fields are the caller's word, so its errors are too."""
        if pod.uid not in self.state.pods:
            return verb(PodInfo(pod, 0))
        return self._change(pod, now, lambda: verb(self.state.pods.get(pod.uid) or PodInfo(pod, 0)))

    def _change(self, about: Pod | None, now: float, change: Callable[[], T]) -> T | None:
        """Changes the state. After an error it rebuilds the state, and tries once more."""
        for _ in range(2):
            try:
                self.state.now = now
                return change()
            except Exception:
                self._recover(about and (WorkloadKey.of(about) or about.uid), now)
        return None

    def _recover(self, culprit: WorkloadKey | str | None, now: float) -> None:
        log.exception("planning failed", extra={"workload": str(culprit)})
        self._paused = self._booking = None
        try:
            self.state = recovery.recover(self.state, culprit, now)
        except Exception:
            log.exception("workload skipped", extra={"workload": str(culprit)})
            self.state = recovery.recover(self.state, culprit, now, omit=True)


def _run(cycle: Cycle) -> Sliced[None]:
    try:
        decision = yield from cycle.decide()
    # Deciding changes nothing, so the state is sound and only this entry is set aside.
    except Exception:
        log.exception("planning failed", extra={"workload": str(cycle.entry.workload.key)})
        cycle.state.nodes.forget_searches()
        decision = Wait(_FAILED)
    yield from apply(cycle, decision)
