"""The warning for a queue whose resource groups have no node in common.

A pod takes a flavor from each group whose resources it requests, and needs a node in all of them.
"""

import sys
from collections.abc import Iterator
from itertools import combinations

import yaml

from extender.planner.model.objects import Node
from profiles.config.models import ResourceGroup
from profiles.keys import Json
from profiles.policy import Policy
from profiles.refusal import quote

_ON_EVERY_NODE = {"cpu", "memory", "memory_gb"}


def warnings(policy: Policy, nodes: list[Node]) -> Iterator[str]:
    """Warns once for each such queue. A group with no nodes at all is not judged."""
    members = {
        name: {node.name for node in nodes if node.is_in(flavor)}
        for name, flavor in policy.flavors.items()
    }
    for queue in policy.config.resource_queues:
        groups = [
            (group, own)
            for group in queue.resource_groups
            if (own := {node for flavor in group.flavors for node in members[flavor.name]})
        ]
        apart = [
            (one, other)
            for (one, here), (other, there) in combinations(groups, 2)
            if here.isdisjoint(there)
        ]
        if apart:
            meant = _joined([group for group, _ in groups if any(group in pair for pair in apart)])
            text = yaml.safe_dump(
                meant, default_flow_style=True, sort_keys=False, width=sys.maxsize
            )
            yield (
                f"queue {quote(queue.name)}: the resource groups "
                f"{' and '.join(map(_in_words, apart[0]))} share no node, so a pod that requests "
                f"from both cannot start. For a choice of flavors, write one group: {text.strip()}"
            )


def _in_words(group: ResourceGroup) -> str:
    flavors = " or ".join(quote(flavor.name) for flavor in group.flavors)
    return f"for {', '.join(group.covered_resources)} (on {flavors})"


def _joined(groups: list[ResourceGroup]) -> Json:
    """Returns one group with the same quotas, in which no flavor gains an accelerator.

    The flavors for CPUs come first, so that pods which need no accelerator keep off those nodes.
    """
    covered = [name for group in groups for name in group.covered_resources]
    quotas: dict[str, dict[str, Json]] = {}
    for group in sorted(groups, key=lambda g: _ON_EVERY_NODE.isdisjoint(g.covered_resources)):
        foreign = [n for n in covered if n not in (*group.covered_resources, *_ON_EVERY_NODE)]
        for flavor in group.flavors:
            given = {q.name: q.model_dump(mode="json", exclude_none=True) for q in flavor.resources}
            zero = {name: {"name": name, "nominal_quota": 0} for name in foreign}
            quotas[flavor.name] = zero | quotas.get(flavor.name, {}) | given
    flavors = [{"name": name, "resources": list(own.values())} for name, own in quotas.items()]
    return {"covered_resources": covered, "flavors": flavors}
