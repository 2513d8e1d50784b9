"""What stands in a search's way.

As text, an obstacle quotes needs and limits and never usage, so that it stays true while the
cluster churns. It is put into words only when someone asks.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from extender.planner.cache.nodes import EligibleNodes
from extender.planner.model.assignment import Choice, flavors_of
from extender.planner.model.objects import Shape
from extender.planner.model.records import Domain
from profiles import resources
from profiles.policy import Flavor, Policy, QuotaKey
from profiles.refusal import quote
from profiles.workloads.gangs import Gang

_MAX_TOLD = 6


class NotServed(NamedTuple):
    flavor: Flavor

    def __str__(self) -> str:
        needs = " and ".join(map(str, self.flavor.on_workloads))
        return f"flavor {quote(self.flavor.name)} is only for {needs}"


class NoQuota(NamedTuple):
    policy: Policy
    key: QuotaKey
    need: int
    free: float

    def __str__(self) -> str:
        policy, key = self.policy, self.key
        meter, nominal = resources.QuotaResource.named(key.resource), policy.quotas[key].nominal
        text = (
            f"needs {meter.display(self.need)} {meter.name} on flavor {quote(key.flavor)}, "
            f"where queue {quote(key.queue)} has a quota of {meter.display(nominal)}"
        )
        if self.need <= nominal:
            return f"{text} and too little of it free"
        return f"{text} and too little to borrow" if policy.queues[key.queue].cohort else text


class NoNode(NamedTuple):
    choice: Choice
    eligible: EligibleNodes

    def __str__(self) -> str:
        if not self.eligible.excluded:
            return f"the cluster has no node{of_flavor(self.choice)}"
        counts = ", ".join(f"{count} {why}" for why, count in self.eligible.excluded.items())
        return f"no node{of_flavor(self.choice)} will take it ({counts})"


class NoMinResources(NamedTuple):
    resource: str
    amount: int

    def __str__(self) -> str:
        amount = resources.describe(((self.resource, self.amount),))
        return f"its PodGroup's minResources asks for {amount}, and the cluster has less free"


class Wanted(NamedTuple):
    shape: Shape
    size: int
    inside: bool
    choice: Choice
    eligible: EligibleNodes

    def __str__(self) -> str:
        ports = "".join(f", host port {port.number}" for port in self.shape.ports)
        requests = resources.describe(self.shape.requests)
        return f"{self.size} x ({requests}{ports}){of_flavor(self.choice)}"


class NoRoom(NamedTuple):
    wanted: list[Wanted]
    gang: Gang | None
    domain: Domain | None

    def __str__(self) -> str:
        pods = " and ".join(map(str, self.wanted[:_MAX_TOLD]))
        inside = [each for each in self.wanted if each.inside]
        if self.gang is None or not inside:
            return f"no room for {pods}"
        topology, groups = self.gang.topology, self.gang.within_groups
        levels = (*topology.over_labels, *(groups.over_labels if groups else ()))
        labels = tuple(label for label, strategy in levels if strategy.is_strict)
        for each in inside:
            if each.eligible.nodes and not each.eligible.domains(labels):
                return f"no node{of_flavor(each.choice)} has the label {' and '.join(labels)}"
        if self.domain:
            where = ", ".join(f"{key}={value}" for key, value in self.domain)
            return f"no room for {pods} in {where}, where the rest of the gang is"
        between = topology.requirement("group" if groups else "")
        within = groups.requirement() if groups else ""
        return f"no room for {pods}{between}{within and ', with the pods of a group'}{within}"


Failure: TypeAlias = NotServed | NoQuota | NoNode | NoMinResources | NoRoom


def told(failures: Iterable[Failure]) -> str:
    """A flavor that has no nodes is seldom the one that was meant, so it comes last."""
    ordered = sorted(failures, key=lambda o: isinstance(o, NoNode) and not o.eligible.excluded)
    return "; ".join(itertools.islice(dict.fromkeys(map(str, ordered)), _MAX_TOLD))


def of_flavor(choice: Choice) -> str:
    names = " and ".join(quote(flavor.name) for flavor in flavors_of(choice))
    return f" of flavor {names}" if names else ""
