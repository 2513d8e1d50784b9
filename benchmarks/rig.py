"""A sandbox for timing: one kube-scheduler, with Berth or without, and by default no kubelet."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

import psutil
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from benchmarks.server import STANDALONE, Server, Setup
from berth.sandbox import nodes, sandbox
from berth.sandbox.sandbox import Sandbox
from extender.kube.runtime import Notifier
from extender.kube.watch import Watch
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json

PODS = "/api/v1/namespaces/default/pods"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
_AT_ONCE = 16
_PATIENCE = 600
_QUIET = 100
"""The limit for being quiet: milliseconds of CPU in a second, for all processes together."""
_QUIET_SECONDS = 3
"""The quiet seconds needed in a row. Berth rests a second before each round of writing reasons."""
_WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE")


@asynccontextmanager
async def start(manifests: Iterable[Json], setup: Setup = STANDALONE) -> AsyncIterator["Rig"]:
    """Runs a rig with these nodes. The caller then starts the scheduler."""
    async with sandbox.bare(api_server_flags=setup.api_server_flags) as box:
        rig = Rig(box, setup)
        await rig.create("/api/v1/nodes", manifests)
        await box.wait_for_controllers()
        managed = {"metadata": {"labels": {keys.MANAGED: "true"}}}
        await box.client.patch("/api/v1/namespaces/default", managed)
        yield rig


def racks(count: int, size: int) -> Iterable[Json]:
    return nodes.NodeGroup(racks=count, nodes=size, gpus=8).manifests()


class Rig:
    """A sandbox with the means to create pods and to measure time, CPU and API writes."""

    def __init__(self, box: Sandbox, setup: Setup) -> None:
        self.box, self.client, self.server = box, box.client, Server(box, setup)
        self.bound: dict[str, str] = {}
        """Each pod's node, once `follow_pods` has been called."""
        self.last_bind = 0.0
        self._news = Notifier()

    async def start_stock(self) -> None:
        await self.box.start_default_scheduler()

    async def start_berth(self, config: SchedulerConfig) -> None:
        await self.server.install(config)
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

    def cpu(self) -> Counter[str]:
        """Returns the milliseconds of CPU used so far, by process."""
        times = {name: self.process(name).cpu_times() for name in self.box.processes.running}
        return Counter({name: round((t.user + t.system) * 1000) for name, t in times.items()})

    async def writes(self) -> float:
        """Returns the number of API writes so far, by any client, except those to Leases."""
        async with self.client.open("GET", "/metrics") as response:
            requests = _samples(await response.text(), "apiserver_request_total")
        return _sum(requests, lambda of: of["verb"] in _WRITES and of["resource"] != "leases")


def _samples(text: str, name: str) -> list[Sample]:
    lines = "\n".join(line for line in text.splitlines() if line.startswith(name))
    return [sample for each in text_string_to_metric_families(lines) for sample in each.samples]


def _sum(samples: list[Sample], counts: Callable[[dict[str, str]], bool]) -> float:
    return sum(sample.value for sample in samples if counts(sample.labels))
