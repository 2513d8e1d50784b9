"""Removes the pods that the planner has marked, by suspending their owner or by evicting them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from extender.informers import job_pods
from extender.kube.client import ApiError, Client
from extender.kube.runtime import Clock
from extender.kube.work_queue import WorkQueue
from extender.planner.model.actions import Cause, Evict
from extender.planner.model.objects import Pod, by_workload
from extender.planner.model.records import EvictionRecord
from extender.planner.planner import Planner
from extender.writers.events import Events, Level
from extender.writers.evictions import PodEviction
from extender.writers.suspensions import Suspensions
from profiles import keys
from profiles.keys import Json
from profiles.workloads import kinds
from profiles.workloads.kinds import volcano
from profiles.workloads.submission import OwnerRef

log = logging.getLogger(__name__)

_SETTLE = 1
"""Seconds for a new leader to take up the evictions that it finds begun."""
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
        self._begun: dict[str, tuple[PodEviction, EvictionRecord]] = {}
        """The pods that carry the record of an eviction, and are not terminating."""
        self.leftovers = WorkQueue(self._undo)

    def observe(self, raw: Json) -> None:
        metadata = raw["metadata"]
        self.forget(uid := metadata["uid"])
        text = (metadata.get("annotations") or {}).get(keys.EVICTING)
        if text and "deletionTimestamp" not in metadata and (record := EvictionRecord.decode(text)):
            record = record._replace(untracked=record.untracked and job_pods.is_job_pod(raw))
            calls = PodEviction(self._client, metadata["namespace"], metadata["name"], uid)
            self._begun[uid] = calls, record
            self.leftovers.add_after(uid, _SETTLE)

    def forget(self, uid: str) -> None:
        self._begun.pop(uid, None)

    def sync(self, uid: str) -> None:
        if (evict := self._planner.eviction_of(uid)) and evict.id not in self._progress:
            self._progress[evict.id] = _Progress(evict)
            self.queue.add(evict.id)

    async def _remove(self, key: int) -> bool:
        progress = self._progress[key]
        evict = progress.evict
        if not (pods := [pod for pod in evict.pods if self._due(pod.uid, key)]):
            del self._progress[key]
            return True
        if not progress.is_announced:
            progress.is_announced = True
            self._announce(evict)
        if not progress.asked_owner and (owner := evict.owner or _to_abort(evict)):
            stop = self._suspensions.suspend if evict.owner else self._suspensions.abort
            try:
                await stop(evict, owner)
                progress.next_try = self._clock() + _PATIENCE
            except ApiError as error:
                log.warning("suspension failed", extra={"owner": owner.name, "error": str(error)})
                if error.is_passing:
                    return False
            progress.asked_owner = True
        if self._clock() >= progress.next_try:
            if not await self._evict_all(pods, evict):
                return False
            progress.next_try = self._clock() + _PATIENCE
        self.queue.add_after(key, progress.next_try - self._clock())
        return True

    def _announce(self, evict: Evict) -> None:
        names = [f"{pod.namespace}/{pod.name}" for pod in evict.pods[:10]]
        log.info("evicting", extra={"pods": names, "cause": evict.cause, "reason": evict.message})
        for first, *others in by_workload(evict.pods):
            rest = f" (with {len(others)} more of its gang)" if others else ""
            self._events.about_pod(first, evict.cause, evict.message + rest, Level.WARNING)

    async def _evict_all(self, pods: list[Pod], evict: Evict) -> bool:
        """Evicts a gang's last pod last, having recorded on it that the gang goes whole."""
        last = [pod for pod in pods if pod.uid in evict.last and len(pods) > 1]
        rest = [pod for pod in pods if pod.uid not in evict.last] if last else pods
        for some, step in ((last, self._mark), (rest, self._evict), (last, self._evict)):
            if not all(
                await asyncio.gather(*(self._call(step, pod.uid, evict.id) for pod in some))
            ):
                return False
        return True

    async def _call(
        self, step: Callable[[Pod, Evict], Awaitable[None]], uid: str, key: int
    ) -> bool:
        async with self._calls:
            if not ((evict := self._due(uid, key)) and (pod := self._planner.pod(uid))):
                return True
            try:
                await step(pod, evict)
            except ApiError as error:
                name = f"{pod.namespace}/{pod.name}"
                log.warning("eviction failed", extra={"pod": name, "error": str(error)})
                return False
        return True

    async def _mark(self, pod: Pod, evict: Evict) -> None:
        if not (pod.eviction or pod.ending):
            await self._calls_for(pod).mark(EvictionRecord(evict.cause, whole=True))

    async def _evict(self, pod: Pod, evict: Evict) -> None:
        untracks = job_pods.is_job(pod.parent) and not pod.ending
        record = EvictionRecord(evict.cause, pod.uid in evict.last, untracks)
        cap = (
            evict.max_grace if evict.max_grace is not None and evict.max_grace < pod.grace else None
        )
        await self._calls_for(pod).run(record, grace=cap, force=evict.force)

    async def _undo(self, uid: str) -> bool:
        """Undoes the start of an eviction that was cancelled, or that a restart did not take up."""
        if uid not in self._begun:
            return True
        if self._planner.is_marked(uid) or self._planner.is_busy:
            self.leftovers.add_after(uid, _SETTLE)
            return True
        calls, record = self._begun[uid]
        try:
            await calls.undo(record)
        except ApiError as error:
            log.warning("write failed", extra={"pod": uid, "error": str(error)})
            return False
        return True

    def _due(self, uid: str, key: int) -> Evict | None:
        return evict if (evict := self._planner.eviction_of(uid)) and evict.id == key else None

    def _calls_for(self, pod: Pod) -> PodEviction:
        return PodEviction(self._client, pod.namespace, pod.name, pod.uid)


def _to_abort(evict: Evict) -> OwnerRef | None:
    """Returns a Volcano Job that is out of time. No other is aborted: resuming spends a retry."""
    parent = evict.pods[0].parent if evict.cause is Cause.OUT_OF_TIME else None
    return parent if parent and kinds.of(parent.api_version, parent.kind) is volcano.JOB else None
