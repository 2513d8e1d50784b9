"""Steady calls to both of Berth's TLS ports, for tests in which none may fail."""

import asyncio
import itertools
from contextlib import asynccontextmanager

from extender.kube.client import ApiError
from profiles import keys
from tests.support.build import pod
from tests.support.cluster import until
from tests.support.observer import notes_of

_pings = itertools.count()


class Traffic:
    def __init__(self, cluster):
        self._cluster = cluster
        self.answered, self.failures = 0, []
        self.pause = asyncio.Lock()

    async def run(self):
        while True:
            async with self.pause:
                try:
                    routed = await self._cluster.dry_run(pod("steady"))
                    assert keys.QUEUE in notes_of(routed)
                    self.answered += 1
                except (ApiError, AssertionError) as error:
                    self.failures.append(str(error))
            await asyncio.sleep(0.05)

    async def shake_hands(self):
        """Makes the API server and kube-scheduler meet each replica's certificates afresh."""
        cluster, network = self._cluster, self._cluster.box.network
        for server in cluster.box.servers:
            async with self.pause:
                network.pinned = server.twin
                await network.hang_up()
            before, name = self.answered, f"ping-{next(_pings)}"
            await until(lambda: self.answered > before or self.failures)  # noqa: B023
            await cluster.create(pod(name))
            await cluster.running(name)
        network.pinned = None
        states = (str(each["status"]) for each in cluster.observer.history)
        self.failures += [status for status in states if "SchedulerError" in status]


@asynccontextmanager
async def steady(cluster):
    traffic = Traffic(cluster)
    task = asyncio.create_task(traffic.run())
    try:
        yield traffic
    finally:
        task.cancel()
        await asyncio.wait([task])
    assert traffic.failures == []
