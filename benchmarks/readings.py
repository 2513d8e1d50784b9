"""A benchmark of the status page and a scrape, at 5,000 nodes and 50,000 workloads.

It calls the views on a planner in memory, and counts CPU time, which other load does not inflate.
"""

import asyncio
import gc
import time
from collections.abc import Awaitable
from typing import Any
from unittest import mock

from aiohttp.test_utils import make_mocked_request

from benchmarks import tables
from berth.api.status import Views
from berth.server import scrape
from extender.engine import Engine
from extender.kube.runtime import Tasks, paced
from tests.support import scenes


class _Nowhere:
    """A stream writer that discards what it is given."""

    async def write(self, _: bytes) -> None:
        pass


async def measure() -> None:
    planner = scenes.crowd(nodes=5000, running=25_000, waiting=25_000, now=time.time())
    # The engine is not run, so it needs no cluster.
    engine = Engine(mock.Mock(), Tasks(), planner.policy)
    engine.planner = planner
    views = Views(list)
    gc.collect()
    gc.freeze()

    async def status(query: str) -> None:
        response: Any = await views.status(engine, make_mocked_request("GET", f"/?{query}"))
        await response.body.write(_Nowhere())

    tables.head("Reading", "CPU", "Longest slice")
    await _time("The page's tables, or `berth status`", status("limit=100&pending=true"))
    await _time("The map", views.map(engine, make_mocked_request("GET", "/")))
    await _time("A scrape", paced(scrape._read(scrape._Gauges(), engine)))
    await _time("`berth status -o json`", status(""))


async def _time(name: str, work: Awaitable[object]) -> None:
    task, longest = asyncio.ensure_future(work), 0.0
    began = last = time.process_time()
    while not task.done():
        await asyncio.sleep(0)
        before, last = last, time.process_time()
        longest = max(longest, last - before)
    task.result()
    tables.row(name, f"{last - began:.2f} s", tables.ms(longest))
