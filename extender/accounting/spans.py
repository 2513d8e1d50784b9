"""When the pods of one run were created, and how long they waited and ran, in bounded space."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

MAX_SPANS, MAX_SHAPES = 64, 16
_MAX_SHAPES_TEXT = 4000

Row: TypeAlias = list[float]
"""A span as it is stored."""


class Span(NamedTuple):
    """Pods of one shape that were created from `first` to `last`. Their seconds are means."""

    shape: int
    """An index into the shapes of the run."""
    was_requeued: bool
    """Berth evicted them, and they were free to come back."""
    first: float
    last: float
    waited: float
    ran: float
    pods: int = 1

    @classmethod
    def read(cls, row: Row) -> "Span":
        shape, was_requeued, first, last, waited, ran, pods = row
        return cls(int(shape), bool(was_requeued), first, last, waited, ran, int(pods))

    def row(self) -> Row:
        return [round(each, 2) for each in self]

    def joined(self, other: "Span") -> "Span":
        pods = self.pods + other.pods
        return self._replace(
            first=min(self.first, other.first),
            last=max(self.last, other.last),
            waited=(self.waited * self.pods + other.waited * other.pods) / pods,
            ran=(self.ran * self.pods + other.ran * other.pods) / pods,
            pods=pods,
        )


def add(rows: list[Row], span: Span, *, is_gang: bool) -> None:
    """Adds a span, and keeps the pod-seconds of each shape whatever it joins.

    A gang has one span for each shape. A sweep has one for each pod up to the limit, and from then
    on the two smallest neighbours in time become one.
    """
    rows.append(span.row())
    if len(rows) <= (1 if is_gang else MAX_SPANS):
        return
    rows.sort()
    alike = [at for at in range(len(rows) - 1) if rows[at][:2] == rows[at + 1][:2]]
    if alike:
        at = min(alike, key=lambda at: rows[at][-1] + rows[at + 1][-1])
        rows[at : at + 2] = [Span.read(rows[at]).joined(Span.read(rows[at + 1])).row()]


def with_shape(shapes: Sequence[str], shape: str) -> tuple[Sequence[str], int]:
    """Returns the shapes with this one, and its index. Past the limits, the last stands for it."""
    if shape in shapes:
        return shapes, shapes.index(shape)
    has_room = len(shapes) < MAX_SHAPES and sum(map(len, (*shapes, shape))) <= _MAX_SHAPES_TEXT
    shapes = (*shapes, shape) if has_room else shapes
    return shapes, len(shapes) - 1
