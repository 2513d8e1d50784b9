"""Reserves capacity for a blocked entry, as Slurm's backfill does, so that it cannot starve."""

import math
from collections.abc import Callable

from extender.planner.cache import quota
from extender.planner.cache.precedence import place_of
from extender.planner.cache.state import STUCK_MARGIN, ClusterState
from extender.planner.cache.workload import (
    Plan,
    PodInfo,
    QueueEntry,
    Reservation,
    ReservationBackoff,
    ReservationKind,
)
from extender.planner.fit.assigner import Assigner, FitOptions
from extender.planner.fit.minimal_set import PASSED_OVER, MinimalSet, VictimGroup
from extender.planner.model.objects import Scope
from extender.planner.model.ordering import Tier
from extender.planner.model.phases import PodPhase
from extender.planner.slicing import Effort, Sliced
from profiles.policy import NO_QUEUE

MAX_RESERVATIONS = 8
"""The most for the new work of one queue. Each costs a search whenever its nodes change."""
MAX_BORROWERS_RESERVATIONS = 3
"""The order of borrowers changes with every start, so plans further ahead would not last."""
_LEAST_PATIENCE = 60
"""Seconds. With none, a reservation would be given up before anything could end."""


class BackfillPlanner:
    """The search for one entry's reservation. It changes nothing."""

    def __init__(
        self, new_assigner: Callable[[], Assigner], options: FitOptions, effort: Effort, now: float
    ) -> None:
        self._new_assigner, self._options, self._effort, self._now = (
            new_assigner,
            options,
            effort,
            now,
        )

    def at_known_start(self) -> Sliced[Reservation | None]:
        """Finds the earliest time by which enough pods are sure to have ended."""
        assigner = self._new_assigner()
        state, entry = assigner.view.state, assigner.entry
        queue = state.policy.queues.get(entry.queue, NO_QUEUE)

        def will_go(ends: float, member: PodInfo) -> bool:
            is_own = member.workload is entry.workload and member.runs
            lingers = member.pod.ending and ends > self._now + queue.preemption.max_grace_seconds
            return self._now < ends + STUCK_MARGIN and not (is_own or lingers)

        minimal = MinimalSet(assigner, self._options, self._effort)
        found = yield from minimal.shortest(
            VictimGroup((member,)) if will_go(ends, member) else PASSED_OVER
            for ends, _, member in state.ending.copy()
        )
        if found is None:
            return None
        at = max((g.members[0].ends for g in found.groups if g.members[0].node), default=self._now)
        gone = [member for ends, _, member in state.ending if ends <= at and will_go(ends, member)]
        minimal.remove(VictimGroup((member,)) for member in gone)
        plan = minimal.on_their_nodes(found.plan, gone)
        kind, awaits = ReservationKind.KNOWN_START, _in_the_way(state, plan, gone)
        return Reservation(entry.key, entry.as_owner, kind, plan, awaits, at, at + STUCK_MARGIN)

    def open_ended(self) -> Sliced[Reservation | None]:
        """Finds the nodes that are nearest to having room, however long their pods take."""
        assigner = self._new_assigner()
        state, entry = assigner.view.state, assigner.entry
        immovable = (entry.workload.stall_backoff or ReservationBackoff()).immovable

        def may_end(member: PodInfo) -> bool:
            return (
                (member.pod.scope is not Scope.UNMANAGED or member.ends < math.inf)
                and (member.workload is not entry.workload or not member.runs)
                and member.pod.uid not in immovable
            )

        by_node = []
        for node in list(state.nodes.by_name.values()):
            members = [m for m in map(state.pods.__getitem__, node.pods) if may_end(m)]
            by_node.append(sorted(members, key=_is_service))
            yield from self._effort.spend(1 + len(members) // 4)
        by_node.sort(key=lambda members: (any(map(_is_service, members)), len(members)))
        everyone = [member for members in by_node for member in members]
        minimal = MinimalSet(assigner, self._options, self._effort)
        if (found := (yield from minimal.shortest(VictimGroup((m,)) for m in everyone))) is None:
            return None
        plan, groups = yield from minimal.spare(found)
        plan = minimal.on_their_nodes(plan, (group.members[0] for group in groups))
        shapes, view = plan.shapes_by_node(), self._new_assigner().view
        blockers = {member for member in everyone if member.node in shapes}
        if not view.has_quota(plan):
            blockers = _in_the_way(state, plan, everyone)
            # Only quota is short, so idle nodes need not be kept from other queues.
            if view.has_room(shapes, shapes) and entry.tier is not Tier.REPAIR:
                plan = plan._replace(assignments=[a._replace(node=None) for a in plan.assignments])
        kind = ReservationKind.OPEN_ENDED
        return Reservation(entry.key, entry.as_owner, kind, plan, blockers=blockers)


def reserve(state: ClusterState, entry: QueueEntry, reservation: Reservation, now: float) -> None:
    """Puts a reservation in force. An open-ended one for new work lasts while it makes progress."""
    reservation.planned_at = now
    reservation.awaits = {member for member in reservation.awaits if member.node}
    if entry.tier is Tier.REPAIR:
        # What its lost members still have is not held a second time.
        own = entry.workload.members.values()
        reservation.awaits |= {member for member in own if member.phase is PodPhase.TERMINATING}
    if reservation.kind is ReservationKind.OPEN_ENDED and entry.tier is not Tier.REPAIR:
        backoff = entry.workload.stall_backoff = (
            entry.workload.stall_backoff or ReservationBackoff()
        )
        if (since := backoff.reserved_since) is None:
            since = backoff.reserved_since = backoff.progress_at = now
        # Work that has gone ahead of the reservation comes and goes, and that is no progress.
        blockers = reservation.blockers
        reservation.blockers = {m for m in blockers if not m.admission or m.admission.at <= since}
        # Each stall doubles the patience, so work that is merely long is waited out in the end.
        reservation.patience = _patience(state, entry) * 2.0 ** min(backoff.stalls, 30)
        reservation.ends_at = backoff.progress_at + reservation.patience
    else:
        reservation.blockers = set()
    state.reserve(reservation)


def note_stall(
    state: ClusterState, entry: QueueEntry, reservation: Reservation, now: float
) -> None:
    """Backs off. The pods that it waited for in vain are not waited for again."""
    if backoff := entry.workload.stall_backoff:
        backoff.immovable &= state.pods.keys()
        backoff.immovable |= {member.pod.uid for member in reservation.blockers}
        backoff.reserved_since, backoff.resumes_at = None, now + _patience(state, entry)
        backoff.stalls += 1


def open_ended_due(state: ClusterState, entry: QueueEntry) -> float:
    """Returns when the entry has waited long enough for a reservation with no known start."""
    if entry.tier is Tier.REPAIR:
        return 0
    backoff, due = entry.workload.stall_backoff, entry.order.created + _hold_after(state, entry)
    return max(due, backoff.resumes_at) if backoff else due


def may_reserve(state: ClusterState, entry: QueueEntry, height: int) -> bool:
    """Returns whether the entry is among the first few to want a reservation.

    Those are counted in its queue. Where shares order borrowers, a borrower's are counted among all
    that borrow the same from the same cohort.
    """
    rivals, most = list(state.reservations.of_queue.get(entry.queue, ())), MAX_RESERVATIONS
    if height and state.policy.orders_by_share:
        own = state.tree.node(entry.queue)
        lender = next(node for node in own.path if node.height >= height)
        needs = quota.needs_of(own.queue or NO_QUEUE, (member.pod for member in entry.members))
        wanted = {(flavor, need.resource) for need in needs for flavor in need.flavors}
        rivals, most = [], MAX_BORROWERS_RESERVATIONS
        for each in state.reservations.yielding:
            is_kin = (
                each.plan.borrows == height and lender in state.tree.node(each.owner.queue).path
            )
            if is_kin and any(key.flavor_resource in wanted for key, _ in each.plan.charges):
                rivals.append(each)
    if len(rivals) < most:
        return True
    place = place_of(state, entry.as_owner, height)
    return (
        sum(not r.is_promised and place_of(state, r.owner, height) < place for r in rivals) < most
    )


def _in_the_way(state: ClusterState, plan: Plan, members: list[PodInfo]) -> set[PodInfo]:
    shapes, tree = plan.shapes_by_node(), state.tree
    pools = {tree.pool(key) for key, _ in plan.charges if key in tree.accounts}
    return {
        m for m in members if m.node in shapes or any(tree.pool(k) in pools for k, _ in m.charges)
    }


def _hold_after(state: ClusterState, entry: QueueEntry) -> int:
    return state.policy.queues.get(entry.queue, NO_QUEUE).hold_after


def _patience(state: ClusterState, entry: QueueEntry) -> int:
    return max(_hold_after(state, entry), _LEAST_PATIENCE)


def _is_service(member: PodInfo) -> bool:
    return member.pod.workload_type == "service"
