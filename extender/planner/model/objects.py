"""Nodes and pods as the planner is told of them."""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from extender.planner.model.records import Admission, Claim
from profiles import resources, selectors
from profiles.resources import Requests
from profiles.selectors import Selector, Taint, Toleration
from profiles.workloads.gangs import Gang
from profiles.workloads.submission import OwnerRef

ANY_ADDRESS = "0.0.0.0"
NOWHERE = "-"
"""No node has this name."""


class Node(NamedTuple):
    name: str
    labels: Mapping[str, str]
    keys: Mapping[str, str]
    """The labels and the derived keys."""
    taints: tuple[Taint, ...]
    """Those that keep pods off. A cordon and not being ready count as their usual taints."""
    allocatable: Mapping[str, int]


class Term(NamedTuple):
    labels: Selector
    fields: Selector

    def selects(self, node: Node) -> bool:
        return (
            bool(self.labels or self.fields)
            and selectors.matches(self.labels, node.labels)
            and selectors.matches(self.fields, {"metadata.name": node.name})
        )


class NodeNeeds(NamedTuple):
    selector: Selector = ()
    affinity: tuple[Term, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()

    def selects(self, node: Node) -> bool:
        return selectors.matches(self.selector, node.labels) and (
            self.affinity is None or any(term.selects(node) for term in self.affinity)
        )

    def barred_by(self, node: Node) -> Taint | None:
        for taint in node.taints:
            if not any(toleration.tolerates(taint) for toleration in self.tolerations):
                return taint
        return None


class HostPort(NamedTuple):
    address: str
    protocol: str
    number: int

    def clashes(self, other: "HostPort") -> bool:
        return self[1:] == other[1:] and (
            self.address == other.address or ANY_ADDRESS in (self.address, other.address)
        )


class Shape(NamedTuple):
    """Pods of one shape are interchangeable to the planner."""

    requests: Requests
    ports: tuple[HostPort, ...] = ()
    needs: NodeNeeds = NodeNeeds()

    @property
    def accelerators(self) -> int:
        return resources.accelerators(self.requests)


class Scope(Enum):
    UNMANAGED = auto()
    """It only takes room."""
    PASSTHROUGH = auto()
    """In Berth's scope, with nothing to wait for here: no rule or gang applies, or another
    system queues it."""
    MANAGED = auto()
    """It is bound only with an admission. One found running without is charged all the same."""


class Pod(NamedTuple):
    uid: str
    namespace: str
    name: str
    shape: Shape
    created: float = 0
    priority: int = 0
    preempts: bool = True
    """False where its submitter chose a PriorityClass with `preemptionPolicy: Never`."""
    node_name: str | None = None
    ending: bool = False
    """Deleted, and within its grace period."""
    succeeded: bool = False

    # Times are in seconds, and points in time are since 1970.
    grace: int = 0
    bound_at: float | None = None
    gone_by: float | None = None
    """When the grace period of a deleted pod ends."""
    active_deadline: int | None = None
    max_runtime: float | None = None

    scope: Scope = Scope.UNMANAGED
    queue: str | None = None
    profile: str = ""
    workload_type: str = "workspace"
    gang: Gang | None = None
    obstacle: str | None = None
    """What keeps it from being planned at all."""
    record: Admission | None = None
    """The admission written on it."""
    claim: Claim | None = None
    """The claim written on it."""
    parent: OwnerRef | None = None
    """The controller that would replace it."""
    suspendable: OwnerRef | None = None
    submitter: Shape | None = None
    """Of the pod that comes once its gang runs."""
    takes_pin: bool = False
    """It is still gated, and its Job would replace it at no cost."""
    pin: str | None = None
    """Until it is bound, the node that Berth has pinned it to. Its shape leaves that out."""

    # What only kube-scheduler can judge.
    unforeseeable: bool = False
    """It has volume claims, device claims, pod affinity or hard spreading."""
    labels: Mapping[str, str] = {}
    follows: Selector | None = None
    """Its required pod affinity, as a selector of the pods that satisfy every term."""
    refusal: str | None = None
    """kube-scheduler's message, if its own plugins left no node on the last attempt."""

    @property
    def time_needed(self) -> float:
        """From its binding until it is sure to be gone."""
        return min(self.max_runtime or math.inf, self.active_deadline or math.inf) + self.grace


class DisruptionBudget(NamedTuple):
    """A PodDisruptionBudget."""

    uid: str
    namespace: str
    selector: Selector
    allowed: int
