"""The adapter for a kind that the configuration declares under `workload_kinds`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from profiles.config.workload_kinds import EACH, PodSet, WorkloadKind, steps
from profiles.keys import Json
from profiles.workloads.kinds import templates
from profiles.workloads.kinds.adapter import GangSpec, Kind, OwnerSpec, only_gang


def adapter(declared: WorkloadKind) -> Kind:
    """Returns the kind's adapter. Its plural is empty, as only the API server knows that."""
    return Kind(
        declared.group,
        declared.kind,
        "",
        partial(_read, declared),
        only_gang if declared.pod_sets else None,
        steps(declared.suspend_path) if declared.suspend_path else (),
        is_whole=bool(declared.pod_sets),
        workload_type=declared.workload_type,
    )


def pod_sets(declared: WorkloadKind, raw: Json) -> Iterator[tuple[Json | None, int]]:
    """Yields each pod set's template, if it has a path and there is one, and its size."""
    for pod_set in declared.pod_sets:
        yield from _matches(pod_set, raw)


def _matches(pod_set: PodSet, raw: Json) -> Iterator[tuple[Json | None, int]]:
    counts, found = (
        dict(_follow(raw, steps(path))) if path else {}
        for path in (pod_set.count_path, pod_set.template_path)
    )
    if not (pod_set.count_path or pod_set.template_path):
        yield None, pod_set.count
    for choices in counts if pod_set.count_path else found:
        size, template = counts.get(choices), found.get(choices, found.get(()))
        if size is None and template is None and not pod_set.count_path:
            continue
        if size is not None and (type(size) is not int or size < 0):
            raise ValueError(f"{pod_set.count_path} must be a whole number")
        yield template, pod_set.count if size is None else size


def _follow(
    value: Any, path: tuple[str, ...], choices: tuple[object, ...] = ()
) -> Iterator[tuple[tuple[object, ...], Any]]:
    """Yields each value at a path, with the key or index that each `*` stood for.

    A last field that is absent gives None. Any other that is absent gives nothing.
    """
    if not path:
        yield choices, value
    elif path[0] == EACH:
        entries = value.items() if isinstance(value, dict) else enumerate(value or ())
        for key, each in entries:
            yield from _follow(each, path[1:], (*choices, key))
    elif value is not None:
        yield from _follow(value.get(path[0]), path[1:], choices)


def _read(declared: WorkloadKind, raw: Json) -> OwnerSpec:
    sets = list(pod_sets(declared, raw))
    size = sum(each for _, each in sets)
    paths = ", ".join(each.count_path or each.template_path or "" for each in declared.pod_sets)
    why = f"it has nothing at {paths}. Correct it, or its entry in workload_kinds."
    gang = GangSpec(size, most=size, objection=None if sets else why)
    # Its pods do not say which set they are of, so those that ask for a topology share one.
    placed = templates.with_topology({str(i): (t or {}, 1) for i, (t, _) in enumerate(sets)})
    return OwnerSpec({"": gang}, can_suspend=bool(declared.suspend_path), with_topology=placed)
