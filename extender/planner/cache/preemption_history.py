"""Stops two queues from preempting each other in a loop.

In such a loop, work preempts in order to borrow, is reclaimed from, and preempts again. The choice
of victims foresees the plain cases, and this counts the rounds of the rest.
"""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

_ROUNDS = 2


class Side(NamedTuple):
    """A party to a preemption. A victim's successor is a new pod, so nothing finer would last."""

    queue: str
    priority: int


@dataclass(slots=True)
class PreemptionHistory:
    """How often each side has preempted in order to borrow, and then been preempted back."""

    _has_struck: set[Side] = field(default_factory=set)
    _rounds: Counter[Side] = field(default_factory=Counter)

    def __bool__(self) -> bool:
        return bool(self._has_struck or self._rounds)

    @property
    def queues(self) -> set[str]:
        return {side.queue for side in (*self._has_struck, *self._rounds)}

    def note(self, preemptor: Side, victims: set[Side], *, borrows: bool) -> None:
        for victim in victims & self._has_struck:
            if victim.priority >= preemptor.priority:
                self._has_struck.remove(victim)
                self._rounds[victim] += 1
        if borrows:
            self._has_struck.add(preemptor)

    def may_preempt_to_borrow(self, side: Side) -> bool:
        return self._rounds[side] < _ROUNDS

    def forget(self, queues: Container[str]) -> None:
        """Starts the count again for queues whose demand or quota has changed."""
        self._has_struck = {side for side in self._has_struck if side.queue not in queues}
        self._rounds = Counter({s: n for s, n in self._rounds.items() if s.queue not in queues})
