"""The webhook's answer to a Question: what the HTTP port says, kept to one namespace."""

import asyncio
import hmac
from urllib.parse import quote
from weakref import WeakValueDictionary

import aiohttp
import orjson
from aiohttp import web

from berth import lease
from berth.api import redaction
from berth.manifests import webhooks
from berth.server.replica import Replica
from extender.kube.client import ApiError
from profiles.keys import Json
from webhook import review
from webhook.patch import Patch

TOPICS = ("explain", "check", "status", "observed", "history", "usage")
MAX_ROWS = 2000
"""Workloads or runs in one answer, which says how many more there are."""
_PATIENCE = 28
"""Seconds, within the longest timeout that a webhook may have."""


class Questions:
    """The handler of Questions. Each user has one under way at a time, so none delays the rest."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def handle(self, request: web.Request) -> web.Response:
        """Answers only the API server, which alone knows the path. Any pod can reach this port."""
        path = webhooks.secret_path(self._replica.registration.extra.value)
        if not hmac.compare_digest(request.path.encode(errors="replace"), path.encode()):
            raise web.HTTPNotFound
        return await review.handler(self._review)(request)

    async def _review(self, request: review.Request) -> review.Answer:
        turn = self._turns.setdefault(request.user, asyncio.Lock())
        try:
            async with asyncio.timeout(_PATIENCE), turn:
                code, answer = await self._answer(request)
        except TimeoutError:
            code, answer = 504, f"Berth had no answer within {_PATIENCE} s. Try again."
        except (aiohttp.ClientError, ApiError):
            code, answer = 503, "Berth cannot answer just now. Try again shortly."
        patch = Patch(request.object)
        patch.remove("parameters")
        patch.set("code", value=code)
        patch.set("answer", value=answer)
        return review.Answer(patch.operations)

    async def _answer(self, request: review.Request) -> tuple[int, str]:
        topic, namespace = request.object.get("topic"), request.namespace
        if topic not in TOPICS:
            return 422, f"a Question's topic is one of {', '.join(TOPICS)}"
        if topic == "observed" and self._replica.namespaces.mode(namespace) != "observe":
            return 200, '{"observed":[]}'
        given = review.field(request.object, "parameters", dict, "Question")
        code, body = await self._call(topic, given | {"namespace": namespace}, request.user)
        if code != 200:
            text = body.decode(errors="replace").strip()
            return code, await redaction.of_text(text, namespace, self._exists)
        if topic == "usage":
            return code, body.decode()
        answer = orjson.loads(body)
        if topic == "observed":
            answer[topic] = [each for each in answer[topic] if each["namespace"] == namespace]
        return code, await redaction.of_json(answer, namespace, self._exists)

    async def _call(self, topic: str, given: Json, user: str) -> tuple[int, bytes]:
        """Calls this replica's own HTTP port, which finds the leader."""
        us, query = self._replica.election.us, {key: str(each) for key, each in given.items()}
        url, limit = f"{us.address}/api/{topic}", query.get("limit", "")
        is_low = limit.isdecimal() and len(limit) < 10 and int(limit) < MAX_ROWS
        if topic in ("status", "history") and not is_low:
            query["limit"] = str(MAX_ROWS)
        async with aiohttp.ClientSession(headers={lease.KEY_HEADER: us.key}) as session:
            is_posted = topic == "check"
            body = given | {"user": user}
            async with (
                session.post(url, json=body) if is_posted else session.get(url, params=query)
            ) as response:
                return response.status, await response.read()

    async def _exists(self, namespace: str) -> bool:
        if self._replica.namespaces.mode(namespace):
            return True
        return await self._replica.client.find(f"/api/v1/namespaces/{quote(namespace)}") is not None
