"""The history of runs. A run is one start of a gang or of a bare pod, or one owner's sweep.

A sweep is the lone pods of one owner. It lasts while any of them runs or waits, unless Berth evicts
them all.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from extender.accounting.spans import Row
from extender.planner.model.actions import Cause, Evict
from extender.planner.model.objects import Pod
from profiles import times
from profiles.keys import Json
from profiles.workloads.naming import Name
from profiles.workloads.submission import OwnerRef

RUNNING, SUCCEEDED, FAILED = "running", "succeeded", "failed"
DELETED, CANCELLED, PREEMPTED, UNKNOWN = "deleted", "cancelled", "preempted", "unknown"

_EVICTED = {
    Cause.PREEMPTED: PREEMPTED,
    Cause.OUT_OF_TIME: "max_runtime_exceeded",
    Cause.BEYOND_REPAIR: "repair_timed_out",
    Cause.ROLLED_BACK: "start_undone",
    Cause.NOT_READY: "ready_timed_out",
    Cause.DRAINED: "drained",
    Cause.RESERVED: PREEMPTED,
}
REQUEUED = {outcome for cause, outcome in _EVICTED.items() if cause is not Cause.OUT_OF_TIME}
"""The outcomes after which the same work may run again by itself."""
_LINGER = 5
"""Seconds for which a sweep with no pod stays open, as its owner may be making the next."""
_AFTERMATH = 60
"""Seconds after a run in which the deletion of its waiting pods is no news."""
_MAX_POD_NAMES = 4


class Fate(NamedTuple):
    """How one pod ended, or is ending."""

    outcome: str
    message: str = ""
    preempted_by: str | None = None
    policy: str | None = None

    @classmethod
    def of(cls, evict: Evict) -> "Fate":
        by = str(evict.preemptor) if evict.preemptor else None
        policy = "reservations" if evict.cause is Cause.RESERVED else evict.policy or None
        return cls(_EVICTED.get(evict.cause, DELETED), evict.message, by, policy)

    @property
    def is_eviction(self) -> bool:
        return bool(self.message)


@dataclass(slots=True, eq=False)
class Run:
    """One entry of the history. Its field names are the stored JSON keys."""

    id: str
    namespace: str
    name: str
    identity: str
    """The UID of its owner or its pod, or empty for a gang with no owner."""
    start: str | None
    """For a gang, `run` in its pods' admission records."""
    names: Sequence[str]
    """What else it can be asked for by, as `Kind/name`: its owners, and a few of its pods."""
    queue: str | None
    user: str
    submitted: float
    started: float | None = None
    ended: float | None = None
    outcome: str = RUNNING
    message: str = ""
    preempted_by: str | None = None
    policy: str | None = None
    running: int = 0
    counts: dict[str, int] | None = None
    """Its pods that have ended, by outcome."""
    verdict: str | None = None
    """Its outcome so far, by the pods that have ended since the last one started."""

    # What `berth simulate` replays.
    request: str = ""
    shapes: Sequence[str] = ()
    """Both as `requests` encodes them."""
    spans: list[Row] | None = None
    """Of its pods that have ended."""
    peak: int = 0
    """The most of its pods that ran at once."""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.namespace, self.name, self.identity

    def is_called(self, name: Name) -> bool:
        others = (each.partition("/")[::2] for each in self.names)
        return name.fits("gang", self.name) or any(name.fits(*each) for each in others)

    def encode(self) -> list[Any]:
        return [getattr(self, name) for name in FIELDS]

    def shown(self) -> Json:
        """Returns the run as `berth history` and the log give it."""
        row = {name: getattr(self, name) for name in _SHOWN}
        counts = ({RUNNING: self.running} if self.running else {}) | (self.counts or {})
        moments = {name: times.rfc_3339(row[name]) for name in ("submitted", "started", "ended")}
        return row | moments | {"pods": sum(counts.values()), "counts": counts}


FIELDS = tuple(field.name for field in fields(Run))
_SHOWN = (
    *("id", "namespace", "name", "queue", "user", "submitted", "started", "ended"),
    *("outcome", "message", "preempted_by", "policy"),
)


class Runs:
    """The runs that are open, and those that have ended and are not yet in a stored page."""

    def __init__(self, open_runs: Sequence[Run], ended: Sequence[Run], now: float) -> None:
        self.open = dict.fromkeys(open_runs)
        self.ended = list(ended)
        self.changes = 0
        self._latest = {run.key: run for run in open_runs}
        self._idle = {run: now for run in open_runs if not run.running}
        """The open runs with no pod running, each with when to look at it again."""
        self._just_ended: dict[tuple[str, str, str], float] = {}

    def start(self, pod: Pod, owners: Sequence[OwnerRef], queue: str | None, at: float) -> Run:
        """Notes that a pod runs. Returns its run."""
        start = pod.record.run if pod.gang and pod.record else None
        run = self._latest.get(_key(pod))
        if run is None or (run.start != start and run.started is not None):
            run = self._new(pod, owners, queue)
        self._idle.pop(run, None)
        # A new leader may find a pod that began before its accounts do.
        started = run.started or min(at, pod.bound_at or at)
        run.start, run.started, run.running = start, started, run.running + 1
        run.ended, run.outcome, run.verdict = None, RUNNING, None
        run.submitted, run.peak = min(run.submitted, pod.created), max(run.peak, run.running)
        self._name(run, pod)
        self.changes += 1
        return run

    def note_eviction(self, run: Run, fate: Fate) -> None:
        run.message, run.preempted_by, run.policy = fate[1:]
        self.changes += 1

    def stop(self, run: Run, fate: Fate, at: float) -> None:
        run.running -= 1
        self._count(run, fate.outcome)
        # A gang's workers are often deleted once its leader has succeeded.
        if fate.is_eviction or run.verdict is None or _outranks(fate.outcome, run):
            run.verdict = fate.outcome
        if not run.running:
            run.ended, run.outcome = at, run.verdict
            is_over = run.start or run.identity == run.id or run.verdict in _EVICTED.values()
            self._idle[run] = at if is_over else at + _LINGER
            if is_over:
                self._close(run)

    def cancel(self, pod: Pod, owners: Sequence[OwnerRef], at: float) -> None:
        """Notes that a pod was deleted while it waited."""
        if (run := self._latest.get(key := _key(pod))) is None:
            if at < self._just_ended.get(key, 0):
                return
            run = self._new(pod, owners, pod.queue)
        self._count(run, CANCELLED)
        self._name(run, pod)
        if not run.running:
            run.ended, run.outcome = at, run.verdict or CANCELLED
            self._idle[run] = at + _LINGER

    def close_idle(self, now: float, has_waiting_pods: Callable[[str], bool]) -> Iterator[None]:
        """Ends the runs that no further pod is coming to, with pauses."""
        for run in [run for run, until in self._idle.items() if until <= now]:
            if has_waiting_pods(run.identity):
                self._idle[run] = now + _LINGER
            else:
                self._close(run)
            yield

    @property
    def has_idle(self) -> bool:
        return bool(self._idle)

    def _new(self, pod: Pod, owners: Sequence[OwnerRef], queue: str | None) -> Run:
        names = tuple(f"{owner.kind}/{owner.name}" for owner in owners)
        run = Run(pod.uid, *_key(pod), None, names, queue, pod.user, pod.created)
        self.open[run], self._latest[run.key] = None, run
        return run

    def _name(self, run: Run, pod: Pod) -> None:
        if sum(name.startswith("Pod/") for name in run.names) < _MAX_POD_NAMES:
            run.names = *run.names, f"Pod/{pod.name}"

    def _count(self, run: Run, outcome: str) -> None:
        counts = run.counts = run.counts or {}
        counts[outcome] = counts.get(outcome, 0) + 1
        self.changes += 1

    def _close(self, run: Run) -> None:
        del self.open[run], self._idle[run]
        if self._latest.get(run.key) is run:
            del self._latest[run.key]
        self.ended.append(run)
        self.changes += 1
        recent, at = self._just_ended, run.ended or 0
        while recent and recent[oldest := next(iter(recent))] < at:
            del recent[oldest]
        if run.started is not None and run.identity != run.id:
            recent.pop(run.key, None)
            recent[run.key] = at + _AFTERMATH


def _key(pod: Pod) -> tuple[str, str, str]:
    if pod.gang:
        return pod.namespace, pod.gang.name, pod.gang.owner
    owner = pod.suspendable or pod.parent
    return (pod.namespace, owner.name, owner.uid) if owner else (pod.namespace, pod.name, pod.uid)


def _outranks(outcome: str, run: Run) -> bool:
    """Returns whether a pod's outcome says more of its run than those before it."""
    if run.verdict in _EVICTED.values():
        # The rest of an evicted gang may fail or be deleted because of that.
        return outcome == SUCCEEDED or not run.start
    order = (
        (UNKNOWN, DELETED, SUCCEEDED, FAILED)
        if run.start
        else (UNKNOWN, SUCCEEDED, FAILED, DELETED)
    )
    return order.index(outcome) > order.index(run.verdict)
