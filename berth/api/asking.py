"""What the leader's routes share: errors, and the rows of victims."""

from collections.abc import Iterable

from extender.planner.model.actions import Evict
from extender.planner.model.objects import WorkloadKey
from profiles.keys import Json
from profiles.times import rfc_3339


class BadQuestion(Exception):
    """A question that cannot be answered as it was asked. Its text goes to the caller."""


def with_time(explanation: Json) -> Json:
    return explanation | {"estimated_start": rfc_3339(explanation["estimated_start"])}


def victims_in(evictions: Iterable[Evict]) -> list[Json]:
    """Returns the preempted pods, counted by workload."""
    found: dict[WorkloadKey, Json] = {}
    for evict in evictions:
        for key in filter(None, map(WorkloadKey.of, evict.pods if evict.preemptor else ())):
            row = {"namespace": key.namespace, "name": key.name, "pods": 0}
            row |= {"suspended": evict.owner is not None, "reason": evict.message}
            found.setdefault(key, row)["pods"] += 1
    return list(found.values())
