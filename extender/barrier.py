"""The one commit point: holds bind calls until a whole start has nodes, then binds it."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress

from extender.kube.client import ApiError, Client, pauses, pod_path
from extender.kube.runtime import Clock
from extender.planner.cache.workload import Member, Slot, Start
from extender.planner.extension import filter as steering
from extender.planner.lifecycle import attempts
from extender.planner.model.objects import Pod, Role
from extender.planner.planner import Planner
from extender.writers.pod_sync import Marks, admission_annotations

log = logging.getLogger(__name__)

_BINDERS = 32
_WATCH_LAG = 5
"""Seconds to wait for news of a pod that kube-scheduler heard of first."""


class Barrier:
    def __init__(
        self, client: Client, planner: Planner, marks: Marks, clock: Clock, poke: Callable[[], None]
    ) -> None:
        """`poke` has the planner take its next steps."""
        self._client, self._planner, self._books = client, planner, planner.books
        self._marks, self._clock, self._poke = marks, clock, poke
        self._holds: dict[str, tuple[str, asyncio.Future[str | None]]] = {}
        """By UID, as a name may pass to another pod: the node asked for, and the answer."""
        self._awaited: dict[str, asyncio.Event] = {}
        self._turns = asyncio.Semaphore(_BINDERS)

    async def bind(self, uid: str, namespace: str, name: str, node: str) -> str | None:
        """None once the pod is bound to the node, or else why it is not."""
        member = await self._member(uid)
        if member is None or (member.pod.namespace, member.pod.name) != (namespace, name):
            return f"there is no pod {namespace}/{name} with UID {uid}"
        if member.pod.node:
            return _answer(member, node)
        if member.pod.role is not Role.MANAGED:
            return await self._bind_at_once(member.pod, node)
        if (slot := member.slot) is None:
            return f"not admitted: {steering.waiting_reason(self._books, member)}"

        # A restarted scheduler calls again, perhaps for another node. The newest call wins.
        self._settle(uid, "a newer bind call for this pod has come")
        refusal = steering.claim(self._books, slot, node, self._clock())
        self._poke()
        if refusal:
            return refusal
        answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        hold = self._holds[uid] = node, answer
        try:
            return await answer
        finally:
            # Still there only if the caller hung up, and then it no longer keeps the pod's room.
            if self._holds.get(uid) is hold:
                del self._holds[uid]
                if member.slot:
                    attempts.drop_hold(member.slot)
                    self._marks.sync(uid)

    def pod_changed(self, uid: str) -> None:
        if event := self._awaited.pop(uid, None):
            event.set()
        member = self._books.members.get(uid)
        if uid in self._holds and member and member.pod.node:
            self._settle(uid, _answer(member, self._holds[uid][0]))

    def fail(self, members: Iterable[Member], reason: str) -> None:
        for member in members:
            self._settle(member.pod.uid, reason)

    async def commit(self, start: Start) -> None:
        """Runs apart from the calls, so that a caller who hangs up cannot leave it half done."""
        if (error := await self._await_records(start)) is None:
            errors = await asyncio.gather(*map(self._bind_member, list(start.slots.values())))
            error = next(filter(None, errors), None)
        if error:
            attempts.abort(self._books, start, error, self._clock())
            self._poke()

    async def _await_records(self, start: Start) -> str | None:
        """They are what would show a restart this start half done, so all precede any Binding. A
        member with no gate left can reach bind before its own is written."""
        for slot in list(start.slots.values()):
            pod, delays = slot.member.pod, pauses(first=0.01, longest=1)
            while slot.member.slot is slot and not self._marks.is_released(slot):
                if (left := start.deadline - self._clock()) <= 0:
                    return f"the admission of pod {pod.name} could not be written"
                await asyncio.sleep(min(next(delays), left))
        return None

    async def _bind_member(self, slot: Slot) -> str | None:
        """Keeps the slot and tries until the deadline. Returns the last error if that passes."""
        member, start = slot.member, slot.start
        delays = pauses(longest=2)
        while member.slot is slot and member.room:
            # A write that is under way would conflict with the Binding.
            await self._marks.wait(member.pod.uid, max(start.deadline - self._clock(), 0))
            async with self._turns:
                if member.slot is not slot:
                    break
                error = await self._try_binding(slot, member.room.name)
            if error and member.slot is slot:
                log.warning("bind failed", extra={"pod": member.pod.name, "error": error})
                if (left := start.deadline - self._clock()) <= 0:
                    return f"pod {member.pod.name} could not be bound: {error}"
                await asyncio.sleep(min(next(delays), left))
        return None

    async def _try_binding(self, slot: Slot, node: str) -> str | None:
        if not attempts.still_fits(self._books, slot):
            return f"node {node} no longer has room"
        return await self._post(slot.member.pod, node, admission_annotations(slot))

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

    async def _member(self, uid: str) -> Member | None:
        if uid not in self._books.members:
            event = self._awaited.setdefault(uid, asyncio.Event())
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(event.wait(), _WATCH_LAG)
            finally:
                self._awaited.pop(uid, None)
        return self._books.members.get(uid)

    def _settle(self, uid: str, answer: str | None) -> None:
        if (hold := self._holds.pop(uid, None)) and not hold[1].done():
            hold[1].set_result(answer)


def _answer(member: Member, node: str) -> str | None:
    return None if member.pod.node == node else f"already bound to {member.pod.node}"
