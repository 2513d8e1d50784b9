"""Quota arithmetic: what a pod is charged, and how much each queue may still take."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Protocol, TypeAlias

from extender.planner.cache.nodes import in_flavor
from extender.planner.model.assignment import Choice
from extender.planner.model.objects import Node, Pod
from extender.planner.model.records import Admission
from profiles.policy import NO_QUEUE, Flavor, Policy, Queue, Quota, QuotaKey, ResourceGroup
from profiles.resources import QuotaResource, Requests

Usage: TypeAlias = tuple[tuple[QuotaKey, int], ...]
"""Amounts in scheduler units, each under the key that it is charged to."""
_NONE = Quota(0, 0, math.inf)


class Quotas(Protocol):
    """The limits on usage. The planner asks nothing else about quota, and this holds no state.

    A further limit is a further key in `charges`, with its own `nominal` and `available`.
    """

    def charges(self, pod: Pod, queue: str, choice: Choice) -> Usage:
        """Returns what the pod costs in the queue, on these flavors."""

    def subject(self, pod: Pod) -> Hashable:
        """Returns whatever `charges` reads of a pod besides its shape."""

    def nominal(self, key: QuotaKey) -> int | None:
        """Returns the amount that can be used without borrowing, or None if there is no limit."""

    def available(self, key: QuotaKey, used: Callable[[QuotaKey], int]) -> float:
        """Returns how much more can be used. It may be negative if a quota has shrunk."""

    def borrowed(self, key: QuotaKey, used: int) -> int:
        """Returns the part of this usage that is borrowed."""

    def contenders(self, key: QuotaKey) -> Sequence[QuotaKey]:
        """Returns the keys whose usage bears on what is available to this one, itself included."""

    def peers(self, queue: str) -> Sequence[Queue]:
        """Returns the queues that lend to each other with this one, itself included, or none."""

    def share(self, queue: str, usage: Mapping[QuotaKey, int]) -> float:
        """Returns how much the queue has borrowed, as a number to order borrowers by."""

    def orphanage(self, queue: str) -> Queue | None:
        """Returns the queue, with no quota of its own, for this queue's work that none covers."""


class CohortQuotas:
    """Quotas in flat cohorts, with Kueue's nominal quota, borrowing limit and lending limit."""

    def __init__(self, policy: Policy) -> None:
        self._queues, self._limits = dict(policy.queues), dict(policy.quotas)
        self._cohort_of = policy.cohort_of
        self._cohorts: dict[str, list[Queue]] = {}
        for queue in policy.queues.values():
            if queue.cohort:
                self._cohorts.setdefault(queue.cohort, []).append(queue)
        for name, members in self._cohorts.items():
            members.append(orphans := _orphanage(name, members))
            self._queues[orphans.name] = orphans
            for group in orphans.groups:
                self._limits |= {QuotaKey(orphans.name, *key): q for key, q in group.quotas.items()}
        pools: dict[object, list[QuotaKey]] = {}
        self._contenders: dict[QuotaKey, list[QuotaKey]] = {}
        for key in self._limits:
            if cohort := self._queues[key.queue].cohort:
                self._contenders[key] = pools.setdefault((cohort, key.flavor, key.resource), [])
                self._contenders[key].append(key)

    def charges(self, pod: Pod, queue: str, choice: Choice) -> Usage:
        return _charges(queue, pod.shape.charged, choice)

    def subject(self, pod: Pod) -> Hashable:
        return None

    def nominal(self, key: QuotaKey) -> int | None:
        return own.nominal if (own := self._limits.get(key)) else None

    def available(self, key: QuotaKey, used: Callable[[QuotaKey], int]) -> float:
        """Each queue puts what it lends into one pool, and keeps the rest.

        Whatever a queue uses above what it keeps comes out of the pool, its own lending included.
        """
        if (own := self._limits.get(key)) is None:
            return math.inf
        pool = 0
        for contender in self.contenders(key):
            nominal, lendable, _ = self._limits[contender]
            pool += min(lendable, nominal - used(contender))
        kept = max(own.nominal - own.lendable - used(key), 0)
        return min(kept + max(pool, 0), own.ceiling - used(key))

    def borrowed(self, key: QuotaKey, used: int) -> int:
        return max(used - own.nominal, 0) if (own := self._limits.get(key)) else 0

    def contenders(self, key: QuotaKey) -> Sequence[QuotaKey]:
        return self._contenders.get(key) or (key,)

    def peers(self, queue: str) -> Sequence[Queue]:
        return self._cohorts.get(own.cohort or "", ()) if (own := self._queues.get(queue)) else ()

    def share(self, queue: str, usage: Mapping[QuotaKey, int]) -> float:
        """Returns the dominant share: the largest fraction borrowed of any lendable resource."""
        shares = [0.0]
        for group in self._queues[queue].groups if queue in self._queues else ():
            for resource in group.resources:
                own = [QuotaKey(queue, flavor.name, resource.name) for flavor in group.flavors]
                if taken := sum(self.borrowed(key, usage.get(key, 0)) for key in own):
                    lenders = (
                        c for key in own if key in self._limits for c in self.contenders(key)
                    )
                    shares.append(taken / max(sum(self._limits[c].lendable for c in lenders), 1))
        return max(shares)

    def orphanage(self, queue: str) -> Queue | None:
        members = self._cohorts.get(self._cohort_of.get(queue) or "")
        return members[-1] if members else None


class Ledger:
    """The usage of every quota key by the pods that are bound or admitted."""

    def __init__(self) -> None:
        self.usage: dict[QuotaKey, int] = {}
        """It has no zeros. A quota may shrink below it."""

    def add(self, charges: Usage) -> None:
        for key, amount in charges:
            self.usage[key] = self.usage.get(key, 0) + amount

    def remove(self, charges: Usage) -> None:
        for key, amount in charges:
            self.usage[key] -= amount
            if not self.usage[key]:
                del self.usage[key]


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
        if (
            flavor := found.get(group)
            or next((f for f in group.flavors if in_flavor(node, f)), None)
        )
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
def _charges(queue: str, charged: Requests, choice: Choice) -> Usage:
    """Returns one shared object for all the pods that cost the same."""
    return tuple(
        (QuotaKey(queue, flavor.name, resource.name), amount)
        for group, flavor in choice
        for resource, amount in group.measure(charged)
    )


def _orphanage(cohort: str, members: list[Queue]) -> Queue:
    """Returns a queue that borrows all that it uses, of whatever the cohort has a quota of."""
    flavors: dict[QuotaResource, dict[Flavor, None]] = {}
    for group in (group for queue in members for group in queue.groups):
        for resource, flavor in itertools.product(group.resources, group.flavors):
            if (flavor.name, resource.name) in group.quotas:
                flavors.setdefault(resource, {})[flavor] = None
    groups = tuple(
        ResourceGroup((resource,), tuple(own), {(f.name, resource.name): _NONE for f in own})
        for resource, own in flavors.items()
    )
    return dataclasses.replace(
        NO_QUEUE, name=f"(orphans of {cohort})", groups=groups, cohort=cohort
    )
