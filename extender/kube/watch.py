"""Lists one kind of object and then watches it, as an informer's reflector does."""

import asyncio
import logging
import time
from collections.abc import Callable

import aiohttp

from extender.kube.client import ApiError, Client, Params
from extender.kube.decoding import decode
from extender.kube.retry import backoff
from extender.kube.runtime import Pacer
from profiles.keys import Json

log = logging.getLogger(__name__)

_STREAM_SECONDS = 30
# A stream that outlives its own limit in silence has lost its other end.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=_STREAM_SECONDS + 10)


class Watch:
    """Calls `put` with each object as it appears or changes, and `drop` with its key when it goes.

    The key is the object's `uid`, or its `name` for cluster-scoped kinds that are known by name.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        put: Callable[[Json], None],
        drop: Callable[[str], None],
        *,
        key: str = "uid",
        params: Params | None = None,
    ) -> None:
        self._client, self._path, self._params = client, path, params or {}
        self._put, self._drop, self._key = put, drop, key
        self._known: set[str] = set()
        self._version: str | None = None
        self._pacer = Pacer()
        self.listed = asyncio.Event()

    async def run(self) -> None:
        delays = backoff(longest=2)
        while True:
            began = time.monotonic()
            try:
                if self._version is None:
                    await self._list()
                await self._follow()
            except ApiError as error:
                log.warning("watch interrupted", extra={"path": self._path, "error": str(error)})
                # Too old a version, or one from before the store was restored.
                if error.status in (404, 410, 504):
                    self._version = None
            if time.monotonic() - began > 5:
                delays = backoff(longest=2)
            else:
                await asyncio.sleep(next(delays))

    async def _list(self) -> None:
        present: set[str] = set()
        async for page in self._client.pages(self._path, self._params):
            # An empty list of metadata has null for its items.
            for item in page["items"] or ():
                present.add(item["metadata"][self._key])
                self._deliver("ADDED", item)
                await self._pacer.yield_loop()
        for key in self._known - present:
            self._deliver("DELETED", {"metadata": {self._key: key}})
            await self._pacer.yield_loop()
        self._version = page["metadata"]["resourceVersion"]
        self.listed.set()

    async def _follow(self) -> None:
        params = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version or "",
            "timeoutSeconds": _STREAM_SECONDS,
        }
        async with self._client.open("GET", self._path, params=params, timeout=_TIMEOUT) as stream:
            partial = b""
            async for chunk in stream.content.iter_any():
                self._pacer.resume()
                *lines, partial = (partial + chunk).split(b"\n")
                for line in lines:
                    event = decode(line)
                    item = event["object"]
                    if event["type"] == "ERROR":
                        raise ApiError(item.get("code", 500), item.get("message", ""))
                    self._version = item["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._deliver(event["type"], item)
                    await self._pacer.yield_loop()

    def _deliver(self, change: str, item: Json) -> None:
        key = item["metadata"][self._key]
        try:
            if change == "DELETED":
                self._known.discard(key)
                self._drop(key)
            else:
                self._known.add(key)
                self._put(item)
        # One object that cannot be read must not stop the news of all the others.
        except Exception:
            log.exception("object skipped", extra={"path": self._path, "key": key})
