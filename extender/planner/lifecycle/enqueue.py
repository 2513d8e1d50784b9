"""Turns a workload's waiting pods into queue entries, as kube-scheduler's PreEnqueue would.

Nothing here changes any state.
"""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from functools import cached_property

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import EquivalenceKey, PodInfo, QueueEntry, Workload
from extender.planner.lifecycle import drivers, repair
from extender.planner.model.objects import Pod
from extender.planner.model.ordering import QueueOrder, Tier, queue_order
from extender.planner.model.reasons import Code, Reason
from profiles import keys, limits
from profiles.policy import NO_QUEUE
from profiles.resources import Requests
from profiles.workloads.kinds.adapter import SUBMITTER

_MAX_NAMED = 3

_Entries = tuple[list[QueueEntry], Reason | None]


def entries_of(state: ClusterState, workload: Workload, now: float) -> _Entries:
    """Returns the workload's queue entries, and why any other waiting pod has none."""
    waiting = sorted((m for m in workload.members.values() if m.waits), key=lambda m: m.age)
    if not waiting and workload.gang is None:
        return [], None
    ready = [member for member in waiting if member.pod.obstacle is None]
    blocked = next((m.pod.obstacle.of_pod(m.pod.name) for m in waiting if m.pod.obstacle), None)
    if workload.is_rolling_back and not workload.partial_bind:
        return [], Code.ROLLING_BACK.reason()
    if workload.backoff and now < workload.backoff.at:
        ready, blocked = [], Code.BACKOFF.reason(why=workload.backoff.reason)
    if (stop := state.stops.get(workload.key)) and now < stop.until:
        return [], stop.reason
    if paused := paused_member(workload):
        return [], Code.PAUSED.reason().of_pod(paused.pod.name)
    builder = _Builder(workload, state, now)
    if workload.gang is None:
        return [builder.entry(ready, Tier.NEW)] if ready else [], waiting[0].pod.obstacle or blocked
    if mismatch := _mismatch(workload, ready):
        ready, blocked = [], mismatch
    entries, reason = builder.of_gang([member for member in ready if member.role != SUBMITTER])
    submitters = builder.of_submitters([member for member in ready if member.role == SUBMITTER])
    return entries + submitters, blocked or reason


def paused_member(workload: Workload) -> PodInfo | None:
    """Returns a paused pod for which a whole gang waits. Beside a running gang, one waits alone."""
    for member in workload.members.values():
        if member.pod.obstacle and member.waits and member.pod.gang and member.pod.is_paused:
            return member if workload.missing() else None
    return None


class _Builder:
    """Makes the queue entries of one workload."""

    def __init__(self, workload: Workload, state: ClusterState, now: float) -> None:
        self._workload, self._gang, self._state = workload, workload.gang, state
        self._placed, self._now = workload.placed(), now
        self._expects = now < repair.kept_until(state, workload)
        """Room is still kept for replacements that do not exist yet."""
        self._expected = [workload.submitter] if workload.submitter else []

    @cached_property
    def _in_topology(self) -> Callable[[Pod], bool]:
        return self._workload.in_topology()

    def of_gang(self, ready: list[PodInfo]) -> _Entries:
        workload, size = self._workload, self._workload.size
        if not (short := workload.shortfall()):
            return self._growth(ready)
        reason = Code.JOINS_LATER.reason(size=size)
        if any(attempt.is_core for attempt in workload.attempts):
            return self._growth([])[0], reason
        core, lacking = _take(ready, short)
        if lacking:
            reason = Code.INCOMPLETE.reason(has=size - lacking.total(), size=size)
        if too_many := _too_many_shapes(core):
            return [], too_many
        if (unreplaced := _unreplaced(workload, core, short)) is not None:
            members = core + _take(unreplaced, lacking)[0]
            if len(members) == short.total() and (self._expects or not lacking):
                return [self.entry(members, Tier.REPAIR, is_core=True)], reason
        if lacking:
            return [], reason
        if not self._placed:
            core += (*self._expected, *drivers.stand_ins(self._state, workload, core))
        return [self.entry(core, Tier.NEW, is_core=True)], reason

    def _growth(self, ready: list[PodInfo]) -> _Entries:
        """Queues the pods beyond the gang's size, first of all those of its declared minimum."""
        found = drivers.outstanding(self._state, self._workload, ready, self._now)
        (owed, others, stand_ins, together), entries = found, []
        if owed or stand_ins:
            entries.append(self.entry(owed + stand_ins, Tier.REPAIR, can_start=bool(owed)))
        if len(others) < together:
            has, size = (len(self._placed) + count for count in (len(others), together))
            return entries, Code.INCOMPLETE.reason(has=has, size=size) if ready else None
        if together:
            since = min(member.pod.created for member in self._placed)
            entries.append(self.entry(others, Tier.NEW, created=since))
        taken = set(others if together else owed)
        joiners, reason = self._joiners([m for m in ready if m not in taken], set(others))
        return entries + joiners, reason

    def of_submitters(self, ready: list[PodInfo]) -> list[QueueEntry]:
        if not self._placed:
            return [self.entry([member], Tier.NEW) for member in ready]
        return [self.entry([member], Tier.REPAIR) for member in ready or self._expected]

    def _joiners(self, ready: list[PodInfo], as_old: Container[PodInfo]) -> _Entries:
        """Queues pods one by one, but the hosts of one replica together.

        Those in `as_old` wait at the gang's age, and so ahead of the drivers that came after it.
        """
        if not ready:
            return [], None
        since = min((member.pod.created for member in self._placed), default=None)
        placed = Counter(member.pod.gang.group for member in self._placed if member.pod.gang)
        entries, reason = [], None
        for group in in_groups(ready):
            gang = group[0].pod.gang
            if gang is None or gang.group_size == 1:
                entries += [
                    self.entry([m], Tier.NEW, created=since if m in as_old else None) for m in group
                ]
            elif (has := len(group) + placed[gang.group]) >= gang.group_size:
                entries.append(self.entry(group, Tier.NEW))
            else:
                reason = Code.GROUP_INCOMPLETE.reason(
                    group=gang.group, has=has, size=gang.group_size
                )
        return entries, reason

    def entry(
        self,
        members: list[PodInfo],
        tier: Tier,
        *,
        is_core: bool = False,
        can_start: bool = False,
        created: float | None = None,
    ) -> QueueEntry:
        """Unless `can_start` is given, an entry for a running gang with stand-ins only reserves."""
        can_start |= tier is Tier.NEW or not any(member.expected for member in members)
        first = members[0]
        # A stand-in never arrived, and two gangs' entries must not tie.
        arrival = (
            min((m.arrival for m in self._placed), default=0) if first.expected else first.arrival
        )
        if tier is Tier.NEW and any(member.claim for member in members):
            tier = Tier.NOMINATED
        order = queue_order(
            tier, (member.pod for member in members), (created or first.pod.created, arrival)
        )
        key = self._equivalence_key(members, order, can_start)
        return QueueEntry(self._workload, members, order, key, is_core, can_start)

    def _equivalence_key(
        self, members: list[PodInfo], order: QueueOrder, can_start: bool
    ) -> EquivalenceKey:
        """Returns everything that a scheduling cycle reads of an entry, besides its age."""
        workload, gang, first = self._workload, self._gang, members[0].pod
        reservation = workload.reservations.get(tuple(member.pod.uid for member in members))
        shapes = Counter((m.pod.shape, m.group, gang and self._in_topology(m.pod)) for m in members)
        pins = tuple(member.pin for member in members if member.pin)
        # An entry with retry, repair or pin state gets a class of its own. The entries of a gang
        # that is partly placed share one.
        has_past = workload.backoff or pins or (reservation and reservation.is_ripe)
        is_unique = has_past or order.tier is Tier.REPAIR
        demand = (
            (order.tier, order.priority, can_start),
            first.workload_type,
            frozenset(shapes.items()),
            frozenset(member.pod.rules for member in members),
            all(member.pod.preempts for member in members),
            gang and (gang.topology, gang.within_groups, gang.spec.min_resources),
            reservation.kind if reservation and reservation.is_exclusive else None,
            pins,
            first.uid if is_unique else workload.key if self._placed else None,
        )
        time_needed = max(member.pod.time_needed for member in members)
        return EquivalenceKey(demand, self._submitter([m.pod for m in members]), time_needed)

    def _submitter(self, pods: list[Pod]) -> Hashable:
        state, first = self._state, pods[0]
        queue = state.policy.queues.get(first.queue or "", NO_QUEUE)
        by_user, by_cost = state.shares.fair or queue.user_limits, state.tree.has_budgets
        if not (by_user or by_cost):
            return first.queue, first.namespace
        read = Counter((by_user and p.user, by_cost and p.time_limit, p.shape) for p in pods)
        return first.queue, first.namespace, by_user and first.user, frozenset(read.items())


def in_groups(members: list[PodInfo]) -> list[list[PodInfo]]:
    groups: dict[object, list[PodInfo]] = {}
    for member in members:
        groups.setdefault((member.pod.gang and member.pod.gang.group) or member, []).append(member)
    return list(groups.values())


def _take(ready: list[PodInfo], wanted: Counter[str]) -> tuple[list[PodInfo], Counter[str]]:
    """Returns the oldest of each role, keeping groups together, and how many more are wanted."""
    taken, lacking = [], wanted.copy()
    for group in in_groups(ready):
        for member in group:
            if lacking[member.role] > 0:
                lacking[member.role] -= 1
                taken.append(member)
    return sorted(taken, key=lambda member: member.age), +lacking


def _unreplaced(
    workload: Workload, core: list[PodInfo], short: Counter[str]
) -> list[PodInfo] | None:
    """Returns the stand-ins of the lost members that have no replacement yet, the latest first.

    A gang is owed what it lost and no more. So this returns None, and the gang queues as new work,
    if it has grown or if a replacement asks for more than a lost member had.
    """
    if not workload.lost or short.total() > workload.owed():
        return None
    lost: dict[tuple[str, Requests], list[PodInfo]] = {}
    for each in workload.lost:
        lost.setdefault((each.role, each.pod.shape.charged), []).append(each)
    queues = {member.pod.queue for member in (*workload.running(), *workload.lost)}
    wanted = Counter((member.role, member.pod.shape.charged) for member in core)
    # The replacements that are just like a lost member take those first.
    for (role, asks), count in sorted(wanted.items(), key=lambda item: item[0] not in lost):
        kinds = (kind for kind in lost if kind[0] == role and _is_within(asks, kind[1]))
        for kind in sorted(kinds, key=lambda kind: kind[1] != asks):
            while count and lost[kind]:
                lost[kind].pop()
                count -= 1
        if count:
            return None
    left = {each for kind in lost.values() for each in kind}
    is_same_queue = all(member.pod.queue in queues for member in core)
    return [each for each in reversed(workload.lost) if each in left] if is_same_queue else None


def _too_many_shapes(members: list[PodInfo]) -> Reason | None:
    shapes = {member.pod.shape for member in members}
    if len(shapes) <= limits.SHAPES:
        return None
    naming = sum(shape.needs.names_nodes for shape in shapes)
    for count, limit in ((len(shapes) - naming, limits.SHAPES), (naming, limits.NAMING_SHAPES)):
        if count > limit:
            return Code.TOO_MANY_SHAPES.reason(count=count, limit=limit)
    return None


def _is_within(asks: Requests, had: Requests) -> bool:
    amounts = dict(had)
    return all(amount <= amounts.get(name, 0) for name, amount in asks)


def _mismatch(workload: Workload, ready: list[PodInfo]) -> Reason | None:
    if not ready:
        return None
    live, first = workload.live(), ready[0].pod
    if all(m.pod.gang == first.gang and m.pod.queue == first.queue for m in live):
        return None
    in_topology = workload.in_topology()
    inside = [member for member in live if in_topology(member.pod)]
    speaking = [m for m in live if m.pod.gang and not (m.pod.gang.abstains or m.role == SUBMITTER)]
    return (
        _differ(live, keys.GANG_SIZE, lambda pod: pod.gang and pod.gang.size)
        or _differ(inside, "strategy", lambda pod: pod.gang and pod.gang.topology)
        or _differ(inside, "group strategy", lambda pod: pod.gang and pod.gang.within_groups)
        or _differ(
            speaking, keys.TOPOLOGY_MEMBERS, lambda pod: pod.gang and pod.gang.all_in_topology
        )
        # Members that run stay with the queue that admitted them, whatever it is called now.
        or _differ([m for m in ready if m.role != SUBMITTER], "queue", lambda pod: pod.queue)
    )


def _differ(members: Sequence[PodInfo], what: str, read: Callable[[Pod], object]) -> Reason | None:
    sides: dict[object, list[str]] = {}
    for member in members:
        sides.setdefault(read(member.pod), []).append(member.pod.name)
    if len(sides) < 2:
        return None
    told = [
        f"{value} for {', '.join(sorted(names)[:_MAX_NAMED])}"
        + (f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else "")
        for value, names in sorted(sides.items(), key=lambda side: len(side[1]))[:_MAX_NAMED]
    ]
    return Code.MISMATCH.reason(what=what, sides="; ".join(told))
