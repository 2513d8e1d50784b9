"""A choice of flavors and of a topology domain, as in Kueue's flavor assignment."""

from typing import NamedTuple, TypeAlias

from extender.planner.model.records import Domain
from profiles.policy import Flavor, ResourceGroup

Choice: TypeAlias = tuple[tuple[ResourceGroup, Flavor], ...]
"""A flavor for each resource group that a pod requests of."""


class Option(NamedTuple):
    """One way to start a workload. A failed attempt rules its option out for a while."""

    flavors: frozenset[str]
    domain: Domain


def flavors_of(choice: Choice) -> tuple[Flavor, ...]:
    return tuple(dict.fromkeys(flavor for _, flavor in choice))
