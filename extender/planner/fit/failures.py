"""Why an entry does not fit: one typed failure for each flavor tried, as in a FitError.

A failure's text quotes needs and limits and never usage, so that it stays true while the cluster
churns. It is worded only when someone asks.
"""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from extender.planner.cache.nodes import EligibleNodes
from extender.planner.model.assignment import Choice, flavors_of
from extender.planner.model.objects import Shape
from extender.planner.model.reasons import Code, Reason
from extender.planner.model.records import Domain
from profiles import resources
from profiles.policy import Flavor, QuotaKey
from profiles.refusal import quote
from profiles.selectors import Taint
from profiles.workloads.gangs import Gang

_MAX_TOLD = 6


class NotServed(NamedTuple):
    """The flavor is not for this namespace or type of workload."""

    flavor: Flavor

    def __str__(self) -> str:
        needs = " and ".join(map(str, self.flavor.on_workloads))
        return f"flavor {quote(self.flavor.name)} is only for {needs}"


class NotTolerated(NamedTuple):
    """The flavor has a taint that the pods do not tolerate."""

    flavor: Flavor
    taint: Taint

    def __str__(self) -> str:
        return f"flavor {quote(self.flavor.name)} is only for pods that tolerate {self.taint.key}"


class NoQuota(NamedTuple):
    """Too little of one quota is available."""

    key: QuotaKey
    need: int
    free: float
    nominal: int
    in_cohort: bool
    ceiling: float = math.inf
    """The nominal quota and the queue's borrowing limit together."""

    def __str__(self) -> str:
        key, resource = self.key, resources.QuotaResource.named(self.key.resource)
        text = (
            f"needs {resource.display(self.need)} {resource.name} on flavor {quote(key.flavor)}, "
            f"where queue {quote(key.queue)} has a quota of {resource.display(self.nominal)}"
        )
        if self.need <= self.nominal:
            text += " and too little of it free"
        elif self.in_cohort:
            text += " and too little to borrow"
        if self.in_cohort and self.ceiling < math.inf:
            limit = resource.display(int(self.ceiling) - self.nominal)
            return f"{text}, with a borrowing_limit of {limit}"
        return text


class NoNode(NamedTuple):
    """The flavor has no node that the pods accept."""

    choice: Choice
    eligible: EligibleNodes

    def __str__(self) -> str:
        if not self.eligible.excluded and len(set(flavors_of(self.choice))) > 1:
            return f"it needs one node to be{of_flavor(self.choice)} at once, and none is"
        if not self.eligible.excluded:
            return f"the cluster has no node{of_flavor(self.choice)}"
        counts = ", ".join(
            f"{count} {why}" for why, count in sorted(self.eligible.excluded.items())
        )
        return f"no node{of_flavor(self.choice)} will take it ({counts})"


class NoMinResources(NamedTuple):
    """The cluster has less free than the PodGroup's minResources."""

    resource: str
    amount: int

    def __str__(self) -> str:
        amount = resources.describe(((self.resource, self.amount),))
        return f"its PodGroup's minResources asks for {amount}, and the cluster has less free"


class Wanted(NamedTuple):
    """Pods of one shape that a search found no room for."""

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
    """The eligible nodes have too little room, within the gang's topology."""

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


Failure: TypeAlias = NotServed | NotTolerated | NoQuota | NoNode | NoMinResources | NoRoom


def reason(failures: Iterable[Failure], code: Code | None = None) -> Reason:
    """Words the failures as one reason, whose code by default follows the first of them."""
    ordered = sorted(failures, key=remoteness)
    first = next((each for each in ordered if not isinstance(each, NotServed | NotTolerated)), None)
    code = code or (Code.NO_QUOTA if isinstance(first, NoQuota) else Code.NO_ROOM)
    texts = itertools.islice(dict.fromkeys(map(str, ordered)), _MAX_TOLD)
    return code.reason(failures="; ".join(texts))


def remoteness(failure: Failure) -> int:
    """Returns a sort key. A flavor that the pods cannot use is seldom the one that was meant."""
    if isinstance(failure, NoNode):
        return 1 if failure.eligible.excluded else 2
    return isinstance(failure, NotServed | NotTolerated)


def of_flavor(choice: Choice) -> str:
    names = " and ".join(quote(flavor.name) for flavor in flavors_of(choice))
    return f" of flavor {names}" if names else ""
