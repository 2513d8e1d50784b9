"""The leader's watch of the SchedulerConfiguration: each valid change becomes active."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from berth import paths
from berth.config import apply, versions
from berth.config.versions import ConfigVersion
from berth.server import active_policy, config_admission
from extender.kube.client import ApiError, Client
from extender.kube.retry import backoff, retry
from extender.kube.runtime import Tasks
from extender.kube.watch import Watch
from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json
from profiles.policy import Policy
from profiles.times import rfc_3339

log = logging.getLogger(__name__)


class ConfigFollower:
    """The controller that stores each valid change as a version, activates it and reports it."""

    def __init__(
        self,
        client: Client,
        tasks: Tasks,
        activate: Callable[[Policy], Awaitable[None]],
        *,
        single_scheduler: bool,
    ) -> None:
        """`activate` is called again, with the same policy, if it raises `ApiError`."""
        self._client, self._tasks, self._activate = client, tasks, activate
        self._single_scheduler = single_scheduler
        # Every state is queued, so two quick changes make two versions. None means no resource.
        self._changes: asyncio.Queue[Json | None] = asyncio.Queue()
        self._history: list[ConfigVersion] = []
        self._taken = 0
        """The highest version number in use, even by a ConfigMap that is no readable version."""
        self._active: tuple[ConfigVersion | None, Policy] | None = None
        self._in_effect: Policy | None = None

    async def start(self) -> None:
        """Returns once the cluster's configuration, or the lack of one, is in effect."""
        put = self._changes.put_nowait
        watch = Watch(self._client, paths.CONFIGS, put, lambda _: put(None), key="name")
        await retry(self._load_history, "read the versions")
        self._tasks.start(watch.run())
        await watch.listed.wait()
        if self._changes.empty():
            put(None)
        self._tasks.start(self._run())
        await self._changes.join()

    async def _run(self) -> None:
        while True:
            resource = await self._changes.get()
            for delay in backoff(longest=1):
                try:
                    await self._take_up(resource)
                    break
                except ApiError as error:
                    log.warning("configuration not yet in effect", extra={"error": str(error)})
                    await asyncio.sleep(delay)
            self._changes.task_done()

    async def _take_up(self, resource: Json | None) -> None:
        if resource is None:
            await self._put_in_effect(None)
            return
        try:
            config = config_admission.read(resource, single_scheduler=self._single_scheduler)
        except ConfigError as error:
            phase, message = "Failed", str(error)
        else:
            phase, message = "Succeeded", ""
            await self._record(resource, config)
        await self._report(resource, phase, message, await self._put_in_effect(resource))

    async def _record(self, resource: Json, config: SchedulerConfig) -> None:
        uid, apply_id = resource["metadata"]["uid"], apply.apply_id_of(resource)
        last = self._history[-1] if self._history else None
        is_same = last and (last.resource_uid, last.stored) == (uid, config.to_dict())
        if last and is_same and apply_id in ("", last.apply_id):
            return
        version = ConfigVersion(
            version=max(last.version if last else 0, self._taken) + 1,
            created_at=str(rfc_3339(time.time())),
            creator_id=config_admission.author_of(resource),
            stored=config.to_dict(),
            resource_uid=uid,
            apply_id=apply_id,
        )
        try:
            await versions.store(self._client, version)
        except ApiError as error:
            if error.status == 409:
                await self._load_history()  # An earlier try landed without an answer.
                self._taken = version.version
            raise
        self._history.append(version)

    async def _put_in_effect(self, resource: Json | None) -> ConfigVersion | None:
        version, policy = active_policy.in_effect(
            self._history, resource, single_scheduler=self._single_scheduler
        )
        if self._active is None or self._active[0] != version:
            self._active = version, policy
        if self._in_effect is not self._active[1]:
            await self._activate(self._active[1])
            self._in_effect = self._active[1]
            log.info("configuration in effect", extra={"version": version and version.version})
        return version

    async def _report(
        self, resource: Json, phase: str, message: str, version: ConfigVersion | None
    ) -> None:
        status = {
            "phase": phase,
            "message": message or None,
            "activeVersion": version.version if version else None,
            "observedGeneration": resource["metadata"]["generation"],
            "observedApplyId": apply.apply_id_of(resource) or None,
        }
        if resource.get("status") == {key: value for key, value in status.items() if value}:
            return
        if message:
            log.warning("configuration refused", extra={"error": message})
        try:
            patch = {"metadata": {"uid": resource["metadata"]["uid"]}, "status": status}
            await self._client.patch(f"{paths.CONFIG}/status", patch)
        except ApiError as error:
            if error.is_passing or error.status == 403:
                raise

    async def _load_history(self) -> None:
        self._history = await versions.history(self._client)
