"""What a claim takes of a node and of quota.

Until kube-scheduler has chosen, a claim needs the least room that could meet it, and is charged the
most that it could get. So no quota is overdrawn, whatever the choice.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from extender.informers.devices.inventory import Inventory
from extender.informers.devices.objects import Claim, Filter, Option, Request
from profiles import resources
from profiles.counting import MIG_SLICES, Counted

_MAX_DEVICES = 32
"""What Kubernetes allows one claim, and so the most that `All` can take."""


class Demand(NamedTuple):
    """The devices of one claim."""

    room: Counter[str]
    choices: list[list[list[Counted]]]
    """For each request, what each of its options would be charged."""


def of_unallocated(inventory: Inventory, claim: Claim, largest: Callable[[Filter], int]) -> Demand:
    """`largest` returns the most devices of a filter on any one node that the pod could use."""
    demand = Demand(Counter(), [])

    def amount(option: Option) -> int:
        if option.amount is not None:
            return option.amount
        counted = _counted(inventory, option.filter)
        return (largest(counted) or 1) if counted else _MAX_DEVICES

    for request in claim.requests:
        options = request.options.values()
        demand.room.update(dict.fromkeys(_room(inventory, request), min(map(amount, options))))
        demand.choices.append(
            [[_charge(each, amount(each), _slices(inventory, each))] for each in options]
        )
    return demand


def of_allocated(inventory: Inventory, claim: Claim, node: str | None) -> Demand:
    """Returns what a claim holds, for a pod that is on this node, or is yet to join it."""
    allocated, demand = claim.allocated or (), Demand(Counter(), [])
    for request in claim.requests:
        own = [(request.options[name], i) for name, i in allocated if name in request.options]
        demand.room.update(dict.fromkeys(_room(inventory, request), len(own)))
        devices = ((option, inventory.devices.get(each)) for option, each in own)
        demand.choices.append([[_charge(o, 1, d.slices if d else MIG_SLICES) for o, d in devices]])
    taken = inventory.taken_by(node or "", {each for _, each in allocated})
    for wanted, count in taken.items():
        for name in _names(inventory, wanted):
            demand.room[name] = count
    return demand


def _charge(option: Option, amount: int, slices: int) -> Counted:
    return Counted(resources.DEVICE_CLASS + option.device_class, amount, slices)


def _slices(inventory: Inventory, option: Option) -> int:
    return inventory.summary(_counted(inventory, option.filter) or option.filter).slices


def _counted(inventory: Inventory, wanted: Filter) -> Filter | None:
    """Returns the filter, or failing that its classes, or None if Berth can count neither."""
    return next((f for f in (wanted, wanted.widened) if inventory.summary(f).is_certain), None)


def _room(inventory: Inventory, request: Request) -> Iterator[str]:
    """Yields the node resources that each device of the request takes one of."""
    wanted = _counted(inventory, request.filter)
    # The counts leave out tainted devices, which such a request might use.
    if wanted is None or any(option.tolerates for option in request.options.values()):
        return
    summary = inventory.summary(wanted)
    for each in (wanted, *map(Filter.of_class, summary.within)) if summary.is_countable else ():
        yield from _names(inventory, each)


def _names(inventory: Inventory, wanted: Filter) -> list[str]:
    """Returns a filter's resource, and the extended resource that draws on the same devices."""
    served = (n for n, each in inventory.extended.items() if Filter.of_class(each) == wanted)
    return [wanted.resource, *served]
