"""The demo's picture of racks and queues, drawn only from nodes, pods and the configuration."""

from collections import Counter
from collections.abc import Mapping

from rich.console import Group
from rich.table import Table
from rich.text import Text

from berth.sandbox.nodes import GPU, RACK
from profiles import keys, resources
from profiles.keys import Json
from profiles.policy import Policy

_COLOURS = ("cyan", "magenta", "green", "yellow")
_BAR = 20


def draw(nodes: list[Json], pods: list[Json], policy: Policy) -> Group:
    live = [pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]
    bound = [pod for pod in live if "nodeName" in pod["spec"]]
    waiting = Counter(_workload(pod) for pod in live if "nodeName" not in pod["spec"])
    table = Table.grid(padding=(0, 2))
    _add_nodes(table, nodes, bound)
    _add_queues(table, policy, bound)
    names = (name if count == 1 else f"{name} ({count} pods)" for name, count in waiting.items())
    table.add_row("", Text("waiting", "bold"), Text(", ".join(names) or "nothing"))
    return Group(table, "")


def _add_nodes(table: Table, nodes: list[Json], bound: list[Json]) -> None:
    rows: dict[str, Text] = {}
    for node in nodes:
        name, labels = node["metadata"]["name"], node["metadata"]["labels"]
        here = [pod for pod in bound if pod["spec"]["nodeName"] == name]
        if RACK not in labels:
            rows[f"node {name}"] = Text(" ".join(map(_workload, here)) or "empty")
            continue
        # One letter for each GPU: the last of its gang's name.
        used = sorted(_workload(pod)[-1] for pod in here for _ in range(_amounts(pod).get(GPU, 0)))
        row = rows.setdefault(f"rack {labels[RACK]}", Text())
        row.append("[")
        for letter in used:
            row.append(letter.upper(), f"bold {_COLOURS[ord(letter) % len(_COLOURS)]}")
        row.append("." * (resources.node_allocatable(node)[GPU] - len(used)) + "] ")
    for title, row in sorted(rows.items()):
        table.add_row("", Text(title, "bold"), row)


def _add_queues(table: Table, policy: Policy, bound: list[Json]) -> None:
    for queue in policy.queues.values():
        for group in queue.groups:
            for (flavor, name), (limit, _, _) in group.quotas.items():
                unit = resources.QuotaResource.named(name)
                used = sum(
                    unit.read(resources.pod_requests(pod))
                    for pod in bound
                    if (notes := pod["metadata"]["annotations"]).get(keys.QUEUE) == queue.name
                    and notes.get(keys.FLAVOR) == flavor
                )
                filled = _BAR * used // limit
                bar = Text.assemble("[", ("#" * filled, "blue"), "." * (_BAR - filled), "] ")
                bar.append(f"{unit.display(used)} of {unit.display(limit)} {name} on {flavor}")
                table.add_row("", Text(f"queue {queue.name}", "bold"), bar)


def _workload(pod: Json) -> str:
    name: str = pod["metadata"]["labels"].get(keys.GANG, pod["metadata"]["name"])
    return name


def _amounts(pod: Json) -> Mapping[str, int]:
    return dict(resources.pod_requests(pod))
