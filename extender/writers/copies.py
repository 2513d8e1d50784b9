"""Whole copies of the gated pods that were seen last.

Most pods are released moments after they are created. Replacing a pod costs the API server less
than patching it, for which it must first write the pod as JSON and then read it back.
"""

from collections import OrderedDict
from typing import Any

import orjson

from profiles.keys import Json

_BUDGET = 4 << 20
"""Bytes, for all of them. A pod whose copy has gone is patched."""


class Copies:
    def __init__(self) -> None:
        self._texts: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0

    def keep(self, raw: Json) -> None:
        # Where a replacement has no managedFields, the API server keeps its own.
        metadata = {key: value for key, value in raw["metadata"].items() if key != "managedFields"}
        text = orjson.dumps(raw | {"metadata": metadata})
        self.forget(metadata["uid"])
        self._texts[metadata["uid"]] = text
        self._size += len(text)
        while self._size > _BUDGET:
            self.forget(next(iter(self._texts)))

    def forget(self, uid: str) -> None:
        self._size -= len(self._texts.pop(uid, b""))

    def take(self, uid: str, patch: Json) -> Json | None:
        """The pod as this merge patch would leave it. A copy serves for one write."""
        if (text := self._texts.get(uid)) is None:
            return None
        self.forget(uid)
        pod: Json = _merged(orjson.loads(text), patch)
        return pod


def _merged(target: Any, patch: Any) -> Any:
    """By RFC 7386, and in place."""
    if not isinstance(patch, dict):
        return patch
    merged = target if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value)
    return merged
