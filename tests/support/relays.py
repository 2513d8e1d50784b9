"""Relays on loopback that pass calls on to the real thing, to watch them or to hold them up."""

import asyncio
import base64
import json
import ssl
from collections import Counter
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import aiohttp
from aiohttp import web

from berth.tls.certificates import LOOPBACK
from extender.kube.client import ApiError
from tests.support.build import pod
from tests.support.cluster import until


@asynccontextmanager
async def serving(handler, tls=None):
    app = web.Application(client_max_size=64 << 20)
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, 0, ssl_context=tls).start()
    try:
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _session(**options):
    connector = aiohttp.TCPConnector(limit=0, **options)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())


class Call(NamedTuple):
    verb: str
    pod: str
    request: Any
    answer: Any


class Tap:
    """Between kube-scheduler and the extender."""

    def __init__(self, session, target):
        self._session, self._target = session, target
        self.answered = []
        self.open_binds = Counter()
        self.bind_errors = Counter()
        """By pod: how many of its next bind calls fail on the way."""
        self.refuses_all = False
        """Filter then passes no node, so that kube-scheduler's offer is seen and nothing bound."""
        self._stalls = {}

    def stall_bind(self, pod):
        """Keeps the pod's bind calls from Berth, and so its gang held, until the event is set."""
        return self._stalls.setdefault(pod, asyncio.Event())

    def calls(self, verb, pod=None):
        return [call for call in self.answered if call.verb == verb and pod in (None, call.pod)]

    def held(self):
        return set(+self.open_binds)

    async def handle(self, http_request):
        verb, request = http_request.match_info["path"], await http_request.json()
        pod = request.get("PodName") or request["Pod"]["metadata"]["name"]
        if verb == "filter" and self.refuses_all:
            self.answered.append(Call(verb, pod, request, {"NodeNames": []}))
            return web.json_response({"NodeNames": []})
        if verb == "bind" and self.bind_errors[pod]:
            self.bind_errors[pod] -= 1
            raise web.HTTPBadGateway
        if verb == "bind" and pod in self._stalls:
            await self._stalls[pod].wait()
        self.open_binds[pod] += verb == "bind"
        try:
            async with self._session.post(f"{self._target}/{verb}", json=request) as response:
                body = await response.read()
        except aiohttp.ClientError:
            raise web.HTTPBadGateway from None
        finally:
            self.open_binds[pod] -= verb == "bind"
        self.answered.append(Call(verb, pod, request, json.loads(body)))
        return web.Response(status=response.status, body=body)


@asynccontextmanager
async def tap(target):
    async with _session() as session:
        relay = Tap(session, target)
        async with serving(relay.handle) as port:
            relay.url = f"http://{LOOPBACK}:{port}"
            yield relay


class ApiRelay:
    """Between Berth and the API server."""

    def __init__(self, session, target):
        self._session, self._target = session, target
        self.requests = []
        self.expired = 0
        """How many watches the API server has told that their version is too old."""
        self.aged = set()
        """Paths whose next watch asks for a version that is long gone."""
        self.halved = set()
        """Paths whose next answer ends halfway, as if it were whole."""
        self.fails_writes = False
        """Of each three tries at a write, one then gets a 429, and one a 500 after it lands."""
        self.failed = Counter()
        self._tries = Counter()
        self._stalls, self._streams = {}, set()

    def stall(self, path):
        """Keeps calls for this path waiting until the event is set."""
        self._stalls[path] = asyncio.Event()
        return self._stalls[path]

    def cut_watches(self):
        for transport in self._streams:
            transport.abort()

    def writes(self, part):
        return [path for method, path, _ in self.requests if method != "GET" and part in path]

    def lists(self, path):
        return sum(each == ("GET", path, False) for each in self.requests)

    async def handle(self, request):
        path, query, is_watch = request.path, dict(request.query), "watch" in request.query
        self.requests.append((request.method, path, is_watch))
        body = await request.read()
        if path in self._stalls:
            await self._stalls[path].wait()
        if is_watch and path in self.aged:
            self.aged.discard(path)
            query["resourceVersion"] = "1"
        fault = self._next_fault(request)
        if fault == 429:
            return web.json_response({"message": "too many requests"}, status=429)
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        url = self._target + path
        async with self._session.request(
            request.method, url, params=query, headers=headers, data=body
        ) as upstream:
            if fault == 500:
                return web.json_response({"message": "etcdserver: timed out"}, status=500)
            if path in self.halved:
                self.halved.discard(path)
                whole = await upstream.read()
                return web.Response(body=whole[: len(whole) // 2])
            response = web.StreamResponse(status=upstream.status)
            transport = request.transport
            if is_watch:
                self._streams.add(transport)
            try:
                with suppress(ConnectionError, aiohttp.ClientError):
                    await response.prepare(request)
                    async for chunk in upstream.content.iter_any():
                        self.expired += b'"code":410' in chunk
                        await response.write(chunk)
            finally:
                self._streams.discard(transport)
            return response

    def _next_fault(self, request):
        if request.method == "GET" or not self.fails_writes:
            return None
        self._tries[request.path] += 1
        fault = (None, 429, 500)[self._tries[request.path] % 3]
        self.failed[request.path.rpartition("/")[2], fault] += 1
        return fault


@asynccontextmanager
async def api_relay(control_plane):
    identity = control_plane.identity
    async with _session(
        ssl=ssl.create_default_context(cadata=identity.authority.decode())
    ) as session:
        relay = ApiRelay(session, f"https://{LOOPBACK}:{control_plane.port}")
        async with serving(relay.handle, identity.server_context()) as port:
            relay.kubeconfig = control_plane.kubeconfig("berth", port)
            yield relay


@asynccontextmanager
async def labelling_webhook(cluster, labels):
    """A webhook that runs after Berth's, and adds these labels to the namespace's pods."""
    patch = [{"op": "add", "path": f"/metadata/labels/{k}", "value": v} for k, v in labels.items()]

    async def handle(request):
        review = await request.json()
        asked = review.pop("request")
        bare = (
            []
            if asked["object"]["metadata"].get("labels")
            else [{"op": "add", "path": "/metadata/labels", "value": {}}]
        )
        encoded = base64.b64encode(json.dumps(bare + patch).encode()).decode()
        answer = {"uid": asked["uid"], "allowed": True, "patchType": "JSONPatch", "patch": encoded}
        return web.json_response(review | {"response": answer})

    async def is_labelled():
        return (
            labels.items()
            <= (await cluster.dry_run(pod("probe")))["metadata"].get("labels", {}).items()
        )

    async def is_gone():
        with suppress(ApiError):
            return not await is_labelled()

    identity, hooks = (
        cluster.box.control_plane.identity,
        "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
    )
    async with serving(handle, identity.server_context()) as port:
        hook = {
            "name": "labeller.example.com",
            "clientConfig": {
                "url": f"https://{LOOPBACK}:{port}/",
                "caBundle": base64.b64encode(identity.authority).decode(),
            },
            "rules": [
                {
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "operations": ["CREATE"],
                    "resources": ["pods"],
                }
            ],
            "namespaceSelector": {
                "matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}
            },
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        await cluster.client.post(hooks, {"metadata": {"name": "labeller"}, "webhooks": [hook]})
        await until(is_labelled)
        try:
            yield
        finally:
            await cluster.client.delete(f"{hooks}/labeller")
            await until(is_gone)
