"""A placement in the making, and the greedy choice of nodes for members of one shape."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from extender.planner.cache.gang_topology import GANG, Layout, Level
from extender.planner.cache.nodes import Room, Space
from extender.planner.fit import packing
from extender.planner.model.objects import Shape
from profiles import keys
from profiles.topology import Strategy


class Batch(NamedTuple):
    """Interchangeable members."""

    shape: Shape
    size: int
    rooms: Sequence[Room]
    inside: bool = True
    """Bound by the topology. For the others, its strategy over nodes is only a preference."""
    group: str = GANG


class Draft:
    def __init__(self, layout: Layout, space_of: Callable[[Room], Space]) -> None:
        self.layout, self._space_of = layout.copy(), space_of
        self._spaces: dict[Room, Space] = {}

    def capacity(self, room: Room, batch: Batch) -> int:
        count = (self._spaces.get(room) or self._space_of(room)).capacity(batch.shape)
        if count and batch.inside and self.layout.is_strict:
            return min(count, self.layout.limit(room, batch.group))
        return count

    def capacities(self, batch: Batch) -> dict[Room, int]:
        if self._spaces or self.layout.is_strict:
            return {room: count for room in batch.rooms if (count := self.capacity(room, batch))}
        space_of, shape = self._space_of, batch.shape
        return {room: count for room in batch.rooms if (count := space_of(room).capacity(shape))}

    def add(self, batch: Batch, rooms: Iterable[Room]) -> None:
        for room, count in Counter(rooms).items():
            if room not in self._spaces:
                self._spaces[room] = self._space_of(room).copy()
            for _ in range(count):
                self._spaces[room].take(batch.shape)
            if batch.inside:
                self.layout.add(room, batch.group, count)

    def remove(self, batch: Batch, rooms: Iterable[Room]) -> None:
        for room in rooms:
            self._spaces[room].give_back(batch.shape)
            if batch.inside:
                self.layout.add(room, batch.group, -1)

    def choose(self, batch: Batch, *, roomiest: bool = False) -> list[Room] | None:
        """A room for each member. `roomiest` leaves the most nodes open to later batches."""
        capacities = self.capacities(batch)
        *levels, over_nodes = self.layout.preferences(batch.group)
        if not batch.inside:
            levels = []
        elif apart := self.layout.apart(batch.group):
            capacities = self._apart(capacities, apart, batch.shape, roomiest)
            if roomiest:
                capacities = dict(list(capacities.items())[: batch.size])
        if sum(capacities.values()) < batch.size:
            return None
        levels.sort(key=lambda level: len({room.value(level.key) for room in capacities}))
        return self._share_out(capacities, batch.size, levels, over_nodes)

    def _apart(
        self, capacities: Mapping[Room, int], apart: Sequence[str], shape: Shape, roomiest: bool
    ) -> dict[Room, int]:
        """As many nodes as can be, no two of which agree on any of the keys."""
        sign = -1 if roomiest else 1
        rooms = sorted(
            capacities,
            key=lambda r: sign * (self._spaces.get(r) or self._space_of(r)).capacity(shape),
        )
        if labels := widest_first(rooms, [key for key in apart if key != keys.NODE_ID]):
            # Exact for two labels, and for any more that lie within those.
            first, second = (*labels, keys.NODE_ID)[:2]
            edges: dict[str, dict[str, Room]] = {}
            for room in rooms:
                edges.setdefault(room.value(first), {}).setdefault(room.value(second), room)
            matched = packing.match(dict.fromkeys(edges, 1), {k: list(v) for k, v in edges.items()})
            rooms = [edges[wide][narrow] for narrow, wide in matched.items()]
            for key in labels[2:]:
                rooms = list({room.value(key): room for room in rooms}.values())
        return dict.fromkeys(rooms, 1)

    def _share_out(
        self, capacities: Mapping[Room, int], size: int, levels: Sequence[Level], last: Level
    ) -> list[Room]:
        key, strategy, scope = levels[0] if levels else last
        share = packing.spread if strategy.spreads else packing.pack
        if not levels:
            chosen = share(capacities, size, lambda r: self.layout.members(key, r.name, scope))
            return [room for room, count in chosen.items() for _ in range(count)]
        domains: dict[str, dict[Room, int]] = {}
        for room, count in capacities.items():
            domains.setdefault(room.value(key), {})[room] = count
        totals = {value: sum(rooms.values()) for value, rooms in domains.items() if value}
        counts = share(totals, size, lambda value: self.layout.members(key, value, scope))
        # Nodes without the label take only what no domain has room for.
        if left := size - sum(counts.values()):
            counts[""] = left
        return [
            room
            for value, count in counts.items()
            for room in self._share_out(domains[value], count, levels[1:], last)
        ]


def widest_first(rooms: Sequence[Room], labels: Iterable[str]) -> list[str]:
    return sorted(labels, key=lambda key: len({room.value(key) for room in rooms}))


def bulk(batch: Batch) -> tuple[int, ...]:
    """Sorts large shapes first, as small ones fill gaps."""
    requests = dict(batch.shape.requests)
    sizes = (batch.shape.accelerators, requests.get("cpu", 0), requests.get("memory", 0))
    return (not batch.inside, *(-size for size in sizes))


def packed_labels(layout: Layout) -> list[str]:
    return [key for key, given in layout.topology.over_labels if given is Strategy.PACK]
