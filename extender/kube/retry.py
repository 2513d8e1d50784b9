"""Repeats a failed API call, with a backoff."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from extender.kube.client import ApiError

log = logging.getLogger(__name__)

T = TypeVar("T")


def backoff(first: float = 0.1, longest: float = 5) -> Iterator[float]:
    """Seconds to wait before each further try."""
    while True:
        yield first
        first = min(first * 2, longest)


async def retry(call: Callable[[], Awaitable[T]], what: str, *, if_refused: bool = True) -> T:
    """Tries until it succeeds. By default even after a refusal, as a right may yet be granted."""
    delays = backoff(longest=2)
    while True:
        try:
            return await call()
        except ApiError as error:
            if not (error.is_passing or if_refused):
                raise
            log.warning("will try again", extra={"to": what, "error": str(error)})
            await asyncio.sleep(next(delays))
