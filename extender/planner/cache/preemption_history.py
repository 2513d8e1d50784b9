"""Ends a feud: work that preempts in order to borrow, is reclaimed from, and preempts again.

The choice of victims foresees the plain cases. This bounds the rest by what has happened, until
a pod ends by itself and so shows that demand has changed.
"""

from collections import Counter
from typing import TypeAlias

_ROUNDS = 2

Side: TypeAlias = tuple[str, int]
"""A queue and a priority. A pod's successor is a new pod, so nothing finer would last."""


class PreemptionHistory:
    def __init__(self) -> None:
        self._has_struck: set[Side] = set()
        self._rounds: Counter[Side] = Counter()

    def note(self, preemptor: Side, victims: set[Side], *, borrows: bool) -> None:
        for victim in victims & self._has_struck:
            if victim[1] >= preemptor[1]:
                self._has_struck.remove(victim)
                self._rounds[victim] += 1
        if borrows:
            self._has_struck.add(preemptor)

    def may_preempt_to_borrow(self, side: Side) -> bool:
        return self._rounds[side] < _ROUNDS

    def forget(self) -> None:
        self._has_struck.clear()
        self._rounds.clear()
