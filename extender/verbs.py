"""The four verbs that kube-scheduler calls."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import orjson
from aiohttp import web

from extender import wire
from extender.engine import Engine
from extender.informers.convert import REFUSAL_MARK
from extender.kube.client import ApiError, Client, pod_path
from extender.planner.model.objects import Pod, Scope
from profiles import keys
from profiles.keys import Json

NAMES = ("filter", "prioritize", "preempt", "bind")
MAX_BODY = 128 << 20
"""Bytes. Without `nodeCacheCapable`, one call may carry 5,000 whole nodes."""
_SYSTEM_PRIORITY = 1_000_000_000
"""No PriorityClass of a user's may be above this."""
PROBE, PROBE_ANSWER = "berth.dev/doctor", f"{REFUSAL_MARK}the extender was called"
"""The label of the pod by which `berth doctor` tries kube-scheduler, and why it gets no node."""
_LOADING = f"{REFUSAL_MARK}still loading the cluster's state"


async def respond(verb: Callable[[bytes], Awaitable[Any]], body: bytes) -> web.Response:
    try:
        status, answer = 200, wire.encode(await verb(body))
    except wire.Malformed as error:
        status, answer = 400, wire.encode({"Error": f"malformed request: {error}"})
    return web.Response(status=status, body=answer, content_type="application/json")


class Verbs:
    """The extender's handlers. Each reads a call, asks the planner and encodes the answer."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._planner = engine, engine.planner

    async def filter(self, body: bytes) -> Json:
        offer = wire.Offer.read(body)
        # An error, as kube-scheduler tries again by itself after one and not after a refusal.
        if not self._engine.loaded.is_set():
            return {"Error": _LOADING}
        with self._pod(offer.pod) as pod:
            if pod.namespace == keys.OWN_NAMESPACE and PROBE in pod.labels:
                return offer.filter_result([], PROBE_ANSWER)
            verdict = self._planner.filter(pod, offer.names, offer.nominated, self._engine.clock())
        self._engine.poke()
        if verdict.back_off:
            return {"Error": REFUSAL_MARK + verdict.reason}
        return offer.filter_result(verdict.passed, REFUSAL_MARK + verdict.reason)

    async def prioritize(self, body: bytes) -> orjson.Fragment:
        offer = wire.Offer.read(body)
        with self._pod(offer.pod) as pod:
            return offer.priorities(self._planner.score(pod, offer.names))

    async def preempt(self, body: bytes) -> Json:
        request = wire.Preemption.read(body)
        with wire.reading_pod():
            is_exempt = self._engine.informer.is_exempt(request.pod)
        with self._pod(request.pod) as pod:
            is_system = is_exempt or (
                pod.scope is not Scope.MANAGED and pod.spec_priority > _SYSTEM_PRIORITY
            )
            if not (is_system or self._engine.loaded.is_set()):
                return request.result([])
            victims, now = request.victims, self._engine.clock()
            allowed = self._planner.preempt(pod, victims, now, is_system=is_system)
        self._engine.poke()
        return request.result(allowed)

    async def bind(self, body: bytes) -> Json:
        binding = wire.Binding.read(body)
        if not self._engine.loaded.is_set():
            return {"Error": _LOADING}
        error = await self._engine.barrier.bind(*binding)
        return {"Error": REFUSAL_MARK + error if error else ""}

    @contextmanager
    def _pod(self, raw: Json) -> Iterator[Pod]:
        """Yields the pod as the planner knows it, or else as the call gives it.

        In the second case its fields are the caller's word, and a wrong one may show only in use.
        """
        if pod := self._planner.pod(raw["metadata"]["uid"]):
            yield pod
        else:
            with wire.reading_pod():
                yield self._engine.informer.preview(raw)


class Bypassed:
    """Verbs that allow everything, for a kube-scheduler that calls while Berth is bypassed."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def filter(self, body: bytes) -> Json:
        offer = wire.Offer.read(body)
        return offer.filter_result(offer.names, "")

    async def prioritize(self, body: bytes) -> orjson.Fragment:
        offer = wire.Offer.read(body)
        return offer.priorities([0] * len(offer.names))

    async def preempt(self, body: bytes) -> Json:
        request = wire.Preemption.read(body)
        return request.result([node for node, uids in request.victims.items() if uids])

    async def bind(self, body: bytes) -> Json:
        uid, namespace, name, node = wire.Binding.read(body)
        binding = {"metadata": {"name": name, "uid": uid}, "target": {"kind": "Node", "name": node}}
        try:
            await self._client.post(f"{pod_path(namespace, name)}/binding", binding)
        except ApiError as error:
            return {"Error": REFUSAL_MARK + str(error)}
        return {"Error": ""}
