"""A placement in the making, and the greedy choice of nodes for members of one shape."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from extender.planner.cache.gang_topology import GANG, GangLayout, Level
from extender.planner.cache.nodes import FreeResources, NodeInfo
from extender.planner.fit import packing
from extender.planner.model.objects import Shape
from profiles import keys
from profiles.topology import Strategy


class PodBatch(NamedTuple):
    """Interchangeable pods, with the nodes that they may use."""

    shape: Shape
    size: int
    nodes: Sequence[NodeInfo]
    inside: bool = True
    """The topology applies. If not, its strategy over nodes is only a preference."""
    group: str = GANG


class Draft:
    """A partial placement, with the room and the topology counts that it leaves."""

    def __init__(self, layout: GangLayout, free_on: Callable[[NodeInfo], FreeResources]) -> None:
        self.layout, self._free_on = layout.copy(), free_on
        self._free: dict[NodeInfo, FreeResources] = {}

    def capacity(self, node: NodeInfo, batch: PodBatch) -> int:
        count = (self._free.get(node) or self._free_on(node)).capacity(batch.shape)
        if count and batch.inside and self.layout.is_strict:
            return min(count, self.layout.limit(node, batch.group))
        return count

    def capacities(self, batch: PodBatch) -> dict[NodeInfo, int]:
        if self.layout.is_strict:
            return {node: count for node in batch.nodes if (count := self.capacity(node, batch))}
        own, free_on, shape = self._free.get, self._free_on, batch.shape
        return {n: count for n in batch.nodes if (count := (own(n) or free_on(n)).capacity(shape))}

    def add(self, batch: PodBatch, nodes: Iterable[NodeInfo]) -> None:
        for node, count in Counter(nodes).items():
            if node not in self._free:
                self._free[node] = self._free_on(node).copy()
            for _ in range(count):
                self._free[node].take(batch.shape)
            if batch.inside:
                self.layout.add(node, batch.group, count)

    def remove(self, batch: PodBatch, nodes: Iterable[NodeInfo]) -> None:
        for node in nodes:
            self._free[node].give_back(batch.shape)
            if batch.inside:
                self.layout.add(node, batch.group, -1)

    def choose(self, batch: PodBatch, *, roomiest: bool = False) -> list[NodeInfo] | None:
        """Returns a node for each pod. `roomiest` leaves the most nodes open to later batches."""
        capacities = self.capacities(batch)
        *levels, over_nodes = self.layout.preferences(batch.group)
        if not batch.inside:
            levels = []
        elif apart := self.layout.apart(batch.group):
            capacities = self._apart(capacities, apart, batch.shape, roomiest)
            if roomiest:
                capacities = dict(list(capacities.items())[: batch.size])
        if sum(capacities.values()) < batch.size:
            return None
        levels.sort(key=lambda level: len({node.value(level.key) for node in capacities}))
        return self._share_out(capacities, batch.size, levels, over_nodes)

    def _apart(
        self, capacities: Mapping[NodeInfo, int], apart: Sequence[str], shape: Shape, roomiest: bool
    ) -> dict[NodeInfo, int]:
        """Returns as many nodes as it can, no two of which agree on any of the keys."""
        sign = -1 if roomiest else 1
        nodes = sorted(
            capacities,
            key=lambda r: sign * (self._free.get(r) or self._free_on(r)).capacity(shape),
        )
        if labels := widest_first(nodes, [key for key in apart if key != keys.NODE_ID]):
            # Exact for two labels, and for any more that lie within those.
            first, second = (*labels, keys.NODE_ID)[:2]
            edges: dict[str, dict[str, NodeInfo]] = {}
            for node in nodes:
                edges.setdefault(node.value(first), {}).setdefault(node.value(second), node)
            matched = packing.match(dict.fromkeys(edges, 1), {k: list(v) for k, v in edges.items()})
            nodes = [edges[wide][narrow] for narrow, wide in matched.items()]
            for key in labels[2:]:
                nodes = list({node.value(key): node for node in nodes}.values())
        return dict.fromkeys(nodes, 1)

    def _share_out(
        self, capacities: Mapping[NodeInfo, int], size: int, levels: Sequence[Level], last: Level
    ) -> list[NodeInfo]:
        key, strategy, scope = levels[0] if levels else last
        share = packing.spread if strategy.spreads else packing.pack
        if not levels:
            chosen = share(capacities, size, lambda r: self.layout.members(key, r.name, scope))
            return [node for node, count in chosen.items() for _ in range(count)]
        domains: dict[str, dict[NodeInfo, int]] = {}
        for node, count in capacities.items():
            domains.setdefault(node.value(key), {})[node] = count
        totals = {value: sum(nodes.values()) for value, nodes in domains.items() if value}
        counts = share(totals, size, lambda value: self.layout.members(key, value, scope))
        # Nodes without the label take only what no domain has room for.
        if left := size - sum(counts.values()):
            counts[""] = left
        return [
            node
            for value, count in counts.items()
            for node in self._share_out(domains[value], count, levels[1:], last)
        ]


def widest_first(nodes: Sequence[NodeInfo], labels: Iterable[str]) -> list[str]:
    return sorted(labels, key=lambda key: len({node.value(key) for node in nodes}))


def bulk(batch: PodBatch) -> tuple[int, ...]:
    """Sorts large shapes first, as small ones fill gaps."""
    requests = dict(batch.shape.requests)
    sizes = (batch.shape.accelerators, requests.get("cpu", 0), requests.get("memory", 0))
    return (not batch.inside, *(-size for size in sizes))


def packed_labels(layout: GangLayout) -> list[str]:
    return [key for key, given in layout.topology.over_labels if given is Strategy.PACK]
