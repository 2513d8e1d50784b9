"""Shares members out among nodes or domains, given how many each can take."""

import heapq
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


def pack(capacities: Mapping[K, int], size: int, members: Callable[[K], int]) -> dict[K, int]:
    """Fills the places with members first, then the roomiest, and last the tightest that fits."""
    chosen: dict[K, int] = {}
    places = sorted(capacities, key=lambda place: (not members(place), -capacities[place]))
    for index, place in enumerate(places):
        if capacities[place] >= size:
            if not members(place):
                enough = (other for other in places[index:] if capacities[other] >= size)
                place = min(enough, key=capacities.__getitem__)
            return chosen | {place: size}
        chosen[place] = capacities[place]
        size -= capacities[place]
    return chosen


def spread(capacities: Mapping[K, int], size: int, members: Callable[[K], int]) -> dict[K, int]:
    """Puts each member where the fewest are, and of those in the tightest place."""
    places = list(capacities)
    heap = [(members(place), capacities[place], i) for i, place in enumerate(places)]
    heapq.heapify(heap)
    chosen: Counter[K] = Counter()
    while heap and size:
        count, capacity, index = heapq.heappop(heap)
        chosen[places[index]] += 1
        size -= 1
        if capacity > 1:
            heapq.heappush(heap, (count + 1, capacity - 1, index))
    return chosen


def match(sizes: Mapping[K, int], options: Mapping[K, Sequence[V]]) -> dict[V, K]:
    """Gives each key up to its size of its options, none to two keys, and as many as can be."""
    owners: dict[V, K] = {}
    # An option never loses its owner but to another, so each key scans for free ones only once.
    unscanned: dict[K, Iterator[V]] = {key: iter(options[key]) for key in sizes}

    def grow(key: K) -> bool:
        """Gives the key one more option, by an augmenting path."""
        reached: dict[K, tuple[K, V] | None] = {key: None}
        frontier = [key]
        for current in frontier:
            free = next((each for each in unscanned[current] if each not in owners), None)
            if free is not None:
                step: tuple[K, V] | None = (current, free)
                while step:
                    owners[step[1]] = step[0]
                    step = reached[step[0]]
                return True
            for option in options[current]:
                if owners[option] not in reached:
                    reached[owners[option]] = (current, option)
                    frontier.append(owners[option])
        return False

    for key, size in sizes.items():
        for _ in range(size):
            if not grow(key):
                break
    return owners
