"""The SDK. Its calls block, and work the same in a script and under a notebook's event loop.

import berth

config = berth.SchedulerConfig.from_yaml("scheduler.yaml")
version = berth.scheduler.apply_config(config)
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from berth.config import apply
from berth.config.versions import ConfigVersion
from berth.errors import BerthError
from berth.scheduler import models
from extender.kube import client as api
from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import SchedulerConfig

__all__ = [
    "BerthError",
    "Client",
    "ConfigError",
    "ConfigVersion",
    "SchedulerConfig",
    "apply_config",
    "get_config",
    "list_config_versions",
    "models",
    "rollback_config",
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
        return self.apply_config(self.get_config(version).config, timeout=timeout)

    def get_config(self, version: int | None = None) -> ConfigVersion:
        """Returns the active version, or the one with this number."""
        return self.run(lambda client: apply.get(client, version))

    def list_config_versions(self, max_items: int | None = None) -> list[ConfigVersion]:
        """Returns the versions, newest first."""
        return self.run(apply.newest_first)[:max_items]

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
get_config = _default.get_config
list_config_versions = _default.list_config_versions
