"""What the leader's routes share: errors, and the rows of victims."""

from collections.abc import Iterable

from extender.planner.model.actions import Cause, Evict
from extender.planner.model.objects import WorkloadKey
from profiles import keys
from profiles.keys import Json
from profiles.times import rfc_3339
from profiles.workloads.submission import Owner


class BadQuestion(Exception):
    """A question that cannot be answered as it was asked. Its text goes to the caller."""


def with_time(explanation: Json) -> Json:
    return explanation | {"estimated_start": rfc_3339(explanation["estimated_start"])}


def how_to_resume(owner: Owner) -> str:
    """Returns the advice for an owner that someone other than Berth has suspended."""
    by_rule = (
        f". Berth does that once for a new {owner.ref.kind} with Kueue's queue label, if a rule "
        "with `resume_suspended: true` matches it"
    )
    how = owner.kind.how_to_resume if owner.kind else "Resume it"
    return f"{how}{by_rule * (keys.KUEUE_QUEUE in owner.labels)}."


def victims_in(evictions: Iterable[Evict]) -> list[Json]:
    """Returns the pods that are preempted, drained or in a reservation's way, by workload."""
    found: dict[WorkloadKey, Json] = {}
    for evict in evictions:
        is_victim = evict.preemptor or evict.cause in (Cause.DRAINED, Cause.RESERVED)
        for key in filter(None, map(WorkloadKey.of, evict.pods if is_victim else ())):
            row = {"namespace": key.namespace, "name": key.name, "pods": 0}
            row |= {"suspended": evict.owner is not None, "reason": evict.message}
            found.setdefault(key, row)["pods"] += 1
    return list(found.values())
