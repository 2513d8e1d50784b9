"""The advance reservations as `berth status` gives them, with the work that each will stop."""

from extender.planner.cache.calendar import Booking, Stage
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.model.objects import Scope, WorkloadKey
from extender.planner.slicing import Sliced
from profiles import times
from profiles.keys import Json


def row(state: ClusterState, booking: Booking, now: float) -> Sliced[Json]:
    spec, stage = booking.spec, booking.stage_at(now)
    nodes = sorted(booking.nodes, key=lambda node: node.name) if stage is not Stage.ENDED else []
    stopped: dict[tuple[str, str], Json] = {}
    for node in nodes:
        for member in map(state.pods.__getitem__, node.pods):
            if member.pod.scope is not Scope.UNMANAGED and booking in _stopping(state, member, now):
                key = WorkloadKey.of(member.pod) or member.pod
                stopped[key.namespace, key.name] = {
                    "namespace": key.namespace,
                    "name": key.name,
                    "is_preempted": member.workload is None or member.admission is not None,
                }
        yield
    return {
        "name": spec.name,
        "state": stage.value,
        "lead_from": times.rfc_3339(max(spec.lead, 0)),
        "start": times.rfc_3339(spec.start),
        "end": times.rfc_3339(spec.end),
        "queues": sorted(spec.queues),
        "nodes": [node.name for node in nodes],
        "missing": 0 if stage is Stage.ENDED else booking.missing,
        "in_the_way": [stopped[key] for key in sorted(stopped)],
    }


def first_to_stop(state: ClusterState, workload: Workload, now: float) -> Json | None:
    """Returns the reservation at whose start a placed workload will be preempted, if any."""
    members = workload.members.values() if state.calendar.bookings else ()
    found = (
        b.spec for member in members if member.admission for b in _stopping(state, member, now)
    )
    spec = min(found, key=lambda each: each.start, default=None)
    return {"reservation": spec.name, "at": times.rfc_3339(spec.start)} if spec else None


def _stopping(state: ClusterState, member: PodInfo, now: float) -> list[Booking]:
    if member.node is None or member.pod.ending:
        return []
    return list(state.calendar.stopping(member.queue, member.node, member.ends, now))
