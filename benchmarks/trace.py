"""A benchmark of how many of a real cluster's GPUs each profile puts to use.

The cluster and its pods are from Alibaba's GPU trace of 2023: Weng et al., "Beware of
Fragmentation: Scheduling GPU-Sharing Workloads with Fragmentation Gradient Descent", USENIX ATC
2023. The pods are offered in the trace's order, and none ends.
"""

import csv
from collections.abc import Iterator
from pathlib import Path

from benchmarks import objects, rig, tables
from berth.sandbox.nodes import GPU, NodeGroup
from profiles import keys
from profiles.keys import Json

NODES, PODS = FILES = "openb_node_list_all_node.csv", "openb_pod_list_default.csv"


async def compare(folder: Path) -> None:
    nodes, pods = (_rows(folder / name) for name in FILES)
    total = sum(int(node["gpu"]) for node in nodes)
    # A pod that asks for part of a GPU has a num_gpu of 1.
    gpus = {pod["name"]: int(pod["num_gpu"]) for pod in pods}
    large = {name for name, count in gpus.items() if count > 1}
    titles = f"GPUs allocated, of {total:,}", f"Pods of several GPUs placed, of {len(large)}"
    tables.head("Profile", *titles)
    for profile in (keys.DEFAULT_PROFILE, "gpu-binpack"):
        async with rig.start(_nodes(nodes)) as site:
            await site.start_berth(objects.one_queue(total))
            await site.follow_pods()
            await site.create(rig.PODS, (_pod(pod, profile) for pod in pods), at_once=1)
            await site.settle()
            used, placed = sum(map(gpus.__getitem__, site.bound)), len(large & site.bound.keys())
        tables.row(f"`{profile}`", f"{used:,} ({used / total:.1%})", str(placed))


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def _nodes(rows: list[dict[str, str]]) -> Iterator[Json]:
    for row in rows:
        cpu, memory = f"{row['cpu_milli']}m", f"{row['memory_mib']}Mi"
        yield from NodeGroup(row["sn"], gpus=int(row["gpu"]), cpu=cpu, memory=memory).manifests()


def _pod(row: dict[str, str], profile: str) -> Json:
    pod = objects.pod(row["name"])
    amounts = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}
    amounts |= {GPU: row["num_gpu"]} if int(row["num_gpu"]) else {}
    pod["spec"]["containers"][0]["resources"] = {"requests": amounts, "limits": amounts}
    pod["metadata"]["labels"][keys.PROFILE] = profile
    return pod
