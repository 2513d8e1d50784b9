"""When running work must end, and when waiting work should start. Times are since 1970."""

import math
from collections import Counter
from typing import NamedTuple

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import Workload
from extender.planner.slicing import Sliced
from extender.planner.views import summary
from extender.planner.views.summary import Listing
from profiles.keys import Json

_MAX_ROWS = 25
_LEFT_OUT = ("no_limit", "no_estimate", "later")


class Timeline(NamedTuple):
    """The soonest ends and starts. An owner's lone pods are one row."""

    rows: list[Json]
    omitted: dict[str, int]
    """How many workloads have no row, by why not."""


def of(state: ClusterState, listing: Listing, queue: str) -> Sliced[Timeline]:
    """Returns the timeline of one queue, or of all."""
    ending: dict[object, Json] = {}
    shown: set[Workload] = set()
    for _, _, member in list(state.ending):
        workload = member.workload
        if workload and member.runs and queue in ("", summary.queue_of(member)):
            shown.update([workload] if _add(ending, workload, "running", None, member.ends) else ())
        yield
    starting: dict[object, Json] = {}
    for workload, start in sorted(listing.starts.items(), key=lambda pair: pair[1]):
        if (first := summary.first_of(workload)) and queue in ("", summary.queue_of(first)):
            end = start + first.pod.time_needed
            shown.update([workload] if _add(starting, workload, "waiting", start, end) else ())
        yield
    omitted: Counter[str] = Counter()
    for workload in listing.by_name:
        first = None if workload in shown else summary.first_of(workload)
        if first and queue in ("", summary.queue_of(first)):
            is_known = workload in listing.starts if first.waits else first.ends < math.inf
            omitted["later" if is_known else "no_estimate" if first.waits else "no_limit"] += 1
        yield
    rows = [*ending.values(), *starting.values()]
    return Timeline(rows, {why: omitted[why] for why in _LEFT_OUT})


def _add(
    rows: dict[object, Json], workload: Workload, state: str, start: float | None, end: float
) -> bool:
    """Returns whether the workload is now in a row."""
    if (first := next(iter(workload.members.values()), None)) is None:
        return False
    pod = first.pod
    owner = None if pod.gang else pod.parent
    key = (workload.key.namespace, owner) if owner else workload
    if key not in rows and len(rows) < _MAX_ROWS and (live := summary.first_of(workload)):
        name = f"{owner.kind.lower()}/{owner.name}" if owner else workload.key.name
        rows[key] = {"namespace": workload.key.namespace, "name": name, "state": state}
        rows[key] |= {"queue": summary.queue_of(live), "start": start}
    if key in rows:
        rows[key]["end"] = end if end < math.inf else None
    return key in rows
