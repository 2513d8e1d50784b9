"""What a pod is charged: its flavors, and the amounts under each quota key."""

from functools import lru_cache
from typing import TypeAlias

from extender.planner.model.assignment import Choice
from extender.planner.model.objects import Node, Pod
from extender.planner.model.records import Admission
from profiles.policy import Flavor, Queue, QuotaKey, ResourceGroup
from profiles.resources import Requests

Usage: TypeAlias = tuple[tuple[QuotaKey, int], ...]
"""Amounts in scheduler units, each under the key that it is charged to."""


def choice_of(queue: Queue, admission: Admission | None, node: Node | None) -> Choice:
    """Returns the flavors to charge a placed pod to, which may not be those that admitted it.

    Where the queue has lost the admitted flavor, the first flavor of the pod's node takes over.
    """
    kept = _admitted_choice(queue, admission.flavors if admission else ())
    if len(kept) == len(queue.groups) or node is None:
        return kept
    found = dict(kept)
    return tuple(
        (group, flavor)
        for group in queue.groups
        if (flavor := found.get(group) or next((f for f in group.flavors if node.is_in(f)), None))
    )


def covers(queue: Queue, choice: Choice, pod: Pod) -> bool:
    """Returns whether the choice has a flavor for every group that the pod requests of."""
    chosen = dict(choice)
    return all(group in chosen or not group.measure(pod.shape.charged) for group in queue.groups)


def admitted_flavor(group: ResourceGroup, flavors: tuple[tuple[str, str], ...]) -> Flavor | None:
    """Returns the group's flavor that an admission's `flavors` name, if it still has one."""
    covered = {resource.name for resource in group.resources}
    names = [flavor for name, flavor in flavors if name in covered]
    return next((flavor for flavor in group.flavors if flavor.name in names), None)


@lru_cache(maxsize=1024)
def _admitted_choice(queue: Queue, flavors: tuple[tuple[str, str], ...]) -> Choice:
    return tuple((group, f) for group in queue.groups if (f := admitted_flavor(group, flavors)))


@lru_cache(maxsize=4096)
def charges_of(queue: str, charged: Requests, choice: Choice) -> Usage:
    """Returns what a pod costs in the queue, on these flavors. Equal costs share one object."""
    return tuple(
        (QuotaKey(queue, flavor.name, resource.name), amount)
        for group, flavor in choice
        for resource, amount in group.measure(charged)
    )
