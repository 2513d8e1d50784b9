"""What the questions share."""

from datetime import UTC, datetime
from typing import TypeVar

from extender.kube.runtime import Pacer
from extender.planner.cache.actions import Evict
from extender.planner.slicing import Sliced
from profiles.keys import Json

T = TypeVar("T")


class BadQuestion(Exception):
    """Its text goes to whoever asked."""


async def paced(work: Sliced[T]) -> T:
    """Lets the verbs and the webhook in meanwhile."""
    pacer = Pacer()
    while True:
        try:
            next(work)
        except StopIteration as done:
            result: T = done.value
            return result
        await pacer.yield_loop()


def with_time(explanation: Json) -> Json:
    at = explanation["estimated_start"]
    text = at and datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return explanation | {"estimated_start": text}


def victims_in(removals: list[Evict]) -> list[Json]:
    """By workload."""
    found: dict[object, Json] = {}
    for removal in removals:
        for member in removal.members if removal.claimant else ():
            if workload := member.workload:
                entry = found.setdefault(
                    workload,
                    {
                        "namespace": workload.key.namespace,
                        "name": workload.key.name,
                        "pods": 0,
                        "suspended": removal.owner is not None,
                        "reason": removal.message,
                    },
                )
                entry["pods"] += 1
    return list(found.values())
