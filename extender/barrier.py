"""The one commit point: holds bind calls until a whole start has nodes, then binds it."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress

from extender.kube.client import ApiError, Client, pod_path
from extender.kube.retry import backoff
from extender.kube.runtime import Clock
from extender.planner.cache.workload import AssumedPod, Attempt, PodInfo
from extender.planner.extension import filter as steering
from extender.planner.lifecycle import attempts
from extender.planner.model.objects import Pod, Scope
from extender.planner.planner import Planner
from extender.writers.pod_sync import PodSync, admission_annotations

log = logging.getLogger(__name__)

_BINDERS = 32
_WATCH_LAG = 5
"""Seconds to wait for news of a pod that kube-scheduler heard of first."""


class Barrier:
    def __init__(
        self,
        client: Client,
        planner: Planner,
        pod_sync: PodSync,
        clock: Clock,
        poke: Callable[[], None],
    ) -> None:
        """`poke` has the planner take its next steps."""
        self._client, self._planner, self._state = client, planner, planner.state
        self._pod_sync, self._clock, self._poke = pod_sync, clock, poke
        self._calls: dict[str, tuple[str, asyncio.Future[str | None]]] = {}
        """By UID, as a name may pass to another pod: the node asked for, and the answer."""
        self._awaited: dict[str, asyncio.Event] = {}
        self._turns = asyncio.Semaphore(_BINDERS)

    async def bind(self, uid: str, namespace: str, name: str, node: str) -> str | None:
        """None once the pod is bound to the node, or else why it is not."""
        member = await self._member(uid)
        if member is None or (member.pod.namespace, member.pod.name) != (namespace, name):
            return f"there is no pod {namespace}/{name} with UID {uid}"
        if member.pod.node_name:
            return _answer(member, node)
        if member.pod.scope is not Scope.MANAGED:
            return await self._bind_at_once(member.pod, node)
        if (assumed := member.assumed) is None:
            return f"not admitted: {steering.waiting_reason(self._state, member)}"

        # A restarted scheduler calls again, perhaps for another node. The newest call wins.
        self._settle(uid, "a newer bind call for this pod has come")
        refusal = steering.arrive(self._state, assumed, node, self._clock())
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
                if member.assumed:
                    attempts.leave_barrier(member.assumed)
                    self._pod_sync.sync(uid)

    def pod_changed(self, uid: str) -> None:
        if event := self._awaited.pop(uid, None):
            event.set()
        member = self._state.pods.get(uid)
        if uid in self._calls and member and member.pod.node_name:
            self._settle(uid, _answer(member, self._calls[uid][0]))

    def fail(self, members: Iterable[PodInfo], reason: str) -> None:
        for member in members:
            self._settle(member.pod.uid, reason)

    async def commit(self, attempt: Attempt) -> None:
        """Runs apart from the calls, so that a caller who hangs up cannot leave it half done."""
        if (error := await self._await_records(attempt)) is None:
            errors = await asyncio.gather(*map(self._bind_member, list(attempt.assumed.values())))
            error = next(filter(None, errors), None)
        if error:
            attempts.abort(self._state, attempt, error, self._clock())
            self._poke()

    async def _await_records(self, attempt: Attempt) -> str | None:
        """They are what would show a restart this start half done, so all precede any Binding. A
        member with no gate left can reach bind before its own is written."""
        for assumed in list(attempt.assumed.values()):
            pod, delays = assumed.member.pod, backoff(first=0.01, longest=1)
            while assumed.member.assumed is assumed and not self._pod_sync.is_released(assumed):
                if (left := attempt.deadline - self._clock()) <= 0:
                    return f"the admission of pod {pod.name} could not be written"
                await asyncio.sleep(min(next(delays), left))
        return None

    async def _bind_member(self, assumed: AssumedPod) -> str | None:
        """Keeps the slot and tries until the deadline. Returns the last error if that passes."""
        member, attempt = assumed.member, assumed.attempt
        delays = backoff(longest=2)
        while member.assumed is assumed and member.node:
            # A write that is under way would conflict with the Binding.
            await self._pod_sync.wait(member.pod.uid, max(attempt.deadline - self._clock(), 0))
            async with self._turns:
                if member.assumed is not assumed:
                    break
                error = await self._try_binding(assumed, member.node.name)
            if error and member.assumed is assumed:
                log.warning("bind failed", extra={"pod": member.pod.name, "error": error})
                if (left := attempt.deadline - self._clock()) <= 0:
                    return f"pod {member.pod.name} could not be bound: {error}"
                await asyncio.sleep(min(next(delays), left))
        return None

    async def _try_binding(self, assumed: AssumedPod, node: str) -> str | None:
        if not attempts.still_fits(self._state, assumed):
            return f"node {node} no longer has room"
        return await self._post(assumed.member.pod, node, admission_annotations(assumed))

    async def _bind_at_once(self, pod: Pod, node: str) -> str | None:
        async with self._turns:
            return await self._post(pod, node, {})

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

    async def _member(self, uid: str) -> PodInfo | None:
        if uid not in self._state.pods:
            event = self._awaited.setdefault(uid, asyncio.Event())
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(event.wait(), _WATCH_LAG)
            finally:
                self._awaited.pop(uid, None)
        return self._state.pods.get(uid)

    def _settle(self, uid: str, answer: str | None) -> None:
        if (call := self._calls.pop(uid, None)) and not call[1].done():
            call[1].set_result(answer)


def _answer(member: PodInfo, node: str) -> str | None:
    return None if member.pod.node_name == node else f"already bound to {member.pod.node_name}"
