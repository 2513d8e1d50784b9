"""A PriorityClass for each priority, since the webhook can name only one that exists."""

import asyncio
from functools import partial

from berth import paths
from extender.kube.client import ApiError, Client
from extender.kube.retry import retry
from extender.kube.runtime import Notifier
from extender.kube.watch import Watch
from profiles import keys
from profiles.keys import Json

_WRITERS = 16


class PriorityClasses:
    """A watch of PriorityClasses: which of Berth's are missing, and which are global defaults."""

    def __init__(self, client: Client, news: Notifier) -> None:
        self._news = news
        self.watch = Watch(client, paths.PRIORITY_CLASSES, self._put, self._drop, key="name")
        self.missing = set(keys.PRIORITY_CLASSES)
        self.global_defaults: set[str] = set()

    async def keep_up(self, client: Client) -> None:
        """Creates the missing classes, now and whenever one is deleted. Only the leader runs it."""
        await self.watch.listed.wait()

        async def work(names: list[str]) -> None:
            while names:
                await retry(partial(_create, client, names.pop()), "create a PriorityClass")

        while True:
            await self._news.until(lambda: self.missing)
            names = list(self.missing)
            await asyncio.gather(*(work(names) for _ in range(_WRITERS)))
            await self._news.until(lambda: not self.missing, 1)

    def _put(self, raw: Json) -> None:
        name = raw["metadata"]["name"]
        self.missing.discard(name)
        if raw.get("globalDefault"):
            self.global_defaults.add(name)
        else:
            self.global_defaults.discard(name)
        if not self.missing:
            self._news.tell()

    def _drop(self, name: str) -> None:
        self.global_defaults.discard(name)
        if name in keys.PRIORITY_CLASSES:
            self.missing.add(name)
            self._news.tell()


async def _create(client: Client, name: str) -> None:
    priority_class = {
        "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "berth"}},
        "value": keys.PRIORITY_CLASSES[name],
        "description": f"Set by Berth. Ask for it with the label {keys.PRIORITY}.",
    }
    try:
        await client.post(paths.PRIORITY_CLASSES, priority_class)
    except ApiError as error:
        if error.status != 409:
            raise
