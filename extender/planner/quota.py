"""What each queue uses of each flavor."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from extender.planner.admission import Admission
from extender.planner.facts import Node
from extender.planner.fleet import in_flavor
from profiles.policy import Flavor, Group, Queue
from profiles.resources import Requests


class Account(NamedTuple):
    queue: str
    flavor: str
    resource: str


Charges: TypeAlias = tuple[tuple[Account, int], ...]


class Ledger:
    def __init__(self) -> None:
        self.usage: dict[Account, int] = {}
        """In scheduler units, with no zeros. A quota may shrink below it."""

    def add(self, charges: Charges) -> None:
        for account, amount in charges:
            self.usage[account] = self.usage.get(account, 0) + amount

    def remove(self, charges: Charges) -> None:
        for account, amount in charges:
            self.usage[account] -= amount
            if not self.usage[account]:
                del self.usage[account]


def charges_of(
    queue: Queue, requests: Requests, admission: Admission | None, node: Node | None
) -> Charges:
    """What a pod costs under today's configuration, which may not be the one that admitted it."""
    return tuple(
        (Account(queue.name, flavor.name, meter.name), amount)
        for group in queue.groups
        if (flavor := admitted_flavor(group, admission) or _first_with(group.flavors, node))
        for meter, amount in group.measure(requests)
    )


def admitted_flavor(group: Group, admission: Admission | None) -> Flavor | None:
    covered = {meter.name for meter in group.meters}
    names = [flavor for name, flavor in admission.flavors if name in covered] if admission else []
    return next((flavor for flavor in group.flavors if flavor.name in names), None)


def _first_with(flavors: Iterable[Flavor], node: Node | None) -> Flavor | None:
    return next((flavor for flavor in flavors if node and in_flavor(node, flavor)), None)
