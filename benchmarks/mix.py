"""A benchmark of Berth's order and two simpler ones, on a seeded mix of small jobs and gangs."""

import random
import statistics

from benchmarks import tables, virtual
from benchmarks.objects import one_queue
from berth.simulate import comparison
from berth.simulate.comparison import Scenario
from berth.simulate.jobs import Job, Trace
from profiles.keys import Json
from profiles.times import HOUR

_RACKS, _RACK_SIZE = 4, 8
_GPUS = _RACKS * _RACK_SIZE * 8
_HOURS = 48
_LOAD = 0.95
_SEEDS = range(3)
_ORDERS: dict[str, dict[str, object]] = {
    "Berth": {},
    "Strict FIFO": {"queueing_strategy": "strict_fifo"},
    "No reservation": {"hold_after_seconds": 2**30},
}


def compare() -> None:
    waits = "Large gangs' mean wait", "Their longest wait", "Small jobs' mean wait"
    tables.head("Order", "GPUs in use", *waits)
    for order in _ORDERS:
        runs = [_play(_jobs(seed), order) for seed in _SEEDS]
        used, *seconds = map(statistics.mean, zip(*runs, strict=True))
        tables.row(order, f"{used:.1%}", *(f"{each / HOUR:.1f} h" for each in seconds))


def _jobs(seed: int) -> list[Job]:
    """Returns jobs that ask up to twice their time. One in 25 is a half- or full-rack gang."""
    chance, jobs, at = random.Random(seed), [], 0.0
    while at < _HOURS * HOUR:
        is_large = chance.random() < 0.04
        pods, gpus = (chance.choice([4, 8]), 8) if is_large else (1, chance.choice([1, 1, 2, 4]))
        runs = chance.uniform(1, 4) * HOUR if is_large else chance.uniform(0.2, 3) * HOUR
        jobs.append(virtual.job(at, runs, pods, gpus, runs * chance.uniform(1.1, 2)))
        at += chance.expovariate(_LOAD * _GPUS / (0.04 * 48 * 2.5 + 0.96 * 2 * 1.6) / HOUR)
    return jobs


def _play(jobs: list[Job], order: str) -> tuple[float, float, float, float]:
    """Returns GPU use, large gangs' mean and longest wait, and small jobs' mean wait.

    Use counts while jobs arrive. Waits count for every job, however late it starts.
    """
    if order == "No reservation":
        jobs = [job._replace(limit=None) for job in jobs]
    nodes = list(virtual.nodes(_RACKS * _RACK_SIZE, _RACK_SIZE))
    scenario = Scenario(order, "", one_queue(_GPUS, **_ORDERS[order]), nodes)
    figures = comparison.play(Trace("mix", jobs), scenario)
    assert figures["outcomes"]["finished"] == len(jobs)
    small, large = figures["sizes"][:2], figures["sizes"][2:]
    longest = max(row["wait_seconds"]["max"] for row in large)
    return figures["gpu_use"], _mean_wait(large), longest, _mean_wait(small)


def _mean_wait(rows: list[Json]) -> float:
    means = [row["wait_seconds"]["mean"] for row in rows]
    return statistics.fmean(means, [row["jobs"] for row in rows])
