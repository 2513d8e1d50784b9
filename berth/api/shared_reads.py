"""Reads the books for people and for Prometheus, without holding up the webhook or the verbs.

Nothing here runs unless someone has asked, and a caller who hangs up ends the work.
"""

import asyncio
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from extender.kube.runtime import paced
from extender.planner.slicing import Sliced

T = TypeVar("T")

_LEAST_REST = 1.0
_REST_FACTOR = 4
"""A reading is reused for this many times as long as it took, so viewers cost a fifth of a core."""
_MAX_KEPT = 4


class Shared(Generic[T]):
    """Takes one reading at a time, for all who are waiting for it."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._kept: dict[Hashable, tuple[T, float, float]] = {}
        """Each with when it was begun, and until when it counts as recent."""

    async def get(self, key: Hashable, read: Callable[[], Sliced[T]], *, recent: bool) -> T:
        """One that was begun after this call, unless a recent one will do."""
        asked = time.monotonic()
        async with self._turn:
            if kept := self._kept.get(key):
                value, begun, until = kept
                if begun > asked or (recent and asked < until):
                    return value
            begun = time.monotonic()
            value = await paced(read())
            ended = time.monotonic()
            rest = max(_LEAST_REST, _REST_FACTOR * (ended - begun))
            self._kept.pop(key, None)
            if len(self._kept) >= _MAX_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[key] = value, begun, ended + rest
            asyncio.get_running_loop().call_later(rest, self._forget, key, begun)
            return value

    def _forget(self, key: Hashable, begun: float) -> None:
        """Or a last reading would keep its pods, and a past term's books, in memory."""
        if key in self._kept and self._kept[key][1] == begun:
            del self._kept[key]
