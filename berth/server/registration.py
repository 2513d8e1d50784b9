"""Keeps the webhook registered, and knows when the API server has begun to use it."""

import asyncio
import hashlib

import orjson

from berth import paths
from berth.server import manifests
from extender.cluster.client import ApiError, Client
from profiles.keys import Json
from profiles.policy import Policy
from webhook.patch import Patch
from webhook.review import Answer, Request


class Registration:
    def __init__(self, client: Client, url: str, authority: bytes) -> None:
        self._client, self._url, self._authority = client, url, authority

    async def put_in_force(self, policy: Policy, timeout: float = 10) -> None:
        """The API server takes up a registration a moment after it is stored. A dry run that only
        this one selects tells when, and that the API server can reach Berth."""
        unmarked = manifests.webhooks(policy, self._url, self._authority)
        digest = hashlib.sha256(orjson.dumps(unmarked)).hexdigest()[:32]
        registration = manifests.webhooks(policy, self._url, self._authority, digest)
        await self._client.apply(paths.WEBHOOKS, registration)
        probe = {"metadata": {"generateName": "probe-", "labels": {manifests.PROBE: digest}}}
        try:
            async with asyncio.timeout(timeout):
                while not await self._is_answered(probe):  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
        except TimeoutError:
            raise ApiError(0, f"the API server does not call the webhook at {self._url}") from None

    async def _is_answered(self, probe: Json) -> bool:
        return "data" in await self._client.post(paths.CONFIG_MAPS, probe, {"dryRun": "All"})


async def answer_probe(request: Request) -> Answer:
    patch = Patch(request.object)
    patch.set("data", value={"answered": "true"})
    return Answer(patch.operations)
