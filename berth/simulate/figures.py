"""The figures of one replay, as `berth simulate -o json` gives them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from berth.simulate.fair_shares import FairShares
from berth.simulate.replay import Outcome, Result
from extender.planner.model.objects import Node
from profiles import resources, times
from profiles.keys import Json
from profiles.policy import Policy

K = TypeVar("K")

SIZES = {"no GPU": 0, "up to 1 GPU": 1, "2 to 4": 4, "5 to 8": 8, "9 to 32": 32, "33 to 128": 128}
SIZES |= {"over 128": 2**63}
"""The classes of jobs by size, each with the most GPUs that one of its jobs has."""

_POINTS = 180
_FINER = 8
"""Fair shares are worked out for this many slices of the time between two points of a chart."""
_REASONS = 5


class _Series:
    """The mean number of GPUs in each of the equal slices of a period."""

    def __init__(self, first: float, last: float) -> None:
        self._first, self._length = first, (last - first) / (_POINTS * _FINER) or 1
        self._parts = [0.0] * (_POINTS * _FINER + 1)
        self._steps = self._parts.copy()

    def add(self, start: float, end: float, gpus: float) -> None:
        for at, change in ((start, gpus), (end, -gpus)):
            position = min(max((at - self._first) / self._length, 0), _POINTS * _FINER)
            self._steps[index := int(position)] += change
            self._parts[index] -= change * (position - index)

    def means(self) -> list[float]:
        level, means = 0.0, []
        for step, part in zip(self._steps[:-1], self._parts, strict=False):
            level += step
            means.append(max(level + part, 0))
        return means


def of(
    results: Sequence[Result], policy: Policy, nodes: Sequence[Node], period: tuple[float, float]
) -> Json:
    """Use and shares are of the period. All else is of every job, however late it ended."""
    gpus = sum(policy.counting.gpu_parts(node.allocatable) for node in nodes) / resources.GPU_PARTS
    accepted = [each for each in results if each.outcome is not Outcome.REFUSED]
    by_queue = _grouped(accepted, lambda each: each.queue)
    used, wanted = {}, {}
    for queue, own in by_queue.items():
        used[queue], wanted[queue] = _use_and_demand(own, period)
    due = _due(policy, used, wanted)
    in_use, asked = _summed(used.values()), _summed(wanted.values())
    total = sum(in_use)
    by_size = _grouped(accepted, lambda e: next(n for n, most in SIZES.items() if e.gpus <= most))
    ends = [each.ended for each in results if each.ended < math.inf]
    return {
        "nodes": len(nodes),
        "gpus": _plain(gpus),
        "gpu_use": round(total / len(in_use) / gpus, 4) if gpus else None,
        **_row(results),
        "outcomes": {o.value: sum(each.outcome is o for each in results) for o in Outcome},
        "last_end": times.rfc_3339(max(ends, default=None)),
        "queues": [
            {"name": name, **_row(by_queue[name])}
            | {"share": round(sum(used[name]) / total, 4) if total else None}
            | {"fair_share": round(due[name] / total, 4) if total and name in due else None}
            for name in sorted(by_queue, key=str)
        ],
        "sizes": [{"name": name, **_row(by_size[name])} for name in SIZES if name in by_size],
        "users": [
            {"name": name, **_row(own)}
            for name, own in sorted(_grouped(accepted, lambda each: each.user).items())
        ],
        "not_run": _not_run(results),
        "gpus_in_use": _coarse(in_use),
        "gpus_waiting": _coarse([max(a - b, 0) for a, b in zip(asked, in_use, strict=True)]),
    }


def _row(results: Sequence[Result]) -> Json:
    waits = sorted(r.waited for r in results if r.started is not None and not r.job.was_running)
    hours = {False: 0.0, True: 0.0}
    for stint in (stint for result in results for stint in result.stints):
        hours[stint.was_preempted] += stint.gpus * (stint.end - stint.start) / times.HOUR

    def percentile(part: float) -> float | None:
        return round(waits[math.ceil(part * len(waits)) - 1], 1) if waits else None

    mean = round(statistics.fmean(waits), 1) if waits else None
    return {
        "jobs": len(results),
        "wait_seconds": {
            "mean": mean,
            "median": percentile(0.5),
            "p95": percentile(0.95),
            "max": percentile(1),
        },
        "preemptions": sum(result.preemptions for result in results),
        "gpu_hours": round(hours[False] + hours[True], 4),
        "lost_gpu_hours": round(hours[True], 4),
    }


def _use_and_demand(
    results: Iterable[Result], period: tuple[float, float]
) -> tuple[list[float], list[float]]:
    used, wanted = _Series(*period), _Series(*period)
    for result in results:
        for start, end, gpus, _ in result.stints:
            used.add(start, end, gpus)
        # One that can never start has no claim to a share.
        if result.started is not None:
            wanted.add(result.job.submitted, result.ended, result.gpus)
    return used.means(), wanted.means()


def _due(
    policy: Policy, used: dict[str | None, list[float]], wanted: dict[str | None, list[float]]
) -> dict[str | None, float]:
    shares, due = FairShares(policy), defaultdict[str | None, float](float)
    for index in range(_POINTS * _FINER if policy.cohorts else 0):
        now = ({queue: own[index] for queue, own in each.items()} for each in (used, wanted))
        for queue, gpus in shares.of(*now).items():
            due[queue] += gpus
    return due


def _not_run(results: Iterable[Result]) -> list[Json]:
    """Returns the commonest reasons why jobs were refused, or never ran to their end."""
    failed = (each for each in results if each.outcome in (Outcome.REFUSED, Outcome.STUCK))
    groups = sorted(_grouped(failed, lambda each: each.reason).values(), key=len, reverse=True)
    return [
        {
            "jobs": len(own),
            "outcome": own[0].outcome.value,
            "example": own[0].job.name,
            "reason": own[0].reason,
        }
        for own in groups[:_REASONS]
    ]


def _grouped(results: Iterable[Result], key: Callable[[Result], K]) -> dict[K, list[Result]]:
    groups: dict[K, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def _summed(series: Iterable[list[float]]) -> list[float]:
    return [sum(each) for each in zip([0.0] * _POINTS * _FINER, *series, strict=True)]


def _coarse(means: list[float]) -> list[float]:
    return [round(sum(means[at : at + _FINER]) / _FINER, 2) for at in range(0, len(means), _FINER)]


def _plain(amount: float) -> float:
    return int(amount) if amount == int(amount) else round(amount, 3)
