"""The planner's state as `berth status` gives it. Times are in seconds since 1970."""

from typing import NamedTuple

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import ReservationKind, Workload
from extender.planner.lifecycle import phase
from extender.planner.model.reasons import reason_fields
from extender.planner.slicing import Sliced, at_once
from extender.planner.views import bookings, organisation, summary
from extender.planner.views.summary import Listing
from profiles import keys
from profiles.keys import Json
from profiles.policy import Queue, QuotaKey
from profiles.resources import QuotaResource
from profiles.topology import Topology

_MAX_NODES = 4


class Selection(NamedTuple):
    """Which workloads to list. What is empty selects all."""

    namespace: str = ""
    queue: str = ""
    search: str = ""
    """A part of `namespace/name` or of its owner's `namespace/kind/name`, in either case."""
    user: str = ""
    pending: bool = False
    limit: int | None = None
    """With one, those that wait come first, in queue order. Otherwise the order is by name."""

    def takes(self, namespace: str, name: str, queue: str | None) -> bool:
        return (
            self.namespace in ("", namespace)
            and self.queue in ("", queue)
            and self.search.lower() in f"{namespace}/{name}".lower()
        )


def status(state: ClusterState, now: float) -> Json:
    """Returns the whole status with no pause, for a state that no server is waiting on."""
    listing = at_once(summary.listing_of(state, now))
    return {
        "queues": [queue_row(state, listing, queue, now) for queue in state.policy.queues.values()],
        "cohorts": [organisation.cohort_row(state, c, now) for c in state.tree.cohorts.values()],
        "reservations": [
            at_once(bookings.row(state, b, now)) for b in state.calendar.bookings.values()
        ],
        "workloads": [workload_row(state, listing, workload) for workload in listing.by_name],
        "stuck_pods": stuck_pods(state, now),
    }


def select(listing: Listing, selection: Selection) -> Sliced[list[Workload]]:
    """Returns every workload that matches, whatever the limit."""
    ordered = listing.by_name if selection.limit is None else listing.by_position
    is_narrow = selection.namespace or selection.queue or selection.search
    found = []
    for workload in ordered:
        yield
        if selection.pending and workload not in listing.counted.pending:
            continue
        if selection.user and all(m.pod.user != selection.user for m in workload.live()):
            continue
        if is_narrow:
            first = summary.first_of(workload) if selection.queue else None
            queue = summary.queue_of(first) if first else None
            names = _names(workload) if selection.search else [workload.key.name]
            if not any(selection.takes(workload.key.namespace, name, queue) for name in names):
                continue
        found.append(workload)
    return found


def _names(workload: Workload) -> list[str]:
    member = next(iter(workload.members.values()), None)
    owners = (member.pod.parent, member.pod.suspendable) if member else ()
    return [workload.key.name, *(f"{owner.kind}/{owner.name}" for owner in owners if owner)]


def sweeps(workloads: list[Workload]) -> Sliced[dict[Workload, int]]:
    """Folds an owner's lone pods in one state into the first. Returns each row's count."""
    firsts: dict[object, Workload] = {}
    counts: dict[Workload, int] = {}
    for workload in workloads:
        member = next(iter(workload.members.values()), None)
        owner = member.pod.parent if member and not member.pod.gang else None
        key = (workload.key.namespace, owner, phase.state_of(workload)) if owner else workload
        first = firsts.setdefault(key, workload)
        counts[first] = counts.get(first, 0) + 1
        yield
    return counts


def stuck_pods(state: ClusterState, now: float) -> list[Json]:
    return [
        {"namespace": member.pod.namespace, "name": member.pod.name, "node": member.pod.node_name}
        for member in state.stuck(now)
    ]


def queue_row(state: ClusterState, listing: Listing, queue: Queue, now: float) -> Json:
    count = listing.counted.counts.get(queue.name) or summary.Count()
    return {
        "name": queue.name,
        "cohort": queue.cohort,
        "state": queue.state,
        **quota_tables(state, queue),
        "lent": _loans(state, listing, queue),
        **organisation.standing(state, state.tree.node(queue.name), now),
        "user_limits": organisation.user_limits(state.tree.node(queue.name)),
        "workloads": {shown: count.workloads[shown] for shown in phase.STATES},
    }


def _loans(state: ClusterState, listing: Listing, queue: Queue) -> dict[str, Json]:
    table: dict[str, Json] = {}
    for (flavor, name), account in state.tree.node(queue.name).accounts.items():
        if loan := listing.loans.get(account):
            amount = QuotaResource.named(name).display(round(loan.amount))
            table.setdefault(flavor, {})[name] = {"amount": amount, "to": list(loan.borrowers)}
    return table


def quota_tables(state: ClusterState, queue: Queue) -> dict[str, dict[str, Json]]:
    """Returns four tables, each by flavor and resource, in the configuration's units."""
    tables: dict[str, dict[str, Json]] = {"usage": {}, "quota": {}, "borrowed": {}, "held": {}}
    for group in queue.groups:
        for flavor in group.flavors:
            for resource in group.resources:
                key = QuotaKey(queue.name, flavor.name, resource.name)
                used, nominal = state.ledger.usage.get(key, 0), state.tree.nominal(key)
                reservations = state.reservations.on_key.get(key, ())
                amounts = (
                    used,
                    nominal,
                    max(used - nominal, 0) if queue.cohort and nominal is not None else 0,
                    sum(dict(reservation.plan.charges)[key] for reservation in reservations),
                )
                for table, amount in zip(tables.values(), amounts, strict=True):
                    shown = None if amount is None else resource.display(amount)
                    table.setdefault(flavor.name, {})[resource.name] = shown
    return tables


def workload_row(state: ClusterState, listing: Listing, workload: Workload) -> Json | None:
    """Returns a workload's row, or None if it has ended since the listing was made."""
    if (first := summary.first_of(workload)) is None:
        return None
    live, gang, reason = workload.live(), workload.gang, phase.workload_reason(state, workload)
    domain = {key: value for key, value in workload.domain() or () if key != keys.NODE_ID}
    topologies = (gang.within_groups, gang.topology) if gang else ()
    kinds = {reservation.kind for reservation in workload.reservations.values()}
    return {
        "namespace": workload.key.namespace,
        "name": workload.key.name,
        "queue": summary.queue_of(first),
        "user": first.pod.user,
        "owner": f"{owner.kind.lower()}/{owner.name}" if (owner := first.pod.parent) else None,
        "nodes": sorted({member.node.name for member in live if member.node})[:_MAX_NODES],
        "state": phase.state_of(workload),
        **reason_fields(reason),
        "priority": max(member.pod.priority for member in live),
        "size": workload.size,
        "pods": len(live),
        "bound": sum(member.runs for member in live),
        "hold": next((kind.value for kind in ReservationKind if kind in kinds), None),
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
