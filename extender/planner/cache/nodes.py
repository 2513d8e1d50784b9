"""The node cache: each node's free resources, and indexes of which nodes suit which pods."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from extender.planner.model.objects import HostPort, Node, NodeNeeds, Shape
from extender.planner.model.records import Domain
from extender.planner.slicing import Effort, Sliced
from profiles import keys
from profiles.policy import Flavor
from profiles.selectors import Toleration

_MAX_NODE_SETS = 512
"""Pods that are each pinned to a node would otherwise leave a set each."""
_MAX_INDEXES = 128
_MAX_DOMAINS = 5
_MAX_GROUPINGS = 16
_NAME, _FREE, _IDLE = attrgetter("name"), attrgetter("free"), attrgetter("idle")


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
    """The nodes that pass a pod's selectors and taints on some flavors, whatever their room.

    It is kept up to date node by node, so that a change to one node costs only that node.
    """

    def __init__(self, needs: NodeNeeds, flavors: tuple[Flavor, ...]) -> None:
        added = (Toleration.read(each) for flavor in flavors for each in flavor.tolerations)
        self._needs, self._flavors = (
            needs._replace(tolerations=(*needs.tolerations, *added)),
            flavors,
        )
        self.nodes: list[NodeInfo] = []
        """In the order of their names."""
        self.node_set: set[NodeInfo] = set()
        self.excluded: Counter[str] = Counter()
        """Why the flavors' other nodes are out, with their counts."""
        self.unjudged: list[NodeInfo] = []
        self.seen = 0
        """How many entries of the log of described nodes it has taken in."""
        self._objections: dict[NodeInfo, str] = {}
        self._domains: dict[tuple[str, ...], dict[Domain, list[NodeInfo]]] = {}
        self._homes: dict[tuple[str, ...], dict[NodeInfo, Domain]] = {}

    def judge(self, node: NodeInfo) -> None:
        """Takes in a node that is new, changed or gone."""
        if node in self.node_set:
            self.node_set.remove(node)
            _remove(self.nodes, node)
            for domain_keys, homes in self._homes.items():
                if (home := homes.pop(node, None)) is not None:
                    _remove(self._domains[domain_keys][home], node)
                    if not self._domains[domain_keys][home]:
                        del self._domains[domain_keys][home]
        elif why := self._objections.pop(node, None):
            self.excluded -= Counter([why])
        if node.spec is None or not all(node.spec.is_in(flavor) for flavor in self._flavors):
            return
        if why := self._needs.objection_to(node.spec):
            self._objections[node] = why
            self.excluded[why] += 1
            return
        self.node_set.add(node)
        bisect.insort(self.nodes, node, key=_NAME)
        for domain_keys, homes in self._homes.items():
            if (home := node.domain(domain_keys)) is not None:
                homes[node] = home
                bisect.insort(self._domains[domain_keys].setdefault(home, []), node, key=_NAME)

    def domains(self, domain_keys: tuple[str, ...]) -> dict[Domain, list[NodeInfo]]:
        self.homes(domain_keys)
        return self._domains[domain_keys]

    def homes(self, domain_keys: tuple[str, ...]) -> dict[NodeInfo, Domain]:
        if domain_keys not in self._homes:
            # The keys are the submitters' text, so there is no end to them.
            if len(self._homes) >= _MAX_GROUPINGS:
                del self._homes[oldest := next(iter(self._homes))], self._domains[oldest]
            homes = self._homes[domain_keys] = {}
            domains = self._domains[domain_keys] = {}
            for node in self.nodes:
                if (home := node.domain(domain_keys)) is not None:
                    homes[node] = home
                    domains.setdefault(home, []).append(node)
        return self._homes[domain_keys]

    def within(self, domain: Domain) -> list[NodeInfo]:
        return self.domains(tuple(key for key, _ in domain)).get(domain, [])


class CapacityIndex:
    """How many pods of one shape fit on each eligible node, and in each domain.

    It is kept from one search to the next, so that each pays only for the nodes that changed.
    """

    def __init__(self, shape: Shape, homes: Mapping[NodeInfo, Domain]) -> None:
        self._shape, self.homes = shape, homes
        self.nodes: dict[Domain, dict[NodeInfo, int]] = {}
        """Only those with room."""
        self.totals: dict[Domain, int] = {}
        self.seen = self.described = 0
        """How many entries it has counted of the logs of changed and of described nodes."""

    def copy(self) -> "CapacityIndex":
        twin = CapacityIndex(self._shape, self.homes)
        twin.nodes = {domain: nodes.copy() for domain, nodes in self.nodes.items()}
        twin.totals = self.totals.copy()
        return twin

    def forget(self, moved: set[NodeInfo]) -> None:
        """Takes out nodes that may have left their domain, so that they can be counted again."""
        for domain, nodes in self.nodes.items():
            for node in nodes.keys() & moved:
                self.totals[domain] -= nodes.pop(node)

    def count(
        self, changed: Iterable[NodeInfo], free_on: Callable[[NodeInfo], FreeResources]
    ) -> None:
        for node in changed:
            if (domain := self.homes.get(node)) is None:
                continue
            nodes, count = self.nodes.setdefault(domain, {}), free_on(node).capacity(self._shape)
            self.totals[domain] = self.totals.get(domain, 0) + count - nodes.get(node, 0)
            if count:
                nodes[node] = count
            else:
                nodes.pop(node, None)


class _Log:
    """The nodes to which something has happened, in order. Only the latest are kept."""

    def __init__(self) -> None:
        self.length = 0
        self._latest: list[NodeInfo] = []

    def add(self, node: NodeInfo, keep: int) -> None:
        self.length += 1
        self._latest.append(node)
        if len(self._latest) > 2 * keep:
            del self._latest[: len(self._latest) - keep]

    def since(self, length: int) -> list[NodeInfo] | None:
        """Returns the nodes added since the log had this length, or None if that is long ago."""
        behind, kept = self.length - length, len(self._latest)
        return list(dict.fromkeys(self._latest[kept - behind :])) if behind <= kept else None


class NodeCache:
    """All nodes, with logs of their changes and the indexes that recent searches used."""

    def __init__(self) -> None:
        self.by_name: dict[str, NodeInfo] = {}
        self.capacity: Counter[str] = Counter()
        """What all nodes together can give."""
        self._node_sets: dict[tuple[NodeNeeds, tuple[Flavor, ...]], EligibleNodes] = {}
        self._indexes: dict[tuple[EligibleNodes, Shape, tuple[str, ...], bool], CapacityIndex] = {}
        self._changed, self._described = _Log(), _Log()

    @property
    def changes(self) -> int:
        return self._changed.length

    def get_or_add(self, name: str) -> NodeInfo:
        if name not in self.by_name:
            self.by_name[name] = NodeInfo(name)
        return self.by_name[name]

    def describe(self, node: NodeInfo, spec: Node | None) -> None:
        self.capacity.subtract(node.spec.allocatable if node.spec else {})
        self.capacity.update(spec.allocatable if spec else {})
        node.describe(spec)
        self._described.add(node, len(self.by_name))
        self._note_change(node)

    def enter(self, node: NodeInfo, uid: str, shape: Shape) -> None:
        node.pods[uid] = shape
        node.free.take(shape)
        self._note_change(node)

    def leave(self, node: NodeInfo, uid: str) -> None:
        node.free.give_back(node.pods.pop(uid))
        self._note_change(node)

    def forget_searches(self) -> None:
        """Drops the sets and indexes that searches keep, as after an error in one of them."""
        self._node_sets.clear()
        self._indexes.clear()

    def changed_since(self, changes: int) -> list[NodeInfo] | None:
        """Returns the nodes changed since then, or None if that is too long ago to tell."""
        return self._changed.since(changes)

    def capacity_index(
        self, eligible: EligibleNodes, shape: Shape, domain_keys: tuple[str, ...], *, idle: bool
    ) -> CapacityIndex:
        key, homes = (eligible, shape, domain_keys, idle), eligible.homes(domain_keys)
        index, changed = self._indexes.pop(key, None), None
        if (
            index
            and index.homes is homes
            and (moved := self._described.since(index.described)) is not None
        ):
            changed = moved if idle else self._changed.since(index.seen)
            if moved:
                index.forget(set(moved))
        if index is None or changed is None or len(changed) > len(eligible.nodes):
            index, changed = CapacityIndex(shape, homes), eligible.nodes
        index.count(changed, _IDLE if idle else _FREE)
        index.seen, index.described = self._changed.length, self._described.length
        if len(self._indexes) >= _MAX_INDEXES:
            del self._indexes[next(iter(self._indexes))]
        self._indexes[key] = index
        return index

    def eligible(self, needs: NodeNeeds, flavors: tuple[Flavor, ...]) -> EligibleNodes:
        """Returns the nodes in all of the flavors that suit a pod with the flavors' metadata."""
        eligible = self._node_set(needs, flavors)
        while eligible.unjudged:
            eligible.judge(eligible.unjudged.pop())
        return eligible

    def prepare(
        self, needs: NodeNeeds, flavors: tuple[Flavor, ...], effort: Effort
    ) -> Sliced[None]:
        """Does the work of `eligible` with pauses, as new needs are tried on every node."""
        eligible = self._node_set(needs, flavors)
        terms = needs.affinity or ()
        cost = 1 + (sum(len(t.labels) + len(t.fields) for t in terms) + len(needs.tolerations)) // 8
        while eligible.unjudged:
            for _ in range(min(len(eligible.unjudged), 8)):
                eligible.judge(eligible.unjudged.pop())
            yield from effort.pause(2 * cost)

    def _node_set(self, needs: NodeNeeds, flavors: tuple[Flavor, ...]) -> EligibleNodes:
        eligible = self._node_sets.get((needs, flavors))
        if eligible and eligible.seen == self._described.length:
            return eligible
        if eligible and (moved := self._described.since(eligible.seen)) is not None:
            eligible.unjudged += moved
        else:
            if len(self._node_sets) >= _MAX_NODE_SETS:
                del self._node_sets[next(iter(self._node_sets))]
            eligible = self._node_sets[needs, flavors] = EligibleNodes(needs, flavors)
            eligible.unjudged = sorted(self.by_name.values(), key=_NAME, reverse=True)
        eligible.seen = self._described.length
        return eligible

    def _note_change(self, node: NodeInfo) -> None:
        self._changed.add(node, len(self.by_name))
        if node.spec is None and not node.pods:
            self.by_name.pop(node.name, None)


def _remove(nodes: list[NodeInfo], node: NodeInfo) -> None:
    """Removes a node from a list in the order of names, where a namesake may have joined it."""
    del nodes[nodes.index(node, bisect.bisect_left(nodes, node.name, key=_NAME))]
