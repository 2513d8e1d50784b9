"""Removes the pods that the planner has marked, by suspending their owner or by evicting them."""

import asyncio
import logging
from dataclasses import dataclass

from extender.informers import job_pods
from extender.kube.client import ApiError, Client
from extender.kube.runtime import Clock
from extender.kube.work_queue import WorkQueue
from extender.planner.model.actions import Evict
from extender.planner.model.objects import Pod
from extender.planner.planner import Planner
from extender.writers import evictions
from extender.writers.events import Events, Level
from extender.writers.suspensions import Suspensions

log = logging.getLogger(__name__)

_PATIENCE = 10
"""Seconds for pods to begin to terminate, once their owner is suspended or they are evicted."""


@dataclass(slots=True)
class _Progress:
    """How far one eviction has got. It is kept until none of its pods is marked."""

    evict: Evict
    is_announced: bool = False
    asked_owner: bool = False
    next_try: float = 0


class Evictor:
    """Works from the planner's marks, and goes on until each pod is terminating or unmarked."""

    def __init__(
        self,
        client: Client,
        planner: Planner,
        suspensions: Suspensions,
        events: Events,
        clock: Clock,
    ) -> None:
        self._client, self._planner, self._clock = client, planner, clock
        self._suspensions, self._events = suspensions, events
        self._progress: dict[int, _Progress] = {}
        self._calls = asyncio.Semaphore(16)
        self.queue = WorkQueue(self._remove, longest_delay=10)

    def sync(self, uid: str) -> None:
        if (evict := self._planner.eviction_of(uid)) and evict.id not in self._progress:
            self._progress[evict.id] = _Progress(evict)
            self.queue.add(evict.id)

    async def _remove(self, key: int) -> bool:
        progress = self._progress[key]
        evict = progress.evict
        if not (pods := [pod for pod in evict.pods if self._planner.eviction_of(pod.uid) is evict]):
            del self._progress[key]
            return True
        if not progress.is_announced:
            progress.is_announced = True
            self._announce(evict)
        if evict.owner and not progress.asked_owner:
            try:
                await self._suspensions.suspend(evict, evict.owner)
                progress.next_try = self._clock() + _PATIENCE
            except ApiError as error:
                log.warning(
                    "suspension failed", extra={"owner": evict.owner.name, "error": str(error)}
                )
                if error.is_passing:
                    return False
            progress.asked_owner = True
        if self._clock() >= progress.next_try:
            if not all(await asyncio.gather(*(self._evict(pod, evict) for pod in pods))):
                return False
            progress.next_try = self._clock() + _PATIENCE
        self.queue.add_after(key, progress.next_try - self._clock())
        return True

    def _announce(self, evict: Evict) -> None:
        names = [f"{pod.namespace}/{pod.name}" for pod in evict.pods[:10]]
        log.info("evicting", extra={"pods": names, "cause": evict.cause, "reason": evict.message})
        for pod in evict.pods:
            self._events.about_pod(pod, evict.cause, evict.message, Level.WARNING)

    async def _evict(self, pod: Pod, evict: Evict) -> bool:
        try:
            async with self._calls:
                if self._planner.eviction_of(pod.uid) is evict:
                    of_job = job_pods.is_job(pod.parent)
                    await evictions.evict(
                        self._client, pod.namespace, pod.name, pod.uid, of_job=of_job
                    )
        except ApiError as error:
            name = f"{pod.namespace}/{pod.name}"
            log.warning("eviction failed", extra={"pod": name, "error": str(error)})
            return False
        return True
