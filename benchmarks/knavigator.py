"""The gang-scheduling workload of NVIDIA's knavigator (06bab37), with runs of 6 s for its 2 min.

Its 53 Jobs come in nine groups, each of which fills the 32 nodes, so the optimum is nine runs.
"""

import sys
import time
from collections.abc import Mapping
from statistics import median

from benchmarks import objects, rig, tables
from benchmarks.server import Setup
from berth.sandbox.nodes import GPU, NodeGroup
from extender.kube.runtime import Notifier
from extender.kube.watch import Watch
from profiles import keys
from profiles.keys import Json

NODES = NodeGroup(nodes=32, gpus=8)
GROUPS = (
    [32],
    [16] * 2,
    [10] * 3 + [2],
    [8] * 4,
    [6] * 5 + [1] * 2,
    [5] * 6 + [2],
    [4] * 7 + [2] + [1] * 2,
    [4] * 8,
    [3] * 9 + [5],
)
"""The number of pods in each Job. A pod takes a whole node."""
_RUN_SECONDS = 6
_PATIENCE = 600


async def compare(rounds: int, sides: Mapping[str, Setup]) -> None:
    times: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(1, rounds + 1):
        for name, setup in sides.items():
            times[name].append(seconds := await _measure(setup))
            print(f"Round {number} of {rounds}, {name}: {seconds:.1f} s.", file=sys.stderr)
    tables.head("Berth", "All 53 end in", "Times the optimum")
    for name, each in times.items():
        spread = f"{median(each):.1f} s ({min(each):.1f} to {max(each):.1f})"
        tables.row(name, spread, f"{median(each) / (len(GROUPS) * _RUN_SECONDS):.2f}")


async def _measure(setup: Setup) -> float:
    """Returns the seconds from the first Job's creation until the last pod has succeeded."""
    sizes = [size for group in GROUPS for size in group]
    ended: set[str] = set()
    news = Notifier()

    def put(pod: Json) -> None:
        ended.add(pod["metadata"]["uid"])
        news.tell()

    async with rig.start(NODES.manifests(), setup) as site:
        await site.start_berth(objects.one_queue(NODES.nodes * NODES.gpus))
        succeeded = {"fieldSelector": "status.phase=Succeeded"}
        watch = Watch(site.client, rig.PODS, put, lambda _: None, params=succeeded)
        site.box.tasks.start(watch.run())
        site.box.tasks.start(site.box.kubelet.run())
        await site.settle()
        began = time.perf_counter()
        await site.create(rig.JOBS, map(_job, range(len(sizes)), sizes), at_once=1)
        if not await news.until(lambda: len(ended) == sum(sizes), _PATIENCE):
            raise TimeoutError(f"only {len(ended)} of {sum(sizes)} pods succeeded")
        return time.perf_counter() - began


def _job(number: int, size: int) -> Json:
    job, pod = (
        objects.job(f"job-{number:02}", size),
        objects.running_for(_RUN_SECONDS, "", {GPU: 8}),
    )
    del job["metadata"]["annotations"][keys.TOPOLOGY_STRATEGY]
    job["spec"]["template"] = {"metadata": pod["metadata"], "spec": pod["spec"]}
    return job
