"""The changes that people make to live work, and the record that the webhook keeps of each.

A record names the UID of its object, and counts nowhere else. So one that comes with a copied
manifest, or that a controller passes on to its children, means nothing.
"""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

import orjson

from profiles import keys
from profiles.keys import Json

FORMAT = 1


class Control(Enum):
    """A setting of live work, with the label that holds it."""

    PRIORITY = "priority", keys.PRIORITY
    PRIORITY_CLASS = "priority-class", keys.KUEUE_PRIORITY_CLASS
    PAUSED = "paused", keys.PAUSED
    QUEUE = "queue", ""
    """It has no label, as a queue's name may not be a legal label value. The record holds it."""

    def __init__(self, word: str, label: str) -> None:
        self.word, self.label = word, label
        self.annotation = f"{keys.GROUP}/set-{word}"


class Change(NamedTuple):
    """The record of the last change to one control. Its field names are the stored JSON keys."""

    value: str | None
    """None where the label was removed."""
    author: str = ""
    at: float = 0
    """Seconds since 1970."""

    def encode(self, uid: str) -> str:
        return orjson.dumps({"version": FORMAT, "uid": uid, **self._asdict()}).decode()

    @classmethod
    def decode(cls, text: str, uid: str) -> "Change | None":
        """Returns None for a record of another object, or in a format that Berth does not know."""
        # The admission policies know an object's own record by this test, as CEL reads no JSON.
        if not uid or uid not in text:
            return None
        try:
            raw = orjson.loads(text)
            value = None if raw["value"] is None else str(raw["value"])
            change = cls(value, str(raw["author"]), float(raw["at"]))
            return change if (raw["version"], raw["uid"]) == (FORMAT, uid) else None
        except (ValueError, KeyError, TypeError):
            return None


ANNOTATIONS = {control.annotation: control for control in Control}
NO_CHANGES: Mapping[Control, Change] = {}


def changes_in(metadata: Json) -> Mapping[Control, Change]:
    notes = metadata.get("annotations") or {}
    if ANNOTATIONS.keys().isdisjoint(notes):
        return NO_CHANGES
    uid = str(metadata.get("uid") or "")
    found = {each: Change.decode(notes.get(each.annotation, ""), uid) for each in Control}
    return {control: change for control, change in found.items() if change}
