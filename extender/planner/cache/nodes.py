"""The node cache: each node's free resources, and indexes of which nodes suit which pods."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from extender.planner.model.objects import HostPort, Node, NodeNeeds, Shape
from extender.planner.model.records import Domain
from profiles import keys, selectors
from profiles.policy import Flavor
from profiles.selectors import Toleration

_MAX_NODE_SETS = 512
"""Pods that are each pinned to a node would otherwise leave a set each."""
_MAX_INDEXES = 128
_MAX_DOMAINS = 5


@dataclass(slots=True)
class FreeResources:
    """What is left of one node's resources and host ports."""

    amounts: dict[str, int] = field(default_factory=dict)
    """Negative where a node holds more than it has."""
    ports: list[HostPort] = field(default_factory=list)

    def copy(self) -> "FreeResources":
        return FreeResources(self.amounts.copy(), self.ports.copy())

    def capacity(self, shape: Shape) -> int:
        """Returns how many pods of the shape fit."""
        amounts, count = self.amounts, 1 << 30
        for name, amount in shape.requests:
            fits = amounts.get(name, 0) // amount
            if fits < count:
                if fits <= 0:
                    return 0
                count = fits
        if shape.ports:
            return 0 if any(a.clashes(b) for a in shape.ports for b in self.ports) else 1
        return count

    def take(self, shape: Shape) -> None:
        amounts = self.amounts
        for name, amount in shape.requests:
            amounts[name] = amounts.get(name, 0) - amount
        self.ports += shape.ports

    def least(self, other: "FreeResources") -> "FreeResources":
        """Returns what is free in both."""
        amounts = {
            name: min(amount, other.amounts.get(name, 0)) for name, amount in self.amounts.items()
        }
        return FreeResources(amounts, self.ports + other.ports)

    def give_back(self, shape: Shape) -> None:
        amounts = self.amounts
        for name, amount in shape.requests:
            amounts[name] = amounts.get(name, 0) + amount
        # A copy that is older than the pod has none of its ports.
        for port in shape.ports:
            if port in self.ports:
                self.ports.remove(port)


class NodeInfo:
    """A node with the pods that are bound to it or assumed on it."""

    __slots__ = ("_domains", "free", "idle", "name", "pods", "spec")

    def __init__(self, name: str) -> None:
        self.name = name
        self.spec: Node | None = None
        """None while pods are bound to a node that is not, or not yet, known."""
        self.free = FreeResources()
        self.idle = FreeResources()
        self.pods: dict[str, Shape] = {}
        self._domains: dict[tuple[str, ...], Domain | None] = {}

    def describe(self, spec: Node | None) -> None:
        self.spec = spec
        self._domains.clear()
        self.idle = FreeResources(dict(spec.allocatable) if spec else {})
        self.free = self.idle.copy()
        for shape in self.pods.values():
            self.free.take(shape)

    def fits(self, shape: Shape, without: Iterable[str] = ()) -> bool:
        """Whether the shape would fit once the pods with these UIDs had left."""
        free = self.free
        if leaving := [self.pods[uid] for uid in without if uid in self.pods]:
            free = free.copy()
            for other in leaving:
                free.give_back(other)
        return free.capacity(shape) > 0

    def value(self, key: str) -> str:
        """Returns the node's value for a label or derived key, or an empty string."""
        if key == keys.NODE_ID:
            return self.name
        return self.spec.keys.get(key, "") if self.spec else ""

    def domain(self, domain_keys: tuple[str, ...]) -> Domain | None:
        """Returns the node's topology domain, or None if it lacks one of the keys."""
        if domain_keys in self._domains:
            return self._domains[domain_keys]
        pairs = tuple((key, self.value(key)) for key in domain_keys)
        domain = pairs if all(value for _, value in pairs) else None
        # The keys are the submitters' text, so there is no end to them.
        if len(self._domains) < _MAX_DOMAINS:
            self._domains[domain_keys] = domain
        return domain


class EligibleNodes:
    """The nodes that pass a pod's selectors and taints on some flavors, whatever their room."""

    def __init__(self, nodes: list[NodeInfo], excluded: Mapping[str, int]) -> None:
        self.nodes = nodes
        self.node_set = frozenset(nodes)
        self.excluded = excluded
        """Why the flavor's other nodes are out, with their counts."""
        self._domains: dict[tuple[str, ...], dict[Domain, list[NodeInfo]]] = {}
        self._homes: dict[tuple[str, ...], dict[NodeInfo, Domain]] = {}

    def domains(self, domain_keys: tuple[str, ...]) -> dict[Domain, list[NodeInfo]]:
        if domain_keys not in self._domains:
            found: dict[Domain, list[NodeInfo]] = {}
            for node in self.nodes:
                if (domain := node.domain(domain_keys)) is not None:
                    found.setdefault(domain, []).append(node)
            self._domains[domain_keys] = found
        return self._domains[domain_keys]

    def homes(self, domain_keys: tuple[str, ...]) -> dict[NodeInfo, Domain]:
        if domain_keys not in self._homes:
            domains = self.domains(domain_keys).items()
            self._homes[domain_keys] = {node: home for home, nodes in domains for node in nodes}
        return self._homes[domain_keys]

    def within(self, domain: Domain) -> list[NodeInfo]:
        return self.domains(tuple(key for key, _ in domain)).get(domain, [])


class CapacityIndex:
    """How many pods of one shape fit on each eligible node, and in each domain.

    It is kept from one search to the next, so that each pays only for the nodes that changed.
    """

    def __init__(self, shape: Shape, homes: Mapping[NodeInfo, Domain]) -> None:
        self._shape, self._homes = shape, homes
        self.nodes: dict[Domain, dict[NodeInfo, int]] = {}
        """Only those with room."""
        self.totals: dict[Domain, int] = {}
        self.seen = 0
        """How many entries of the log of changed nodes it has counted."""

    def copy(self) -> "CapacityIndex":
        twin = CapacityIndex(self._shape, self._homes)
        twin.nodes = {domain: nodes.copy() for domain, nodes in self.nodes.items()}
        twin.totals = self.totals.copy()
        return twin

    def count(
        self, changed: Iterable[NodeInfo], free_on: Callable[[NodeInfo], FreeResources]
    ) -> None:
        for node in changed:
            if (domain := self._homes.get(node)) is None:
                continue
            nodes, count = self.nodes.setdefault(domain, {}), free_on(node).capacity(self._shape)
            self.totals[domain] = self.totals.get(domain, 0) + count - nodes.get(node, 0)
            if count:
                nodes[node] = count
            else:
                nodes.pop(node, None)


class NodeCache:
    """All nodes, with a log of their changes and the indexes that recent searches used."""

    def __init__(self) -> None:
        self.by_name: dict[str, NodeInfo] = {}
        self._node_sets: dict[tuple[NodeNeeds, tuple[Flavor, ...]], EligibleNodes] = {}
        self._indexes: dict[tuple[EligibleNodes, Shape, tuple[str, ...], bool], CapacityIndex] = {}
        self._changed: list[NodeInfo] = []
        """The latest of the `changes`."""
        self.changes = 0

    def get_or_add(self, name: str) -> NodeInfo:
        if name not in self.by_name:
            self.by_name[name] = NodeInfo(name)
        return self.by_name[name]

    def describe(self, node: NodeInfo, spec: Node | None) -> None:
        node.describe(spec)
        self._node_sets.clear()
        self._indexes.clear()
        self._note_change(node)
        self._forget_if_unused(node)

    def enter(self, node: NodeInfo, uid: str, shape: Shape) -> None:
        node.pods[uid] = shape
        node.free.take(shape)
        self._note_change(node)

    def leave(self, node: NodeInfo, uid: str) -> None:
        node.free.give_back(node.pods.pop(uid))
        self._note_change(node)
        self._forget_if_unused(node)

    def changed_since(self, changes: int) -> set[NodeInfo] | None:
        """Returns the nodes changed since then, or None if that is too long ago to tell."""
        behind = self.changes - changes
        kept = len(self._changed)
        return set(self._changed[kept - behind :]) if behind <= kept else None

    def capacity_index(
        self, eligible: EligibleNodes, shape: Shape, domain_keys: tuple[str, ...], *, idle: bool
    ) -> CapacityIndex:
        key = eligible, shape, domain_keys, idle
        index = self._indexes.pop(key, None)
        behind = 0 if idle or index is None else self.changes - index.seen
        if index is None or behind > min(len(self._changed), len(eligible.nodes)):
            index = CapacityIndex(shape, eligible.homes(domain_keys))
            index.count(eligible.nodes, attrgetter("idle" if idle else "free"))
        elif behind:
            index.count(dict.fromkeys(self._changed[-behind:]), attrgetter("free"))
        index.seen = self.changes
        if len(self._indexes) >= _MAX_INDEXES:
            del self._indexes[next(iter(self._indexes))]
        self._indexes[key] = index
        return index

    def eligible(self, needs: NodeNeeds, flavors: tuple[Flavor, ...]) -> EligibleNodes:
        """Returns the nodes in all of the flavors that suit a pod with the flavors' metadata."""
        eligible = self._node_sets.get((needs, flavors))
        if eligible is None:
            if len(self._node_sets) >= _MAX_NODE_SETS:
                del self._node_sets[next(iter(self._node_sets))]
            eligible = self._node_sets[needs, flavors] = self._gather(needs, flavors)
        return eligible

    def _gather(self, needs: NodeNeeds, flavors: tuple[Flavor, ...]) -> EligibleNodes:
        added = (Toleration.read(each) for flavor in flavors for each in flavor.tolerations)
        needs = needs._replace(tolerations=(*needs.tolerations, *added))
        nodes: list[NodeInfo] = []
        excluded: Counter[str] = Counter()
        for name in sorted(self.by_name):
            spec = self.by_name[name].spec
            if spec is None or not all(in_flavor(spec, flavor) for flavor in flavors):
                continue
            if not needs.selects(spec):
                excluded["outside the pod's node selector or affinity"] += 1
            elif taint := needs.barred_by(spec):
                excluded[f"with the untolerated taint {taint.key}"] += 1
            else:
                nodes.append(self.by_name[name])
        return EligibleNodes(nodes, excluded)

    def _note_change(self, node: NodeInfo) -> None:
        self.changes += 1
        self._changed.append(node)
        if len(self._changed) > 2 * len(self.by_name):
            del self._changed[: len(self.by_name) + 1]

    def _forget_if_unused(self, node: NodeInfo) -> None:
        if node.spec is None and not node.pods:
            self.by_name.pop(node.name, None)


def in_flavor(spec: Node, flavor: Flavor) -> bool:
    return selectors.matches(flavor.on_nodes, spec.keys) and all(
        spec.labels.get(key) == value for key, value in flavor.node_selector.items()
    )
