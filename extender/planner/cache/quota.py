"""What each queue uses of each flavor, and what it may still take."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TypeAlias

from extender.planner.cache.nodes import in_flavor
from extender.planner.model.objects import Node
from extender.planner.model.records import Admission
from profiles.policy import Flavor, Policy, Queue, QuotaKey, ResourceGroup
from profiles.resources import Requests

Usage: TypeAlias = tuple[tuple[QuotaKey, int], ...]


class Ledger:
    def __init__(self) -> None:
        self.usage: dict[QuotaKey, int] = {}
        """In scheduler units, with no zeros. A quota may shrink below it."""

    def add(self, charges: Usage) -> None:
        for key, amount in charges:
            self.usage[key] = self.usage.get(key, 0) + amount

    def remove(self, charges: Usage) -> None:
        for key, amount in charges:
            self.usage[key] -= amount
            if not self.usage[key]:
                del self.usage[key]


def available(policy: Policy, key: QuotaKey, used: Callable[[QuotaKey], int]) -> float:
    """Negative where a quota has shrunk below its use.

    The sharers of a cohort each put what they lend into one pot, and keep the rest. Whatever one
    uses above what it keeps comes out of the pot, and its own lending is no exception.
    """
    if (own := policy.quotas.get(key)) is None:
        return math.inf
    pot = 0
    for sharer in policy.sharers(key):
        nominal, lendable, _ = policy.quotas[sharer]
        pot += min(lendable, nominal - used(sharer))
    kept = max(own.nominal - own.lendable - used(key), 0)
    return min(kept + max(pot, 0), own.ceiling - used(key))


def borrowed(policy: Policy, key: QuotaKey, used: int) -> int:
    own = policy.quotas.get(key)
    return max(used - own.nominal, 0) if own else 0


def dominant_share(policy: Policy, ledger: Ledger, name: str) -> float:
    """The largest fraction of its cohort's lending, of any resource, that the queue borrows."""
    shares = [0.0]
    for group in policy.queues[name].groups if name in policy.queues else ():
        for meter in group.meters:
            quota_keys = [QuotaKey(name, flavor.name, meter.name) for flavor in group.flavors]
            if taken := sum(borrowed(policy, a, ledger.usage.get(a, 0)) for a in quota_keys):
                sharers = (s for a in quota_keys if a in policy.quotas for s in policy.sharers(a))
                shares.append(taken / max(sum(policy.quotas[s].lendable for s in sharers), 1))
    return max(shares)


def charges_of(
    queue: Queue, requests: Requests, admission: Admission | None, spec: Node | None
) -> Usage:
    """What a pod costs under today's configuration, which may not be the one that admitted it."""
    flavors = _admitted_flavors(queue, admission.flavors if admission else ())
    if None in flavors:
        pairs = zip(queue.groups, flavors, strict=True)
        flavors = tuple(flavor or _first_with(group.flavors, spec) for group, flavor in pairs)
    return _charges(queue, requests, flavors)


def admitted_flavor(group: ResourceGroup, flavors: tuple[tuple[str, str], ...]) -> Flavor | None:
    """`flavors` is from an admission."""
    covered = {meter.name for meter in group.meters}
    names = [flavor for name, flavor in flavors if name in covered]
    return next((flavor for flavor in group.flavors if flavor.name in names), None)


@lru_cache(maxsize=1024)
def _admitted_flavors(
    queue: Queue, flavors: tuple[tuple[str, str], ...]
) -> tuple[Flavor | None, ...]:
    return tuple(admitted_flavor(group, flavors) for group in queue.groups)


@lru_cache(maxsize=4096)
def _charges(queue: Queue, requests: Requests, flavors: tuple[Flavor | None, ...]) -> Usage:
    """One object for all the pods that cost the same."""
    return tuple(
        (QuotaKey(queue.name, flavor.name, meter.name), amount)
        for group, flavor in zip(queue.groups, flavors, strict=True)
        if flavor
        for meter, amount in group.measure(requests)
    )


def _first_with(flavors: Iterable[Flavor], spec: Node | None) -> Flavor | None:
    return next((flavor for flavor in flavors if spec and in_flavor(spec, flavor)), None)
