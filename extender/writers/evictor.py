"""Carries out the planner's removals, by suspending owners and through the Eviction API."""

import asyncio
import logging
from contextlib import suppress

from extender.kube.client import ApiError, Client
from extender.kube.retry import backoff
from extender.kube.runtime import Pacer, Tasks
from extender.planner.cache.actions import Evict
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo
from extender.planner.model.objects import Pod
from extender.writers import evictions
from extender.writers.events import Events, Level
from extender.writers.pod_sync import PodSync
from extender.writers.suspensions import Suspensions
from profiles.workloads.kinds import batch

log = logging.getLogger(__name__)

_OWNER_SECONDS = 10
"""For a suspended owner's controller to delete its pods. After that they are evicted."""


class Evictor:
    def __init__(
        self,
        client: Client,
        state: ClusterState,
        pod_sync: PodSync,
        suspensions: Suspensions,
        events: Events,
    ) -> None:
        self._client, self._state, self._pod_sync = client, state, pod_sync
        self._suspensions, self._events = suspensions, events
        self._turns = asyncio.Semaphore(16)
        self._decided: asyncio.Queue[Evict] = asyncio.Queue()

    def add(self, removal: Evict) -> None:
        self._decided.put_nowait(removal)

    async def run(self, tasks: Tasks) -> None:
        """One plan may have thousands of victims, and the webhook must not wait for them all."""
        pacer = Pacer()
        while True:
            removal = await self._decided.get()
            pods = [f"{member.pod.namespace}/{member.pod.name}" for member in removal.members[:10]]
            facts = {"pods": pods, "cause": removal.cause, "reason": removal.message}
            log.info("evicting", extra=facts)
            tasks.start(self._carry_out(removal))
            await pacer.yield_loop()

    async def _carry_out(self, removal: Evict) -> None:
        members, cause, message, owner, requeues, claimant = removal
        if claimant and not await self._pod_sync.stores_claim(claimant):
            return
        for member in members:
            self._events.about_pod(member.pod, cause, message, Level.WARNING)
        if owner:
            namespace = members[0].pod.namespace
            since = min(member.pod.created for member in members) if requeues else None
            if await self._suspensions.suspend(namespace, owner, cause, since):
                self._events.about_owner(namespace, owner, cause, message, Level.WARNING)
                await self._until_going(members)
        await asyncio.gather(*map(self._evict, members))

    async def _until_going(self, members: list[PodInfo]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_OWNER_SECONDS):
                for delay in backoff(longest=1):
                    if not any(map(self._stays, members)):
                        return
                    await asyncio.sleep(delay)

    def _stays(self, member: PodInfo) -> bool:
        """Whether it is yet to be made to go."""
        pod = member.pod
        is_there = pod.uid in self._state.pods and not (pod.ending or pod.succeeded)
        return is_there and member.evicting is not None

    async def _evict(self, member: PodInfo) -> None:
        """Tries until the pod is going or is let off. A budget may refuse for a long time."""
        for delay in backoff(longest=10):
            try:
                async with self._turns:
                    if self._stays(member):
                        await self._try(member.pod)
                return
            except ApiError as error:
                pod = f"{member.pod.namespace}/{member.pod.name}"
                log.warning("eviction failed", extra={"pod": pod, "error": str(error)})
                await asyncio.sleep(delay)

    async def _try(self, pod: Pod) -> None:
        of_job = pod.parent is not None and pod.parent.kind == batch.JOB.name
        await evictions.evict(self._client, pod.namespace, pod.name, pod.uid, of_job=of_job)
