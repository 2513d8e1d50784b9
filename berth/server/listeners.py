"""The listeners of the three ports: webhook, extender and HTTP."""

import os
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack

from aiohttp import web
from yarl import URL

from berth.errors import BerthError
from berth.server.certificates import Door
from berth.server.forwarding import Handler

_KEEP_ALIVE = 120
"""Seconds. Longer than Go's 90, so that no call is sent on a connection that is being closed."""
_BACKLOG = 4096
"""A gang's bind calls arrive all at once, each on a connection of its own."""


def bind(address: str | None, port: int, flag: str) -> socket.socket:
    """Returns a listening socket, on all addresses if none is given."""
    is_dual = address is None and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual or ":" in (address or "") else socket.AF_INET
    try:
        return socket.create_server(
            (address or "", port), family=family, backlog=_BACKLOG, dualstack_ipv6=is_dual
        )
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise BerthError(f"cannot listen on port {port}: {why}. Choose another {flag}.") from None


def url(scheme: str, host: str, sock: socket.socket) -> str:
    return str(URL.build(scheme=scheme, host=host, port=sock.getsockname()[1]))


async def listen(
    stack: AsyncExitStack,
    app: web.Application,
    sock: socket.socket,
    door: Door | None,
    is_stopping: Callable[[], bool],
) -> None:
    @web.middleware
    async def screen(request: web.Request, handler: Handler) -> web.StreamResponse:
        response: web.StreamResponse
        # aiohttp itself would first read as much as the limit allows.
        if is_too_large := (request.content_length or 0) > request.client_max_size:
            why = f"the body is over the limit of {request.client_max_size} bytes\n"
            response = web.Response(status=413, text=why)
        else:
            response = await handler(request)
        # After a close, the next call reaches a replica that stays, or meets current authorities.
        tls = request.get_extra_info("ssl_object")
        if is_too_large or is_stopping() or (door and tls and tls.context is not door.current):
            response.force_close()
        return response

    app.middlewares.insert(0, screen)
    runner = web.AppRunner(
        app,
        # Without this, the open bind calls of a scheduler that has died would live on.
        handler_cancellation=True,
        keepalive_timeout=_KEEP_ALIVE,
        shutdown_timeout=0.2,
        access_log=None,
        # No caller compresses, and a small body must not become a large one.
        auto_decompress=False,
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    context = door.context if door else None
    await web.SockSite(runner, sock, ssl_context=context, backlog=_BACKLOG).start()
