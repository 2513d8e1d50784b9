"""The upkeep of kube-scheduler's file, as the policy and the waiting pods change."""

import asyncio
from collections.abc import Callable

from berth.config import scheduler_file
from extender.engine import Engine
from extender.kube.client import Client
from extender.kube.retry import retry
from profiles import render


class SchedulerFile:
    """The leader's publisher of kube-scheduler's file. It writes only when the file changes."""

    def __init__(
        self,
        client: Client,
        engine: Engine,
        extender_url: str,
        tls: render.ClientTls | None,
        lineage: Callable[[], str],
    ) -> None:
        """`lineage` changes when a running kube-scheduler can no longer trust the extender."""
        self._client, self._engine, self._lineage = client, engine, lineage
        self._extender_url, self._tls = extender_url, tls
        self._published: object = None
        self._turn = asyncio.Lock()

    async def publish(self) -> None:
        # Before the pods are known, a retired profile that one of them needs would be left out.
        if self._engine.loaded.is_set():
            await self._publish(is_bypassed=False)

    async def publish_bypassed(self) -> None:
        await self._publish(is_bypassed=True)

    async def follow_waiting_pods(self) -> None:
        """Republishes so that a retired profile stays until its last waiting pod has a node."""
        changed = self._engine.informer.profiles_changed
        while True:
            await changed.wait()
            changed.clear()
            if self._engine.planner.policy.retired:
                await retry(self.publish, "publish kube-scheduler's file")
            # Pods come and go all the time; this need not keep up with each.
            await asyncio.sleep(0.5)

    async def _publish(self, *, is_bypassed: bool) -> None:
        async with self._turn:
            policy = self._engine.planner.policy
            # Under a bypass no pod is watched, so any retired profile may be in use.
            in_use = policy.retired.keys() if is_bypassed else self._engine.informer.profiles_in_use
            file = render.render(policy, self._extender_url, in_use, self._tls)
            wanted = scheduler_file.without_berth(file) if is_bypassed else file, self._lineage()
            if wanted != self._published:
                self._published = None  # A write that fails may have landed all the same.
                await scheduler_file.publish(
                    self._client, *wanted, rolls=not policy.single_scheduler
                )
                self._published = wanted
