"""The line of a queue with the strategy `strict_fifo`, in which nothing passes the first."""

from extender.planner.cache.entry_class import EntryClass
from extender.planner.cache.workload import QueueEntry
from extender.planner.model.ordering import QueueOrder, Tier

IN_LINE = "in line"
"""The key that a class is parked on while it is behind the first."""


class StrictLine:
    """One queue's classes, by priority and age.

    Work that is over a limit steps out of line, so that it blocks nobody. A running gang's repair
    is never in it.
    """

    def __init__(self) -> None:
        self._orders: dict[EntryClass, QueueOrder] = {}
        self._first: EntryClass | None = None

    def note(self, alike: EntryClass) -> list[EntryClass]:
        """Notes a change in a class. If another is now first, returns those that this concerns."""
        is_in_line = alike.size and alike.parked_on in (None, IN_LINE)
        if is_in_line and (order := alike.first().order).tier is not Tier.REPAIR:
            self._orders[alike] = order
        else:
            self._orders.pop(alike, None)
        before = self._first
        rivals = self._orders if before in (None, alike) else self._orders.keys() & {before, alike}
        self._first = min(rivals, key=self._orders.__getitem__, default=None)
        if self._first is before:
            return []
        return [each for each in (before, self._first) if each and each is not alike and each.size]

    def is_behind(self, entry: QueueEntry) -> bool:
        return self._first is not None and self._orders[self._first] < entry.order
