"""Puts a gang's members on nodes.

For members of one shape, a placement is found whenever one exists. Mixed shapes are bin packing:
they are placed greedily, and then by a search with a limit on its steps.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from extender.planner.facts import Shape
from extender.planner.fleet import Room, Space
from profiles.topology import Strategy

_SEARCH_STEPS = 20_000
"""For one workload, over all domains and flavors: some tens of milliseconds."""
_SEARCH_MEMBERS = 200
"""The search recurses once for each member."""


class Batch(NamedTuple):
    """Interchangeable members."""

    shape: Shape
    size: int
    rooms: Sequence[Room]
    inside: bool = True
    """Bound by the topology. For the others, a strict strategy is only a preference."""


Placement: TypeAlias = list[list[Room]]
"""For each batch, a room for each member."""


class Placer:
    def __init__(self, strategy: Strategy, siblings: Mapping[Room, int], *, idle: bool) -> None:
        """`siblings` counts the members that already have nodes. `idle` ignores all other pods.

        STRICT_PACK is not enforced here: the caller offers one node at a time.
        """
        self._strategy = strategy
        self._siblings = siblings
        self._idle = idle
        self._steps = _SEARCH_STEPS
        self._spaces: dict[Room, Space] = {}
        self._members: Counter[Room] = Counter()

    def capacity(self, batch: Batch) -> int:
        """How many like it would fit, with no other batch in the way."""
        self._reset()
        return sum(self._capacities(batch).values())

    def place(self, batches: Sequence[Batch]) -> Placement | None:
        if len(batches) > 1:
            if any(self.capacity(batch) < batch.size for batch in batches):
                return None
            if not self._strategy.spreads and (together := self._on_one_node(batches)):
                return together
        # Large shapes first, as small ones fill gaps; failing that, those with the fewest nodes.
        by_size = sorted(range(len(batches)), key=lambda index: _bulk(batches[index]))
        by_choice = sorted(by_size, key=lambda index: len(batches[index].rooms))
        for order in (by_size, by_choice) if by_choice != by_size else (by_size,):
            if placement := self._greedy(batches, order):
                return placement
        if len(batches) == 1 or sum(batch.size for batch in batches) > _SEARCH_MEMBERS:
            return None
        self._reset()
        placement = [[] for _ in batches]
        return placement if self._search(batches, by_choice, placement, 0) else None

    def _on_one_node(self, batches: Sequence[Batch]) -> Placement | None:
        self._reset()
        shared = set(batches[0].rooms).intersection(*(batch.rooms for batch in batches[1:]))
        capacities = self._capacities(min(batches, key=_bulk))
        for room in sorted(capacities, key=lambda r: (not self._members[r], capacities[r])):
            if room in shared and all(self._add_all(room, batch) for batch in batches):
                return [[room] * batch.size for batch in batches]
        return None

    def _add_all(self, room: Room, batch: Batch) -> bool:
        if self._capacity(room, batch) < batch.size:
            return False
        for _ in range(batch.size):
            self._add(room, batch.shape)
        return True

    def _greedy(self, batches: Sequence[Batch], order: list[int]) -> Placement | None:
        self._reset()
        placement: Placement = [[] for _ in batches]
        if self._strategy is Strategy.STRICT_SPREAD:
            matched = _match(
                {i: batches[i].size for i in order if batches[i].inside},
                {
                    i: sorted(found := self._capacities(batches[i]), key=found.__getitem__)
                    for i in order
                    if batches[i].inside
                },
            )
            if matched is None:
                return None
            for room, index in matched.items():
                placement[index].append(room)
                self._add(room, batches[index].shape)
        for index in order:
            batch = batches[index]
            if placement[index]:
                continue
            capacities = self._capacities(batch)
            if sum(capacities.values()) < batch.size:
                return None
            choose = self._spread if self._strategy.spreads else self._pack
            placement[index] = choose(capacities, batch.size)
            for room in placement[index]:
                self._add(room, batch.shape)
        return placement

    def _pack(self, capacities: dict[Room, int], size: int) -> list[Room]:
        """The gang's own nodes, then the roomiest, and for the last members the tightest."""
        chosen: list[Room] = []
        members = self._members
        rooms = sorted(capacities, key=lambda room: (room not in members, -capacities[room]))
        for index, room in enumerate(rooms):
            left = size - len(chosen)
            if capacities[room] >= left:
                if room not in members:
                    enough = (other for other in rooms[index:] if capacities[other] >= left)
                    room = min(enough, key=capacities.__getitem__)
                return chosen + [room] * left
            chosen += [room] * capacities[room]
        return chosen

    def _spread(self, capacities: dict[Room, int], size: int) -> list[Room]:
        """Each member goes where the fewest are, and of those to the tightest node."""
        rooms = list(capacities)
        heap = [(self._members[room], capacities[room], i) for i, room in enumerate(rooms)]
        heapq.heapify(heap)
        chosen = []
        for _ in range(size):
            members, capacity, index = heapq.heappop(heap)
            chosen.append(rooms[index])
            if capacity > 1:
                heapq.heappush(heap, (members + 1, capacity - 1, index))
        return chosen

    def _search(
        self, batches: Sequence[Batch], order: list[int], placement: Placement, first: int
    ) -> bool:
        """Members of a batch take rooms in rising order, so no arrangement is tried twice."""
        index = next((i for i in order if len(placement[i]) < batches[i].size), None)
        if index is None:
            return True
        batch, chosen = batches[index], placement[index]
        for position in range(first if chosen else 0, len(batch.rooms)):
            self._steps -= 1
            if self._steps < 0:
                return False
            room = batch.rooms[position]
            if not self._capacity(room, batch):
                continue
            self._add(room, batch.shape, counts=batch.inside)
            chosen.append(room)
            if self._search(batches, order, placement, position):
                return True
            chosen.pop()
            self._spaces[room].give_back(batch.shape)
            self._members[room] -= batch.inside
        return False

    def _reset(self) -> None:
        self._spaces = {}
        self._members = Counter(self._siblings)

    def _capacities(self, batch: Batch) -> dict[Room, int]:
        return {room: count for room in batch.rooms if (count := self._capacity(room, batch))}

    def _capacity(self, room: Room, batch: Batch) -> int:
        space = self._spaces.get(room) or (room.idle if self._idle else room.space)
        count = space.capacity(batch.shape)
        if count and batch.inside and self._strategy is Strategy.STRICT_SPREAD:
            return 0 if self._members[room] else 1
        return count

    def _add(self, room: Room, shape: Shape, *, counts: bool = True) -> None:
        if room not in self._spaces:
            self._spaces[room] = (room.idle if self._idle else room.space).copy()
        self._spaces[room].take(shape)
        self._members[room] += counts


def _bulk(batch: Batch) -> tuple[int, ...]:
    requests = dict(batch.shape.requests)
    sizes = (batch.shape.accelerators, requests.get("cpu", 0), requests.get("memory", 0))
    return (not batch.inside, *(-size for size in sizes))


def _match(sizes: Mapping[int, int], rooms: Mapping[int, list[Room]]) -> dict[Room, int] | None:
    """A node of its own for every member, by augmenting paths: exact, whatever the shapes."""
    owners: dict[Room, int] = {}
    # A room never loses its owner but to another, so each batch scans for free ones only once.
    unscanned: dict[int, Iterator[Room]] = {batch: iter(rooms[batch]) for batch in sizes}

    def grow(batch: int) -> bool:
        reached: dict[int, tuple[int, Room] | None] = {batch: None}
        frontier = [batch]
        for current in frontier:
            free = next((room for room in unscanned[current] if room not in owners), None)
            if free is not None:
                step: tuple[int, Room] | None = (current, free)
                while step:
                    owners[step[1]] = step[0]
                    step = reached[step[0]]
                return True
            for room in rooms[current]:
                if owners[room] not in reached:
                    reached[owners[room]] = (current, room)
                    frontier.append(owners[room])
        return False

    return owners if all(grow(b) for b, size in sizes.items() for _ in range(size)) else None
