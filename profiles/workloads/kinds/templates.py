"""What adapters read from pod templates."""

from collections.abc import Mapping

import orjson

from profiles import keys, resources
from profiles.keys import Json
from profiles.workloads.kinds.adapter import LaterPods

_TOPOLOGIES = (*keys.KUEUE_TOPOLOGIES, keys.KUEUE_SLICE, *keys.KAI_TOPOLOGIES)


def uses_accelerators(template: Json) -> bool:
    requests = resources.pod_requests({"spec": _spec(template)})
    return any(resources.is_accelerator(name) for name, _ in requests)


def later(role: str, size: int, template: Json) -> LaterPods:
    return LaterPods(role, size, orjson.dumps(_spec(template)))


def with_topology(pod_sets: Mapping[str, tuple[Json, int]]) -> dict[str, int]:
    """Given each pod set's template and size, returns the sizes of those with a topology."""
    return {
        name: size
        for name, (template, size) in pod_sets.items()
        if any(key in _annotations(template) for key in _TOPOLOGIES)
    }


def pod_set_group(template: Json) -> str:
    return str(_annotations(template).get(keys.KUEUE_POD_SET_GROUP) or "")


def _spec(template: Json) -> Json:
    return resources.with_default_requests(template.get("spec") or {})


def _annotations(template: Json) -> Json:
    return (template.get("metadata") or {}).get("annotations") or {}
