"""The API client, against a server that is busy."""

import asyncio

import pytest
from aiohttp import web
from kubernetes_asyncio.client import Configuration

from berth.tls.certificates import LOOPBACK
from extender.kube.client import ApiError, Client
from tests.support import relays
from tests.support.cluster import until


async def test_a_call_that_is_told_to_retry_later_waits_and_others_do_not():
    seen = []

    async def handle(request):
        seen.append((request.path, asyncio.get_running_loop().time()))
        if len(seen) == 1:
            return web.json_response({"message": "busy"}, status=429, headers={"Retry-After": "1"})
        return web.json_response({})

    async with (
        relays.serving(handle) as port,
        Client(Configuration(f"http://{LOOPBACK}:{port}")) as client,
    ):
        with pytest.raises(ApiError):
            await client.get("/busy")
        await asyncio.gather(client.get("/busy"), client.get("/other"))

    assert [path for path, _ in seen] == ["/busy", "/other", "/busy"]
    assert seen[2][1] - seen[0][1] > 0.9


async def test_calls_that_hang_leave_a_connection_for_the_lease():
    arrived, released = [], asyncio.Event()

    async def handle(request):
        arrived.append(request.path)
        if request.path == "/slow":
            await released.wait()
        return web.json_response({})

    async with (
        relays.serving(handle) as port,
        Client(Configuration(f"http://{LOOPBACK}:{port}")) as client,
    ):
        slow = asyncio.gather(*(client.get("/slow") for _ in range(150)))
        await until(lambda: len(arrived) == 150)

        assert await client.get("/lease") == {}
        released.set()
        await slow
