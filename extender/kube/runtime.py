"""The event loop's plumbing: task ownership, time, and yielding to calls that must not wait."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_SLICE = 0.002
_TURNS = 4
"""Iterations of the event loop: as many as a call takes from its arrival to its answer."""


class Pacer:
    """Lets the verbs and the webhook in, every few milliseconds of unbroken work."""

    def __init__(self) -> None:
        self.resume()

    def resume(self) -> None:
        """Call after a wait, in which other tasks have run."""
        self._until = time.perf_counter() + _SLICE

    async def yield_loop(self) -> None:
        if time.perf_counter() > self._until:
            for _ in range(_TURNS):
                await asyncio.sleep(0)
            self.resume()


async def paced(work: Generator[None, None, T]) -> T:
    """Runs sliced work, and lets the verbs and the webhook in at its pauses."""
    pacer = Pacer()
    while True:
        try:
            next(work)
        except StopIteration as done:
            result: T = done.value
            return result
        await pacer.yield_loop()


class Clock:
    """The time in seconds since 1970. It never jumps, so setting it cannot time a gang out."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def __call__(self) -> float:
        return time.monotonic() + self._offset


class Tasks:
    """Owns background tasks that start at any time. One that fails ends `run`, and the rest."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._failures: asyncio.Queue[BaseException] = asyncio.Queue()
        self._is_over = False

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        # A call that outlives a leader's term must not start a write that nothing would stop.
        if self._is_over:
            task.cancel()
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def run(self) -> None:
        try:
            raise await self._failures.get()
        finally:
            await self.cancel()

    async def cancel(self) -> None:
        self._is_over = True
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
            self._tasks = {task for task in self._tasks if not task.done()}

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._failures.put_nowait(error)


class Notifier:
    """Wakes whoever waits for some state, each time that any of it may have changed."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def tell(self) -> None:
        self._next.set()
        self._next.clear()

    async def until(self, holds: Callable[[], object], timeout: float | None = None) -> bool:
        """Waits for a condition. Returns False if the time ran out first."""
        if holds():
            return True
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not holds():
                    await self._next.wait()
                return True
        return False

    async def until_changed(self, read: Callable[[], object], timeout: float | None = None) -> bool:
        before = read()
        return await self.until(lambda: read() != before, timeout)


async def first_of(*work: Coroutine[Any, Any, object]) -> None:
    """Runs coroutines until one ends, and raises its error. The others are stopped first."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()
