"""A benchmark of the webhook under 20 Jobs of 500 pods, with the planner idle and always busy.

The latencies are the API server's own, from its histogram of calls to the webhook.
"""

import asyncio
import itertools
import re
import time

from benchmarks import tables
from berth.config import apply
from berth.sandbox import sandbox
from berth.sandbox.nodes import NodeGroup
from extender.kube.client import Client
from extender.kube.runtime import Tasks
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from tests.support import build

JOBS, SIZE, BACKLOG = 20, 500, 200
NODES = NodeGroup(racks=100, nodes=10, gpus=8)
CALLS = r'apiserver_admission_webhook_admission_duration_seconds_{}{{name="managed-namespaces[^}}]*'
CONFIG = build.config(
    [build.flavor("any")],
    [build.queue("backlog", {"any": {"gpu": None}}), build.queue("full", {"any": {"gpu": 0}})],
    [build.rule("full", {"workload-kind": "Job"}), build.rule("backlog")],
)


async def keep_planning(client: Client) -> None:
    """Keeps the planner busy: distinct pods that fit nowhere, retried at each change to a node."""
    for number in range(BACKLOG):
        never = [build.expression(build.HOSTNAME, "In", f"nowhere-{number}")]
        example = build.pod(
            f"stuck-{number}", gpu=1, affinity=build.node_affinity({"matchExpressions": never})
        )
        await client.post("/api/v1/namespaces/default/pods", example)
    for tick in itertools.count():
        await client.patch("/api/v1/nodes/r1-1", {"metadata": {"labels": {"tick": str(tick)}}})
        await asyncio.sleep(0.1)


async def calls(client: Client) -> tuple[dict[float, int], int]:
    """Returns how many webhook calls took at most each bound, and how many failed."""
    async with client.open("GET", "/metrics") as response:
        text = await response.text()
    buckets = re.findall(CALLS.format("bucket") + r'rejected="(\w+)".*le="(.*)"} (\d+)', text)
    failed = sum(int(n) for rejected, bound, n in buckets if (rejected, bound) == ("true", "+Inf"))
    return {float(bound): int(n) for rejected, bound, n in buckets if rejected == "false"}, failed


async def measure() -> None:
    tables.head("Planner", "Time for 10,000 pods", "Calls", "Failed", "Half within", "99% within")
    for is_busy in (False, True):
        await one_burst(is_busy=is_busy)


async def one_burst(*, is_busy: bool) -> None:
    async with sandbox.start([NODES]) as box:
        client, tasks = box.client, Tasks()
        managed = {"metadata": {"labels": {keys.MANAGED: "true"}}}
        await client.patch("/api/v1/namespaces/default", managed)
        await apply.apply(client, SchedulerConfig.from_dict(CONFIG))
        if is_busy:
            tasks.start(keep_planning(client))
            await asyncio.sleep(5)
        (before, _), began = await calls(client), time.monotonic()
        jobs = "/apis/batch/v1/namespaces/default/jobs"
        for number in range(JOBS):
            await client.post(jobs, build.job(f"job-{number}", build.pod("x", gpu=1), SIZE))
        while sum(j["status"].get("active", 0) for j in await client.items(jobs)) < JOBS * SIZE:  # noqa: ASYNC110
            await asyncio.sleep(1)
        seconds, (after, failed) = time.monotonic() - began, await calls(client)
        await tasks.cancel()
    counts = {bound: count - before.get(bound, 0) for bound, count in sorted(after.items())}
    total = counts[float("inf")]
    p50, p99 = (next(b for b, n in counts.items() if n >= share * total) for share in (0.5, 0.99))
    counted = f"{seconds:.0f} s", f"{total:,}", str(failed)
    tables.row("Never done" if is_busy else "Idle", *counted, tables.ms(p50), tables.ms(p99))
