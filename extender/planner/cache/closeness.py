"""Chooses some nodes that are close together in the topology, for an advance reservation."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from extender.planner.cache.nodes import NodeInfo
from profiles import node_keys


def closest(
    candidates: Sequence[NodeInfo],
    kept: Collection[NodeInfo],
    count: int,
    labels: Iterable[str],
    cost: Callable[[NodeInfo], int],
) -> list[NodeInfo]:
    """Returns up to `count` of the candidates, to go with the nodes that are `kept`.

    They come from the narrowest domain that has all the kept nodes and enough candidates, and
    within it from the fewest narrower ones. `labels` are topology keys besides the usual ones.
    Between equals, the nodes of least cost win.
    """
    keys, costs = _levels(candidates, labels), {node: cost(node) for node in candidates}
    scope = list(candidates)
    for key in keys:
        domains: dict[str, list[NodeInfo]] = {}
        for node in candidates:
            domains.setdefault(node.value(key), []).append(node)
        homes = {node.value(key) for node in kept}
        if fitting := [
            (sum(sorted(costs[node] for node in nodes)[:count]), len(nodes), name)
            for name, nodes in domains.items()
            if name and len(nodes) >= count and homes <= {name}
        ]:
            scope = domains[min(fitting)[2]]
            break
    near = [Counter(node.value(key) for node in kept) for key in keys]
    sizes = [Counter(node.value(key) for node in scope) for key in keys]

    def order(node: NodeInfo) -> tuple[list[int], list[tuple[int, str]], int, str]:
        values = [node.value(key) for key in keys]
        nearness = [-counts[value] for counts, value in zip(near, values, strict=True)]
        room = [(-counts[value], value) for counts, value in zip(sizes, values, strict=True)]
        return nearness, room[::-1], costs[node], node.name

    return sorted(scope, key=order)[:count]


def _levels(nodes: Sequence[NodeInfo], labels: Iterable[str]) -> list[str]:
    """Returns the topology keys that the nodes have, the narrowest first."""
    present = set[str]().union(*(node.spec.keys for node in nodes if node.spec))
    racks = filter(node_keys.is_rack, present)
    keys = present.intersection({*labels, *racks, "ray.io/gpu-domain", "zone", "region"})
    return sorted(keys, key=lambda key: (-len({node.value(key) for node in nodes}), key))
