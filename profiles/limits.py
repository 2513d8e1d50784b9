"""The limits on whatever in a tenant's pod costs the planner time, or could overflow.

Each is far above what real manifests have. docs/workloads.md lists them.
"""

from collections.abc import Iterator
from typing import Any

from profiles import quantity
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

The planner checks these two, as no one pod shows them.
"""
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
