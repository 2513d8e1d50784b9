"""The cluster's objects as the planner knows them: parsed, immutable and in scheduler units."""

import math
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from extender.planner.model.reasons import Code, Reason
from extender.planner.model.records import Admission, Claim, EvictionRecord
from profiles import resources, selectors
from profiles.limits import NODE_NAMES
from profiles.policy import Flavor
from profiles.resources import Requests
from profiles.selectors import Selector, Taint, Toleration
from profiles.workloads.gangs import Gang
from profiles.workloads.submission import OwnerRef

ANY_ADDRESS = "0.0.0.0"
NOWHERE = "-"
"""No node has this name."""


class Node(NamedTuple):
    """A node's labels, taints and capacity."""

    name: str
    labels: Mapping[str, str]
    keys: Mapping[str, str]
    """The labels and the derived keys."""
    taints: tuple[Taint, ...]
    """Those that keep pods off. A cordon and not being ready count as their usual taints."""
    allocatable: Mapping[str, int]
    """With the counts of its DRA devices."""

    def is_in(self, flavor: Flavor) -> bool:
        return selectors.matches(flavor.on_nodes, self.keys) and all(
            self.labels.get(key) == value for key, value in flavor.node_selector.items()
        )


class Term(NamedTuple):
    """One term of a pod's required node affinity."""

    labels: Selector
    fields: Selector

    def selects(self, node: Node) -> bool:
        return (
            bool(self.labels or self.fields)
            and selectors.matches(self.labels, node.labels)
            and selectors.matches(self.fields, {"metadata.name": node.name})
        )


class _NodeRules(NamedTuple):
    """The fields of `NodeNeeds`."""

    selector: Selector = ()
    affinity: tuple[Term, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[tuple[Term, ...], ...] = ()
    """For each volume that only some nodes can use, the terms of which one must hold."""
    refused_by: frozenset[str] = frozenset()
    """The nodes whose kubelets have lately refused a pod of the same owner."""
    devices: tuple[tuple[Term, ...], ...] = ()
    """The same as `volumes`, for each claim that it shares with a pod that has the devices."""


class NodeNeeds(_NodeRules):
    """The rules by which a pod accepts or rejects a node, whatever room the node has."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """It is kept, as shapes are keys everywhere and the rules may have thousands of values."""
        return tuple.__hash__(self)

    @property
    def names_nodes(self) -> bool:
        """Whether it allows only a few nodes, by their names."""

        def has_names(selector: Selector) -> bool:
            return any(
                r.key in NODE_NAMES and r.operator == "In" and len(r.values) <= 16 for r in selector
            )

        terms = self.affinity or ()
        return has_names(self.selector) or (
            bool(terms) and all(has_names(t.labels + t.fields) for t in terms)
        )

    def objection_to(self, node: Node) -> str | None:
        """Returns why the pod cannot use the node, in words that can follow a count of nodes."""
        if not self.selects(node):
            return "outside the pod's node selector or affinity"
        if taint := self.barred_by(node):
            return f"with the untolerated taint {taint.key}"
        if not all(any(term.selects(node) for term in terms) for terms in self.volumes):
            return "where its volumes cannot be used"
        if not all(any(term.selects(node) for term in terms) for terms in self.devices):
            return "away from the devices of its shared claim"
        return "whose kubelet refused its predecessor" if node.name in self.refused_by else None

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
    """A port that a pod opens on its node."""

    address: str
    protocol: str
    number: int

    def clashes(self, other: "HostPort") -> bool:
        return self[1:] == other[1:] and (
            self.address == other.address or ANY_ADDRESS in (self.address, other.address)
        )


class Shape(NamedTuple):
    """What a pod needs of a node and of quota. Pods of one shape are interchangeable."""

    requests: Requests
    """What must fit on its node."""
    ports: tuple[HostPort, ...] = ()
    needs: NodeNeeds = NodeNeeds()
    charged_as: Requests | None = None
    """What quota counts, where that differs from the requests."""

    @property
    def charged(self) -> Requests:
        return self.requests if self.charged_as is None else self.charged_as

    @property
    def accelerators(self) -> int:
        return resources.accelerators(self.requests)


class PodTerm(NamedTuple):
    """One term of required pod affinity or anti-affinity: which pods, and by which node label."""

    key: str
    selector: Selector
    namespaces: frozenset[str] | None
    """None for all."""

    def selects(self, pod: "Pod") -> bool:
        is_near = self.namespaces is None or pod.namespace in self.namespaces
        return is_near and selectors.matches(self.selector, pod.labels)


class Spread(NamedTuple):
    """One topology spread constraint that must be met."""

    term: PodTerm
    max_skew: int
    min_domains: int
    honors_affinity: bool
    honors_taints: bool


class PodRules(NamedTuple):
    """A pod's rules about where other pods are."""

    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()


class Scope(Enum):
    """How much say Berth has over a pod."""

    UNMANAGED = auto()
    """The pod only takes room."""
    PASSTHROUGH = auto()
    """In Berth's scope, with nothing to wait for here: no rule or gang applies, or another
    system queues it."""
    MANAGED = auto()
    """The pod is bound only with an admission. One found running is charged all the same."""


class Later(NamedTuple):
    """The declared minimum of the pods of one role that a gang makes once it runs."""

    role: str
    size: int
    shape: Shape


class Pod(NamedTuple):
    """A pod's spec and status, with the queue and gang that the configuration gives it."""

    uid: str
    namespace: str
    name: str
    shape: Shape
    created: float = 0
    priority: int = 0
    """Its priority in Berth's queue and among victims."""
    spec_priority: int = 0
    """Its `spec.priority`, which kube-scheduler goes by and which never changes."""
    preempts: bool = True
    """False where its submitter chose a PriorityClass with `preemptionPolicy: Never`."""
    node_name: str | None = None
    ending: bool = False
    """Deleted, and within its grace period."""
    succeeded: bool = False

    # Times are in seconds, and points in time are since 1970.
    grace: int = 0
    """Its termination grace period, or once it is deleted the one that it was deleted with."""
    bound_at: float | None = None
    gone_by: float | None = None
    """When the grace period of a deleted pod ends."""
    active_deadline: int | None = None
    max_runtime: float | None = None

    scope: Scope = Scope.UNMANAGED
    queue: str | None = None
    user: str = ""
    profile: str = ""
    workload_type: str = "workspace"
    gang: Gang | None = None
    obstacle: Reason | None = None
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
    later: tuple[Later, ...] = ()
    takes_pin: bool = False
    """It is still gated, and its Job would replace it at no cost."""
    pin: str | None = None
    """Until it is bound, the node that Berth has pinned it to. Its shape leaves that out."""

    starting: bool = False
    """It is bound, and neither its containers nor an init container have started."""
    start_error: str | None = None
    """What its kubelet says keeps its containers from starting."""
    eviction: EvictionRecord | None = None
    """The record written on it by an eviction that had begun."""

    # What kube-scheduler has the last word on.
    rules: PodRules | None = None
    unforeseeable: bool = False
    """It has volume claims, device claims, pod affinity or hard spreading."""
    labels: Mapping[str, str] = {}
    follows: Selector | None = None
    """Its required pod affinity, as a selector of the pods that satisfy every term."""
    refusal: str | None = None
    """kube-scheduler's message, if its own plugins left no node on the last attempt."""

    @property
    def is_paused(self) -> bool:
        return self.obstacle is not None and self.obstacle.code is Code.PAUSED

    @property
    def time_limit(self) -> float:
        """From its binding until it is told to stop."""
        return min(self.max_runtime or math.inf, self.active_deadline or math.inf)

    @property
    def time_needed(self) -> float:
        """From its binding until it is sure to be gone."""
        return self.time_limit + self.grace

    @property
    def charged_queue(self) -> str | None:
        """The queue that admitted a bound pod, or else the one that it is routed to."""
        return self.record.queue if self.node_name and self.record else self.queue


class WorkloadKey(NamedTuple):
    """The identity of a gang or of a lone pod."""

    namespace: str
    name: str
    identity: str
    """A UID that tells a lone pod, or the gang of an owner, from others of the same name."""

    @classmethod
    def of(cls, pod: Pod) -> "WorkloadKey | None":
        if pod.scope is not Scope.MANAGED:
            return None
        if pod.gang:
            return cls(pod.namespace, pod.gang.name, pod.gang.owner)
        return cls(pod.namespace, pod.name, pod.uid)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def by_workload(pods: Iterable[Pod]) -> list[list[Pod]]:
    """Returns the pods of each workload, in order of name."""
    groups: dict[WorkloadKey | str, list[Pod]] = {}
    for pod in sorted(pods, key=lambda pod: pod.name):
        groups.setdefault(WorkloadKey.of(pod) or pod.uid, []).append(pod)
    return list(groups.values())


class DisruptionBudget(NamedTuple):
    """A PodDisruptionBudget."""

    uid: str
    namespace: str
    selector: Selector
    allowed: int
    name: str = ""


class ResourceQuota(NamedTuple):
    """A namespace's ResourceQuota, which counts pods from their creation, gated or not."""

    namespace: str
    name: str
    free: Mapping[str, int]
    """By the resource of a pod's requests, how much more it allows."""
