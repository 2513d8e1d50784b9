"""The server's assembly: it starts the parts in order, and stops them so that no call fails."""

import asyncio
import logging
import secrets
import uuid
from contextlib import AsyncExitStack

from aiohttp import web

from berth.errors import BerthError
from berth.lease import Holder
from berth.server import http, listeners, standalone, webhook_app
from berth.server.forwarding import Forwarder
from berth.server.leader import Leader
from berth.server.options import Options
from berth.server.replica import Replica
from berth.tls.certificates import LOOPBACK
from extender import verbs
from extender.kube.client import Client
from extender.kube.runtime import first_of

log = logging.getLogger(__name__)


async def serve(client: Client, options: Options) -> None:
    """Runs the server until cancelled, or until a part of it fails."""
    in_cluster = options.in_cluster
    address = in_cluster.bind_address if in_cluster else LOOPBACK
    host, pod = (in_cluster.pod_ip, in_cluster.pod) if in_cluster else (LOOPBACK, "")
    async with AsyncExitStack() as stack:
        webhook, extender, status = (
            stack.enter_context(listeners.bind(address, port, flag))
            for port, flag in (
                (options.webhook_port, "--webhook-port"),
                (options.extender_port, "--extender-port"),
                (options.http_port, "--http-port"),
            )
        )
        us = Holder(
            identity=f"{pod or 'standalone'}_{uuid.uuid4().hex}",
            single_scheduler=options.single_scheduler,
            address=listeners.url("http", host, status),
            extender=listeners.url("https" if in_cluster else "http", host, extender),
            pod=pod,
            key=secrets.token_hex(16),
        )
        replica = Replica(client, options, us, listeners.url("https", host, webhook))
        forwarder = Forwarder(replica)
        stack.push_async_callback(forwarder.close)
        for app, sock, door in (
            (webhook_app.application(replica), webhook, replica.certificates.webhook),
            (_extender_application(replica, forwarder), extender, replica.certificates.extender),
            (http.application(replica, forwarder), status, None),
        ):
            await listeners.listen(stack, app, sock, door, lambda: replica.is_stopping)
        if not in_cluster:
            await standalone.check_alone(client, replica.election)
            await standalone.install(client)
        await _run(replica, forwarder, in_cluster.drain_seconds if in_cluster else 0)


async def _run(replica: Replica, forwarder: Forwarder, drain_seconds: float) -> None:
    leading = asyncio.create_task(replica.stand())
    following = asyncio.create_task(first_of(replica.follow(), forwarder.run()))
    try:
        done, _ = await asyncio.wait([leading, following], return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    except Exception as error:
        replica.stop(error)
        trace = not isinstance(error, BerthError)
        log.error("a background task died", extra={"error": str(error)}, exc_info=trace)
        raise
    finally:
        # The Lease goes first. The ports stay open until the Service has stopped sending calls.
        replica.stop()
        await asyncio.gather(leading, asyncio.sleep(drain_seconds), return_exceptions=True)
        following.cancel()
        await asyncio.gather(following, return_exceptions=True)


def _extender_application(replica: Replica, forwarder: Forwarder) -> web.Application:
    async def work(leader: Leader, request: web.Request) -> web.Response:
        verb = getattr(leader.verbs, request.match_info["verb"])
        return await verbs.respond(verb, await request.read())

    app = web.Application(client_max_size=verbs.MAX_BODY)
    app.middlewares.append(replica.metrics.time_verb)
    app.router.add_post(f"/{{verb:{'|'.join(verbs.NAMES)}}}", forwarder.on_leader(work))
    return app
