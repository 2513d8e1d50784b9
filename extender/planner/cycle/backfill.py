"""Holds capacity for a blocked request, so that later work cannot starve it."""

import math
from collections.abc import Callable

from extender.planner.cache.reservations import shapes_by_node
from extender.planner.cache.state import STUCK_MARGIN, ClusterState
from extender.planner.cache.workload import PodInfo, QueueEntry, ReservationBackoff, Tier
from extender.planner.fit.assigner import Assigner, FitOptions
from extender.planner.fit.minimal_set import PASSED_OVER, MinimalSet, VictimGroup
from extender.planner.model.assignment import Plan, Reservation, ReservationKind
from extender.planner.model.objects import Scope
from extender.planner.slicing import Effort, Sliced
from profiles.config.models import DEFAULT_HOLD_AFTER

MAX_RESERVATIONS = 8
"""For the new work of one queue. Each costs a search whenever its nodes change."""
_LEAST_PATIENCE = 60
"""Seconds. With none, a hold would be given up before anything could end."""


class BackfillPlanner:
    def __init__(
        self,
        state: ClusterState,
        new_assigner: Callable[[], Assigner],
        options: FitOptions,
        effort: Effort,
        now: float,
    ) -> None:
        self._state, self._new_assigner, self._now = state, new_assigner, now
        self._options, self._effort = options, effort

    def at_known_start(self) -> Sliced[Reservation | None]:
        """Once enough of the pods that are sure to end have ended."""
        assigner = self._new_assigner()
        own = assigner.entry.workload
        ending = (
            VictimGroup((member,))
            if self._now < ends + STUCK_MARGIN and not (member.workload is own and member.runs)
            else PASSED_OVER
            for ends, _, member in self._state.ending.copy()
        )
        minimal = MinimalSet(assigner, self._options, self._effort)
        if (found := (yield from minimal.shortest(ending))) is None:
            return None
        at = max((u.members[0].ends for u in found.groups if u.members[0].node), default=self._now)
        gone = [
            m for ends, _, m in self._state.ending if ends <= at and ends + STUCK_MARGIN > self._now
        ]
        gone = [member for member in gone if not (member.workload is own and member.runs)]
        minimal.remove_pod(VictimGroup((member,)) for member in gone)
        plan = minimal.on_their_nodes(found.plan, gone)
        return Reservation(
            assigner.entry, ReservationKind.KNOWN_START, plan, set(self._in_the_way(plan, gone)), at
        )

    def open_ended(self) -> Sliced[Reservation | None]:
        """On the nodes that are nearest to having room, however long their pods take."""
        assigner = self._new_assigner()
        entry, state = assigner.entry, self._state
        stall_backoff = entry.workload.stall_backoff or ReservationBackoff()

        def may_end(member: PodInfo) -> bool:
            return (
                (member.pod.scope is not Scope.UNMANAGED or member.ends < math.inf)
                and (member.workload is not entry.workload or not member.runs)
                and member.pod.uid not in stall_backoff.immovable
            )

        by_node = []
        for node in list(state.nodes.by_name.values()):
            members = [m for m in map(state.pods.__getitem__, node.pods) if may_end(m)]
            by_node.append(sorted(members, key=_is_service))
            yield from self._effort.spend(1 + len(members) // 4)
        by_node.sort(key=lambda members: (any(map(_is_service, members)), len(members)))
        minimal = MinimalSet(assigner, self._options, self._effort)
        found = yield from minimal.shortest(
            VictimGroup((m,)) for members in by_node for m in members
        )
        if found is None:
            return None
        plan, groups = yield from minimal.spare(found)
        plan = minimal.on_their_nodes(plan, (group.members[0] for group in groups))
        assignments, queued = shapes_by_node(plan), self._new_assigner().view
        blockers = [m for members in by_node for m in members if m.node in assignments]
        if not queued.has_quota(plan):
            blockers = self._in_the_way(plan, [m for members in by_node for m in members])
            # Only quota is short, so idle nodes need not be kept from other queues.
            if queued.has_room(assignments, assignments) and entry.tier is not Tier.REPAIR:
                plan = plan._replace(
                    assignments=[assigned._replace(node=None) for assigned in plan.assignments]
                )
        if entry.tier is not Tier.REPAIR:
            self._begin_waiting(entry, stall_backoff, blockers)
        return Reservation(entry, ReservationKind.OPEN_ENDED, plan, set(), math.inf)

    def _begin_waiting(
        self, entry: QueueEntry, stall_backoff: ReservationBackoff, blockers: list[PodInfo]
    ) -> None:
        entry.workload.stall_backoff = stall_backoff
        if stall_backoff.held_since is None:
            stall_backoff.held_since = stall_backoff.progress_at = self._now
        # Work that has gone ahead of the hold comes and goes, and that is no progress.
        since = stall_backoff.held_since
        stall_backoff.blockers = {m for m in blockers if not m.admission or m.admission.at <= since}

    def _in_the_way(self, plan: Plan, members: list[PodInfo]) -> list[PodInfo]:
        policy, assignments = self._state.policy, shapes_by_node(plan)
        shared = {s for a, _ in plan.charges if a in policy.quotas for s in policy.sharers(a)}
        return [
            m for m in members if m.node in assignments or any(a in shared for a, _ in m.charges)
        ]


def open_hold_due(state: ClusterState, entry: QueueEntry) -> float:
    """When it has waited long enough to have capacity held with no known start."""
    if entry.tier is Tier.REPAIR:
        return 0
    stall_backoff = entry.workload.stall_backoff
    due = entry.members[0].pod.created + _hold_after(state, entry)
    return max(due, stall_backoff.resumes_at) if stall_backoff else due


def stalls_at(state: ClusterState, reservation: Reservation) -> float:
    """Each stall doubles the patience, so work that is merely long is waited out in the end."""
    stall_backoff = reservation.entry.workload.stall_backoff
    if (
        reservation.cause is not ReservationKind.OPEN_ENDED
        or reservation.entry.tier is Tier.REPAIR
        or stall_backoff is None
    ):
        return math.inf
    return stall_backoff.progress_at + _patience(state, reservation.entry) * 2.0 ** min(
        stall_backoff.stalls, 30
    )


def give_up(state: ClusterState, reservation: Reservation, now: float) -> None:
    """The pods that it waited for in vain are not waited for again, so none idles nodes twice."""
    if stall_backoff := reservation.entry.workload.stall_backoff:
        stall_backoff.immovable &= state.pods.keys()
        stall_backoff.immovable |= {member.pod.uid for member in stall_backoff.blockers}
        stall_backoff.blockers, stall_backoff.held_since = set(), None
        stall_backoff.stalls += 1
        stall_backoff.resumes_at = now + _patience(state, reservation.entry)
    state.unreserve(reservation)


def has_a_place(state: ClusterState, entry: QueueEntry) -> bool:
    """Whether it is among the first few of its queue to hold capacity."""
    ahead = (
        reservation.entry
        for reservation in state.reservations.yielding
        if reservation.entry.tier is not Tier.REPAIR
    )
    return sum(r.queue == entry.queue and r.order < entry.order for r in ahead) < MAX_RESERVATIONS


def _hold_after(state: ClusterState, entry: QueueEntry) -> int:
    queue = state.policy.queues.get(entry.queue)
    return queue.hold_after if queue else DEFAULT_HOLD_AFTER


def _patience(state: ClusterState, entry: QueueEntry) -> int:
    return max(_hold_after(state, entry), _LEAST_PATIENCE)


def _is_service(member: PodInfo) -> bool:
    return member.pod.workload_type == "service"
