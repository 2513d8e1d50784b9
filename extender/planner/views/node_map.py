"""The nodes by rack, with who uses each and what is held there."""

import re
from collections import Counter
from typing import NamedTuple

from extender.planner import slicing
from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.state import ClusterState
from extender.planner.model.objects import Node
from extender.planner.slicing import Sliced
from extender.planner.views import summary
from profiles import keys, node_keys, resources
from profiles.keys import Json
from profiles.resources import QuotaResource

MAX_KEYS = 100
_MAX_NAMED = 3
_OWN_TO_A_NODE = (keys.NODE_ID, "kubernetes.io/hostname")
_NEXT_BEST = ("ray.io/gpu-domain", "zone", node_keys.INSTANCE_TYPE)
_ACCELERATORS = [QuotaResource.named(name) for name in ("gpu", "tpu")]
_CPU = QuotaResource.named("cpu")
_NUMBER = re.compile("[0-9]+")


class NodeMap(NamedTuple):
    """The nodes, grouped by the values of one key."""

    key: str
    """The node key whose values are the racks. Empty if the nodes have nothing to group by."""
    choices: list[str]
    racks: dict[str, list[NodeInfo]]
    """In the order that people count them in. Nodes without the key come last, under no name."""


def draw(state: ClusterState, key: str = "") -> Sliced[NodeMap]:
    """Groups the nodes by the key, or failing that by whichever looks most like a rack."""
    spread: Counter[str] = Counter()
    order: dict[NodeInfo, str] = {}
    for node in list(state.nodes.by_name.values()):
        if node.spec:
            spread.update(node.spec.keys.keys())
            order[node] = _natural(node.name)
        yield
    for own in _OWN_TO_A_NODE:
        del spread[own]
    if key not in spread:
        racks = sorted(filter(node_keys.is_rack, spread))
        key = next((each for each in (*racks, *_NEXT_BEST) if each in spread), "")
    found: dict[str, list[NodeInfo]] = {}
    for node in (yield from slicing.in_order(list(order), order.__getitem__)):
        found.setdefault(node.value(key), []).append(node)
        yield
    names = yield from slicing.in_order(list(found), lambda name: (not name, _natural(name)))
    choices = {each for each, _ in spread.most_common(MAX_KEYS)} | {key}
    return NodeMap(key, sorted(choices - {""}), {name: found[name] for name in names})


def node_row(state: ClusterState, node: NodeInfo) -> Json | None:
    """Returns a node's use, of its accelerator or else of cores, or None if it has gone."""
    if (spec := node.spec) is None:
        return None
    resource = _main_resource(spec)
    used: Counter[str | None] = Counter()
    for uid, shape in node.pods.items():
        member = state.pods[uid]
        used[summary.queue_of(member) if member.workload else None] += resource.read(shape.requests)
    row: Json = {
        "name": node.name,
        "resource": resource.name,
        "capacity": resource.display(resource.read(tuple(spec.allocatable.items()))),
        # Pairs, as the pods of no queue are under null.
        "used": [
            (queue, resource.display(used[queue]))
            for queue in sorted(+used, key=lambda queue: queue or "")
        ],
    }
    if reservations := state.reservations.on_node.get(node):
        shapes = (shape for reservation in reservations for shape in reservation.shapes[node])
        row["held"] = resource.display(sum(resource.read(shape.requests) for shape in shapes))
        row["held_for"] = sorted({str(reservation.owner.workload) for reservation in reservations})[
            :_MAX_NAMED
        ]
    bookings = state.calendar.bookings.items()
    if reserved := [name for name, booking in bookings if node in booking.nodes]:
        row["reserved_by"] = reserved
    if closed := [t.key for t in spec.taints if t.key.startswith("node.kubernetes.io/")]:
        row["closed_by"] = closed[0]
    if spec.taints:
        row["taints"] = [taint.key for taint in spec.taints]
    return row


def occupants(state: ClusterState, node: NodeInfo) -> list[Json]:
    """Returns the workloads on a node, and the pods there that Berth does not queue."""
    resource, rows = _main_resource(node.spec) if node.spec else _CPU, dict[object, Json]()
    for uid, shape in node.pods.items():
        member = state.pods[uid]
        who = member.workload.key if member.workload else member.pod
        queue = summary.queue_of(member) if member.workload else None
        row: Json = {"namespace": who.namespace, "name": who.name, "queue": queue}
        row = rows.setdefault(member.workload or uid, row | {"user": member.pod.user, "pods": 0})
        row["pods"] += 1
        row["amount"] = row.get("amount", 0) + resource.read(shape.requests)
    ordered = sorted(rows.values(), key=lambda row: -row["amount"])
    return [row | {"amount": resource.display(row["amount"])} for row in ordered]


def _main_resource(spec: Node) -> QuotaResource:
    present = sorted(
        name for name, count in spec.allocatable.items() if count and resources.is_accelerator(name)
    )
    for resource in _ACCELERATORS:
        if any(name in present for name in resource.counts):
            return resource
    if classes := [name for name in resources.GPU_CLASSES if name in present]:
        return _ACCELERATORS[0]._replace(counts=tuple(classes[:1]))
    return QuotaResource.named(present[0]) if present else _CPU


def _natural(name: str) -> str:
    """Returns a sort key by which r2 comes before r10."""
    return _NUMBER.sub(lambda number: number[0].zfill(12), name)
