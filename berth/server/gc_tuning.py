"""Tuning that keeps the garbage collector's pauses short, however large the cluster.

A full collection stops the webhook for as long as it takes to visit every record of every pod. So
what has survived one is left out of the next ones, until a rare sweep of everything.
"""

import gc
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLDS = 2000, 4, 4
"""Thresholds at which the oldest generation is visited after about 50,000 new objects."""
_WHILE_LOADING = 2_000_000
_BETWEEN_SWEEPS = 500
_OLDEST = 2


def shorten_pauses() -> None:
    collections = itertools.count(1)

    def set_survivors_aside(phase: str, collection: dict[str, int]) -> None:
        if phase == "stop" and collection["generation"] == _OLDEST:
            (gc.freeze if next(collections) % _BETWEEN_SWEEPS else gc.unfreeze)()

    gc.freeze()
    gc.set_threshold(*_THRESHOLDS)
    gc.callbacks.append(set_survivors_aside)


@contextmanager
def loading() -> Iterator[None]:
    """Defers collection: a list's pages hold no garbage, and take longer to visit than to parse."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_WHILE_LOADING)
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*thresholds)


def sweep() -> None:
    """Collects everything, for when much that was frozen is garbage, like old planner state."""
    gc.unfreeze()
    gc.collect()
