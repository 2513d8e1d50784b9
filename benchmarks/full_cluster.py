"""A benchmark on 5,000 nodes with 50,000 pods: Berth's restart, memory and longest planning.

The pods belong to thousands of users, fair sharing is on, and the accounts are full.
"""

import asyncio
import base64
import json
import re
import signal
import ssl
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles

import aiohttp

from benchmarks import objects, past, rig, tables
from benchmarks.rig import Rig
from berth import lease
from berth.sandbox.nodes import RACK
from berth.sandbox.sandbox import BERTH, BERTH_SCHEDULER
from extender.planner.model.records import Admission
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json
from profiles.policy import Policy

_RACKS, _CPU_ONLY, _WAITING = 250, 8000, 2000
_RESTARTS = 3
_IDLE_SECONDS = 30
_URGENT = 1000


async def measure() -> None:
    nodes = list(rig.racks(_RACKS, objects.RACK_SIZE))
    async with rig.start(nodes) as site:
        await load(site, nodes)
        restarts, listing = zip(*[await restart(site) for _ in range(_RESTARTS)], strict=True)
        await site.settle()
        await ask_about_the_past(site)
        memory, peak = _memory(site)
        before = site.cpu()[BERTH]
        await asyncio.sleep(_IDLE_SECONDS)
        idle = (site.cpu()[BERTH] - before) / 1000 / _IDLE_SECONDS
        stored = len(json.dumps(await site.client.get(f"{rig.PODS}/running-0"))) / 1000
        preemptions = {gpus: await preempt(site, gpus) for gpus in (1, 8)}

    tables.head(f"With 48,000 pods running and 2,000 waiting, of {stored:.0f} kB each", "")
    tables.row("From a kill to ready", f"{median(restarts):.0f} s")
    tables.row("The API server's CPU time in that", f"{median(listing):.0f} s")
    tables.row("Memory", f"{memory:.0f} MiB")
    tables.row("Memory at its peak", f"{peak:.0f} MiB")
    tables.row("CPU while nothing changes", f"{idle:.2%} of a core")

    tables.head("Victims", "Chosen in", "Webhook calls", "Median", "99th percentile", "Longest")
    for gpus, (seconds, trips) in preemptions.items():
        cuts = quantiles(trips, n=100, method="inclusive")
        times = map(tables.ms, (cuts[49], cuts[98], max(trips)))
        tables.row(f"{gpus * _URGENT:,}", tables.ms(seconds), str(len(trips)), *times)


async def load(site: Rig, nodes: list[Json]) -> None:
    """Fills the cluster. Running pods are written as Berth leaves them: placing is far slower."""
    await site.create(rig.PODS, map(objects.realistic, _running(nodes)))
    limited = objects.one_queue(40_000, preemption=objects.PREEMPTS, user_limits={"gpu": 10_000})
    config = SchedulerConfig.from_dict(limited.to_dict() | {"fair_sharing": {"half_life": "7d"}})
    await site.client.post("/api/v1/namespaces", {"metadata": {"name": keys.OWN_NAMESPACE}})
    await past.store(site.client, Policy(config))
    await site.start_berth(config)
    # Stop kube-scheduler: no pod will reach it, and its reading of 50,000 pods must not be timed.
    await site.box.processes.stop(BERTH_SCHEDULER)
    waiting = (objects.pod(f"waiting-{n}", gang=f"waiting-{n // 8}") for n in range(_WAITING))
    await site.create(rig.PODS, map(objects.realistic, waiting))
    await site.settle()


def _running(nodes: list[Json]) -> Iterator[Json]:
    """Yields pods using every GPU: a gang of eight on every other node, lone pods on the rest."""
    began, gpu_pods = time.time() - 3600, len(nodes) * 8
    for number in range(gpu_pods + _CPU_ONLY):
        index, gpus = number // 8 % len(nodes), int(number < gpu_pods)
        node = nodes[index]["metadata"]
        gang = f"gang-{index}" if gpus and index % 2 else ""
        pod = objects.pod(f"running-{number}", gpus, gang)
        start, at = gang or f"lone-{number}", began + (index if gang else number) * 7919 % 997
        domain, size = (((RACK, node["labels"][RACK]),), 8) if gang else ((), 1)
        record = Admission("main", (("gpu", "gpus"),) * gpus, domain, start, start, at, size)
        pod["metadata"]["annotations"] |= {
            keys.ADMISSION: record.encode(),
            keys.ASKED_PROFILE: "",
            keys.QUEUE: "main",
            keys.USER: past.user(index if gang else number),
        }
        pod["spec"] |= {"nodeName": node["name"], "schedulerName": "berth"}
        yield pod


async def restart(site: Rig) -> tuple[float, float]:
    await site.box.stop_berth(signal.SIGKILL)
    began, before = time.perf_counter(), site.cpu()["kube-apiserver"]
    await site.server.start()
    return time.perf_counter() - began, (site.cpu()["kube-apiserver"] - before) / 1000


async def ask_about_the_past(site: Rig) -> None:
    """Has Berth read all of its history, which it then keeps, and a month of each user's usage."""
    leader = await lease.require_holder(site.client)
    history = await leader.get("/api/history", {"since": "7d", "limit": "100"})
    usage = await leader.get("/api/usage", {"since": "30d", "by": "user"})
    if problems := history["warnings"] + usage["warnings"]:
        raise RuntimeError(f"the accounts were not read: {problems}")
    runs, users = len(history["runs"]) + history["omitted"], len(usage["rows"])
    print(f"The accounts have {runs:,} runs, open or ended, and {users:,} users.", file=sys.stderr)


def _memory(site: Rig) -> tuple[float, float]:
    """Returns Berth's resident memory, now and at its peak, in MiB."""
    status = Path(f"/proc/{site.process(BERTH).pid}/status").read_text()
    kib = dict(re.findall(r"(\w+):\s+(\d+) kB", status))
    return int(kib["VmRSS"]) / 1024, int(kib["VmHWM"]) / 1024


async def preempt(site: Rig, gpus: int) -> tuple[float, list[float]]:
    """Calls the webhook from a large gang's last pod until its victims are chosen."""
    name, fewest_racks = f"urgent-{gpus}", json.dumps({RACK: "PACK"})
    gang = [objects.pod(f"{name}-{n}", gpus, name, _URGENT, fewest_racks) for n in range(_URGENT)]
    for pod in gang:
        pod["metadata"]["labels"][keys.PRIORITY] = "1"
    await site.create(rig.PODS, gang[1:])
    await site.settle()

    registration = await site.client.get(
        "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/berth"
    )
    authority = base64.b64decode(registration["webhooks"][0]["clientConfig"]["caBundle"])
    tls = ssl.create_default_context(cadata=authority.decode())
    request = {"uid": "1", "operation": "CREATE", "namespace": "default"}
    review = {
        "apiVersion": "admission.k8s.io/v1",
        "request": request | {"object": objects.realistic(objects.pod("probe"))},
    }
    trips = []
    with site.box.processes.log(BERTH).open() as log:
        async with aiohttp.ClientSession() as http, asyncio.timeout(120):

            async def call() -> None:
                began = time.perf_counter()
                url = f"{site.box.url('webhook')}/pods"
                async with http.post(url, json=review, ssl=tls) as response:
                    assert (await response.json())["response"]["allowed"]
                trips.append(time.perf_counter() - began)

            await call()
            trips.clear()
            log.read()
            await site.create(rig.PODS, gang[:1])
            began = time.perf_counter()
            while '"event":"evicting"' not in log.read():
                await call()
                await asyncio.sleep(0.005)
    seconds = time.perf_counter() - began
    # With no kubelet its victims never go, and a whole gang would go on to evict others.
    await site.client.delete(f"{rig.PODS}/{name}-0")
    return seconds, trips
