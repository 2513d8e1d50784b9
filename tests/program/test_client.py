"""The API client, against a server that is busy or falls silent."""

import asyncio
import json

import aiohttp
import pytest
from aiohttp import web
from kubernetes_asyncio.client import Configuration

from berth.tls.certificates import LOOPBACK
from extender.kube import watch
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


async def test_a_watch_that_falls_silent_is_opened_again_where_it_stopped(monkeypatch):
    monkeypatch.setattr(watch, "_TIMEOUT", aiohttp.ClientTimeout(sock_read=0.2))
    asked_from, seen, over = [], [], asyncio.Event()

    async def handle(request):
        if "watch" not in request.query:
            return web.json_response({"items": [], "metadata": {"resourceVersion": "1"}})
        asked_from.append(version := int(request.query["resourceVersion"]))
        item = {"metadata": {"uid": f"u{version}", "resourceVersion": str(version + 1)}}
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(json.dumps({"type": "ADDED", "object": item}).encode() + b"\n")
        await over.wait()
        return response

    async with (
        relays.serving(handle) as port,
        Client(Configuration(f"http://{LOOPBACK}:{port}")) as client,
    ):
        running = asyncio.create_task(watch.Watch(client, "/pods", seen.append, seen.append).run())
        try:
            await until(lambda: len(seen) >= 2)
        finally:
            running.cancel()
            over.set()

    assert asked_from[:2] == [1, 2]
    assert [item["metadata"]["uid"] for item in seen[:2]] == ["u1", "u2"]
