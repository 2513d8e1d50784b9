"""The bind barrier, the one commit point: no pod of an attempt is bound until all have nodes."""

import asyncio
import logging
from collections.abc import Callable

from extender.kube.client import ApiError, Client, pod_path
from extender.kube.retry import backoff
from extender.kube.runtime import Clock, Notifier
from extender.planner.model.actions import Commit, Withdrawn
from extender.planner.model.objects import Pod, Scope
from extender.planner.planner import Planner
from extender.writers.pod_patches import admission_annotations
from extender.writers.pod_sync import PodSync

log = logging.getLogger(__name__)

_BINDERS = 32
_WATCH_LAG = 5
"""Seconds to wait for news of a pod that kube-scheduler heard of first."""


class Barrier:
    """Keeps bind calls open until the planner commits their attempt, then creates the Bindings."""

    def __init__(
        self,
        client: Client,
        planner: Planner,
        pod_sync: PodSync,
        clock: Clock,
        poke: Callable[[], None],
    ) -> None:
        """`poke` has the planner take its next steps."""
        self._client, self._planner = client, planner
        self._pod_sync, self._clock, self._poke = pod_sync, clock, poke
        self._calls: dict[str, tuple[str, asyncio.Future[str | None]]] = {}
        """By UID, as a name may pass to another pod: the node asked for, and the answer."""
        self._changes = Notifier()
        self._binders = asyncio.Semaphore(_BINDERS)

    async def bind(self, uid: str, namespace: str, name: str, node: str) -> str | None:
        """Returns None once the pod is bound to the node, or else why it is not."""
        await self._changes.until(lambda: self._planner.pod(uid), _WATCH_LAG)
        pod = self._planner.pod(uid)
        if pod is None or (pod.namespace, pod.name) != (namespace, name):
            return f"there is no pod {namespace}/{name} with UID {uid}"
        if pod.node_name:
            return _answer(pod, node)
        if pod.scope is not Scope.MANAGED:
            async with self._binders:
                return await self._post(pod, node, {})

        # A restarted scheduler calls again, perhaps for another node. The newest call wins.
        self._settle(uid, "a newer bind call for this pod has come")
        refusal = self._planner.reserve(pod, node, self._clock())
        self._poke()
        if refusal:
            return refusal
        answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        call = self._calls[uid] = node, answer
        try:
            return await answer
        finally:
            # Still there only if the caller hung up, and then it no longer keeps the pod's room.
            if self._calls.get(uid) is call:
                del self._calls[uid]
                self._planner.bind_abandoned(uid)
                self._pod_sync.sync(uid)

    def pod_changed(self, uid: str) -> None:
        self._changes.tell()
        if uid in self._calls and (pod := self._planner.pod(uid)) and pod.node_name:
            self._settle(uid, _answer(pod, self._calls[uid][0]))

    def fail(self, withdrawn: Withdrawn) -> None:
        self._changes.tell()
        for pod in withdrawn.pods:
            self._settle(pod.uid, withdrawn.reason)

    async def commit(self, commit: Commit) -> None:
        """Binds an attempt. It is its own task, so a hang-up cannot leave it half done."""
        if (error := await self._await_records(commit)) is None:
            errors = await asyncio.gather(*(self._bind_pod(pod, commit) for pod in commit.pods))
            error = next(filter(None, errors), None)
        if error:
            self._planner.commit_failed(commit, error, self._clock())
            self._poke()

    async def _await_records(self, commit: Commit) -> str | None:
        """Waits until every pod carries its admission, which shows a restart the partial bind.

        A pod that has no gate left can reach bind before its record is written.
        """
        for pod in commit.pods:

            def is_done(uid: str = pod.uid) -> bool:
                binding = self._planner.binding(uid, commit)
                return binding is None or self._pod_sync.is_released(uid, binding.admission)

            if not await self._changes.until(is_done, commit.deadline - self._clock()):
                return f"the admission of pod {pod.name} could not be written"
        return None

    async def _bind_pod(self, pod: Pod, commit: Commit) -> str | None:
        """Tries until the deadline, and returns the last error if that passes."""
        delays = backoff(longest=2)
        while True:
            # A write that is under way would conflict with the Binding.
            await self._pod_sync.queue.wait(pod.uid, commit.deadline - self._clock())
            async with self._binders:
                if (binding := self._planner.binding(pod.uid, commit)) is None:
                    return None
                error: str | None = f"node {binding.node} no longer has room"
                if binding.fits:
                    annotations = admission_annotations(binding.admission)
                    error = await self._post(pod, binding.node, annotations)
            if error is None or self._planner.binding(pod.uid, commit) is None:
                return None
            log.warning("bind failed", extra={"pod": pod.name, "error": error})
            if (left := commit.deadline - self._clock()) <= 0:
                return f"pod {pod.name} could not be bound: {error}"
            await asyncio.sleep(min(next(delays), left))

    async def _post(self, pod: Pod, node: str, annotations: dict[str, str]) -> str | None:
        # The API server copies the annotations, so a bound pod always has its true record.
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.uid, "annotations": annotations},
            "target": {"kind": "Node", "name": node},
        }
        try:
            await self._client.post(f"{pod_path(pod.namespace, pod.name)}/binding", binding)
        except ApiError as error:
            return str(error)
        self._planner.note_bound(pod.uid, node, self._clock())
        self.pod_changed(pod.uid)
        self._poke()
        return None

    def _settle(self, uid: str, answer: str | None) -> None:
        if (call := self._calls.pop(uid, None)) and not call[1].done():
            call[1].set_result(answer)


def _answer(pod: Pod, node: str) -> str | None:
    return None if pod.node_name == node else f"already bound to {pod.node_name}"
