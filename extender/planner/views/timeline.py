"""When running work must end, and when waiting work should start. Times are since 1970."""

import math

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import Workload
from extender.planner.slicing import Sliced
from extender.planner.views import summary
from extender.planner.views.summary import Listing
from profiles.keys import Json

_MAX_ROWS = 25


def of(state: ClusterState, listing: Listing, queue: str) -> Sliced[list[Json]]:
    """Returns the soonest of each, of one queue or of all. An owner's lone pods are one row."""
    ending: dict[object, Json] = {}
    for _, _, member in list(state.ending):
        if member.workload and member.runs and queue in ("", summary.queue_of(member)):
            _add(ending, member.workload, "running", None, member.ends)
        yield
    starting: dict[object, Json] = {}
    for workload, start in sorted(listing.starts.items(), key=lambda pair: pair[1]):
        if (first := summary.first_of(workload)) and queue in ("", summary.queue_of(first)):
            _add(starting, workload, "waiting", start, start + first.pod.time_needed)
        yield
    return [*ending.values(), *starting.values()]


def _add(
    rows: dict[object, Json], workload: Workload, state: str, start: float | None, end: float
) -> None:
    if (first := next(iter(workload.members.values()), None)) is None:
        return
    pod = first.pod
    owner = None if pod.gang else pod.parent
    key = (workload.key.namespace, owner) if owner else workload
    if key not in rows and len(rows) < _MAX_ROWS and (live := summary.first_of(workload)):
        name = f"{owner.kind.lower()}/{owner.name}" if owner else workload.key.name
        rows[key] = {"namespace": workload.key.namespace, "name": name, "state": state}
        rows[key] |= {"queue": summary.queue_of(live), "start": start}
    if key in rows:
        rows[key]["end"] = end if end < math.inf else None
