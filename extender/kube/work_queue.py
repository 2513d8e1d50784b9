"""A keyed work queue with retries, after client-go's."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import suppress
from typing import Generic, TypeVar

from extender.kube.retry import backoff
from extender.kube.runtime import Pacer, Tasks

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """Calls `sync` for each key that is added, and never twice at once for one key.

    `sync` reads the present state and acts on it, so adding a key twice is the same as adding it
    once. If it returns False, or raises, the key is tried again after a growing delay. No key is
    ever dropped.
    """

    def __init__(self, sync: Callable[[K], Awaitable[bool]], longest_delay: float = 5) -> None:
        self._sync, self._longest_delay = sync, longest_delay
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._busy: dict[K, asyncio.Event] = {}
        """The keys that are ready, being synced or backing off. Each has an event for its end."""
        self._wanted: set[K] = set()
        """The keys that were added since their last sync began."""
        self._delays: dict[K, Iterator[float]] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}

    def start(self, tasks: Tasks, workers: int) -> None:
        """Starts the workers. Keys may be added before that."""
        pacer = Pacer()
        for _ in range(workers):
            tasks.start(self._work(pacer))

    def add(self, key: K) -> None:
        self._wanted.add(key)
        if key not in self._busy:
            self._busy[key] = asyncio.Event()
            self._ready.put_nowait(key)

    def add_after(self, key: K, seconds: float) -> None:
        """Adds the key later. Of two such calls, the one that is due first stands."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        self._timers[key] = loop.call_later(max(seconds, 0.001), self._ring, key)

    async def wait(self, key: K, timeout: float) -> None:
        """Returns once the key is synced, or after the timeout."""
        if done := self._busy.get(key):
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await done.wait()

    def _ring(self, key: K) -> None:
        del self._timers[key]
        self.add(key)

    async def _work(self, pacer: Pacer) -> None:
        while True:
            key = await self._ready.get()
            self._wanted.discard(key)
            if not await self._try(key):
                delay = next(self._delays.setdefault(key, backoff(longest=self._longest_delay)))
                asyncio.get_running_loop().call_later(delay, self._ready.put_nowait, key)
                continue
            self._delays.pop(key, None)
            if key in self._wanted:
                self._ready.put_nowait(key)
            else:
                self._busy.pop(key).set()
            if not self._ready.empty():
                await pacer.yield_loop()

    async def _try(self, key: K) -> bool:
        try:
            return await self._sync(key)
        # One key's fault must not stop the work on the others.
        except Exception:
            log.exception("sync failed", extra={"key": str(key)})
            return False
