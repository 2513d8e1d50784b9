"""Berth's command line, with the CPU time of every call to its server noted.

`python -m benchmarks.handler_times FILE serve ...` leaves the times in FILE when it is stopped, as
JSON: by path, the seconds of each call.
"""

import json
import sys
import time
import types
from collections import defaultdict
from collections.abc import Awaitable, Callable, Generator
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

from aiohttp import web
from aiohttp.typedefs import Handler

from berth import cli
from berth.server import listeners

T = TypeVar("T")


@types.coroutine
def timed(work: Awaitable[T], note: Callable[[float], None]) -> Generator[Any, Any, T]:
    """Awaits the work, and notes its CPU time. What other tasks do while it waits is left out."""
    steps, spent = work.__await__(), 0.0
    error: BaseException | None = None
    while True:
        began = time.thread_time()
        try:
            awaited = steps.throw(error) if error else next(steps)
        except StopIteration as done:
            note(spent + time.thread_time() - began)
            result: T = done.value
            return result
        spent, error = spent + time.thread_time() - began, None
        try:
            yield awaited
        # A task throws in its cancellation, and the failure of a future that was awaited.
        except BaseException as thrown:
            error = thrown


def main() -> None:
    file, listen = Path(sys.argv.pop(1)), listeners.listen
    times: dict[str, list[float]] = defaultdict(list)

    @web.middleware
    async def measure(request: web.Request, handler: Handler) -> web.StreamResponse:
        return await timed(handler(request), times[request.path].append)

    async def listen_and_measure(stack: AsyncExitStack, app: web.Application, *rest: Any) -> None:
        app.middlewares.insert(0, measure)
        await listen(stack, app, *rest)

    try:
        with mock.patch.object(listeners, "listen", listen_and_measure):
            cli.main()
    finally:
        file.write_text(json.dumps(times))


if __name__ == "__main__":
    main()
