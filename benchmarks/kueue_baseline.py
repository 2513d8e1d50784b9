"""The baseline of Kueue's `test/performance/scheduler` (ff69552), with a real pod for each job.

Kueue's own runner binds no pods. Here each one is bound, runs and ends. Kueue would queue a
preempted workload again, so a preempted pod is created again, and its wait counts on.
"""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import mean
from typing import NamedTuple

from benchmarks import objects, rig, tables
from benchmarks.rig import Rig
from benchmarks.server import Setup
from berth.sandbox.nodes import NodeGroup
from extender.kube.runtime import Notifier, first_of
from extender.kube.watch import Watch
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json


class Size(NamedTuple):
    """One class of job, as each queue gets it. Times are in seconds."""

    name: str
    jobs: int
    every: float
    runs_for: float
    cpus: int
    priority: int


SIZES = (
    Size("small", 350, 0.1, 0.2, 1, 50),
    Size("medium", 100, 0.5, 0.5, 5, 100),
    Size("large", 50, 1.2, 1, 20, 200),
)
QUEUES = {f"queue-{c}-{q}": f"cohort-{c}" for c in range(5) for q in range(6)}
"""Each queue's cohort."""
_NODES = NodeGroup(nodes=30)
"""Room for over three times the quota, so that only quota makes a job wait."""
_LABEL = "example.com/queue"
_PATIENCE = 1800


@dataclass(slots=True)
class _Job:
    """One job, over all the pods that it takes."""

    name: str
    queue: str
    size: Size
    submitted: float
    started: float | None = None
    """When its latest pod was bound."""
    preemptions: int = 0


async def compare(sides: Mapping[str, Setup]) -> None:
    waits = (f"Mean wait, {size.name}" for size in SIZES)
    tables.head("Berth", "All end in", *waits, "Preemptions")
    for name, setup in sides.items():
        async with rig.start(_NODES.manifests(), setup) as site:
            await site.start_berth(_config())
            seconds, jobs = await _Driver(site).run()
        means = (
            mean(job.started - job.submitted for job in jobs if job.size is size and job.started)
            for size in SIZES
        )
        preemptions = sum(job.preemptions for job in jobs)
        tables.row(name, *(f"{each:.0f} s" for each in (seconds, *means)), f"{preemptions:,}")


def _config() -> SchedulerConfig:
    cpus = {"name": "cpu", "nominal_quota": 20, "borrowing_limit": 100}
    alike = {
        "preemption": objects.PREEMPTS | {"reclaim_within_cohort": "any"},
        "resource_groups": [
            {"covered_resources": ["cpu"], "flavors": [{"name": "any", "resources": [cpus]}]}
        ],
    }
    return SchedulerConfig.from_dict(
        {
            "resource_flavors": [{"name": "any"}],
            "resource_queues": [{"name": q, "cohort_name": c, **alike} for q, c in QUEUES.items()],
            "scheduling_rules": [
                {
                    "selector": [{"key": _LABEL, "operator": "in", "values": [q]}],
                    "resource_queue": q,
                }
                for q in QUEUES
            ],
        }
    )


class _Driver:
    """The submitter of the jobs, which follows each until one of its pods has succeeded."""

    def __init__(self, site: Rig) -> None:
        self._site, self._news = site, Notifier()
        self._by_pod: dict[str, _Job] = {}
        self._ended: list[_Job] = []

    async def run(self) -> tuple[float, list[_Job]]:
        """Returns the seconds from the first submission to the last end, and the jobs."""
        site, bound = self._site, {"fieldSelector": "spec.nodeName!="}
        watch = Watch(site.client, rig.PODS, self._put, self._requeue, key="name", params=bound)
        site.box.tasks.start(watch.run())
        site.box.tasks.start(site.box.kubelet.run())
        await site.settle()
        began, total = time.perf_counter(), len(QUEUES) * sum(size.jobs for size in SIZES)
        for queue in QUEUES:
            for size in SIZES:
                site.box.tasks.start(self._submit(queue, size))
        await first_of(
            site.box.run(), self._news.until(lambda: len(self._ended) == total, _PATIENCE)
        )
        if len(self._ended) < total:
            raise TimeoutError(f"only {len(self._ended)} of {total} jobs ended")
        return time.perf_counter() - began, self._ended

    async def _submit(self, queue: str, size: Size) -> None:
        """Pauses between one answer and the next job, as Kueue's generator does."""
        for number in range(size.jobs):
            await asyncio.sleep(size.every)
            await self._create(_Job(f"{queue}-{size.name}-{number}", queue, size, time.monotonic()))

    async def _create(self, job: _Job) -> None:
        name = f"{job.name}-{job.preemptions}"
        pod = objects.running_for(job.size.runs_for, name, {"cpu": job.size.cpus})
        pod["metadata"]["labels"] |= {_LABEL: job.queue, keys.PRIORITY: str(job.size.priority)}
        self._by_pod[name], job.started = job, None
        await self._site.client.post(rig.PODS, pod)

    def _put(self, pod: Json) -> None:
        if job := self._by_pod.get(name := pod["metadata"]["name"]):
            job.started = job.started or time.monotonic()
            if pod["status"]["phase"] == "Succeeded":
                self._ended.append(self._by_pod.pop(name))
                self._news.tell()
            elif "deletionTimestamp" in pod["metadata"]:
                self._requeue(name)

    def _requeue(self, name: str) -> None:
        if job := self._by_pod.pop(name, None):
            job.preemptions += 1
            self._site.box.tasks.start(self._create(job))
