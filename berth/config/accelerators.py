"""Warns of the accelerators on the nodes that some queue would not count."""

import re
from collections import Counter
from collections.abc import Iterator

from extender.informers.devices.inventory import Inventory
from extender.informers.devices.objects import Filter
from extender.planner.model.objects import Node
from profiles import resources
from profiles.policy import Policy
from profiles.refusal import quote

_SOUNDS_LIKE_ONE = re.compile(r"gpu|tpu|neuron|gaudi")
_MAX_NAMED = 3


def uncounted(policy: Policy, nodes: list[Node], inventory: Inventory) -> Iterator[str]:
    """A pod that asks only for such a resource needs no flavor, so it can use any node."""
    present = Counter(name for node in nodes for name, count in node.allocatable.items() if count)
    metered = [queue for queue in policy.queues.values() if not queue.hands_off]
    for name in sorted(each for each in present if _is_accelerator(each, inventory)):
        blind = [
            quote(queue.name)
            for queue in metered
            if not policy.counting.is_counted(name, queue.covered)
            and resources.DEVICE_CLASS + inventory.extended.get(name, "") not in queue.covered
        ]
        if not blind:
            continue
        more = f" and {len(blind) - _MAX_NAMED} more" * (len(blind) > _MAX_NAMED)
        who = f"queue{'s' * (len(blind) > 1)} {', '.join(blind[:_MAX_NAMED])}{more}"
        fix = f"Cover it, or add counts_as: {{{name}: {{gpu: 1}}}} and cover gpu."
        if policy.counting.is_counted(name, [resources.GPU]):
            fix = "Cover gpu, which counts it."
        where = "1 node has" if present[name] == 1 else f"{present[name]} nodes have"
        yield f"{where} {name}, which {who} would not count, so its use is unlimited. {fix}"


def _is_accelerator(name: str, inventory: Inventory) -> bool:
    if "/" not in name:
        return False
    drivers = inventory.drivers(Filter.of_class(name.removeprefix(resources.DEVICE_CLASS)))
    return resources.is_accelerator(name) or any(map(_SOUNDS_LIKE_ONE.search, (name, *drivers)))
