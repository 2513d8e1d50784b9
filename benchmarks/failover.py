"""A benchmark of how long scheduling stops when the leader is killed, or stopped cleanly.

The chart runs with its default values on a real control plane, as in its tests. Pods are created
five a second throughout, and the leader is signalled at a random moment between two renewals.
"""

import asyncio
import itertools
import random
import signal
import statistics
import time
from contextlib import suppress

from benchmarks import tables
from extender.kube.client import ApiError, Client
from extender.kube.runtime import Tasks
from extender.kube.watch import Watch
from profiles.keys import Json
from tests.support import installation
from tests.support.build import one_queue, pod
from tests.support.cluster import until

NODES, RUNNING = 500, 1000
PODS = "/api/v1/namespaces/team/pods"


class Stream:
    """A steady stream of new pods, with the times at which each was created and bound."""

    def __init__(self, client: Client) -> None:
        self._client, self._numbers = client, itertools.count()
        self.created: dict[str, float] = {}
        self.bound: dict[str, float] = {}
        self.watch = Watch(client, PODS, self._put, lambda _: None)

    async def create(self) -> None:
        name, now = f"pod-{next(self._numbers)}", time.monotonic()
        # A call that was on its way to the killed replica fails, as it would for a controller.
        with suppress(ApiError):
            await self._client.post(PODS, pod(name, cpu="100m"))
            self.created[name] = now

    async def run(self) -> None:
        while True:
            await asyncio.gather(self.create(), asyncio.sleep(0.2))

    def _put(self, raw: Json) -> None:
        if raw["spec"].get("nodeName"):
            self.bound.setdefault(raw["metadata"]["name"], time.monotonic())


async def one_round(site: installation.Site, stream: Stream, how: int) -> tuple[float, float]:
    """Returns seconds from a signal until a later pod is bound, and until the backlog is too."""
    leader = await site.leader()
    await asyncio.sleep(2 + 2 * random.random())
    # Its container is not restarted, or that would take the Lease back sooner.
    leader.stays_down = True
    leader.process.send_signal(how)
    began = time.monotonic()

    def later() -> list[float]:
        return [
            stream.bound[n] for n, at in stream.created.items() if at > began and n in stream.bound
        ]

    resumed = min(await until(later))
    backlog = [name for name, at in stream.created.items() if at < resumed]
    await until(lambda: stream.bound.keys() >= set(backlog))
    await until(lambda: leader.process.poll() is not None and not leader.is_ready)
    leader.stays_down = False
    await site.settled()
    return resumed - began, max(stream.bound[name] for name in backlog) - began


async def measure(rounds: int) -> None:
    async with installation.site() as site:
        await site.release("install", {"config": one_queue(cpu=None)})
        async with installation.observed(site, "team") as cluster:
            await cluster.add_namespace("team")
            await cluster.add_nodes(nodes=NODES)
        stream, tasks = Stream(site.client), Tasks()
        tasks.start(stream.watch.run())
        for _ in range(RUNNING // 10):
            await asyncio.gather(*(stream.create() for _ in range(10)))
        await until(lambda: len(stream.bound) == RUNNING)
        tasks.start(stream.run())
        tables.head("The leader is", "Scheduling resumes", "The backlog is bound")
        for what, how in (("Stopped", signal.SIGTERM), ("Killed", signal.SIGKILL)):
            results = [await one_round(site, stream, how) for _ in range(rounds)]
            cells = (
                f"{statistics.median(times):.1f} s, at worst {max(times):.1f} s"
                for times in zip(*results, strict=True)
            )
            tables.row(what, *cells)
        await tasks.cancel()
