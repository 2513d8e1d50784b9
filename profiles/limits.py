"""The limits on whatever in a tenant's pod costs the planner time, or could overflow.

Each is far above what real manifests have. docs/workloads.md lists them.
"""

from collections.abc import Iterator
from typing import Any

import orjson

from profiles import quantity, resources
from profiles.keys import Json
from profiles.refusal import Refusal, quote

NODE_REQUIREMENTS = 100
NODE_VALUES = 2000
TOLERATIONS = 100
POD_REQUIREMENTS = 100
POD_VALUES = 2000
HOST_PORTS = 100
RESOURCE_NAMES = 32
CLAIMS = 64
SHAPES = 16
NAMING_SHAPES = 400
"""The kinds of pod in a gang's minimum: those that may use any node, and those that name a few.

No one pod shows these. The webhook checks what an owner's templates show, and the planner the rest.
"""
NODE_NAMES = ("kubernetes.io/hostname", "metadata.name")
"""The label and the field by which a pod names a node."""
TOO_MANY_SHAPES = (
    "the gang has {count} kinds of pod, and Berth plans at most {limit}. Make more of them "
    "alike in their requests, node selectors, affinity and tolerations."
)
SECONDS = 10 * 365 * 24 * 3600

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def check(spec: Json) -> None:
    """Raises `Refusal` if a pod's spec is past a limit."""
    for what, count, limit in _counts(spec):
        if count > limit:
            raise Refusal(f"the pod has {count} {what}, and Berth's limit is {limit}. Use fewer.")
    for name in ("terminationGracePeriodSeconds", "activeDeadlineSeconds"):
        if (spec.get(name) or 0) > SECONDS:
            raise Refusal(f"{name} is {spec[name]}, and Berth's limit is {SECONDS}, or ten years.")
    for amounts in _amounts(spec):
        for name, amount in amounts.items():
            if quantity.milli(amount) >= quantity.MOST_MILLI:
                raise Refusal(
                    f"the pod asks for {quote(amount)} {name}, which is past Berth's limit of 1Ei."
                )


def shapes_of(templates: list[Json]) -> int:
    """Returns how many kinds of pod these templates make, besides those that may name a node.

    The count is a lower bound: templates past the most that a gang may have are not read.
    """
    shapes = set()
    for template in templates[: SHAPES + NAMING_SHAPES]:
        spec = resources.with_default_requests(template.get("spec") or {})
        needs = spec.get("nodeSelector"), required(spec, "nodeAffinity"), spec.get("tolerations")
        text = orjson.dumps([each or None for each in needs], option=orjson.OPT_SORT_KEYS)
        if not any(name.encode() in text for name in NODE_NAMES):
            shapes.add((resources.pod_requests({"spec": spec}), text))
    return len(shapes)


def required(spec: Json, kind: str) -> Any:
    """Returns the required part of one kind of a pod's affinity, if it has any."""
    return ((spec.get("affinity") or {}).get(kind) or {}).get(_REQUIRED)


def _counts(spec: Json) -> Iterator[tuple[str, int, int]]:
    terms = (required(spec, "nodeAffinity") or {}).get("nodeSelectorTerms") or ()
    parts = [[*(t.get("matchExpressions") or ()), *(t.get("matchFields") or ())] for t in terms]
    count = sum(max(len(each), 1) for each in parts) + len(spec.get("nodeSelector") or ())
    yield "requirements in its node selector and required node affinity", count, NODE_REQUIREMENTS
    yield "values in its required node affinity", _values(parts), NODE_VALUES
    yield "tolerations", len(spec.get("tolerations") or ()), TOLERATIONS

    terms = [*(required(spec, "podAffinity") or ()), *(required(spec, "podAntiAffinity") or ())]
    terms += spec.get("topologySpreadConstraints") or ()
    selectors = [term.get("labelSelector") or {} for term in terms]
    parts = [each.get("matchExpressions") or [] for each in selectors]
    count = (
        len(terms) + sum(map(len, parts)) + sum(len(s.get("matchLabels") or ()) for s in selectors)
    )
    where = "in its required pod affinity, anti-affinity and spread constraints"
    yield f"terms and requirements {where}", count, POD_REQUIREMENTS
    namespaces = sum(len(term.get("namespaces") or ()) for term in terms)
    yield f"values {where}", _values(parts) + namespaces, POD_VALUES

    ports = (port for container in _containers(spec) for port in container.get("ports") or ())
    yield "host ports", sum(bool(port.get("hostPort")) for port in ports), HOST_PORTS
    yield (
        "kinds of resource",
        len({name for each in _amounts(spec) for name in each}),
        RESOURCE_NAMES,
    )
    claims = sum("persistentVolumeClaim" in volume for volume in spec.get("volumes") or ())
    yield "volume claims", claims, CLAIMS


def _values(parts: list[list[Json]]) -> int:
    return sum(len(requirement.get("values") or ()) for part in parts for requirement in part)


def _containers(spec: Json) -> list[Json]:
    return [*(spec.get("containers") or ()), *(spec.get("initContainers") or ())]


def _amounts(spec: Json) -> list[Json]:
    holders = (each.get("resources") or {} for each in (spec, *_containers(spec)))
    return [spec.get("overhead") or {}, *(each.get("requests") or {} for each in holders)]
