"""The nodes, and the room that is left on each."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from extender.planner.model.objects import HostPort, Node, NodeNeeds, Shape
from extender.planner.model.records import Domain
from profiles import keys, selectors
from profiles.policy import Flavor
from profiles.selectors import Toleration

_MAX_POOLS = 512
"""Pods that are each pinned to a node would otherwise leave a pool each."""
_MAX_TALLIES = 128
_MAX_DOMAINS = 5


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
        free = self.free
        for name, amount in shape.requests:
            free[name] = free.get(name, 0) - amount
        self.ports += shape.ports

    def least(self, other: "Space") -> "Space":
        """What is free in both."""
        free = {name: min(amount, other.free.get(name, 0)) for name, amount in self.free.items()}
        return Space(free, self.ports + other.ports)

    def give_back(self, shape: Shape) -> None:
        free = self.free
        for name, amount in shape.requests:
            free[name] = free.get(name, 0) + amount
        # A copy that is older than the pod has none of its ports.
        for port in shape.ports:
            if port in self.ports:
                self.ports.remove(port)


class Room:
    """A node and what is on it: bound pods, and the slots of pods about to be."""

    __slots__ = ("_domains", "idle", "name", "node", "occupants", "space")

    def __init__(self, name: str) -> None:
        self.name = name
        self.node: Node | None = None
        """None while pods are bound to a node that is not, or not yet, known."""
        self.space = Space()
        self.idle = Space()
        self.occupants: dict[str, Shape] = {}
        self._domains: dict[tuple[str, ...], Domain | None] = {}

    def describe(self, node: Node | None) -> None:
        self.node = node
        self._domains.clear()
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

    def value(self, key: str) -> str:
        """Empty where the node has none."""
        if key == keys.NODE_ID:
            return self.name
        return self.node.keys.get(key, "") if self.node else ""

    def domain(self, domain_keys: tuple[str, ...]) -> Domain | None:
        """None if a key is missing or empty here, which puts the node in no domain."""
        if domain_keys in self._domains:
            return self._domains[domain_keys]
        pairs = tuple((key, self.value(key)) for key in domain_keys)
        domain = pairs if all(value for _, value in pairs) else None
        # The keys are the submitters' text, so there is no end to them.
        if len(self._domains) < _MAX_DOMAINS:
            self._domains[domain_keys] = domain
        return domain


class Pool:
    """The nodes that some pods may use, whatever room they have."""

    def __init__(self, rooms: list[Room], excluded: Mapping[str, int]) -> None:
        self.rooms = rooms
        self.members = frozenset(rooms)
        self.excluded = excluded
        """Why the flavor's other nodes are out, with their counts."""
        self._domains: dict[tuple[str, ...], dict[Domain, list[Room]]] = {}
        self._homes: dict[tuple[str, ...], dict[Room, Domain]] = {}

    def domains(self, domain_keys: tuple[str, ...]) -> dict[Domain, list[Room]]:
        if domain_keys not in self._domains:
            found: dict[Domain, list[Room]] = {}
            for room in self.rooms:
                if (domain := room.domain(domain_keys)) is not None:
                    found.setdefault(domain, []).append(room)
            self._domains[domain_keys] = found
        return self._domains[domain_keys]

    def homes(self, domain_keys: tuple[str, ...]) -> dict[Room, Domain]:
        if domain_keys not in self._homes:
            domains = self.domains(domain_keys).items()
            self._homes[domain_keys] = {room: home for home, rooms in domains for room in rooms}
        return self._homes[domain_keys]

    def within(self, domain: Domain) -> list[Room]:
        return self.domains(tuple(key for key, _ in domain)).get(domain, [])


class Tally:
    """How many pods of one shape fit on each node of a pool, and in each domain.

    It is kept from one search to the next, so that each pays only for the nodes that changed.
    """

    def __init__(self, shape: Shape, homes: Mapping[Room, Domain]) -> None:
        self._shape, self._homes = shape, homes
        self.rooms: dict[Domain, dict[Room, int]] = {}
        """Only those with room."""
        self.totals: dict[Domain, int] = {}
        self.seen = 0
        """How far its keeper's list of changes has been counted."""

    def copy(self) -> "Tally":
        twin = Tally(self._shape, self._homes)
        twin.rooms = {domain: rooms.copy() for domain, rooms in self.rooms.items()}
        twin.totals = self.totals.copy()
        return twin

    def count(self, changed: Iterable[Room], space_of: Callable[[Room], Space]) -> None:
        for room in changed:
            if (domain := self._homes.get(room)) is None:
                continue
            rooms, count = self.rooms.setdefault(domain, {}), space_of(room).capacity(self._shape)
            self.totals[domain] = self.totals.get(domain, 0) + count - rooms.get(room, 0)
            if count:
                rooms[room] = count
            else:
                rooms.pop(room, None)


class Fleet:
    def __init__(self) -> None:
        self.rooms: dict[str, Room] = {}
        self._pools: dict[tuple[NodeNeeds, tuple[Flavor, ...]], Pool] = {}
        self._tallies: dict[tuple[Pool, Shape, tuple[str, ...], bool], Tally] = {}
        self._changed: list[Room] = []
        """The latest of the `changes`."""
        self.changes = 0

    def room(self, name: str) -> Room:
        if name not in self.rooms:
            self.rooms[name] = Room(name)
        return self.rooms[name]

    def describe(self, room: Room, node: Node | None) -> None:
        room.describe(node)
        self._pools.clear()
        self._tallies.clear()
        self._note_change(room)
        self._forget_if_unused(room)

    def enter(self, room: Room, uid: str, shape: Shape) -> None:
        room.occupants[uid] = shape
        room.space.take(shape)
        self._note_change(room)

    def leave(self, room: Room, uid: str) -> None:
        room.space.give_back(room.occupants.pop(uid))
        self._note_change(room)
        self._forget_if_unused(room)

    def changed_since(self, changes: int) -> set[Room] | None:
        """None if that is too long ago to tell."""
        behind = self.changes - changes
        kept = len(self._changed)
        return set(self._changed[kept - behind :]) if behind <= kept else None

    def tally(self, pool: Pool, shape: Shape, domain_keys: tuple[str, ...], *, idle: bool) -> Tally:
        key = pool, shape, domain_keys, idle
        tally = self._tallies.pop(key, None)
        behind = 0 if idle or tally is None else self.changes - tally.seen
        if tally is None or behind > min(len(self._changed), len(pool.rooms)):
            tally = Tally(shape, pool.homes(domain_keys))
            tally.count(pool.rooms, attrgetter("idle" if idle else "space"))
        elif behind:
            tally.count(dict.fromkeys(self._changed[-behind:]), attrgetter("space"))
        tally.seen = self.changes
        if len(self._tallies) >= _MAX_TALLIES:
            del self._tallies[next(iter(self._tallies))]
        self._tallies[key] = tally
        return tally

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

    def _note_change(self, room: Room) -> None:
        self.changes += 1
        self._changed.append(room)
        if len(self._changed) > 2 * len(self.rooms):
            del self._changed[: len(self.rooms) + 1]

    def _forget_if_unused(self, room: Room) -> None:
        if room.node is None and not room.occupants:
            self.rooms.pop(room.name, None)


def in_flavor(node: Node, flavor: Flavor) -> bool:
    return selectors.matches(flavor.on_nodes, node.keys) and all(
        node.labels.get(key) == value for key, value in flavor.node_selector.items()
    )
