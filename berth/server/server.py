"""Puts the parts together, and starts them in order."""

import asyncio
import logging
import os
import socket
import ssl
import uuid
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

import orjson
from aiohttp import web

from berth import certs, lease, paths
from berth.errors import BerthError
from berth.server import config_admission, manifests, registration
from berth.server.config_follower import ConfigFollower
from berth.server.priority_classes import PriorityClasses
from berth.server.scheduler_file import SchedulerFile
from extender import verbs
from extender.cluster.client import ApiError, Client, pauses
from extender.cluster.pacing import Tasks
from extender.engine import Engine
from extender.planner import report
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.workloads.submission import Owner, OwnerRef
from webhook import pods, review

log = logging.getLogger(__name__)

_KEEP_ALIVE = 120
"""Seconds. Longer than Go's 90, so that no call is sent on a connection that is being closed."""


class Options(NamedTuple):
    webhook_port: int
    extender_port: int
    http_port: int
    single_scheduler: bool


async def serve(client: Client, options: Options) -> None:
    """Until cancelled, or until a part of it fails."""
    async with AsyncExitStack() as stack:
        names = ("--webhook-port", "--extender-port", "--http-port")
        sockets = [stack.enter_context(_bind(n, p)) for n, p in zip(names, options, strict=False)]
        await _Server(client, options, *sockets).run(stack)


class _Server:
    def __init__(
        self,
        client: Client,
        options: Options,
        webhook: socket.socket,
        extender: socket.socket,
        http: socket.socket,
    ) -> None:
        self._client, self._single_scheduler = client, options.single_scheduler
        self._sockets = webhook, extender, http
        self._identity = certs.for_loopback()
        self._holder = lease.Holder(uuid.uuid4().hex, _url("http", http), self._single_scheduler)
        self._tasks = tasks = Tasks()
        self._engine = Engine(client, tasks, Policy(SchedulerConfig()))
        self._priority_classes = PriorityClasses(client, tasks)
        self._registration = registration.Registration(
            client, _url("https", webhook), self._identity.authority
        )
        self._scheduler_file = SchedulerFile(client, self._engine, _url("http", extender))
        self._has_policy = asyncio.Event()
        self._is_ready = False

    async def run(self, stack: AsyncExitStack) -> None:
        apps = self._webhook_app(), verbs.application(self._engine), self._http_app()
        contexts = self._identity.server_context(), None, None
        for app, sock, context in zip(apps, self._sockets, contexts, strict=True):
            await _listen(stack, app, sock, context)
        await self._client.apply("/api/v1/namespaces", manifests.NAMESPACE)
        await lease.take(self._client, self._holder)
        stack.push_async_callback(self._give_up_lease)
        self._tasks.start(self._start())
        await self._tasks.run()

    async def _start(self) -> None:
        await self._client.apply(paths.CRDS, manifests.CRD)
        await self._priority_classes.start()
        follower = ConfigFollower(
            self._client, self._tasks, self._activate, single_scheduler=self._single_scheduler
        )
        for delay in pauses(first=0.02, longest=0.5):
            if await self._client.find(paths.CONFIGS):
                break
            await asyncio.sleep(delay)
        await follower.start()
        self._tasks.start(self._engine.run())
        await self._engine.loaded.wait()
        await self._scheduler_file.publish()
        self._tasks.start(self._scheduler_file.follow_waiting_pods())
        self._is_ready = True
        urls = map(_url, ("https", "http", "http"), self._sockets)
        log.info("ready", extra=dict(zip(("webhook", "extender", "http"), urls, strict=True)))

    async def _activate(self, policy: Policy) -> None:
        if self._engine.books.policy is not policy:
            self._engine.set_policy(policy)
        self._has_policy.set()
        await self._scheduler_file.publish()
        await self._registration.put_in_force(policy)

    async def _give_up_lease(self) -> None:
        with suppress(ApiError, TimeoutError):
            await asyncio.wait_for(lease.give_up(self._client), 2)

    def _webhook_app(self) -> web.Application:
        cluster = _ClusterForWebhook(self._engine, self._priority_classes, self._has_policy)
        configuration = partial(config_admission.review, single_scheduler=self._single_scheduler)
        app = web.Application(client_max_size=review.MAX_BODY)
        app.router.add_post("/pods", review.handler(partial(pods.route, cluster)))
        app.router.add_post("/configuration", review.handler(configuration))
        app.router.add_post("/probe", review.handler(registration.answer_probe))
        return app

    def _http_app(self) -> web.Application:
        def require_ready() -> None:
            if not self._is_ready:
                raise web.HTTPServiceUnavailable(text="starting\n")

        async def health(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        async def readiness(request: web.Request) -> web.Response:
            require_ready()
            return await health(request)

        async def identity(_: web.Request) -> web.Response:
            return web.json_response({"identity": self._holder.identity})

        async def status(_: web.Request) -> web.Response:
            require_ready()
            body = orjson.dumps(report.status(self._engine.books))
            return web.Response(body=body, content_type="application/json")

        app = web.Application()
        app.router.add_get("/healthz", health)
        app.router.add_get("/readyz", readiness)
        app.router.add_get("/api/identity", identity)
        app.router.add_get("/api/status", status)
        return app


class _ClusterForWebhook:
    def __init__(self, engine: Engine, classes: PriorityClasses, has_policy: asyncio.Event) -> None:
        self._engine, self._classes, self._has_policy = engine, classes, has_policy

    async def policy(self) -> Policy:
        if not self._has_policy.is_set():
            raise review.Unavailable("Berth is starting")
        return self._engine.books.policy

    async def mode(self, namespace: str, *, fresh: bool) -> str | None:
        namespaces = self._engine.intake.namespaces
        if not fresh and namespaces.watch.listed.is_set():
            return namespaces.mode(namespace)
        with _unavailable("the pod's namespace"):
            return await namespaces.current_mode(namespace)

    async def owners(self, namespace: str, ref: OwnerRef | None) -> tuple[Owner, ...]:
        with _unavailable("the pod's owner"):
            return await self._engine.intake.owners.chain(namespace, ref)

    def is_global_default(self, priority_class: str) -> bool:
        return priority_class in self._classes.global_defaults


@contextmanager
def _unavailable(what: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise review.Unavailable(f"Berth cannot read {what}: {error}") from None


def _bind(flag: str, port: int) -> socket.socket:
    try:
        # A gang's bind calls arrive all at once, each on a connection of its own.
        return socket.create_server((certs.LOOPBACK, port), backlog=4096)
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise BerthError(f"cannot listen on port {port}: {why}. Choose another {flag}.") from None


def _url(scheme: str, sock: socket.socket) -> str:
    return f"{scheme}://{certs.LOOPBACK}:{sock.getsockname()[1]}"


async def _listen(
    stack: AsyncExitStack, app: web.Application, sock: socket.socket, tls: ssl.SSLContext | None
) -> None:
    # Without handler_cancellation, the holds of a scheduler that has died would live on.
    runner = web.AppRunner(
        app,
        handler_cancellation=True,
        keepalive_timeout=_KEEP_ALIVE,
        shutdown_timeout=0.2,
        access_log=None,
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, sock, ssl_context=tls, backlog=4096).start()
