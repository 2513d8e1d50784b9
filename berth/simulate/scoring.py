"""A stand-in for kube-scheduler's choice of a node for a lone pod.

That choice decides how broken up the racks get, so the planner's assumed node would not do. It
follows the sampling of `findNodesThatPassFilters` and the score of NodeResourcesFit. The other
scoring plugins are left out.
"""

import heapq
import itertools
import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo
from extender.planner.extension.filter import SMALLEST_SAMPLE
from extender.planner.model.objects import Shape
from profiles.config.kube_profile import Profile
from profiles.config.plugin_args import ScoringStrategy
from profiles.policy import Policy

_OFFERED = 8
"""The best nodes that go to Berth's filter, which drops those that are held for other work."""
_LEAST = {"cpu": 100, "memory": 200 * 2**20}
"""What kube-scheduler scores a pod as asking for, if it asks for none."""
_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")


class _Strategy(NamedTuple):
    """How one profile samples and scores nodes."""

    percentage: int
    """Of the nodes, to sample. 0 is kube-scheduler's own formula."""
    weights: dict[str, int]
    score: Callable[[float], float]
    """Gives a resource's score, from the fraction of it that would be in use."""


class Scorer:
    """The profiles of one configuration. Ties are broken by chance, the same way in every run."""

    def __init__(self, policy: Policy) -> None:
        default = policy.config.percentage_of_nodes_to_score or 0
        self._strategies = {name: _strategy(p, default) for name, p in policy.profiles.items()}
        self._default = self._strategies[policy.default_profile]
        self._chance = random.Random(0)

    def best(self, state: ClusterState, member: PodInfo) -> list[str]:
        """Returns the best nodes for an admitted pod, the best first, and then its assumed node."""
        shape, own = member.pod.shape, member.node
        assert own is not None and member.assumed is not None
        strategy = self._strategies.get(member.pod.profile, self._default)
        eligible = state.nodes.eligible(shape.needs, member.assumed.flavors)
        index = state.nodes.capacity_index(eligible, shape, (), idle=False)
        sample = list({own: 0} | index.nodes.get((), {}))
        if len(sample) > (size := _sample_size(len(state.nodes.by_name), strategy.percentage)):
            sample = self._chance.sample(sample, size)
        asked, tie = dict(shape.requests), self._chance.random
        weights = {r: w for r, w in strategy.weights.items() if r in asked or r in _ALWAYS_SCORED}

        def score(node: NodeInfo) -> int:
            shapes = [*node.pods.values(), *([] if node is own else [shape])]
            total = weight_sum = 0.0
            for name, weight in weights.items():
                if capacity := node.idle.amounts.get(name):
                    used = sum(_scored_request(each, name) for each in shapes)
                    total += weight * int(100 * strategy.score(min(used / capacity, 1)))
                    weight_sum += weight
            return int(total / (weight_sum or 1))

        def rank(node: NodeInfo) -> tuple[int, float]:
            # Most nodes are like some other, in their size and in what is on them.
            like = node is own, *node.idle.amounts.items(), *map(id, node.pods.values())
            if like not in scores:
                scores[like] = score(node)
            return scores[like], tie()

        scores: dict[object, int] = {}
        best = heapq.nlargest(_OFFERED, sample, key=rank)
        return [node.name for node in dict.fromkeys((*best, own))]


def _scored_request(shape: Shape, name: str) -> int:
    for each, amount in shape.requests:
        if each == name:
            return amount
    return _LEAST.get(name, 0)


def _sample_size(nodes: int, percentage: int) -> int:
    percentage = percentage or max(50 - nodes // 125, 5)
    return max(nodes * percentage // 100, SMALLEST_SAMPLE)


def _strategy(profile: Profile, default_percentage: int) -> _Strategy:
    given = (each.args for each in profile.plugin_config if each.name == "NodeResourcesFit")
    scoring = ScoringStrategy.model_validate(
        next(given, {}).get("scoringStrategy") or {"type": "LeastAllocated"}
    )
    points = {"LeastAllocated": [(0.0, 1.0), (1.0, 0.0)], "MostAllocated": [(0.0, 0.0), (1.0, 1.0)]}
    if ratio := scoring.requested_to_capacity_ratio:
        points["RequestedToCapacityRatio"] = [
            (point.utilization / 100, point.score / 10) for point in ratio.shape
        ]
    own = profile.percentage_of_nodes_to_score
    return _Strategy(
        default_percentage if own is None else own,
        {each.name: each.weight or 1 for each in scoring.resources} or {"cpu": 1, "memory": 1},
        partial(_on_curve, points[scoring.type]),
    )


def _on_curve(points: list[tuple[float, float]], x: float) -> float:
    """Returns the height of a broken line, which is flat beyond its ends."""
    for (x0, y0), (x1, y1) in itertools.pairwise(points):
        if x <= x1:
            return y0 + (y1 - y0) * max(x - x0, 0) / (x1 - x0)
    return points[-1][1]
