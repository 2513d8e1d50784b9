"""The HTTP port: health, metrics, and the leader's view for the status page and the commands."""

import hmac
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Middleware

from berth import lease, page
from berth.api import routes
from berth.api.status import Views, json_response
from berth.server import scrape
from berth.server.forwarding import Forwarder, Handler
from berth.server.leader import Leader
from berth.server.options import Exposure
from berth.server.replica import Replica
from berth.version import VERSION
from extender.engine import Engine

MAX_BODY = 4 << 20
"""The limit in bytes: enough for any one object that the API server would take."""
_MAX_VERSIONS = 100
_HEALTH = ("/healthz", "/readyz")
_OPEN = {Exposure.health: _HEALTH, Exposure.metrics: (*_HEALTH, "/metrics")}
_THIS_POD = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
"""Where a port-forward comes from. Not all of loopback: a mesh's sidecar calls from 127.0.0.6."""


def application(replica: Replica, forwarder: Forwarder) -> web.Application:
    def on_leader(view: Callable[[Engine, web.Request], Awaitable[web.StreamResponse]]) -> Handler:
        """Returns a handler for a route that reads the planner. A follower forwards the call."""

        async def work(leader: Leader, request: web.Request) -> web.StreamResponse:
            if leader.is_bypassed:
                raise web.HTTPConflict(text="Berth is bypassed. `berth bypass off` ends that.\n")
            if not leader.answers:
                raise web.HTTPServiceUnavailable(text="it is still starting. Try again shortly.\n")
            return await view(leader.engine, request)

        return forwarder.on_leader(work)

    async def health(_: web.Request) -> web.Response:
        if replica.failure:
            raise web.HTTPServiceUnavailable(text=f"a background task died of {replica.failure}\n")
        return web.Response(text="ok\n")

    async def readiness(request: web.Request) -> web.Response:
        if replica.is_stopping or not replica.has_started:
            state = "stopping" if replica.is_stopping else "starting"
            raise web.HTTPServiceUnavailable(text=f"{state}\n")
        return await health(request)

    async def identity(_: web.Request) -> web.Response:
        election = replica.election
        return json_response(
            {"identity": election.us.identity, "leads": election.is_ours, "version": VERSION}
        )

    async def versions(_: web.Request) -> web.Response:
        history, status = replica.active.newest_first(), replica.active.status
        return json_response(
            {
                "versions": [version.summary() for version in history[:_MAX_VERSIONS]],
                "omitted": len(history[_MAX_VERSIONS:]),
                "refused": status.get("message"),
            }
        )

    views = Views(lambda: replica.leader.warnings)
    app = web.Application(client_max_size=MAX_BODY, middlewares=[_doorman(replica)])
    app.router.add_get("/healthz", health)
    app.router.add_get("/readyz", readiness)
    app.router.add_get("/api/identity", identity)
    for method, path, view in routes.views(replica.active.newest_first):
        app.router.add_route(method, path, on_leader(view))
    app.router.add_get("/api/status", on_leader(views.status))
    app.router.add_get("/api/map", on_leader(views.map))
    app.router.add_get("/api/versions", versions)
    app.router.add_get("/metrics", partial(scrape.respond, replica))
    page.add_to(app)
    return app


def _doorman(replica: Replica) -> Middleware:
    """Returns the access check: any pod can reach this port, and it shows every tenant's data."""
    in_cluster, key = replica.options.in_cluster, replica.election.us.key.encode()
    exposure = in_cluster.exposure if in_cluster else Exposure.all

    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        shown = request.headers.get(lease.KEY_HEADER, "").encode(errors="replace")
        if (
            exposure is Exposure.all
            or request.path in _OPEN[exposure]
            or request.remote in _THIS_POD
            or hmac.compare_digest(shown, key)
        ):
            return await handler(request)
        raise web.HTTPForbidden(
            text="this port is closed to the network. Use `berth status` or "
            "`kubectl port-forward`, or open it with the chart's value http.expose.\n"
        )

    return admit
