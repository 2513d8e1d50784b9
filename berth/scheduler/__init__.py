"""The SDK. Its calls block, and work the same in a script and under a notebook's event loop.

import berth

config = berth.SchedulerConfig.from_yaml("scheduler.yaml")
version = berth.scheduler.apply_config(config)
"""

import asyncio
import os
import warnings
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, Self, TypeVar

from berth import records
from berth.config import apply
from berth.config.versions import ConfigVersion
from berth.errors import BerthError
from berth.scheduler import models
from extender.kube import client as api
from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json

__all__ = [
    "BerthError",
    "Client",
    "ConfigError",
    "ConfigVersion",
    "SchedulerConfig",
    "apply_config",
    "get_config",
    "history",
    "list_config_versions",
    "models",
    "rollback_config",
    "usage",
]

T = TypeVar("T")


class Client:
    """A client of one cluster, found as kubectl finds it. It keeps no connection between calls."""

    def __init__(
        self, kubeconfig: str | os.PathLike[str] | None = None, context: str | None = None
    ) -> None:
        self._kubeconfig, self._context = kubeconfig, context

    @property
    def scheduler(self) -> Self:
        """The client itself, for code written as `Anyscale().scheduler.apply_config(...)`."""
        return self

    def apply_config(
        self,
        config: SchedulerConfig | dict[str, Any],
        *,
        timeout: float = apply.DEFAULT_TIMEOUT,
    ) -> int:
        """Replaces the whole configuration. Returns the new version's number once it is active."""
        if not isinstance(config, SchedulerConfig):
            config = SchedulerConfig.from_dict(config)
        return self.run(lambda client: apply.apply(client, config, timeout))

    def rollback_config(self, version: int, *, timeout: float = apply.DEFAULT_TIMEOUT) -> int:
        """Applies an earlier version again. Returns the new version's number once it is active."""
        return self.apply_config(
            apply.without_ended(self.get_config(version).config), timeout=timeout
        )

    def get_config(self, version: int | None = None) -> ConfigVersion:
        """Returns the active version, or the one with this number."""
        return self.run(lambda client: apply.get(client, version))

    def list_config_versions(self, max_items: int | None = None) -> list[ConfigVersion]:
        """Returns the versions, newest first."""
        return self.run(apply.newest_first)[:max_items]

    def usage(
        self,
        since: str = "7d",
        by: Sequence[str] = ("queue", "user", "namespace", "flavor"),
        *,
        until: str = "",
        namespace: str = "",
        queue: str = "",
        user: str = "",
    ) -> list[Json]:
        """Returns the `rows` of `berth usage`."""
        query = {"since": since, "until": until, "by": by if isinstance(by, str) else ",".join(by)}
        return self._rows("usage", query | {"namespace": namespace, "queue": queue, "user": user})

    def history(
        self,
        name: str = "",
        since: str = "",
        *,
        namespace: str = "",
        queue: str = "",
        user: str = "",
    ) -> list[Json]:
        """Returns the `runs` of `berth history`."""
        query = {"name": name, "since": since, "namespace": namespace, "queue": queue, "user": user}
        return self._rows("history", query)

    def _rows(self, what: Literal["usage", "history"], query: dict[str, str]) -> list[Json]:
        answer = self.run(lambda client: records.ask(client, what, query))
        for message in answer["warnings"]:
            warnings.warn(message, stacklevel=3)
        rows: list[Json] = answer["rows" if what == "usage" else "runs"]
        return rows

    def run(self, work: Callable[[api.Client], Awaitable[T]]) -> T:
        """Runs `work` on a new connection. For Berth's commands; not a stable part of the SDK."""

        async def connected() -> T:
            try:
                async with await api.Client.connect(self._kubeconfig, self._context) as client:
                    return await work(client)
            except (api.ApiError, api.NoCluster) as error:
                raise BerthError(str(error)) from None

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            # A thread may run only one event loop, and this one has its own.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(asyncio.run, connected()).result()
        return asyncio.run(connected())


_default = Client()
apply_config = _default.apply_config
rollback_config = _default.rollback_config
usage = _default.usage
history = _default.history
get_config = _default.get_config
list_config_versions = _default.list_config_versions
