"""The nodes, and the room that is left on each."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from extender.planner.admission import Domain
from extender.planner.facts import HostPort, Node, NodeNeeds, Shape
from profiles import keys, selectors
from profiles.policy import Flavor
from profiles.selectors import Toleration

_MAX_POOLS = 512
"""Pods that are each pinned to a node would otherwise leave a pool each."""


@dataclass(slots=True)
class Space:
    free: dict[str, int] = field(default_factory=dict)
    """Negative where a node holds more than it has."""
    ports: list[HostPort] = field(default_factory=list)

    def copy(self) -> "Space":
        return Space(self.free.copy(), self.ports.copy())

    def capacity(self, shape: Shape) -> int:
        """How many pods of the shape fit."""
        free, count = self.free, 1 << 30
        for name, amount in shape.requests:
            fits = free.get(name, 0) // amount
            if fits < count:
                if fits <= 0:
                    return 0
                count = fits
        if shape.ports:
            return 0 if any(a.clashes(b) for a in shape.ports for b in self.ports) else 1
        return count

    def take(self, shape: Shape) -> None:
        for name, amount in shape.requests:
            self.free[name] = self.free.get(name, 0) - amount
        self.ports += shape.ports

    def give_back(self, shape: Shape) -> None:
        for name, amount in shape.requests:
            self.free[name] = self.free.get(name, 0) + amount
        for port in shape.ports:
            self.ports.remove(port)


class Room:
    """A node and what is on it: bound pods, and the slots of pods about to be."""

    __slots__ = ("idle", "name", "node", "occupants", "space")

    def __init__(self, name: str) -> None:
        self.name = name
        self.node: Node | None = None
        """None while pods are bound to a node that is not, or not yet, known."""
        self.space = Space()
        self.idle = Space()
        self.occupants: dict[str, Shape] = {}

    def describe(self, node: Node | None) -> None:
        self.node = node
        self.idle = Space(dict(node.allocatable) if node else {})
        self.space = self.idle.copy()
        for shape in self.occupants.values():
            self.space.take(shape)

    def fits(self, shape: Shape, without: Iterable[str] = ()) -> bool:
        """Whether the shape would fit once the pods with these UIDs had left."""
        space = self.space
        if leaving := [self.occupants[uid] for uid in without if uid in self.occupants]:
            space = space.copy()
            for other in leaving:
                space.give_back(other)
        return space.capacity(shape) > 0

    def domain(self, domain_keys: tuple[str, ...]) -> Domain | None:
        """None if a key is missing or empty here, which puts the node in no domain."""
        known = self.node.keys if self.node else {}
        pairs = tuple(
            (k, self.name if k == keys.NODE_ID else known.get(k, "")) for k in domain_keys
        )
        return pairs if all(value for _, value in pairs) else None


class Pool:
    """The nodes that some pods may use, whatever room they have."""

    def __init__(self, rooms: list[Room], excluded: Mapping[str, int]) -> None:
        self.rooms = rooms
        self.members = frozenset(rooms)
        self.excluded = excluded
        """Why the flavor's other nodes are out, with their counts."""
        self.cursor = 0
        """Where the last lone pod found room."""
        self._domains: dict[tuple[str, ...], dict[Domain, list[Room]]] = {}

    def domains(self, domain_keys: tuple[str, ...]) -> dict[Domain, list[Room]]:
        if domain_keys not in self._domains:
            found: dict[Domain, list[Room]] = {}
            for room in self.rooms:
                if (domain := room.domain(domain_keys)) is not None:
                    found.setdefault(domain, []).append(room)
            self._domains[domain_keys] = found
        return self._domains[domain_keys]

    def within(self, domain: Domain) -> list[Room]:
        return self.domains(tuple(key for key, _ in domain)).get(domain, [])


class Fleet:
    def __init__(self) -> None:
        self.rooms: dict[str, Room] = {}
        self._pools: dict[tuple[NodeNeeds, tuple[Flavor, ...]], Pool] = {}

    def room(self, name: str) -> Room:
        if name not in self.rooms:
            self.rooms[name] = Room(name)
        return self.rooms[name]

    def describe(self, room: Room, node: Node | None) -> None:
        room.describe(node)
        self._pools.clear()
        self._forget_if_unused(room)

    def enter(self, room: Room, uid: str, shape: Shape) -> None:
        room.occupants[uid] = shape
        room.space.take(shape)

    def leave(self, room: Room, uid: str) -> None:
        room.space.give_back(room.occupants.pop(uid))
        self._forget_if_unused(room)

    def pool(self, needs: NodeNeeds, flavors: tuple[Flavor, ...]) -> Pool:
        """The nodes in all of the flavors that suit a pod once it has the flavors' metadata."""
        pool = self._pools.get((needs, flavors))
        if pool is None:
            if len(self._pools) >= _MAX_POOLS:
                del self._pools[next(iter(self._pools))]
            pool = self._pools[needs, flavors] = self._gather(needs, flavors)
        return pool

    def _gather(self, needs: NodeNeeds, flavors: tuple[Flavor, ...]) -> Pool:
        added = (Toleration.read(each) for flavor in flavors for each in flavor.tolerations)
        needs = needs._replace(tolerations=(*needs.tolerations, *added))
        rooms: list[Room] = []
        excluded: Counter[str] = Counter()
        for name in sorted(self.rooms):
            node = self.rooms[name].node
            if node is None or not all(in_flavor(node, flavor) for flavor in flavors):
                continue
            if not needs.selects(node):
                excluded["outside the pod's node selector or affinity"] += 1
            elif taint := needs.barred_by(node):
                excluded[f"with the untolerated taint {taint.key}"] += 1
            else:
                rooms.append(self.rooms[name])
        return Pool(rooms, excluded)

    def _forget_if_unused(self, room: Room) -> None:
        if room.node is None and not room.occupants:
            self.rooms.pop(room.name, None)


def in_flavor(node: Node, flavor: Flavor) -> bool:
    return selectors.matches(flavor.on_nodes, node.keys) and all(
        node.labels.get(key) == value for key, value in flavor.node_selector.items()
    )
