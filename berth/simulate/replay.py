"""Plays jobs on a virtual cluster, and notes what becomes of each."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from berth.simulate import submitting
from berth.simulate.cluster import VirtualCluster
from berth.simulate.jobs import Comeback, Job
from extender.planner.model.actions import Cause, Evict
from extender.planner.model.objects import Node, Pod, WorkloadKey
from profiles import times
from profiles.policy import Policy
from profiles.refusal import Refusal

_LONGEST_IDLE = 32 * times.DAY
"""With nothing running or to come, work that has outwaited a monthly budget will never start."""
_PREEMPTIONS = Cause.PREEMPTED, Cause.RESERVED


class Outcome(StrEnum):
    """How a job ended."""

    FINISHED = "finished"
    OUT_OF_TIME = "out_of_time"
    """It reached its run-time limit."""
    LOST = "lost"
    """It was evicted, and had no owner to start it again."""
    REFUSED = "refused"
    STUCK = "stuck"
    """It was still waiting when nothing else was left to happen."""


class Stint(NamedTuple):
    """A time for which some pods of a job ran."""

    start: float
    end: float
    gpus: float
    was_preempted: bool


@dataclass(slots=True, eq=False)
class Result:
    """What became of one job."""

    job: Job
    gpus: float
    queue: str | None = None
    user: str = ""
    outcome: Outcome = Outcome.STUCK
    reason: str = ""
    """Why it was refused, or why it still waited."""
    started: float | None = None
    """When it first started."""
    ended: float = math.inf
    waited: float = 0
    """Seconds in the queue, those after a preemption included."""
    preemptions: int = 0
    stints: list[Stint] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class _Live:
    """A job that has been submitted and has not ended."""

    result: Result
    waits_since: float | None
    ends: float = math.inf
    pods: dict[str, Pod] = field(default_factory=dict)
    """As they were submitted."""
    bound_at: dict[str, float] = field(default_factory=dict)


class Replay:
    """One configuration's replay. An evicted job starts again from its beginning."""

    def __init__(self, policy: Policy, nodes: Iterable[Node], now: float, step: float = 0) -> None:
        """With a `step`, the planner's timers ring only at its multiples."""
        self._step = step
        self.cluster, self._policy = VirtualCluster(policy, nodes, now, step), policy
        self.results: list[Result] = []
        self.ended = 0
        """How many jobs have ended."""
        self._live: dict[str, _Live] = {}
        """By the UID of each of its pods."""
        self._ends: list[tuple[float, int, _Live]] = []
        self._running = 0
        self._numbers = itertools.count()

    def play(self, jobs: Sequence[Job], report: Callable[[int], None] | None = None) -> None:
        """Plays the jobs to their end. `report` is told now and then how many have ended."""
        coming, cluster = deque(jobs), self.cluster
        busy_at = cluster.now
        while coming or (self._live and cluster.now < busy_at + _LONGEST_IDLE):
            at = min(coming[0].submitted if coming else math.inf, self.next_event())
            if at == math.inf:
                break
            busy_at = at if coming or self._running else busy_at
            self.advance(at)
            while coming and coming[0].submitted <= at:
                self.submit(coming.popleft())
            self.schedule()
            if report:
                report(self.ended)
        self.stop()

    def next_event(self) -> float:
        """Returns when a job next ends, or the planner next has work."""
        while self._ends and self._ends[0][0] != self._ends[0][2].ends:
            heapq.heappop(self._ends)
        alarm = self.cluster.planner.next_alarm()
        if alarm and self._step:
            alarm = math.ceil(alarm / self._step) * self._step
        return min(self._ends[0][0] if self._ends else math.inf, alarm or math.inf)

    def advance(self, to: float) -> None:
        """Moves the time on, no further than `next_event`, and ends the jobs that are then done."""
        self.cluster.now = max(to, self.cluster.now)
        while self._ends and self._ends[0][0] <= to:
            at, _, live = heapq.heappop(self._ends)
            if at == live.ends:
                is_cut = live.result.job.duration > (live.result.job.active_deadline or math.inf)
                self._end(live, Outcome.OUT_OF_TIME if is_cut else Outcome.FINISHED)

    def submit(self, job: Job) -> None:
        counting = self._policy.counting
        gpus = sum(each.size * submitting.gpus_of(each.shape, counting) for each in job.pod_sets)
        self.results.append(result := Result(job, gpus))
        try:
            pods = submitting.pods_of(self._policy, job, str(next(self._numbers)))
        except Refusal as refusal:
            result.outcome, result.reason = Outcome.REFUSED, str(refusal)
            self.ended += 1
            return
        result.queue, result.user = pods[0].queue, pods[0].user
        self._create(_Live(result, job.submitted), pods)

    def schedule(self) -> list[Result]:
        """Lets the planner do all that it can now. Returns the jobs that have started."""
        started = []
        while True:
            bound, evicted = self.cluster.run()
            for pod in bound:
                live = self._live[pod.uid]
                live.bound_at[pod.uid] = self.cluster.now
                if live.waits_since is not None:
                    self._start(live, live.waits_since)
                    started.append(live.result)
            by_job: dict[_Live, list[tuple[Pod, Evict]]] = {}
            for pod, evict in evicted:
                by_job.setdefault(self._live[pod.uid], []).append((pod, evict))
            for live, own in by_job.items():
                self._note_eviction(live, [pod.uid for pod, _ in own], own[0][1])
            if not evicted:
                return started

    def stop(self) -> None:
        """Ends the replay, and notes why each job that is left waits."""
        planner = self.cluster.planner
        for live in dict.fromkeys(self._live.values()):
            key = WorkloadKey.of(next(iter(live.pods.values())))
            waiting = planner.waiting_pods(key) if key else []
            live.result.reason = waiting[0][1].text if waiting else ""
            self._note_stints(live, list(live.bound_at), was_preempted=False)

    def _create(self, live: _Live, pods: Iterable[Pod]) -> None:
        for like in pods:
            uid = str(next(self._numbers))
            live.pods[uid], self._live[uid] = like._replace(uid=uid), live
            self.cluster.submit([live.pods[uid]])

    def _start(self, live: _Live, waited_since: float) -> None:
        result, now = live.result, self.cluster.now
        result.started = now if result.started is None else result.started
        result.waited += now - waited_since
        live.waits_since = None
        live.ends = now + min(result.job.duration, result.job.active_deadline or math.inf)
        heapq.heappush(self._ends, (live.ends, next(self._numbers), live))
        self._running += 1

    def _note_eviction(self, live: _Live, uids: list[str], evict: Evict) -> None:
        """Replaces the evicted pods. A gang that is left under its minimum starts again whole."""
        result, now = live.result, self.cluster.now
        if not evict.requeues:
            self._end(live, Outcome.OUT_OF_TIME)
            return
        runs_on = len(live.bound_at.keys() - uids) >= max(result.job.gang_size, 1)
        is_preemption = evict.cause in _PREEMPTIONS and not live.bound_at.keys().isdisjoint(uids)
        result.preemptions += is_preemption
        gone = self._remove(live, uids if runs_on else list(live.pods), was_preempted=is_preemption)
        if result.job.comeback is not Comeback.NONE:
            keeps_age = result.job.comeback is Comeback.REQUEUED and not runs_on
            self._create(live, gone if keeps_age else (pod._replace(created=now) for pod in gone))
        if not live.pods:
            self._end(live, Outcome.LOST)
        elif not runs_on and live.waits_since is None:
            live.waits_since, live.ends = now, math.inf
            self._running -= 1

    def _end(self, live: _Live, outcome: Outcome) -> None:
        self._remove(live, list(live.pods), was_preempted=False)
        live.result.outcome, live.result.ended = outcome, self.cluster.now
        self._running -= live.waits_since is None
        live.ends = math.inf
        self.ended += 1

    def _remove(self, live: _Live, uids: list[str], *, was_preempted: bool) -> list[Pod]:
        self._note_stints(live, uids, was_preempted=was_preempted)
        self.cluster.remove(uids)
        for uid in uids:
            del self._live[uid]
        return [live.pods.pop(uid) for uid in uids]

    def _note_stints(self, live: _Live, uids: list[str], *, was_preempted: bool) -> None:
        gpus: dict[float, float] = {}
        for uid in uids:
            if (since := live.bound_at.pop(uid, None)) is not None:
                own = submitting.gpus_of(live.pods[uid].shape, self._policy.counting)
                gpus[since] = gpus.get(since, 0) + own
        now = self.cluster.now
        live.result.stints += (Stint(at, now, count, was_preempted) for at, count in gpus.items())
