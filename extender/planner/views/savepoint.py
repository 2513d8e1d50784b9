"""A savepoint in a dry run, to which the planner can be rolled back any number of times.

A copy of the state costs an event and a reconciliation for each pod. A rollback only compares each
record and container with what it held, many at a time, and mends those that differ in place.
"""

import itertools
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from enum import Enum, auto
from functools import cache
from operator import attrgetter, is_not
from types import FunctionType, MethodType, NoneType
from typing import Any

from extender.planner.planner import Planner
from extender.planner.slicing import Sliced

_PART = 500
"""Objects that are dealt with between two pauses. A container with more items is a part alone."""
_VALUES = (NoneType, str, int, float, Enum, FunctionType, itertools.count)
"""A counter only breaks ties by age, so it need not be set back."""
_WITH_VALUES = ("extender.planner.model.", "profiles.")
_flat = itertools.chain.from_iterable


class _Sort(Enum):
    """How an object of some type can change."""

    VALUE = auto()
    FROZEN = auto()
    """It cannot change, and may hold what can."""
    CONTAINER = auto()
    RECORD = auto()


class Savepoint:
    """All that can be reached from one planner at rest, with what each object held."""

    def __init__(self) -> None:
        self._parts: list[_Records | _Containers] = []

    def take(self, planner: Planner) -> Sliced[None]:
        """Nothing may change the planner meanwhile."""
        known: dict[int, object] = {}
        found: dict[type, list[Any]] = {Planner: [planner]}
        while found:
            kind = next(iter(found))
            for objects in _in_parts(found.pop(kind), _sort_of(kind)):
                for held in self._keep(kind, objects):
                    for start in range(0, len(held), 10 * _PART):
                        _note_new(held[start : start + 10 * _PART], known, found)
                        yield

    def roll_back(self) -> Sliced[None]:
        for part in self._parts:
            part.mend()
            yield

    def close(self) -> Sliced[None]:
        while self._parts:
            self._parts.pop()
            yield

    def _keep(self, kind: type, objects: list[Any]) -> list[list[Any]]:
        """Notes what some objects of one type hold, and returns that."""
        if kind is MethodType:
            return [[each.__self__ for each in objects]]
        if (sort := _sort_of(kind)) is _Sort.FROZEN:
            return [list(_flat(objects))]
        self._parts.append(part := (_Records if sort is _Sort.RECORD else _Containers)(objects))
        return part.held()


class _Records:
    """Some objects of one class, with the values of their slots."""

    def __init__(self, objects: list[Any]) -> None:
        self._objects = objects
        bases = type(objects[0]).__mro__
        names = _flat(vars(base).get("__slots__", ()) for base in bases)
        self._slots = {name: list(map(attrgetter(name), objects)) for name in names}

    def held(self) -> list[list[Any]]:
        has_dict = hasattr(self._objects[0], "__dict__")
        return [*self._slots.values(), list(map(vars, self._objects)) if has_dict else []]

    def mend(self) -> None:
        for name, values in self._slots.items():
            if any(map(is_not, map(attrgetter(name), self._objects), values)):
                for each, value in zip(self._objects, values, strict=True):
                    setattr(each, name, value)


class _Containers:
    """Some containers of one type, with their items in order."""

    def __init__(self, objects: list[Any]) -> None:
        self._objects, self._sizes = objects, list(map(len, objects))
        self._filled = list(filter(None, objects))
        self._keys, self._values = map(list, self._items())

    def held(self) -> list[list[Any]]:
        return [self._keys, self._values]

    def mend(self) -> None:
        if list(map(len, self._objects)) == self._sizes and not any(
            any(map(is_not, *pair)) for pair in zip(self._items(), self.held(), strict=True)
        ):
            return
        keys, values = iter(self._keys), iter(self._values)
        for each, size in zip(self._objects, self._sizes, strict=True):
            each.clear()
            own = itertools.islice(keys, size)
            if isinstance(each, dict):
                dict.update(each, zip(own, values, strict=False))
            else:
                (each.update if isinstance(each, set) else each.extend)(own)

    def _items(self) -> tuple[Iterable[Any], Iterable[Any]]:
        is_dict = isinstance(self._objects[0], dict)
        return _flat(self._filled), _flat(map(dict.values, self._filled)) if is_dict else ()


@cache
def _sort_of(kind: type) -> _Sort:
    """Raises for a type that it does not know, so that no new field is left out in silence."""
    if issubclass(kind, _VALUES) or kind.__module__.startswith(_WITH_VALUES):
        return _Sort.VALUE
    if issubclass(kind, tuple | frozenset | MethodType):
        return _Sort.FROZEN
    if issubclass(kind, dict | list | set | deque):
        return _Sort.CONTAINER
    if kind.__module__.startswith("extender.planner."):
        return _Sort.RECORD
    raise TypeError(f"a {kind.__name__} in the planner's state cannot be rolled back")


def _note_new(held: list[Any], known: dict[int, object], found: dict[type, list[Any]]) -> None:
    """Adds to `found` those that are not values, and have not been met before."""
    if kinds := {kind for kind in set(map(type, held)) if _sort_of(kind) is not _Sort.VALUE}:
        for each in itertools.compress(held, map(kinds.__contains__, map(type, held))):
            if id(each) not in known:
                known[id(each)] = each
                found.setdefault(type(each), []).append(each)


def _in_parts(objects: list[Any], sort: _Sort) -> Iterator[list[Any]]:
    for start in range(0, len(objects), _PART):
        part: list[Collection[Any]] = objects[start : start + _PART]
        if sort is _Sort.CONTAINER and max(map(len, part)) > _PART:
            yield from ([each] for each in part if len(each) > _PART)
            part = [each for each in part if len(each) <= _PART]
        yield from [part] if part else ()
