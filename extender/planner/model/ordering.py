"""The ordering policies: which waiting work goes first, and which running work is taken first.

Each order is a sort key, and the least goes first.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from extender.planner.model.objects import Pod


class Tier(IntEnum):
    """A class of waiting work that goes ahead of the next, whatever the priorities."""

    REPAIR = 0
    """What a running gang lacks. The gang takes up room and does no work until it has that."""
    NOMINATED = 1
    """Work for which a preemption or a scale-up is under way."""
    NEW = 2


class QueueOrder(NamedTuple):
    """A queue entry's place: by tier, then the highest priority, then the oldest."""

    tier: Tier
    minus_priority: int
    created: float
    arrival: int

    @property
    def priority(self) -> int:
        return -self.minus_priority


def queue_order(tier: Tier, pods: Iterable[Pod], age: tuple[float, int]) -> QueueOrder:
    return QueueOrder(tier, -max(pod.priority for pod in pods), *age)


class Rank(NamedTuple):
    """A queue's or a cohort's place among the other members of its cohort."""

    is_weightless: bool
    share: float
    """Its weighted share, with its weight changed by past use."""
    past: float
    """Its past use over its weight, which decides between those that borrow nothing now."""


def borrower_order(order: QueueOrder, ranks: Sequence[Rank]) -> tuple[Any, ...]:
    """Sorts entries that must borrow, without fair sharing: by priority, and then by share.

    `ranks` are those of the cohorts from the root down, and last of the entry's queue.
    """
    return order.tier, order.minus_priority, ranks, order


def fair_order(order: QueueOrder, ranks: tuple[Rank, ...], user_use: float) -> tuple[Any, ...]:
    """Sorts entries under fair sharing: by rank at each level, priority, user's use and age.

    Work within its queue's own quota has no ranks.
    """
    return order.tier, ranks, order.minus_priority, user_use, order.created, order.arrival


class VictimOrder(NamedTuple):
    """A running workload's place among victims: the lowest priority, then the latest to start.

    A pod that owns others, such as a driver, comes after all else of its priority, as its going
    takes those with it.
    """

    priority: int
    owns_pods: bool
    minus_start: float
    minus_arrival: int
    queue: str
    """It never breaks a tie, as arrivals are unique."""


def victim_order(
    pods: Iterable[Pod], owned: Sequence[Pod], started: tuple[float, int], queue: str
) -> VictimOrder:
    """Places a workload by its running pods, the pods that they own, and its first pod's start."""
    priority = max(pod.priority for pod in (*pods, *owned))
    return VictimOrder(priority, bool(owned), -started[0], -started[1], queue)
