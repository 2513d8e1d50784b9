"""The forwarding of calls from any replica to the leader, even if the leader changes meanwhile."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeAlias

import aiohttp
from aiohttp import web

from berth import lease, paths
from berth.lease import Holder
from berth.server.leader import Leader
from berth.server.replica import Replica

Work: TypeAlias = Callable[[Leader, web.Request], Awaitable[web.StreamResponse]]
Handler: TypeAlias = Callable[[web.Request], Awaitable[web.StreamResponse]]

_FORWARDED = "Berth-Forwarded"
_MISDIRECTED = 421
_PATIENCE = 8
"""Seconds to wait for a leader, within filter's timeout. An error would put the pod in
kube-scheduler's backoff, which outlasts the change of leader."""
_RETRY = 0.1
_PASSED_ON = ("Content-Type", "Accept")
_NOT_PASSED_BACK = {"connection", "content-length", "transfer-encoding", "date", "server"}


class Forwarder:
    """A dispatcher that runs a call here if this replica leads, or else sends it to the leader."""

    def __init__(self, replica: Replica) -> None:
        self._replica, self._election = replica, replica.election
        self._calls: set[asyncio.Timeout] = set()
        # There are no limits, since each gang member at the barrier is a call that stays open.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=2),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        )

    async def close(self) -> None:
        await self._session.close()

    async def run(self) -> None:
        """Restarts the open calls when their leader, frozen or this replica, stops leading."""
        while True:
            await self._replica.news.until_changed(self._leadership)
            while self._calls:
                self._calls.pop().reschedule(0)

    def on_leader(self, work: Work) -> Handler:
        """Returns a handler that runs `work` on the leader, and reruns it if the leader changes."""

        async def handle(request: web.Request) -> web.StreamResponse:
            await request.read()
            patience = _PATIENCE if self._replica.options.in_cluster else 0
            deadline = time.monotonic() + patience
            while True:
                is_last = time.monotonic() >= deadline
                try:
                    async with asyncio.timeout(None) as call:
                        self._calls.add(call)
                        response = await self._attempt(work, request, is_last=is_last)
                except TimeoutError:
                    if not call.expired():
                        raise
                    deadline = time.monotonic() + patience
                    continue
                finally:
                    self._calls.discard(call)
                if response is not None:
                    return response
                if is_last:
                    why = "no replica of Berth leads just now. Try again shortly.\n"
                    raise web.HTTPServiceUnavailable(text=why)
                await self._replica.news.until_changed(self._leadership, _RETRY)

        return handle

    def _leadership(self) -> object:
        return self._election.holder, self._replica.leader, self._replica.leader.answers

    async def _attempt(
        self, work: Work, request: web.Request, *, is_last: bool
    ) -> web.StreamResponse | None:
        leader, holder = self._replica.leader, self._election.holder
        if self._election.is_ours:
            return await work(leader, request) if leader.answers or is_last else None
        if _FORWARDED in request.headers:
            # Never a second hop, or two replicas that each think the other leads would loop.
            return web.Response(status=_MISDIRECTED)
        if holder and holder.pod and holder.address != self._election.us.address:
            with suppress(aiohttp.ClientError, OSError, ValueError):
                return await self._forward(request, holder)
        return None

    async def _forward(self, request: web.Request, leader: Holder) -> web.Response | None:
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        tls: dict[str, Any] = {}
        if request.secure:
            context = self._replica.certificates.as_scheduler
            url, tls = leader.extender, {"ssl": context, "server_hostname": paths.SERVER_HOST}
        else:
            url, headers[lease.KEY_HEADER] = leader.address, leader.key
        async with self._session.request(
            request.method,
            url + request.raw_path,
            data=await request.read(),
            headers=headers | {_FORWARDED: "1"},
            allow_redirects=False,
            **tls,
        ) as answer:
            body = await answer.read()
        if answer.status == _MISDIRECTED:
            return None
        kept = {k: v for k, v in answer.headers.items() if k.lower() not in _NOT_PASSED_BACK}
        return web.Response(status=answer.status, body=body, headers=kept)
