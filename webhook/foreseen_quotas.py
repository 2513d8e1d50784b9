"""The objections that a namespace's ResourceQuotas would have to one new pod."""

from collections.abc import Iterator, Sequence

from profiles import resources
from profiles.keys import Json
from profiles.refusal import quote

_ON_EVERY_CONTAINER = ("cpu", "memory")
"""A ResourceQuota that counts one of these refuses a pod with a container that leaves it out."""
_WITH_NO_PREFIX = (*_ON_EVERY_CONTAINER, "ephemeral-storage")


def exceeded(quotas: Sequence[Json], pod: Json) -> str | None:
    """Returns which quota has too little left. Defaults could only add to what the pod needs."""
    spec = pod["spec"]
    needs = {"requests": dict(resources.pod_requests(pod)), "limits": _limits(spec)}
    for name, key, hard, used in _entries(quotas):
        side, resource = _counted_by(key)
        most, taken = (dict(resources.read_list({resource: n})) for n in (hard, used))
        need = needs.get(side, {}).get(resource, 0)
        if need and need + taken.get(resource, 0) > most.get(resource, 0):
            asked = resources.describe(((resource, need),))
            return (
                f"ResourceQuota {quote(name)} allows {hard} of {key}, with {used} in use, and one "
                f"pod needs {asked}"
            )
    return None


def unspecified(quotas: Sequence[Json], pod: Json) -> str | None:
    """Returns which quota needs an amount that a container lacks, unless something fills it in."""
    spec = pod["spec"]
    containers = () if spec.get("resources") else _containers(spec)
    for name, key, _, _ in _entries(quotas):
        side, resource = _counted_by(key)
        for each in containers if resource in _ON_EVERY_CONTAINER else ():
            if resource not in (each["resources"].get(side) or {}):
                return (
                    f"ResourceQuota {quote(name)} needs resources.{side}.{resource} on every "
                    f"container, and {quote(each.get('name'))} has none"
                )
    return None


def _entries(quotas: Sequence[Json]) -> Iterator[tuple[str, str, str, str]]:
    """Yields each limit with its quota's name and its use. A quota with scopes is left out."""
    for quota in quotas:
        spec, status = quota.get("spec") or {}, quota.get("status") or {}
        if not (spec.get("scopes") or spec.get("scopeSelector")):
            for key, hard in (status.get("hard") or {}).items():
                yield quota["metadata"]["name"], key, hard, (status.get("used") or {}).get(key, "0")


def _counted_by(key: str) -> tuple[str, str]:
    """Returns whether a quota's key counts a pod's requests or limits, and of which resource."""
    side, _, resource = key.partition(".")
    if key in ("pods", "count/pods"):
        return "requests", "pods"
    if key in _WITH_NO_PREFIX or key.startswith("hugepages-"):
        return "requests", key
    is_counted = side == "requests" or (side == "limits" and resource in _WITH_NO_PREFIX)
    return (side, resource) if is_counted else ("", "")


def _containers(spec: Json) -> list[Json]:
    return [*(spec.get("containers") or ()), *(spec.get("initContainers") or ())]


def _limits(spec: Json) -> dict[str, int]:
    """Returns the pod's limits, which add up over its containers as requests do."""

    def swapped(holder: Json) -> Json:
        return holder | {"resources": {"requests": (holder.get("resources") or {}).get("limits")}}

    kinds = ("containers", "initContainers")
    as_requests = swapped(spec) | {kind: list(map(swapped, spec.get(kind) or ())) for kind in kinds}
    return dict(resources.pod_requests({"spec": as_requests}))
