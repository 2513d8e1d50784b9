"""A benchmark of Berth's order and two simpler ones, on a seeded mix of small jobs and gangs."""

import heapq
import math
import random
import statistics
from collections import deque
from typing import NamedTuple

from benchmarks import tables
from benchmarks.objects import one_queue
from benchmarks.planning import ONE_RACK
from benchmarks.virtual import Virtual
from extender.planner.model.objects import Pod

_RACKS, _RACK_SIZE = 4, 8
_GPUS = _RACKS * _RACK_SIZE * 8
_HOURS = 48
_LOAD = 0.95
_SEEDS = range(3)
HOUR = 3600


class Job(NamedTuple):
    """A simulated job: its arrival, size, run time and run-time limit. Times are in seconds."""

    arrives: float
    pods: int
    gpus: int
    runs: float
    limit: float


def compare() -> None:
    waits = "Large gangs' mean wait", "Their longest wait", "Small jobs' mean wait"
    tables.head("Order", "GPUs in use", *waits)
    for order in ("Berth", "Strict FIFO", "No reservation"):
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
        jobs.append(Job(at, pods, gpus, runs, runs * chance.uniform(1.1, 2)))
        at += chance.expovariate(_LOAD * _GPUS / (0.04 * 48 * 2.5 + 0.96 * 2 * 1.6) / HOUR)
    return jobs


def _play(jobs: list[Job], order: str) -> tuple[float, float, float, float]:
    """Returns GPU use, large gangs' mean and longest wait, and small jobs' mean wait.

    Use counts while jobs arrive. Waits count for every job, however late it starts.
    """
    reservations = order == "Berth"
    world = Virtual(
        one_queue(_GPUS, hold_after_seconds=600 if reservations else 2**30),
        _RACKS * _RACK_SIZE,
        _RACK_SIZE,
    )
    zero, coming, line = world.now, deque(jobs), deque[Job]()
    waiting: dict[str, tuple[Job, list[Pod]]] = {}
    ends: list[tuple[float, str]] = []
    waits: dict[bool, list[float]] = {True: [], False: []}
    used = 0.0
    while coming or ends:
        at = min(coming[0].arrives if coming else math.inf, ends[0][0] if ends else math.inf)
        world.now = zero + at
        while ends and ends[0][0] <= at:
            world.planner.drop_pod(heapq.heappop(ends)[1], world.now)
        while coming and coming[0].arrives <= at:
            line.append(coming.popleft())
        while True:
            # Under strict FIFO, the planner hears of a job only when all before it have started.
            if line and not (waiting and order == "Strict FIFO"):
                job = line.popleft()
                pods = world.pods(job.pods, job.gpus, ONE_RACK if job.pods > 1 else None)
                waiting[pods[0].uid] = job, pods
                world.submit(
                    pod._replace(max_runtime=job.limit if reservations else None) for pod in pods
                )
            world.run()
            started = [waiting.pop(pod.uid) for pod in world.bound if pod.uid in waiting]
            world.bound.clear()
            for job, pods in started:
                waits[job.pods > 1].append(at - job.arrives)
                used += job.pods * job.gpus * max(min(job.runs, _HOURS * HOUR - at), 0)
                for pod in pods:
                    heapq.heappush(ends, (at + job.runs, pod.uid))
            if not line or (waiting and order == "Strict FIFO"):
                break
    assert not (waiting or line or world.removed)
    large, small = waits[True], waits[False]
    return (
        used / (_GPUS * _HOURS * HOUR),
        statistics.mean(large),
        max(large),
        statistics.mean(small),
    )
