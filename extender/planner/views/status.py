"""The planner's state as `berth status` gives it. Times are in seconds since 1970."""

from typing import NamedTuple

from extender.planner.cache import quota
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import Workload
from extender.planner.extension import filter
from extender.planner.model.assignment import ReservationKind
from extender.planner.slicing import Sliced, at_once
from extender.planner.views import summary
from extender.planner.views.summary import Listing
from profiles import keys
from profiles.keys import Json
from profiles.policy import Queue, QuotaKey
from profiles.topology import Topology


class Selection(NamedTuple):
    """Which workloads to list. What is empty selects all."""

    namespace: str = ""
    queue: str = ""
    search: str = ""
    """A part of `namespace/name`, in either case."""
    pending: bool = False
    limit: int | None = None
    """With one, those that wait come first, in their turn. Otherwise the order is by name."""

    def takes(self, namespace: str, name: str, queue: str | None) -> bool:
        return (
            self.namespace in ("", namespace)
            and self.queue in ("", queue)
            and self.search.lower() in f"{namespace}/{name}".lower()
        )


def status(state: ClusterState, now: float) -> Json:
    """All of it at once, for books that no server is waiting on."""
    listing = at_once(summary.listing_of(state, now))
    return {
        "queues": [queue_row(state, listing, queue) for queue in state.policy.queues.values()],
        "workloads": [workload_row(state, listing, workload) for workload in listing.by_name],
        "stuck_pods": stuck_pods(state, now),
    }


def select(listing: Listing, selection: Selection) -> Sliced[list[Workload]]:
    """Every match, whatever the limit."""
    ordered = listing.by_name if selection.limit is None else listing.by_turn
    is_narrow = selection.namespace or selection.queue or selection.search
    found = []
    for workload in ordered:
        yield
        if selection.pending and workload not in listing.counted.pending:
            continue
        if is_narrow:
            live = workload.live() if selection.queue else None
            queue = summary.queue_of(summary.spokesman(live)) if live else None
            if not selection.takes(workload.key.namespace, workload.key.name, queue):
                continue
        found.append(workload)
    return found


def stuck_pods(state: ClusterState, now: float) -> list[Json]:
    return [
        {"namespace": member.pod.namespace, "name": member.pod.name, "node": member.pod.node_name}
        for member in state.stuck(now)
    ]


def queue_row(state: ClusterState, listing: Listing, queue: Queue) -> Json:
    count = listing.counted.counts.get(queue.name) or summary.Count()
    return {
        "name": queue.name,
        "cohort": queue.cohort,
        **accounts(state, queue),
        "workloads": {shown: count.workloads[shown] for shown in summary.STATES},
    }


def accounts(state: ClusterState, queue: Queue) -> dict[str, dict[str, Json]]:
    """Four tables, each by flavor and resource, in the configuration's units."""
    tables: dict[str, dict[str, Json]] = {"usage": {}, "quota": {}, "borrowed": {}, "held": {}}
    for group in queue.groups:
        for flavor in group.flavors:
            for meter in group.meters:
                key = QuotaKey(queue.name, flavor.name, meter.name)
                used, limits = state.ledger.usage.get(key, 0), state.policy.quotas.get(key)
                reservations = state.reservations.on_key.get(key, ())
                amounts = (
                    used,
                    limits and limits.nominal,
                    quota.borrowed(state.policy, key, used) if queue.cohort else 0,
                    sum(dict(reservation.plan.charges)[key] for reservation in reservations),
                )
                for table, amount in zip(tables.values(), amounts, strict=True):
                    shown = None if amount is None else meter.display(amount)
                    table.setdefault(flavor.name, {})[meter.name] = shown
    return tables


def workload_row(state: ClusterState, listing: Listing, workload: Workload) -> Json | None:
    """None if it has gone since the roll was called."""
    live, gang = workload.live(), workload.gang
    if not live:
        return None
    first, shown = summary.spokesman(live), summary.state_of(workload)
    if workload.attempts and shown != summary.RUNNING:
        reason = "admitted; kube-scheduler is placing it"
    elif first.waits:
        reason = filter.waiting_reason(state, first)
    else:
        reason = "" if shown == summary.RUNNING else workload.reason
    domain = {key: value for key, value in workload.domain() or () if key != keys.NODE_ID}
    topologies = (gang.within_groups, gang.topology) if gang else ()
    causes = {reservation.cause for reservation in workload.reservations.values()}
    return {
        "namespace": workload.key.namespace,
        "name": workload.key.name,
        "queue": summary.queue_of(first),
        "state": shown,
        "reason": reason,
        "priority": max(member.pod.priority for member in live),
        "size": workload.size,
        "pods": len(live),
        "bound": sum(member.runs for member in live),
        "hold": next((cause.name.lower() for cause in ReservationKind if cause in causes), None),
        "strategy": str(gang.topology.over_nodes) if gang else None,
        # Both as in Ray's state API, whose list has the innermost level first.
        "topology_strategy": [{"entries": each} for each in map(_entries, topologies) if each],
        "topology_assignments": [{"assignments": domain}] if domain else [],
        "position": listing.positions.get(workload) if first.waits else None,
        "estimated_start": listing.starts.get(workload) if first.waits else None,
        "waiting_since": min((m.pod.created for m in live if m.waits), default=None),
    }


def _entries(topology: Topology | None) -> Json:
    return {label: str(strategy) for label, strategy in topology.over_labels} if topology else {}
