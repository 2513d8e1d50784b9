"""Takes the names of other namespaces, and of the work in them, out of an answer."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

import orjson

from profiles.keys import Json

HIDDEN = "(in another namespace)"
_NAME = re.compile(r"(?<![\w./-])([a-z0-9][a-z0-9-]*)/\w(?:[\w.-]*\w)?")
_MAX_LOOKUPS = 50
"""Past these, a word before a slash is taken for a namespace."""


async def of_json(answer: Json, namespace: str, exists: Callable[[str], Awaitable[bool]]) -> str:
    return await of_text(orjson.dumps(_in_rows(answer, namespace)).decode(), namespace, exists)


async def of_text(text: str, namespace: str, exists: Callable[[str], Awaitable[bool]]) -> str:
    """Hides each `namespace/name`. A word such as `job/train` stays unless `job` is a namespace."""
    prefixes = list(dict.fromkeys(each for each in _NAME.findall(text) if each != namespace))
    hidden = {each for each in prefixes[:_MAX_LOOKUPS] if await exists(each)}
    hidden.update(prefixes[_MAX_LOOKUPS:])
    return _NAME.sub(lambda name: HIDDEN if name[1] in hidden else name[0], text)


def _in_rows(value: Any, namespace: str) -> Any:
    if isinstance(value, list):
        return [_in_rows(each, namespace) for each in value]
    if not isinstance(value, dict):
        return value
    row = {key: _in_rows(each, namespace) for key, each in value.items()}
    if row.get("namespace") not in (None, "", namespace):
        row |= {"namespace": "", "name": HIDDEN}
    # The namespace of a past preemptor may be gone.
    if (by := row.get("preempted_by")) and not by.startswith(f"{namespace}/"):
        row |= {"preempted_by": HIDDEN, "message": row["message"].replace(by, HIDDEN)}
    return row
