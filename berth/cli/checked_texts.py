"""The finder of numbers and booleans in a manifest's fields that Kubernetes wants as text."""

import re
from collections.abc import Iterator, Set
from typing import Any

from profiles.config.problems import Path, Problem
from profiles.keys import Json
from profiles.workloads import expand

_NOT_TEXT = re.compile(
    r"[yYnN]|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF"
    r"|[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"
    r"|[-+]?0([xX][0-9a-fA-F]+|[oO][0-7]+|[bB][01]+)|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"
)
"""The unquoted scalars that kubectl sends as booleans or numbers. PyYAML knows fewer."""
_METADATA = ("labels", "annotations")
_SELECTORS = ("nodeSelector", "matchLabels")
_CONTAINERS = ("containers", "initContainers")
_OF_ITEMS = {
    **dict.fromkeys(_CONTAINERS, ("name", "image")),
    "env": ("name", "value"),
    "tolerations": ("key", "value"),
}


def faults(manifest: Json, path: Path, unquoted: Set[Path]) -> Iterator[Problem]:
    """Yields the values that need quotes. `unquoted` has the paths of those that have none."""
    is_known = expand.is_workload(manifest)
    for at, value in _scalars(manifest, ()):
        if _wants_text(at, is_known=is_known) and (*path, *at) in unquoted and _is_typed(value):
            shown = str(value).lower() if isinstance(value, bool) else value
            message = f'Invalid value: {shown}: must be a string. Put it in quotes, as "{shown}".'
            yield Problem((*path, *at), message)


def _scalars(data: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if not isinstance(data, dict | list):
        yield path, data
        return
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield from _scalars(value, (*path, key))


def _wants_text(path: Path, *, is_known: bool) -> bool:
    """Of a kind whose schema is not known, only metadata and pods' fields are sure to be text."""
    holder, outer, parent, key = ("", "", "", *path)[-4:]
    if isinstance(key, int):
        is_argument = holder in _CONTAINERS and parent in ("command", "args")
        return is_argument or (holder, parent) == ("matchExpressions", "values")
    if isinstance(parent, int):
        is_sure = is_known or outer != "env" or any(each in path for each in _CONTAINERS)
        return is_sure and key in _OF_ITEMS.get(str(outer), ())
    if parent in _METADATA:
        return is_known or outer == "metadata"
    return parent in _SELECTORS or path in (("metadata", "name"), ("metadata", "namespace"))


def _is_typed(value: Any) -> bool:
    if not isinstance(value, str):
        return value is not None
    # kubectl reads 1_000 as a number.
    is_numeric = value[:1] in "+-.0123456789"
    return bool(_NOT_TEXT.fullmatch(value.replace("_", "") if is_numeric else value))
