"""A gang's pods counted by topology domain, which decides where the next one may go."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from extender.planner.cache.nodes import NodeInfo
from profiles import keys
from profiles.topology import Strategy, Topology

UNLIMITED = 1 << 30
GANG = ""
"""In place of a group's name: all the members."""


class Level(NamedTuple):
    """One level of a topology: a node key, with the strategy over its values."""

    key: str
    strategy: Strategy
    scope: str
    """The group whose members it is about."""


class GangLayout:
    """The number of a gang's pods on each node and under each value of its topology's keys.

    The gang's own STRICT_PACK is not judged here, as callers offer one domain at a time.
    """

    def __init__(
        self, topology: Topology, within_groups: Topology | None, apart: tuple[str, ...] = ()
    ) -> None:
        """`apart` has further keys on which no two members may agree."""
        self.topology, self._inner = topology, within_groups or Topology()
        self._apart = tuple(dict.fromkeys((*topology.keys_with(Strategy.STRICT_SPREAD), *apart)))
        self._apart_in_group = self._inner.keys_with(Strategy.STRICT_SPREAD)
        self._groups_apart = tuple(key for key in self._apart if key != keys.NODE_ID)
        self.group_keys = tuple(dict.fromkeys((*self._groups_apart, *self._inner.domain_keys)))
        """All of a group agree on these. Groups that keep apart each have a domain of their own."""
        self.is_strict = bool(self._apart or within_groups)
        free = (key for key, given in topology.over_labels if given is not Strategy.STRICT_PACK)
        self._keys = tuple(dict.fromkeys((keys.NODE_ID, *free, *self._inner.labels, *apart)))
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._sizes: Counter[str] = Counter()

    def copy(self) -> "GangLayout":
        twin = object.__new__(GangLayout)
        twin.__dict__ = self.__dict__ | {
            "_counts": self._counts.copy(),
            "_sizes": self._sizes.copy(),
        }
        return twin

    def add(
        self, node: NodeInfo, group: str, count: int = 1, known: Mapping[str, str] | None = None
    ) -> None:
        """Counts pods on a node, or with a negative count takes them off.

        `known` has the recorded values of the node's keys, which outlast the node.
        """
        for scope in {GANG, group}:
            self._sizes[scope] += count
            for key in self._keys:
                self._counts[scope, key, (known and known.get(key)) or node.value(key)] += count

    def members(self, key: str, value: str, scope: str = GANG) -> int:
        return self._counts.get((scope, key, value), 0)

    def size(self, scope: str = GANG) -> int:
        return self._sizes[scope]

    def apart(self, group: str) -> tuple[str, ...]:
        """Returns the keys on which no two members of the group may agree."""
        if not group:
            return self._apart
        over_nodes = (key for key in self._apart if key == keys.NODE_ID)
        return tuple(dict.fromkeys((*self._apart_in_group, *over_nodes)))

    def limit(self, node: NodeInfo, group: str) -> int:
        """Returns how many more members of the group the strict strategies allow on the node."""
        if not self.is_strict:
            return UNLIMITED
        limit = UNLIMITED
        for key in self._apart:
            value, as_group = node.value(key), group and key != keys.NODE_ID
            own = self.members(key, value, group) if as_group else 0
            if not value or self.members(key, value) > own:
                return 0
            limit = limit if as_group else 1
        if not group:
            return limit
        for key in self.group_keys:
            value = node.value(key)
            if not value or (self._sizes[group] and not self.members(key, value, group)):
                return 0
        for key in self._apart_in_group:
            if not (value := node.value(key)) or self.members(key, value, group):
                return 0
            limit = 1
        return limit

    def preferences(self, group: str) -> list[Level]:
        """Returns the levels that are only preferred, and last the strategy over nodes."""
        levels = {k: Level(k, s, GANG) for k, s in self.topology.over_labels if not s.is_strict}
        over_nodes = Level(keys.NODE_ID, self.topology.over_nodes, GANG)
        if group:
            levels |= {k: Level(k, s, group) for k, s in self._inner.over_labels if not s.is_strict}
            if self._inner.over_nodes.spreads or not over_nodes.strategy.spreads:
                over_nodes = Level(keys.NODE_ID, self._inner.over_nodes, group)
        return [*levels.values(), over_nodes]

    def suits(self, node: NodeInfo, group: str) -> int:
        """Returns how many of the preferences a member on this node would meet."""
        return sum(
            strategy.spreads != (self.members(key, node.value(key), scope) > 0)
            for key, strategy, scope in self.preferences(group)
        )
