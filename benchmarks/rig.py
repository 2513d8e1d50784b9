"""A sandbox for timing: one kube-scheduler, with Berth or without, and no kubelet."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from berth.config import apply
from berth.sandbox import nodes, sandbox
from berth.sandbox.sandbox import BERTH_SCHEDULER, DEFAULT_SCHEDULER, Sandbox
from extender.kube.runtime import Notifier
from extender.kube.watch import Watch
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json

PODS = "/api/v1/namespaces/default/pods"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
CAN_SET_CORES = hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) > 1
_AT_ONCE = 16
_PATIENCE = 600
_QUIET = 100
"""The limit for being quiet: milliseconds of CPU in a second, for all processes together."""
_QUIET_SECONDS = 3
"""The quiet seconds needed in a row. Berth rests a second before each round of writing reasons."""
_WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE")


@asynccontextmanager
async def start(manifests: Iterable[Json]) -> AsyncIterator["Rig"]:
    """Runs a rig with these nodes. The caller then starts the scheduler."""
    async with sandbox.bare() as box:
        rig = Rig(box)
        await rig.create("/api/v1/nodes", manifests)
        await box.wait_for_controllers()
        managed = {"metadata": {"labels": {keys.MANAGED: "true"}}}
        await box.client.patch("/api/v1/namespaces/default", managed)
        yield rig


def racks(count: int, size: int) -> Iterable[Json]:
    return nodes.NodeGroup(racks=count, nodes=size, gpus=8).manifests()


class Rig:
    """A sandbox with the means to create pods and to measure time, CPU and API writes."""

    def __init__(self, box: Sandbox) -> None:
        self.box, self.client = box, box.client
        self.bound: dict[str, str] = {}
        """Each pod's node, once `follow_pods` has been called."""
        self.last_bind = 0.0
        self._news = Notifier()
        self._scheduler = DEFAULT_SCHEDULER

    async def start_stock(self) -> None:
        await self.box.start_default_scheduler()

    async def start_berth(self, config: SchedulerConfig) -> None:
        self._scheduler = BERTH_SCHEDULER
        self.box.launch_berth(single_scheduler=True)
        await self.box.wait_for_berth()
        await apply.apply(self.client, config)
        self.box.follow_scheduler_file()
        await self.box.wait_for_scheduler()

    async def follow_pods(self) -> None:
        def put(pod: Json) -> None:
            if (name := pod["metadata"]["name"]) not in self.bound:
                self.bound[name], self.last_bind = pod["spec"]["nodeName"], time.perf_counter()
                self._news.tell()

        bound = {"fieldSelector": "spec.nodeName!="}
        watch = Watch(self.client, PODS, put, lambda _: None, params=bound)
        self.box.tasks.start(watch.run())
        await watch.listed.wait()

    async def create(self, path: str, objects: Iterable[Json], at_once: int = _AT_ONCE) -> None:
        remaining = iter(objects)

        async def work() -> None:
            for each in remaining:
                await self.client.post(path, each)

        await asyncio.gather(*(work() for _ in range(at_once)))

    async def time_to_bind(self, path: str, objects: list[Json], pods: int) -> float:
        """Creates the objects, and returns the seconds from the first create to the last bind."""
        wanted, began = len(self.bound) + pods, time.perf_counter()
        await self.create(path, objects)
        if not await self._news.until(lambda: len(self.bound) >= wanted, _PATIENCE):
            raise TimeoutError(f"{wanted - len(self.bound)} of {pods} pods were not bound")
        return self.last_bind - began

    async def settle(self) -> None:
        """Waits until the processes have done what they put off, such as writing Events."""
        quiet = 0
        async with asyncio.timeout(_PATIENCE):
            while quiet < _QUIET_SECONDS:
                quiet = quiet + 1 if await self.cpu_in_a_second() < _QUIET else 0

    async def cpu_in_a_second(self) -> int:
        before = self.cpu().total()
        await asyncio.sleep(1)
        return self.cpu().total() - before

    def process(self, name: str) -> psutil.Process:
        return psutil.Process(self.box.processes.running[name].pid)

    @contextmanager
    def core_of_its_own(self, name: str) -> Iterator[None]:
        """Gives one process a core to itself. The others, and this one, share the rest."""
        own, *rest = cores = os.sched_getaffinity(0)
        others = [self.process(each) for each in self.box.processes.running if each != name]
        processes = [self.process(name), *others, psutil.Process()]
        _keep_to({own}, processes[:1])
        _keep_to(rest, processes[1:])
        try:
            yield
        finally:
            _keep_to(cores, processes)

    def cpu(self) -> Counter[str]:
        """Returns the milliseconds of CPU used so far, by process."""
        times = {name: self.process(name).cpu_times() for name in self.box.processes.running}
        return Counter({name: round((t.user + t.system) * 1000) for name, t in times.items()})

    async def writes(self) -> float:
        """Returns the number of API writes so far, by any client, except those to Leases."""
        async with self.client.open("GET", "/metrics") as response:
            requests = _samples(await response.text(), "apiserver_request_total")
        return _sum(requests, lambda of: of["verb"] in _WRITES and of["resource"] != "leases")

    async def nodes_examined(self) -> float:
        url = self.box.control_plane.scheduler_urls[self._scheduler]
        runs = await self._scrape(url, "scheduler_plugin_evaluation_total")
        first_filter = {("extension_point", "Filter"), ("plugin", "NodeUnschedulable")}
        return _sum(runs, lambda of: first_filter <= of.items())

    async def berth_metric(self, name: str) -> list[Sample]:
        return await self._scrape(self.box.url("http"), name)

    async def _scrape(self, url: str, name: str) -> list[Sample]:
        tls = self.box.control_plane.tls
        async with aiohttp.ClientSession() as http, http.get(f"{url}/metrics", ssl=tls) as response:
            response.raise_for_status()
            return _samples(await response.text(), name)


def _keep_to(cores: Iterable[int], processes: list[psutil.Process]) -> None:
    for process in processes:
        for thread in process.threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores)


def _samples(text: str, name: str) -> list[Sample]:
    lines = "\n".join(line for line in text.splitlines() if line.startswith(name))
    return [sample for each in text_string_to_metric_families(lines) for sample in each.samples]


def _sum(samples: list[Sample], counts: Callable[[dict[str, str]], bool]) -> float:
    return sum(sample.value for sample in samples if counts(sample.labels))
