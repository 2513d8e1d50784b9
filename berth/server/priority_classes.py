"""A PriorityClass for each priority, made ahead of need because a webhook may create nothing."""

import asyncio
import logging

from berth import paths
from extender.cluster.client import ApiError, Client, pauses
from extender.cluster.pacing import Tasks
from extender.cluster.watch import Watch
from profiles import keys
from profiles.keys import Json

log = logging.getLogger(__name__)


class PriorityClasses:
    def __init__(self, client: Client, tasks: Tasks) -> None:
        self._client, self._tasks = client, tasks
        self._watch = Watch(client, paths.PRIORITY_CLASSES, self._put, self._drop, key="name")
        self._missing = set(keys.PRIORITY_CLASSES)
        self._turns = asyncio.Semaphore(16)
        self.global_defaults: set[str] = set()

    async def start(self) -> None:
        """Returns once all exist. One that is deleted later is created again."""
        self._tasks.start(self._watch.run())
        await self._watch.listed.wait()
        await asyncio.gather(*map(self._create, list(self._missing)))

    def _put(self, raw: Json) -> None:
        name = raw["metadata"]["name"]
        self._missing.discard(name)
        if raw.get("globalDefault"):
            self.global_defaults.add(name)
        else:
            self.global_defaults.discard(name)

    def _drop(self, name: str) -> None:
        self.global_defaults.discard(name)
        if name in keys.PRIORITY_CLASSES:
            self._tasks.start(self._create(name))

    async def _create(self, name: str) -> None:
        priority_class = {
            "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "berth"}},
            "value": keys.PRIORITY_CLASSES[name],
            "description": f"Set by Berth. Ask for it with the label {keys.PRIORITY}.",
        }
        for delay in pauses():
            try:
                async with self._turns:
                    await self._client.post(paths.PRIORITY_CLASSES, priority_class)
                return
            except ApiError as error:
                if error.status == 409:
                    return
                log.warning("write failed", extra={"priority_class": name, "error": str(error)})
                await asyncio.sleep(delay)
