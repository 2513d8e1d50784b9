"""The history of what people have changed in live work: priorities, pauses and moves."""

import bisect
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from profiles import times
from profiles.keys import Json
from profiles.workloads.naming import Name

MAX_CHANGES = 2000
_TOGETHER = 60
"""Seconds within which the same change to the pods of one gang is one entry."""


class Entry(NamedTuple):
    """One change. It is stored as a list, in this order."""

    at: float
    namespace: str
    name: str
    """What was changed, as `Kind/name`."""
    setting: str
    value: str | None
    author: str

    def is_called(self, name: Name) -> bool:
        return name.fits(*self.name.partition("/")[::2])

    def shown(self) -> Json:
        """Returns the change as `berth history` and the log give it."""
        return self._asdict() | {"at": times.rfc_3339(self.at)}


class Changes:
    """The recent changes. The same one may be noted again, as each new leader finds its record."""

    def __init__(self) -> None:
        self._by_setting: dict[tuple[str, str, str], list[Entry]] = {}
        """Each list is in the order of time."""
        self._count = 0
        self.revision = 0

    def __iter__(self) -> Iterator[Entry]:
        return (entry for entries in self._by_setting.values() for entry in entries)

    def add(self, entry: Entry) -> bool:
        """Returns whether the change is news."""
        entries = self._by_setting.setdefault(entry[1:4], [])
        index = bisect.bisect(entries, entry.at, key=lambda each: each.at)
        near = entries[max(index - 1, 0) : index + 1]
        if any(each[4:] == entry[4:] and abs(entry.at - each.at) < _TOGETHER for each in near):
            return False
        entries.insert(index, entry)
        self._count += 1
        self.revision += 1
        return True

    def prune(self, before: float) -> None:
        """Drops what is old. Over the limit, the namespaces with the most lose their oldest."""
        self._drop([entry for entry in self if entry.at < before])
        if self._count <= MAX_CHANGES:
            return
        seen: Counter[str] = Counter()
        ranked = []
        for entry in sorted(self, key=lambda each: -each.at):
            seen[entry.namespace] += 1
            ranked.append((seen[entry.namespace], entry))
        ranked.sort(key=lambda each: each[0])
        self._drop(entry for _, entry in ranked[MAX_CHANGES:])

    def _drop(self, gone: Iterable[Entry]) -> None:
        for entry in gone:
            entries = self._by_setting[entry[1:4]]
            entries.remove(entry)
            if not entries:
                del self._by_setting[entry[1:4]]
            self._count -= 1
            self.revision += 1
