"""What a scheduling cycle can decide for one queue entry. `cycle.apply` carries it out."""

import math
from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

from extender.planner.cache.workload import Plan, Reservation
from extender.planner.fit.minimal_set import Targets
from extender.planner.model.actions import Cause
from extender.planner.model.reasons import Reason
from extender.planner.preemption.targets import TargetSearch


class Admit(NamedTuple):
    """The entry fits now."""

    plan: Plan


class Preempt(NamedTuple):
    """The entry fits once these victims, and pods that are leaving anyway, have gone."""

    targets: Targets
    search: TargetSearch


class ScaleUp(NamedTuple):
    """The entry has quota, and fits once an autoscaler has added nodes."""

    plan: Plan


class Wait(NamedTuple):
    """The entry stays in the queue until something changes, or until `retry_at`."""

    reason: Reason | None
    """None if it is only deferred until work that borrows from nearer has been tried."""
    retry_at: float = math.inf
    rest: float = 0
    """Seconds before it may make another costly search."""
    keeps_reservation: bool = True
    limit: Hashable = None
    """The key of a limit that it is over. Nothing else that changes is of use to it."""


class Reserve(NamedTuple):
    """The entry waits, and capacity is kept for it so that later work cannot starve it."""

    reservation: Reservation
    wait: Wait


class GiveUp(NamedTuple):
    """The entry's reservation or claims have come to nothing. It is planned again without them."""

    reservation: Reservation | None = None
    claims: bool = False


class Replace(NamedTuple):
    """The entry's pods are tied to nodes that they cannot have, so their owner makes new ones."""

    cause: Cause


Decision: TypeAlias = Admit | Preempt | ScaleUp | Wait | Reserve | GiveUp | Replace
