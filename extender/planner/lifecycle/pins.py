"""Pins a gang's pods to their nodes where that is safe, and replaces those whose pin is in the way.

A pin is node affinity, added in the same write that removes the gate. It spares each pod the
write that a hint needs, but it can never be taken back. So only a Job's pods are pinned, as a Job
makes new ones at no cost, and only when they have no wait behind them that they could lose.
"""

from collections.abc import Sequence

from extender.planner.cache.state import Books
from extender.planner.cache.workload import Member, Rank, Request, Workload
from extender.planner.lifecycle import eviction

_FRESH = 10
"""Seconds. An older gang has waited, and new pods would have to wait again."""
_UNPINNED_FOR = 600
"""Seconds after a replacement in which that Job's pods get hints, so that it is not repeated."""


def suit(books: Books, request: Request, now: float) -> bool:
    workload, members = request.workload, [m for m in request.members if not m.expected]
    has_past = request.rank is not Rank.NEW or workload.retry or workload.unfinished
    return (
        request.is_core
        and not has_past
        and len(members) > 1
        and now - members[0].pod.created <= _FRESH
        and books.defaults(workload).pins_jobs
        and all(m.pod.takes_pin and books.unpinned.get(_job(m), 0) <= now for m in members)
    )


def review(books: Books, workload: Workload, now: float) -> None:
    """Call once its requests are in line. A pinned pod that has no turn coming is replaced."""
    idle = [
        member
        for member in workload.members.values()
        if member.pin and member.waits and not (member.request and member.request.can_start)
    ]
    # Their records are what would show a restart that the gang is half bound.
    if idle and not workload.keeps_records:
        replace(books, idle, now)


def replace(books: Books, members: Sequence[Member], now: float) -> None:
    unpinned = books.unpinned
    while unpinned and unpinned[oldest := next(iter(unpinned))] <= now:
        del unpinned[oldest]
    for job in map(_job, members):
        unpinned.pop(job, None)
        unpinned[job] = now + _UNPINNED_FOR
    why = "it was pinned to a node and cannot start there. Its Job makes another, at no retry."
    # Never by suspending the Job: its submitter may be doing just that, and Berth would resume it.
    eviction.remove(books, members, eviction.UNPINNED, why, now, may_suspend=False)


def forgo(member: Member) -> None:
    """The API server has refused the pin, so the member gets a hint."""
    member.pin = None
    if member.slot:
        member.slot.steered = True


def _job(member: Member) -> str:
    return member.pod.parent.uid if member.pod.parent else ""
