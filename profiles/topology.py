"""Where a gang's members may be, relative to each other."""

from enum import StrEnum
from typing import NamedTuple

from profiles import keys, selectors
from profiles.refusal import quote, suggest


class Strategy(StrEnum):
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


class Topology(NamedTuple):
    over_nodes: Strategy = Strategy.PACK
    labels: tuple[str, ...] = ()
    """Node keys on whose value all members must agree."""

    @classmethod
    def read(cls, entries: object) -> "Topology":
        """From Ray's `topology_strategy` map."""
        if not isinstance(entries, dict):
            raise ValueError(
                'expected a map of node label to strategy, such as {"zone": "STRICT_PACK"}'
            )
        for label, text in entries.items():
            if not isinstance(label, str) or not selectors.is_label_key(label):
                raise ValueError(f"{quote(label)} is not a node label's key")
            if Strategy.read(text) is not Strategy.STRICT_PACK and label != keys.NODE_ID:
                raise ValueError(
                    f"{quote(label)} takes only STRICT_PACK; {text} goes on {keys.NODE_ID}"
                )
        over_nodes = Strategy(entries.get(keys.NODE_ID, Strategy.PACK))
        return cls(over_nodes, tuple(sorted(entries.keys() - {keys.NODE_ID})))

    @property
    def domain_keys(self) -> tuple[str, ...]:
        """A gang packed strictly onto one node has that node for its domain."""
        if self.over_nodes is Strategy.STRICT_PACK:
            return (*self.labels, keys.NODE_ID)
        return self.labels

    @property
    def requirement(self) -> str:
        """The strict part in words, to end a sentence: ` in one rack, each on its own node`."""
        over_nodes = {
            Strategy.STRICT_PACK: [" all on one node"],
            Strategy.STRICT_SPREAD: [" each on its own node"],
        }
        words = [f" in one {label}" for label in self.labels] + over_nodes.get(self.over_nodes, [])
        return ",".join(words)

    def __str__(self) -> str:
        return ", ".join([*(f"{label} STRICT_PACK" for label in self.labels), self.over_nodes])
