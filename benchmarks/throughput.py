"""A benchmark of the same pods through kube-scheduler alone and through Berth, on 5,000 nodes."""

import asyncio
import json
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median, median_low, quantiles
from typing import NamedTuple

from benchmarks import objects, rig, tables
from benchmarks.rig import Rig
from benchmarks.server import Setup
from berth.sandbox.sandbox import BERTH, BERTH_SCHEDULER, DEFAULT_SCHEDULER
from profiles.keys import Json

_RACKS, _PODS, _GANG = 250, 2000, 8
_SINGLE_GANGS = 15
_HANDLERS = {"/pods": "webhook", "/filter": "filter", "/prioritize": "prioritize", "/bind": "bind"}


def _work() -> dict[str, tuple[str, list[Json]]]:
    members = [objects.pod(f"member-{n}", gang=f"gang-{n // _GANG}") for n in range(_PODS)]
    jobs = [objects.job(f"job-{n}") for n in range(_PODS // _GANG)]
    return {
        "Gangs of bare pods": (rig.PODS, members),
        "Gangs owned by Jobs": (rig.JOBS, jobs),
        "Lone pods": (rig.PODS, [objects.pod(f"lone-{n}") for n in range(_PODS)]),
    }


class Run(NamedTuple):
    """The measurements of one burst of pods."""

    rate: float
    """The rate is in pods a second. The other fields are per pod."""
    writes: float
    cpu: dict[str, float]


@dataclass
class Side:
    """One side of the comparison, and its results."""

    name: str
    with_berth: bool = True
    with_tls: bool = False
    runs: dict[str, list[Run]] = field(default_factory=lambda: defaultdict(list))
    single_gangs: list[float] = field(default_factory=list)
    calls: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """By path, the CPU time of each call to Berth."""

    def typical(self, work: str) -> Run:
        return median_low(self.runs[work])


async def compare(rounds: int) -> None:
    stock = Side("kube-scheduler alone", with_berth=False)
    plain, tls = Side("Berth"), Side("Berth with TLS", with_tls=True)
    for number in range(1, rounds + 1):
        # The baseline runs between the other two, so that both are close to it in time.
        for side in (plain, stock, tls) if number % 2 else (tls, stock, plain):
            await _measure(side)
            print(f"Round {number} of {rounds}, {side.name}. {_last_round(side)}", file=sys.stderr)
    _print_rates(stock, plain, tls)
    _print_costs(stock, tls)
    tables.head("CPU time of one call", *_HANDLERS.values())
    cuts = [quantiles(tls.calls[path], n=100) for path in _HANDLERS]
    tables.row("Median", *(tables.ms(each[49]) for each in cuts))
    tables.row("99th percentile", *(tables.ms(each[98]) for each in cuts))


async def _measure(side: Side) -> None:
    with tempfile.NamedTemporaryFile() as times:
        setup = Setup(as_chart=side.with_tls, handler_times=Path(times.name))
        async with rig.start(rig.racks(_RACKS, objects.RACK_SIZE), setup) as site:
            config = objects.one_queue(40_000)
            await (site.start_berth(config) if side.with_berth else site.start_stock())
            await site.follow_pods()
            await site.settle()
            side.single_gangs += [await _single_gang(site, n) for n in range(_SINGLE_GANGS)]
            for work, (path, manifests) in _work().items():
                side.runs[work].append(await run(site, path, manifests))
            await site.box.stop_berth()
        for path, seconds in json.load(times).items() if side.with_berth else ():
            side.calls[path] += seconds


async def _single_gang(site: Rig, number: int) -> float:
    gang = [objects.pod(f"one-{number}-{n}", gang=f"one-{number}") for n in range(_GANG)]
    seconds = await site.time_to_bind(rig.PODS, gang, _GANG)
    await asyncio.sleep(0.8)
    return seconds


async def run(site: Rig, path: str, manifests: list[Json]) -> Run:
    """Measures a burst. Writes count until all is quiet, to include Events; CPU until the bind."""
    writes, before = await site.writes(), site.cpu()
    seconds = await site.time_to_bind(path, manifests, _PODS)
    cpu = {name: (spent - before[name]) / _PODS for name, spent in site.cpu().items()}
    await site.settle()
    return Run(_PODS / seconds, (await site.writes() - writes) / _PODS, cpu)


def _last_round(side: Side) -> str:
    rates = (f"{work}: {runs[-1].rate:.0f} pods/s." for work, runs in side.runs.items())
    return f"{' '.join(rates)} One gang: {tables.ms(median(side.single_gangs[-_SINGLE_GANGS:]))}."


def _print_rates(stock: Side, *ours: Side) -> None:
    def rates(side: Side, work: str) -> str:
        every = [run.rate for run in side.runs[work]]
        return f"{side.typical(work).rate:.0f} ({min(every):.0f} to {max(every):.0f})"

    tables.head("Pods a second", stock.name, *(t for side in ours for t in (side.name, "Ratio")))
    for work in stock.runs:
        cells = [rates(stock, work)]
        for side in ours:
            cells += rates(side, work), f"{side.typical(work).rate / stock.typical(work).rate:.2f}"
        tables.row(work, *cells)
    cells = [tables.ms(alone := median(stock.single_gangs))]
    for seconds in (median(side.single_gangs) for side in ours):
        cells += tables.ms(seconds), f"{seconds / alone:.1f}"
    tables.row("One gang of 8 starts in", *cells)


def _print_costs(stock: Side, ours: Side) -> None:
    parts = ("kube-apiserver", "etcd", "kube-controller-manager")
    tables.head("For one pod", "API writes", *parts, "kube-scheduler", "Berth")
    for work in stock.runs:
        for side, how in ((stock, "alone"), (ours, "with Berth")):
            run = side.typical(work)
            scheduler = BERTH_SCHEDULER if side.with_berth else DEFAULT_SCHEDULER
            cpu = (
                f"{run.cpu[p]:.1f} ms" if p in run.cpu else "" for p in (*parts, scheduler, BERTH)
            )
            tables.row(f"{work}, {how}", f"{run.writes:.1f}", *cpu)
