"""The GPUs that each queue was due at one time, by the tree's quotas and weights.

What a tree of cohorts had in use is divided again, from its root down. At each level a member is
due its own quota first, and then its weight's part of the rest, but never more than it asked for.
Flavors, limits and budgets are left out, so a gap to the fair share shows what those cost too.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from profiles import resources
from profiles.policy import Policy, Queue
from profiles.resources import QuotaResource

_GPU = QuotaResource.named(resources.GPU)
_LEAST_WEIGHT = 1e-9


@dataclass(slots=True, eq=False)
class _Member:
    """A queue or a cohort."""

    weight: float
    own_quota: float
    queue: str | None = None
    members: list["_Member"] = field(default_factory=list)

    @property
    def quota(self) -> float:
        return self.own_quota + sum(member.quota for member in self.members)

    def total(self, by_queue: Mapping[str | None, float]) -> float:
        if self.queue:
            return by_queue.get(self.queue, 0)
        return sum(member.total(by_queue) for member in self.members)


class FairShares:
    """The trees of one configuration."""

    def __init__(self, policy: Policy) -> None:
        cohorts = {
            name: _Member(
                each.weight, sum(_gpus(r, q.nominal) for (_, r), q in each.quotas.items())
            )
            for name, each in policy.cohorts.items()
        }
        self._roots: list[_Member] = []
        for name, cohort in policy.cohorts.items():
            (cohorts[cohort.parent].members if cohort.parent else self._roots).append(cohorts[name])
        for name, queue in policy.queues.items():
            if queue.cohort:
                cohorts[queue.cohort].members.append(_Member(queue.weight, _quota(queue), name))
        alone = (queue for queue in policy.queues.values() if not queue.cohort)
        self.quota = sum(map(_quota, alone)) + sum(root.quota for root in self._roots)
        """The GPUs of all queues and cohorts together."""

    def of(
        self, used: Mapping[str | None, float], wanted: Mapping[str | None, float]
    ) -> dict[str, float]:
        """Returns the GPUs due to each queue that is in a cohort."""
        due: dict[str, float] = {}
        left = [(root, root.total(used)) for root in self._roots]
        while left:
            member, gpus = left.pop()
            if member.queue:
                due[member.queue] = gpus
            else:
                left += _divide(gpus, {each: each.total(wanted) for each in member.members}).items()
        return due


def _divide(gpus: float, wanted: dict[_Member, float]) -> dict[_Member, float]:
    due = {member: min(asked, member.quota) for member, asked in wanted.items()}
    if (owned := sum(due.values())) >= gpus:
        return {member: own and own * gpus / owned for member, own in due.items()}
    weights = {member: max(member.weight, _LEAST_WEIGHT) for member in wanted}
    gpus -= owned
    for member in sorted(wanted, key=lambda each: (wanted[each] - due[each]) / weights[each]):
        more = min(wanted[member] - due[member], gpus * weights[member] / sum(weights.values()))
        due[member], gpus = due[member] + more, gpus - more
        del weights[member]
    return due


def _quota(queue: Queue) -> float:
    amounts = [
        _gpus(resource.name, quota.nominal if quota else math.inf)
        for group in queue.groups
        for resource in group.resources
        for quota in (group.quotas.get((flavor.name, resource.name)) for flavor in group.flavors)
        if resource.name in _GPU.counts
    ]
    return sum(amounts) if amounts else math.inf


def _gpus(resource: str, amount: float) -> float:
    return _GPU.total({resource: amount}) / resources.GPU_PARTS
