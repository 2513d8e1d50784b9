"""The conversion of WorkloadPriorityClasses, whose values may lie outside Berth's range."""

from typing import NamedTuple

from profiles.keys import MAX_PRIORITY, Json
from profiles.kueue.inventory import Inventory
from profiles.refusal import quote

_WIDEST_STEP = 100
_MOST_SHOWN = 20


class Priorities(NamedTuple):
    """The priority classes, and the priority of work that names none."""

    classes: list[Json]
    default: int


def convert(kueue: Inventory) -> Priorities:
    values = {name: found.object.value for name, found in kueue.priority_classes.items()}
    # Work with no class has 0 in Kueue, and keeps its place among the rest.
    ranked = sorted({0, *values.values()})
    scale = {value: value for value in ranked}
    if ranked[0] < 0 or ranked[-1] > MAX_PRIORITY:
        gaps = len(ranked) - 1
        span = min(MAX_PRIORITY, gaps * _WIDEST_STEP)
        scale = {value: rank * span // gaps for rank, value in enumerate(ranked)}
        _warn(kueue, values, scale)
    if usual := kueue.priority_classes.get("default"):
        kueue.warn(
            usual,
            (),
            "with WorkloadPriorityClassDefaulting, Kueue gives this class to work that names none. "
            f"For that, set priority_policy.default to {scale[usual.object.value]} in the rules.",
        )
    return Priorities([{"name": n, "value": scale[value]} for n, value in values.items()], scale[0])


def _warn(kueue: Inventory, values: dict[str, int], scale: dict[int, int]) -> None:
    changes = [f"{quote(name)} {value} becomes {scale[value]}" for name, value in values.items()]
    if len(changes) > _MOST_SHOWN:
        changes[_MOST_SHOWN:] = [f"and {len(changes) - _MOST_SHOWN} more"]
    merged = " Some neighbours become equal." if len(set(scale.values())) < len(scale) else ""
    kueue.warn(
        None,
        (),
        f"WorkloadPriorityClass values are renumbered in order, to lie from 0 to {MAX_PRIORITY}: "
        f"{', '.join(changes)}. Work with no class has {scale[0]}.{merged} A pod's own "
        "PriorityClass is not renumbered, so check how it compares.",
    )
