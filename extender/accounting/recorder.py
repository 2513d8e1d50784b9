"""Turns what the planner reports of each pod into usage and history, across changes of leader.

A checkpoint holds all that was counted up to one time, with the pods that ran then. A successor
counts on from that time, so nothing is counted twice however the last leader stopped.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.accounting import requests, runs, spans
from extender.accounting.changes import Entry
from extender.accounting.requests import Origin
from extender.accounting.runs import Fate, Run, Runs
from extender.accounting.usage import Amounts, Meter, Reading, RowKey, reading_of
from extender.planner.model.actions import Metered
from extender.planner.model.objects import Pod
from extender.planner.model.past_use import PastRow, Span
from profiles.policy import Policy
from profiles.workloads.submission import OwnerRef

_CLOCKS_DIFFER = 60
"""Seconds. A finished pod that began this long before a checkpoint, and is not in it, was counted
already, whatever its node's clock says of its end."""


class Found(NamedTuple):
    """A pod that a new leader finds running, or finished."""

    metered: Metered
    owners: Sequence[OwnerRef]
    exit: str | None = None
    """For a finished pod, its outcome. The time of `metered` is then when it finished."""
    origin: Origin | None = None


@dataclass(slots=True)
class Checkpoint:
    """What a recorder had counted at one time, besides what is in pages."""

    through: float
    rows: Mapping[RowKey, Amounts] = field(default_factory=dict)
    past_use: Sequence[PastRow] = ()
    open_runs: Sequence[Run] = ()
    ended_runs: Sequence[Run] = ()
    pods: Mapping[str, tuple[Run, Fate | None]] = field(default_factory=dict)
    """The pods that ran, by `short_uid`."""
    changes: Sequence[Entry] = ()


@dataclass(slots=True)
class _Running:
    """A pod that is being counted."""

    run: Run
    reading: Reading
    began: float
    fate: Fate | None = None
    created: float = 0
    shape: int = -1
    """An index into the shapes of its run, once that is known."""

    def span(self, until: float) -> spans.Span:
        is_requeued = self.fate is not None and self.fate.outcome in runs.REQUEUED
        seconds = max(self.began - self.created, 0), max(until - self.began, 0)
        return spans.Span(self.shape, is_requeued, self.created, self.created, *seconds)


def short_uid(uid: str) -> str:
    return uid[-12:]


def began_at(found: Found) -> float:
    """Returns when a pod got its node. The API server's time of that has only whole seconds."""
    pod = found.metered.pod
    return max(pod.record.at if pod.record else 0, (pod.bound_at or found.metered.at) - 1)


def unseen(checkpoint: Checkpoint, found: Sequence[Found]) -> list[Span]:
    """Returns what ran between the checkpoint and now, as far as pods are left to show it."""
    sums: dict[tuple[str, str, float, float], Counter[str]] = {}
    for each in found:
        pod, queue, *_, ended = each.metered
        if (began := max(began_at(each), checkpoint.through)) < ended:
            key = queue or "", pod.user, began, ended
            sums.setdefault(key, Counter()).update(dict(pod.shape.charged))
    return [Span(q, user, tuple(own.items()), *when) for (q, user, *when), own in sums.items()]


class Recorder:
    """The meter and the runs of one leader."""

    def __init__(self, policy: Policy, checkpoint: Checkpoint) -> None:
        self._checkpoint: Checkpoint | None = checkpoint
        self.meter = Meter(policy, checkpoint.through, checkpoint.rows)
        self.runs = Runs(checkpoint.open_runs, checkpoint.ended_runs, checkpoint.through)
        self.pods: dict[str, _Running] = {}

    @property
    def is_behind(self) -> bool:
        return self._checkpoint is not None

    def catch_up(self, found: Sequence[Found]) -> Iterator[None]:
        """Replays the time since the checkpoint from the pods that are left, with pauses."""
        checkpoint, self._checkpoint = self._checkpoint, None
        assert checkpoint is not None
        known, through = dict(checkpoint.pods), checkpoint.through
        events: list[tuple[float, bool, int]] = []
        for index, each in enumerate(found):
            pod, began = each.metered.pod, began_at(each)
            if before := known.pop(short_uid(pod.uid), None):
                self.pods[pod.uid] = _Running(before[0], (), began, before[1])
            elif each.exit and min(each.metered.at, began + _CLOCKS_DIFFER) <= through:
                continue
            events.append((through if before else max(began, through), False, index))
            if each.exit:
                events.append((max(each.metered.at, events[-1][0]), True, index))
            yield
        for run, fate in known.values():
            self.runs.stop(run, fate or Fate(runs.UNKNOWN), through)
            yield
        for at, is_end, index in sorted(events):
            metered, owners, outcome, origin = found[index]
            if is_end and outcome:
                self.note_exit(metered.pod.uid, outcome)
            self.note(metered._replace(is_running=not is_end, at=at), owners, origin)
            yield

    def note_exit(self, uid: str, outcome: str) -> None:
        """Notes how a pod's containers ended, unless it was told to end."""
        if (pod := self.pods.get(uid)) and pod.fate is None:
            pod.fate = Fate(outcome)

    def note(
        self, metered: Metered, owners: Sequence[OwnerRef], origin: Origin | None = None
    ) -> None:
        pod, at = metered.pod, metered.at
        if (running := self.pods.get(pod.uid)) is None:
            if not metered.is_running:
                return
            run = self.runs.start(pod, owners, metered.queue, at)
            running = self.pods[pod.uid] = _Running(run, (), at)
        if running.shape < 0:
            self._note_request(running, pod, origin)
        # Until the pod is deleted, its eviction may yet be called off.
        is_told_to_end = pod.ending or not (metered.is_running or running.fate)
        if (
            metered.evicted_by
            and is_told_to_end
            and not (running.fate and running.fate.is_eviction)
        ):
            running.fate = Fate.of(metered.evicted_by)
            self.runs.note_eviction(running.run, running.fate)
        if not metered.is_running:
            self.stop(pod.uid, at)
        elif (reading := reading_of(metered)) != running.reading:
            self.meter.count(running.reading, -1, at)
            self.meter.count(reading, 1, at)
            running.reading = reading

    def stop(self, uid: str, at: float) -> None:
        if running := self.pods.pop(uid, None):
            fate = running.fate or Fate(runs.DELETED)
            self.meter.count(running.reading, -1, at)
            if fate.outcome == runs.PREEMPTED:
                self.meter.lose(running.reading, max(at - running.began, 0))
            run = running.run
            run.spans = run.spans or []
            spans.add(run.spans, running.span(at), is_gang=run.start is not None)
            self.runs.stop(run, fate, at)

    def _note_request(self, running: _Running, pod: Pod, origin: Origin | None) -> None:
        run, policy = running.run, self.meter.policy
        if origin and not run.request:
            run.request = requests.request_of(pod, origin, policy)
        run.shapes, running.shape = spans.with_shape(run.shapes, requests.shape_of(pod, policy))
        running.created = pod.created
