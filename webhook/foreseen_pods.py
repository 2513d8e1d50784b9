"""One pod of each template in an owner, as its controllers would create them at first."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from profiles.keys import Json
from profiles.workloads import controllers
from profiles.workloads.expand import descend
from profiles.workloads.kinds import Kinds, ray
from profiles.workloads.submission import Owner, OwnerRef

_MAX_DEPTH = 8
_MAX_TEMPLATES = 32
"""How many children of one object are told apart. Later ones are left out."""
_WITH_ONE_TEMPLATE = ("apps/v1", "batch/v1")


class Foreseen(NamedTuple):
    """A pod that does not exist yet, with its owners, nearest first."""

    pod: Json
    owners: tuple[Owner, ...]


def of(raw: Json, outer: tuple[Owner, ...], kinds: Kinds) -> Iterator[Foreseen | None]:
    """Yields the pods, and None for each other object, so that the caller can pause or stop.

    It raises whatever reading a faulty manifest does.
    """
    metadata = raw["metadata"]
    name = metadata.get("name") or metadata["generateName"]
    uid = metadata.get("uid") or f"foreseen-{name}"
    if raw["kind"] == "Pod":
        yield Foreseen(*next(descend(raw, outer, iter([uid]), kinds)))
        return
    ref = OwnerRef(raw["apiVersion"], raw["kind"], name, uid)
    raw = raw | {"metadata": metadata | {"name": name, "uid": uid}}
    owners = (Owner.read(ref, raw, kinds.of(ref.api_version, ref.kind)), *outer)
    reference = {"apiVersion": ref.api_version, "kind": ref.kind, "name": name, "uid": uid}
    seen: list[object] = []
    for index, child in enumerate(_children(raw, kinds) if len(outer) <= _MAX_DEPTH else ()):
        yield None
        if (template := _unnumbered(child)) not in seen and len(seen) < _MAX_TEMPLATES:
            seen.append(template)
            child["metadata"] |= {"name": f"{name}-{index}", "ownerReferences": [reference]}
            yield from of(child, owners, kinds)


def _children(raw: Json, kinds: Kinds) -> Iterator[Json]:
    api_version, name = raw["apiVersion"], raw["kind"]
    if declared := kinds.declared.get((api_version.partition("/")[0], name)):
        return controllers.of_declared(declared, raw)
    controller = controllers.of(api_version, name)
    children = controller(raw) if controller else iter(())
    return itertools.islice(children, 1 if api_version in _WITH_ONE_TEMPLATE else None)


def _unnumbered(child: Json) -> object:
    """Returns a value that is equal for the replicas of one template."""
    metadata, spec = child.get("metadata") or {}, child["spec"]
    labels = {
        key: value
        for key, value in (metadata.get("labels") or {}).items()
        if not key.endswith(("-index", ray.REPLICA_NAME))
    }
    if "template" in spec:
        spec = spec | {"template": _unnumbered(spec["template"])}
    return child.get("kind"), labels, metadata.get("annotations"), spec
