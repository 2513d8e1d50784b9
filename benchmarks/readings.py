"""What the status page and a scrape cost at 5,000 nodes and 50,000 workloads.

It calls the views on a planner in memory, and counts CPU time, which other load does not inflate.
"""

import asyncio
import gc
import time
from collections import namedtuple

from aiohttp.test_utils import make_mocked_request

from berth.questions.asking import paced
from berth.server import scrape
from berth.server.views import Views
from tests.support import scenes

Bare = namedtuple("Bare", "books clock")


class Nowhere:
    async def write(self, _):
        pass


async def measure(name, work):
    task, longest = asyncio.ensure_future(work), 0
    began = last = time.process_time()
    while not task.done():
        await asyncio.sleep(0)
        before, last = last, time.process_time()
        longest = max(longest, last - before)
    task.result()
    print(f"{name:12} {last - began:.2f} s of CPU, longest slice {1000 * longest:.0f} ms")


async def main():
    planner = scenes.crowd(nodes=5000, running=25_000, waiting=25_000, now=time.time())
    engine, views = Bare(planner.books, time.time), Views()
    gc.collect()

    async def status(query):
        response = await views.status(engine, make_mocked_request("GET", f"/?{query}"))
        await response.body.write(Nowhere())

    await measure("tables", status("limit=100&pending=true"))
    await measure("map", views.map(engine, make_mocked_request("GET", "/")))
    await measure("scrape", paced(scrape._read(scrape._Gauges(), engine)))
    await measure("whole status", status(""))


if __name__ == "__main__":
    asyncio.run(main())
