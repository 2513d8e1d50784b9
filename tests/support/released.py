"""The fixtures that release 21079bd wrote, and what today's output lacks of them."""

import json
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "released" / "fixtures"

_ENUMERATED = {
    *("state", "hold", "verdict", "outcome", "strategy", "entries", "bypass", "level", "cause"),
    *("apiVersion", "kind", "schedulerName", "operator"),
    *("filterVerb", "prioritizeVerb", "preemptVerb", "bindVerb"),
    *("$ref", "type", "enum", "const"),
}
"""The keys whose values programs tell apart. Of other values, only the type is promised."""
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def recorded(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


def left(kind, name=""):
    """The objects that the release left. A name is one's, or the start of several up to a dash."""
    return [
        each
        for each in recorded("cluster")
        if each["kind"] == kind
        and (not name or f"{each['metadata']['name']}-".startswith(f"{name}-"))
    ]


def stored(config_map):
    """The record in a configuration version's ConfigMap."""
    return json.loads(config_map["data"]["version.json"])


def notes(objects, key):
    """The text of this annotation, by the name of each object that has it."""
    every = (
        (each["metadata"]["name"], each["metadata"].get("annotations", {})) for each in objects
    )
    return {name: found[key] for name, found in every if key in found}


def lost(released, today, *, values=False):
    """The keys, types and enumerated values that `today` lacks. It may have more.

    With `values`, every value counts as enumerated.
    """
    return sorted(set(_facts(released, "", values)) - set(_facts(today, "", values)))


def _facts(value, path, is_enumerated):
    yield f"{path}: {_TYPES.get(type(value), 'number')}"
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _facts(inner, f"{path}.{key}", is_enumerated or key in _ENUMERATED)
    elif isinstance(value, list):
        # A row with a name is compared with its namesake, and any other with all of its list.
        for row in value:
            name = row.get("name", row.get("schedulerName", "")) if isinstance(row, dict) else ""
            yield from _facts(row, f"{path}[{name}]", is_enumerated)
    elif is_enumerated:
        yield f"{path} = {json.dumps(value)}"
