"""A JSON Patch that holds only what differs, so that a second call finds nothing to do."""

from functools import lru_cache
from typing import Any

from profiles.keys import Json


class Patch:
    """A JSON Patch builder. It changes the object too, so each step knows which parents exist."""

    def __init__(self, target: Json) -> None:
        self._target = target
        self.operations: list[Json] = []

    def set(self, *path: str, value: Any) -> None:
        parent = self._parent(path)
        if parent.get(path[-1]) != value:
            parent[path[-1]] = value
            self._add("add", path, value=value)

    def append(self, *path: str, value: Any) -> None:
        parent = self._parent(path)
        if not parent.get(path[-1]):
            self.set(*path, value=[value])
        elif value not in parent[path[-1]]:
            parent[path[-1]] = [*parent[path[-1]], value]
            self._add("add", (*path, "-"), value=value)

    def remove(self, *path: str) -> None:
        parent = self._target
        for step in path[:-1]:
            parent = parent.get(step) or {}
        if path[-1] in parent:
            del parent[path[-1]]
            self._add("remove", path)

    def _parent(self, path: tuple[str, ...]) -> Json:
        parent = self._target
        for depth, step in enumerate(path[:-1], 1):
            if parent.get(step) is None:
                parent[step] = {}
                self._add("add", path[:depth], value={})
            parent = parent[step]
        return parent

    def _add(self, operation: str, path: tuple[str, ...], **value: Any) -> None:
        self.operations.append({"op": operation, "path": _pointer(path), **value})


@lru_cache(maxsize=256)
def _pointer(path: tuple[str, ...]) -> str:
    return "".join("/" + step.replace("~", "~0").replace("/", "~1") for step in path)
