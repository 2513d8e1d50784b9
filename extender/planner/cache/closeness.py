"""Chooses some nodes that are close together in the topology, for an advance reservation."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter
from typing import TypeAlias

from extender.planner import slicing
from extender.planner.cache.nodes import NodeInfo
from extender.planner.slicing import Effort, Sliced
from profiles import node_keys

_USUAL_KEYS = ("ray.io/gpu-domain", "zone", "region")
_Level: TypeAlias = dict[str, list[NodeInfo]]
"""The candidates in each domain of one topology key, the cheapest first."""


def closest(
    candidates: Collection[NodeInfo],
    kept: Collection[NodeInfo],
    count: int,
    labels: Iterable[str],
    costs: Mapping[NodeInfo, int],
) -> Sliced[list[NodeInfo]]:
    """Returns up to `count` of the candidates, to go with the nodes that are `kept`.

    They come from the narrowest domain that has all the kept nodes and enough candidates, and
    within it from the fewest narrower ones. `labels` are topology keys besides the usual ones.
    Between equals, the nodes of least cost win.
    """
    if count <= 0 or len(candidates) <= count:
        return sorted(candidates, key=attrgetter("name")) if count > 0 else []
    scope = yield from slicing.in_order(list(candidates), lambda n: (costs.get(n, 0), n.name))

    def price(nodes: list[NodeInfo]) -> int:
        return sum(costs.get(node, 0) for node in nodes[:count])

    levels = yield from _levels(scope, labels)
    for key, domains in levels.items():
        homes = {node.value(key) for node in kept}
        if fitting := [
            (price(nodes), len(nodes), name)
            for name, nodes in domains.items()
            if name and len(nodes) >= count and homes <= {name}
        ]:
            scope = domains[min(fitting)[2]]
            break
        yield

    levels = yield from _levels(scope, labels)
    near = {key: Counter(node.value(key) for node in kept) for key in levels}
    merits = {
        key: {name: (-min(len(own), count), price(own), name) for name, own in domains.items()}
        for key, domains in levels.items()
    }
    groups: dict[tuple[tuple[str, str], ...], list[NodeInfo]] = {}
    effort = Effort()
    for node in scope:
        groups.setdefault(tuple((key, node.value(key)) for key in levels), []).append(node)
        yield from effort.pause(1)

    def order(path: tuple[tuple[str, str], ...]) -> object:
        nearness = [-near[key][name] for key, name in path]
        return nearness, [merits[key][name] for key, name in reversed(path)]

    paths = yield from slicing.in_order(list(groups), order)
    return list(itertools.islice((node for path in paths for node in groups[path]), count))


def _levels(nodes: list[NodeInfo], labels: Iterable[str]) -> Sliced[dict[str, _Level]]:
    """Returns the nodes' domains by each topology key that they have, the narrowest first."""
    present, effort = set[str](), Effort()
    for node in nodes:
        present.update(node.spec.keys if node.spec else ())
        yield from effort.pause(1)
    levels: dict[str, _Level] = {}
    for key in present.intersection({*labels, *_USUAL_KEYS, *filter(node_keys.is_rack, present)}):
        domains = levels[key] = {}
        for node in nodes:
            domains.setdefault(node.value(key), []).append(node)
        yield
    return dict(sorted(levels.items(), key=lambda level: (-len(level[1]), level[0])))
