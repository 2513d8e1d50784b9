"""Cohorts, budgets and fair sharing, resolved from the configuration into scheduler units."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from profiles import quantity, times
from profiles.config import models
from profiles.keys import Json
from profiles.resources import QuotaResource


class Budget(NamedTuple):
    """How much a queue or a cohort may use in each period."""

    period: times.Period
    amounts: tuple[tuple[QuotaResource, int], ...]
    """In scheduler units times seconds."""


class CohortQuota(NamedTuple):
    """A cohort's own quota and its limits, in scheduler units."""

    nominal: int = 0
    lending_limit: float = math.inf
    borrowing_limit: float = math.inf


class Cohort(NamedTuple):
    """A node of the tree of cohorts."""

    name: str
    parent: str | None = None
    weight: float = 1
    quotas: Mapping[tuple[str, str], CohortQuota] = {}
    """By flavor and resource."""
    budget: Budget | None = None


class FairSharing(NamedTuple):
    """The settings of fair sharing."""

    half_life: float
    """Seconds. At 0, only present use counts."""
    preempts: bool


def cohort_of(cohort: models.Cohort) -> Cohort:
    def limit(quota: models.ResourceQuota, amount: int | float | str | None) -> float:
        return math.inf if amount is None else QuotaResource.named(quota.name).limit(amount)

    quotas = {
        (flavor.name, quota.name): CohortQuota(
            QuotaResource.named(quota.name).limit(quota.nominal_quota or 0),
            limit(quota, quota.lending_limit),
            limit(quota, quota.borrowing_limit),
        )
        for group in cohort.resource_groups
        for flavor in group.flavors
        for quota in flavor.resources
    }
    weight = float(quantity.parse(str(cohort.weight)))
    return Cohort(cohort.name, cohort.parent, weight, quotas, budget_of(cohort.budget))


def budget_of(given: Json | None) -> Budget | None:
    if given is None:
        return None
    amounts = []
    for key, hours in given.items():
        if key != "period":
            resource = QuotaResource.named(key.removesuffix("_hours").strip())
            amounts.append((resource, math.floor(resource.exactly(hours) * times.HOUR)))
    return Budget(given.get("period", "month"), tuple(amounts))
