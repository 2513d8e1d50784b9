"""Topology strategies, which say where a gang's members may be relative to each other."""

from enum import StrEnum
from typing import NamedTuple

from profiles import keys, selectors
from profiles.refusal import quote, suggest

MAX_LABELS = 4


class Strategy(StrEnum):
    """A way to place members over nodes or domains: packed or spread, strictly or if possible."""

    PACK = "PACK"
    SPREAD = "SPREAD"
    STRICT_PACK = "STRICT_PACK"
    STRICT_SPREAD = "STRICT_SPREAD"

    @classmethod
    def read(cls, text: object) -> "Strategy":
        if not isinstance(text, str) or text not in cls.__members__:
            raise ValueError(
                f"{quote(text)} is not a strategy. {suggest(str(text), cls.__members__)}"
            )
        return cls(text)

    @property
    def spreads(self) -> bool:
        return self in (Strategy.SPREAD, Strategy.STRICT_SPREAD)

    @property
    def is_strict(self) -> bool:
        return self in (Strategy.STRICT_PACK, Strategy.STRICT_SPREAD)


class Topology(NamedTuple):
    """A gang's strategy over nodes, and its strategies over node labels."""

    over_nodes: Strategy = Strategy.PACK
    over_labels: tuple[tuple[str, Strategy], ...] = ()
    """The strategies, sorted by node key. Only the nodes can tell which key is the wider."""

    @classmethod
    def read(cls, entries: object) -> "Topology":
        """Parses Ray's `topology_strategy` map."""
        if not isinstance(entries, dict):
            raise ValueError(
                'expected a map of node label to strategy, such as {"zone": "STRICT_PACK"}'
            )
        for label in entries:
            if not isinstance(label, str) or not selectors.is_label_key(label):
                raise ValueError(f"{quote(label)} is not a node label's key")
        strategies = {label: Strategy.read(text) for label, text in entries.items()}
        over_nodes = strategies.pop(keys.NODE_ID, Strategy.PACK)
        if len(strategies) > MAX_LABELS:
            raise ValueError(f"{len(strategies)} labels are over the limit of {MAX_LABELS}")
        return cls(over_nodes, tuple(sorted(strategies.items())))

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(label for label, _ in self.over_labels)

    @property
    def domain_keys(self) -> tuple[str, ...]:
        """The strictly packed keys. A gang packed strictly onto one node has it as its domain."""
        return self.keys_with(Strategy.STRICT_PACK)

    def keys_with(self, strategy: Strategy) -> tuple[str, ...]:
        levels = (*self.over_labels, (keys.NODE_ID, self.over_nodes))
        return tuple(key for key, given in levels if given is strategy)

    def requirement(self, unit: str = "") -> str:
        """Words the strict part, to end a sentence: ` in one rack, each on its own node`.

        `unit` is what a label spreads, where that is not a pod.
        """
        apart = f" each {unit} in its own" if unit else " each in its own"
        over_label = {Strategy.STRICT_PACK: " in one", Strategy.STRICT_SPREAD: apart}
        over_nodes = {
            Strategy.STRICT_PACK: [" all on one node"],
            Strategy.STRICT_SPREAD: [" each on its own node"],
        }
        words = [f"{over_label[s]} {label}" for label, s in self.over_labels if s.is_strict]
        return ",".join(words + over_nodes.get(self.over_nodes, []))

    def __str__(self) -> str:
        return ", ".join([*(f"{key} {given}" for key, given in self.over_labels), self.over_nodes])
