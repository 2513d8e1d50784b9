"""Which of a workload's members may stand in line, and with whom."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

from extender.planner.cache.workload import EquivalenceKey, PodInfo, QueueEntry, Tier, Workload
from extender.planner.model.objects import Pod
from profiles import keys
from profiles.workloads.kinds.adapter import SUBMITTER

_MAX_NAMED = 3


def entries_of(workload: Workload, now: float) -> tuple[list[QueueEntry], str]:
    """The requests, and why any other waiting member has none."""
    waiting = sorted((m for m in workload.members.values() if m.waits), key=lambda m: m.age)
    if not waiting and workload.gang is None:
        return [], ""
    ready = [member for member in waiting if member.pod.obstacle is None]
    blocked = next((f"pod {m.pod.name}: {m.pod.obstacle}" for m in waiting if m.pod.obstacle), "")
    if workload.keeps_records and not workload.partial_bind:
        return [], "the members that were bound in a failed start are being evicted"
    if workload.backoff and now < workload.backoff.at:
        ready, blocked = [], f"will be tried again, after: {workload.backoff.reason}"
    if workload.gang is None:
        obstacle = waiting[0].pod.obstacle if waiting else ""
        return [_Roster(workload).entry(ready, Tier.NEW)] if ready else [], obstacle or blocked
    if disagreement := _disagreement(workload, ready):
        ready, blocked = [], disagreement
    roster = _Roster(workload)
    entries, reason = roster.of_gang([member for member in ready if member.role != SUBMITTER])
    submitters = roster.of_submitters([member for member in ready if member.role == SUBMITTER])
    return entries + submitters, blocked or reason


def is_in_repair(workload: Workload) -> bool:
    """Whether it runs with fewer members than it started with, as opposed to having grown."""
    admitted = [member.admission.size for member in workload.running() if member.admission]
    missing = workload.missing() if admitted else 0
    return missing > 0 and workload.size - missing < max(admitted)


class _Roster:
    def __init__(self, workload: Workload) -> None:
        self._workload, self._gang = workload, workload.gang
        self._placed = workload.placed()

    @cached_property
    def _in_topology(self) -> Callable[[Pod], bool]:
        return self._workload.in_topology()

    def of_gang(self, ready: list[PodInfo]) -> tuple[list[QueueEntry], str]:
        workload, size = self._workload, self._workload.size
        if not (short := workload.shortfall()):
            return self._joiners(ready) if ready else ([], "")
        later = f"joins once the gang's first {size} members are bound"
        if any(start.is_core for start in workload.attempts):
            return [], later
        core, lacking = _take(ready, short)
        count = f"the gang has {size - lacking.total()} of its {size} members. Create the rest."
        if is_in_repair(workload):
            members = core + _stand_ins(workload, core, lacking)
            return [self.entry(members, Tier.REPAIR, is_core=True)], count if lacking else later
        if lacking:
            return [], count
        submitter = [] if self._placed else _expected_submitter(workload)
        return [self.entry(core + submitter, Tier.NEW, is_core=True)], later

    def of_submitters(self, ready: list[PodInfo]) -> list[QueueEntry]:
        if not self._placed:
            return [self.entry([member], Tier.NEW) for member in ready]
        return [self.entry([m], Tier.REPAIR) for m in ready or _expected_submitter(self._workload)]

    def _joiners(self, ready: list[PodInfo]) -> tuple[list[QueueEntry], str]:
        """Above the minimum they come one by one, but one host of a replica is no use alone."""
        placed = Counter(member.pod.gang.group for member in self._placed if member.pod.gang)
        entries, reason = [], ""
        for group in in_groups(ready):
            gang = group[0].pod.gang
            if gang is None or gang.group_size == 1:
                entries += [self.entry([member], Tier.NEW) for member in group]
            elif (count := len(group) + placed[gang.group]) >= gang.group_size:
                entries.append(self.entry(group, Tier.NEW))
            else:
                reason = f"replica {gang.group} has {count} of its {gang.group_size} hosts"
        return entries, reason

    def entry(self, members: list[PodInfo], tier: Tier, *, is_core: bool = False) -> QueueEntry:
        workload, gang, first = self._workload, self._gang, members[0].pod
        can_start = tier is Tier.NEW or not any(member.expected for member in members)
        reservation = workload.reservations.get(tuple(member.pod.uid for member in members))
        if tier is Tier.NEW and any(member.claim for member in members):
            tier = Tier.NOMINATED
        priority = max(member.pod.priority for member in members)
        shapes = Counter((m.pod.shape, m.group, gang and self._in_topology(m.pod)) for m in members)
        pins = tuple(member.pin for member in members if member.pin)
        has_past = workload.backoff or (reservation and reservation.is_ripe) or pins
        kind = (
            (tier, priority, first.queue, first.namespace, first.workload_type, can_start),
            frozenset(shapes.items()),
            all(member.pod.preempts for member in members),
            gang and (gang.topology, gang.within_groups, gang.spec.min_resources),
            reservation.cause if reservation and reservation.is_exclusive else None,
            pins,
            # What has a past is like nothing else, and what has siblings on nodes is like those.
            first.uid
            if has_past or tier is Tier.REPAIR
            else workload.key
            if self._placed
            else None,
        )
        order = (tier, -priority, *members[0].age)
        time_needed = max(member.pod.time_needed for member in members)
        return QueueEntry(
            workload, members, order, EquivalenceKey(kind, time_needed), is_core, can_start
        )


def _take(ready: list[PodInfo], wanted: Counter[str]) -> tuple[list[PodInfo], Counter[str]]:
    """The oldest of each role, keeping groups together; and how many more are wanted."""
    taken, lacking = [], wanted.copy()
    for group in in_groups(ready):
        for member in group:
            if lacking[member.role] > 0:
                lacking[member.role] -= 1
                taken.append(member)
    return sorted(taken, key=lambda member: member.age), +lacking


def in_groups(members: list[PodInfo]) -> list[list[PodInfo]]:
    groups: dict[object, list[PodInfo]] = {}
    for member in members:
        groups.setdefault((member.pod.gang and member.pod.gang.group) or member, []).append(member)
    return list(groups.values())


def stand_in(workload: Workload, like: Pod, uid: str) -> PodInfo:
    pod = like._replace(
        uid=uid, node_name=None, ending=False, record=None, claim=None, obstacle=None
    )
    return PodInfo(pod, 0, workload, expected=True)


def _stand_ins(workload: Workload, core: list[PodInfo], lacking: Counter[str]) -> list[PodInfo]:
    """For the lost members that have no replacement yet."""
    replaced = Counter((member.role, member.pod.shape.requests) for member in core)
    found, lacking = [], lacking.copy()
    for lost in reversed(workload.lost):
        if replaced[lost.role, lost.pod.shape.requests] > 0:
            replaced[lost.role, lost.pod.shape.requests] -= 1
        elif lacking[lost.role] > 0:
            lacking[lost.role] -= 1
            found.append(lost)
    # After a restart the lost are unknown, and are taken to be like most of the survivors.
    for role, count in (+lacking).items():
        running = workload.running()
        peers = [member for member in running if member.role == role] or running
        [(shape, _)] = Counter(member.pod.shape for member in peers).most_common(1)
        like = next(member for member in peers if member.pod.shape == shape)
        gang = like.pod.gang and like.pod.gang._replace(role=role, group="")
        for _ in range(count):
            uid = f"lost-{like.pod.uid}-{len(workload.lost)}"
            found.append(stand_in(workload, like.pod._replace(gang=gang), uid))
            workload.lost.append(found[-1])
    return found


def _expected_submitter(workload: Workload) -> list[PodInfo]:
    submitters = (member for member in workload.members.values() if member.role == SUBMITTER)
    workload.had_submitter |= any(member.pod.node_name or member.assumed for member in submitters)
    like = next(iter(workload.live()), None)
    if workload.had_submitter or not (like and like.pod.gang and like.pod.submitter):
        return []
    if workload.submitter is None or workload.submitter.pod.queue != like.pod.queue:
        gang = like.pod.gang._replace(role=SUBMITTER, group="")
        pod = like.pod._replace(shape=like.pod.submitter, gang=gang)
        workload.submitter = stand_in(workload, pod, f"submitter-{pod.uid}")
    return [workload.submitter]


def _disagreement(workload: Workload, ready: list[PodInfo]) -> str | None:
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


def _differ(members: Sequence[PodInfo], what: str, read: Callable[[Pod], object]) -> str | None:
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
    return f"the gang's members disagree on {what}: {'; '.join(told)}. Make them the same."
