"""The things that an operator can raise or turn on, so that waiting work starts.

Each applies itself, by some number of steps, to the policy or to the nodes of a dry run.
"""

import dataclasses
import math
from dataclasses import dataclass, field

from extender.planner.model.objects import Node
from profiles import keys, times
from profiles.organisation import Budget
from profiles.policy import Policy, Quota, QuotaKey
from profiles.refusal import quote
from profiles.resources import QuotaResource

NEW_NODE = "("
"""How the name of a node that a trial adds begins, as no real one's can."""


@dataclass(frozen=True)
class Setting:
    """One thing to raise, in the configuration's own units, or to turn on."""

    def apply(self, policy: Policy, steps: int) -> None:
        """Changes a policy that `Policy.varied` has made."""

    def nodes(self, steps: int) -> list[Node]:
        return []

    def words(self, policy: Policy, steps: int) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class NominalQuota(Setting):
    """A queue's nominal quota of one resource on one flavor."""

    key: QuotaKey

    def apply(self, policy: Policy, steps: int) -> None:
        more, old = steps * QuotaResource.named(self.key.resource).unit, _quota(policy, self.key)
        lendable = old.lendable + more * (old.lendable == old.nominal)
        _set_quota(policy, self.key, Quota(old.nominal + more, lendable, old.ceiling + more))

    def words(self, policy: Policy, steps: int) -> str:
        queue, flavor, resource = self.key
        whose = f"queue {quote(queue)} on flavor {quote(flavor)}"
        return f"raise the quota of {whose} by {steps} {resource}"


@dataclass(frozen=True)
class BorrowingLimit(Setting):
    """The borrowing limit of a queue, or of a cohort, which `key` then names."""

    kind: str
    key: QuotaKey

    def apply(self, policy: Policy, steps: int) -> None:
        more, name = steps * QuotaResource.named(self.key.resource).unit, self.key.queue
        if self.kind == "queue":
            old = _quota(policy, self.key)
            _set_quota(policy, self.key, old._replace(ceiling=old.ceiling + more))
            return
        quotas = dict(policy.cohorts[name].quotas)
        own = quotas[self.key.flavor_resource]
        quotas[self.key.flavor_resource] = own._replace(borrowing_limit=own.borrowing_limit + more)
        policy.cohorts[name] = policy.cohorts[name]._replace(quotas=quotas)

    def words(self, policy: Policy, steps: int) -> str:
        name, flavor, resource = self.key
        whose = f"{self.kind} {quote(name)} on flavor {quote(flavor)}"
        return f"raise the borrowing_limit of {whose} by {steps} {resource}"


@dataclass(frozen=True)
class UserLimit(Setting):
    """What each user of a queue may have of one resource."""

    queue: str
    resource: QuotaResource

    def apply(self, policy: Policy, steps: int) -> None:
        queue = policy.queues[self.queue]
        limits = dict(queue.user_limits) | {self.resource: self._raised(policy, steps)}
        policy.queues[self.queue] = dataclasses.replace(queue, user_limits=tuple(limits.items()))

    def words(self, policy: Policy, steps: int) -> str:
        total = self.resource.display(self._raised(policy, steps))
        return f"raise user_limits.{self.resource.name} of queue {quote(self.queue)} to {total}"

    def _raised(self, policy: Policy, steps: int) -> int:
        limits = dict(policy.queues[self.queue].user_limits)
        return limits[self.resource] + steps * self.resource.unit


@dataclass(frozen=True)
class BudgetHours(Setting):
    """The hours of one resource in the budget of a queue or a cohort."""

    kind: str
    name: str
    resource: QuotaResource

    def apply(self, policy: Policy, steps: int) -> None:
        budget, name = self._raised(policy, steps), self.name
        if self.kind == "queue":
            policy.queues[name] = dataclasses.replace(policy.queues[name], budget=budget)
        else:
            policy.cohorts[name] = policy.cohorts[name]._replace(budget=budget)

    def words(self, policy: Policy, steps: int) -> str:
        total = self.resource.hours(dict(self._raised(policy, steps).amounts)[self.resource])
        whose = f"{self.kind} {quote(self.name)}"
        return f"raise {self.resource.name}_hours in the budget of {whose} to {total}"

    def _raised(self, policy: Policy, steps: int) -> Budget:
        old = (policy.queues if self.kind == "queue" else policy.cohorts)[self.name].budget
        assert old is not None
        amounts = dict(old.amounts)
        amounts[self.resource] += math.floor(steps * self.resource.unit * times.HOUR)
        return old._replace(amounts=tuple(amounts.items()))


@dataclass(frozen=True)
class OpenQueue(Setting):
    """The resumption of a queue that is paused or draining."""

    queue: str

    def apply(self, policy: Policy, steps: int) -> None:
        policy.queues[self.queue] = dataclasses.replace(policy.queues[self.queue], state="open")

    def words(self, policy: Policy, steps: int) -> str:
        return f"run `berth queue resume {self.queue}`"


@dataclass(frozen=True)
class Reclaim(Setting):
    """A queue's right to preempt the work that borrows its quota."""

    queue: str

    def apply(self, policy: Policy, steps: int) -> None:
        queue = policy.queues[self.queue]
        preemption = queue.preemption.model_copy(update={"reclaim_within_cohort": "any"})
        policy.queues[self.queue] = dataclasses.replace(queue, preemption=preemption)

    def words(self, policy: Policy, steps: int) -> str:
        return f"set reclaim_within_cohort of queue {quote(self.queue)} to any"


@dataclass(frozen=True)
class NoReservation(Setting):
    """The removal of an advance reservation."""

    name: str

    def apply(self, policy: Policy, steps: int) -> None:
        del policy.reservations[self.name]

    def words(self, policy: Policy, steps: int) -> str:
        return f"remove reservation {quote(self.name)}"


@dataclass(frozen=True)
class MoreNodes(Setting):
    """New nodes that are all alike."""

    which: str
    described: str
    """Both are words that follow `add 2 nodes`: their flavor, and then the rest."""
    like: Node = field(compare=False)
    own_keys: tuple[str, ...] = ()
    """The keys in which they must differ from today's nodes."""
    together: int = 1
    """How many of them share each new value of those keys."""

    def nodes(self, steps: int) -> list[Node]:
        made = []
        for number in range(steps):
            name = f"{NEW_NODE}{number}{self.which}{self.described})"
            own = dict.fromkeys((keys.NODE_ID, "kubernetes.io/hostname"), name)
            own |= dict.fromkeys(self.own_keys, f"{NEW_NODE}{number // self.together})")
            labels, known = {**self.like.labels, **own}, {**self.like.keys, **own}
            made.append(self.like._replace(name=name, labels=labels, keys=known))
        return made

    def words(self, policy: Policy, steps: int) -> str:
        return f"add {steps} node{'s' * (steps > 1)}{self.which}{self.described}"


def _quota(policy: Policy, key: QuotaKey) -> Quota:
    groups = policy.queues[key.queue].groups
    return next(filter(None, (group.quotas.get(key.flavor_resource) for group in groups)))


def _set_quota(policy: Policy, key: QuotaKey, quota: Quota) -> None:
    queue, own = policy.queues[key.queue], key.flavor_resource
    groups = tuple(
        dataclasses.replace(g, quotas={**g.quotas, own: quota}) if own in g.quotas else g
        for g in queue.groups
    )
    policy.queues[key.queue] = dataclasses.replace(queue, groups=groups)
