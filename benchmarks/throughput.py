"""A benchmark of the same pods through kube-scheduler alone and through Berth, on 5,000 nodes."""

import asyncio
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from benchmarks import objects, rig, tables
from benchmarks.rig import Rig
from berth.sandbox.sandbox import BERTH, BERTH_SCHEDULER, DEFAULT_SCHEDULER
from profiles.keys import Json

_PODS, _GANG = 2000, 8
_SINGLE_GANGS, _SINGLE_PODS = 15, 300
_APART = 600
"""Pods of each kind of work, for the handlers' times on a core of their own."""
_HANDLERS = {"filter": "verb", "prioritize": "verb", "pods": "webhook"}


def _work(prefix: str, pods: int) -> dict[str, tuple[str, list[Json]]]:
    members = [objects.pod(f"{prefix}-{n}", gang=f"{prefix}-{n // _GANG}") for n in range(pods)]
    jobs = [objects.job(f"{prefix}-job-{n}") for n in range(pods // _GANG)]
    return {
        "Gangs of bare pods": (rig.PODS, members),
        "Gangs owned by Jobs": (rig.JOBS, jobs),
        "Lone pods": (rig.PODS, [objects.pod(f"{prefix}-lone-{n}") for n in range(pods)]),
    }


class Run(NamedTuple):
    """The measurements of one burst of pods."""

    rate: float
    """The rate is in pods a second. The other fields are per pod."""
    writes: float
    examined: float
    cpu: dict[str, float]


@dataclass
class Side:
    """The results for one side of the comparison: kube-scheduler alone, or with Berth."""

    runs: dict[str, list[Run]] = field(default_factory=lambda: defaultdict(list))
    single_gangs: list[float] = field(default_factory=list)
    calls: dict[tuple[str, str], Counter[float]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    """For each load and each of Berth's handlers, how many calls took at most so many seconds."""

    def typical(self, work: str) -> Run:
        return sorted(self.runs[work], key=lambda run: run.rate)[len(self.runs[work]) // 2]


async def compare(rounds: int) -> None:
    stock, berth = Side(), Side()
    for number in range(1, rounds + 1):
        await _measure(stock, with_berth=False)
        await _measure(berth, with_berth=True)
        print(f"Round {number} of {rounds}. {_last_round(stock, berth)}", file=sys.stderr)

    tables.head("Work", "kube-scheduler alone", "With Berth", "Ratio")
    for work in stock.runs:
        ratio = berth.typical(work).rate / stock.typical(work).rate
        tables.row(work, _rates(stock, work), _rates(berth, work), f"{ratio:.2f}")
    alone, ours = median(stock.single_gangs), median(berth.single_gangs)
    times = tables.ms(alone), tables.ms(ours)
    tables.row("One gang of 8, on an idle cluster", *times, f"{ours / alone:.1f} times as long")

    parts = ("kube-apiserver", "etcd", "kube-controller-manager")
    tables.head("For one pod", "API writes", "Nodes examined", *parts, "kube-scheduler", "Berth")
    for work in stock.runs:
        for side, how in ((stock, "alone"), (berth, "with Berth")):
            run = side.typical(work)
            scheduler = BERTH_SCHEDULER if side is berth else DEFAULT_SCHEDULER
            cpu = (
                f"{run.cpu[p]:.1f} ms" if p in run.cpu else "" for p in (*parts, scheduler, BERTH)
            )
            tables.row(f"{work}, {how}", f"{run.writes:.1f}", f"{run.examined:.0f}", *cpu)

    tables.head("Median and 99th percentile, where pods come", "filter", "prioritize", "webhook")
    for load in dict.fromkeys(load for load, _ in berth.calls):
        cells = (
            (tables.ms(_quantile(berth.calls[load, name], share)) for share in (0.5, 0.99))
            for name in _HANDLERS
        )
        tables.row(load, *map(", ".join, cells))


async def _measure(side: Side, *, with_berth: bool) -> None:
    async with rig.start(rig.racks(250, objects.RACK_SIZE)) as site:
        await (site.start_berth(objects.one_queue(40_000)) if with_berth else site.start_stock())
        await site.follow_pods()
        await site.settle()
        for number in range(_SINGLE_GANGS):
            gang = [objects.pod(f"one-{number}-{n}", gang=f"one-{number}") for n in range(_GANG)]
            side.single_gangs.append(await site.time_to_bind(rig.PODS, gang, _GANG))
            await asyncio.sleep(0.8)
        before = await _calls(site) if with_berth else {}
        for work, (path, manifests) in _work("burst", _PODS).items():
            side.runs[work].append(await run(site, path, manifests))
        if with_berth:
            await _time_handlers(side, site, before)


async def _time_handlers(side: Side, site: Rig, before: dict[str, Counter[float]]) -> None:
    """Times the handlers under each load. `before` has the calls up to the bursts just ended."""

    async def count_as(load: str) -> None:
        for name, calls in (await _calls(site)).items():
            side.calls[load, name].update(calls)
            side.calls[load, name].subtract(before[name])
            before[name] = calls

    await count_as("16 at a time, on shared cores")
    for number in range(_SINGLE_PODS):
        await site.time_to_bind(rig.PODS, [objects.pod(f"single-{number}")], 1)
    await count_as("one at a time, on shared cores")
    if rig.CAN_SET_CORES:
        with site.core_of_its_own(BERTH):
            for path, manifests in _work("apart", _APART).values():
                await site.time_to_bind(path, manifests, _APART)
        await count_as("16 at a time, with a core for Berth")


async def run(site: Rig, path: str, manifests: list[Json]) -> Run:
    """Measures a burst. Writes count until all is quiet, to include Events; CPU until the bind."""
    writes, examined = await site.writes(), await site.nodes_examined()
    await site.settle()
    before = site.cpu()
    seconds = await site.time_to_bind(path, manifests, _PODS)
    cpu = {name: (spent - before[name]) / _PODS for name, spent in site.cpu().items()}
    await site.settle()
    writes, examined = await site.writes() - writes, await site.nodes_examined() - examined
    return Run(_PODS / seconds, writes / _PODS, examined / _PODS, cpu)


def _last_round(stock: Side, berth: Side) -> str:
    return " ".join(
        f"{work}: {runs[-1].rate:.0f} pods/s alone, {berth.runs[work][-1].rate:.0f} with Berth."
        for work, runs in stock.runs.items()
    )


def _rates(side: Side, work: str) -> str:
    rates = [run.rate for run in side.runs[work]]
    return f"{side.typical(work).rate:.0f} pods/s ({min(rates):.0f} to {max(rates):.0f})"


async def _calls(site: Rig) -> dict[str, Counter[float]]:
    found = {}
    for name, kind in _HANDLERS.items():
        buckets = await site.berth_metric(f"berth_{kind}_duration_seconds_bucket")
        own = (bucket for bucket in buckets if name in bucket.labels.values())
        found[name] = Counter({float(bucket.labels["le"]): int(bucket.value) for bucket in own})
    return found


def _quantile(calls: Counter[float], share: float) -> float:
    """Estimates a quantile as Prometheus does: evenly within its bucket."""
    rank, low, below = share * max(calls.values()), 0.0, 0
    for high, count in sorted(calls.items()):
        if count >= rank:
            break
        low, below = high, count
    return low + (high - low) * (rank - below) / (count - below)
