"""Publishes kube-scheduler's file, and restarts Berth's kube-scheduler when the file differs."""

import asyncio
import hashlib
import logging

import yaml

from berth import paths
from extender.cluster.client import ApiError, Client
from extender.engine import Engine
from profiles import render

log = logging.getLogger(__name__)

_DIGEST = "berth.dev/config-digest"


class SchedulerFile:
    def __init__(self, client: Client, engine: Engine, extender_url: str) -> None:
        self._client, self._engine, self._extender_url = client, engine, extender_url
        self._published: str | None = None
        self._turn = asyncio.Lock()

    async def publish(self) -> None:
        # Before the pods are known, a retired profile that one of them needs would be left out.
        if not self._engine.loaded.is_set():
            return
        async with self._turn:
            in_use = self._engine.intake.profiles_in_use
            rendered = render.render(self._engine.books.policy, self._extender_url, in_use)
            text = yaml.safe_dump(rendered)
            if text != self._published:
                await self._write(text)
                self._published = text

    async def follow_waiting_pods(self) -> None:
        """A retired profile stays in the file until its last waiting pod has a node."""
        changed = self._engine.intake.profiles_changed
        while True:
            await changed.wait()
            changed.clear()
            try:
                if self._engine.books.policy.retired:
                    await self.publish()
            except ApiError as error:
                log.warning("write failed", extra={"object": paths.SCHEDULER, "error": str(error)})
                changed.set()
            # Pods come and go all the time; this need not keep up with each.
            await asyncio.sleep(0.5)

    async def _write(self, text: str) -> None:
        config_map = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": paths.SCHEDULER},
            "data": {paths.SCHEDULER_FILE: text},
        }
        await self._client.apply(paths.CONFIG_MAPS, config_map)
        # kube-scheduler reads its file once. Only a new digest rolls the Deployment.
        digest = {_DIGEST: hashlib.sha256(text.encode()).hexdigest()}
        restart = {"spec": {"template": {"metadata": {"annotations": digest}}}}
        try:
            await self._client.patch(f"{paths.DEPLOYMENTS}/{paths.SCHEDULER}", restart)
        except ApiError as error:
            if error.status != 404:
                raise
