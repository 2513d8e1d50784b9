"""Takes pods off their nodes: victims, work at its run-time limit, and gangs beyond repair."""

from collections.abc import Sequence

from extender.planner.cache.actions import Notice, Remove
from extender.planner.cache.state import STUCK_MARGIN, Books
from extender.planner.cache.workload import Member, Workload
from extender.planner.lifecycle import enqueue
from profiles import keys, node_keys
from profiles.workloads.submission import OwnerRef

PREEMPTED = "Preempted"
OUT_OF_TIME = "MaxRuntimeExceeded"
BEYOND_REPAIR = "RepairTimedOut"
UNDONE = "StartUndone"
NO_NODES = "ScaleUpTimedOut"
UNPINNED = "PinGivenUp"

SPOT_REPAIR_TIMEOUT = 600
_LET_OFF_SECONDS = 300


def remove(
    books: Books,
    members: Sequence[Member],
    cause: str,
    message: str,
    now: float,
    claimant: Member | None = None,
    *,
    may_suspend: bool = True,
) -> None:
    """An owner is suspended where all that it runs is going anyway."""
    by_owner: dict[OwnerRef | None, list[Member]] = {}
    for member in members:
        member.evicting = now
        member.evicted_with = members if cause == PREEMPTED else ()
        books.note_end(member)
        books.review(member.workload)
        by_owner.setdefault(member.pod.suspendable if may_suspend else None, []).append(member)
    for owner, own in by_owner.items():
        requeues = cause != OUT_OF_TIME
        stays = owner and requeues and any(m.runs or m.slot for m in books.by_owner[owner.uid])
        suspends = None if stays else owner
        books.decisions.append(Remove(own, cause, message, suspends, requeues, claimant))


def review(books: Books, workload: Workload, now: float) -> list[float]:
    """Removes what is due. Returns when to look again."""
    alarms = (
        _enforce_limit(books, workload, now),
        _end_repair(books, workload, now),
        _let_off(books, workload, now),
    )
    return [alarm for alarm in alarms if alarm is not None]


def finish_claimed(books: Books, now: float) -> None:
    """After a restart: a gang that was being evicted whole, and has lost members, goes whole."""
    claimants = {
        run: member
        for member in books.members.values()
        if member.claim
        for run in member.claim.gangs
    }
    for workload in books.workloads.values() if claimants else ():
        running = [member for member in workload.members.values() if member.runs]
        runs = (member.admission.run for member in running if member.admission)
        claimant = next((claimants[run] for run in runs if run in claimants), None)
        if claimant and claimant.workload and enqueue.is_in_repair(workload):
            remove(books, running, PREEMPTED, f"preempted by {claimant.workload.key}", now)


def _enforce_limit(books: Books, workload: Workload, now: float) -> float | None:
    ends = {
        member: ((member.pod.bound_at or admission.at) + admission.limit, admission.limit)
        for member in workload.members.values()
        if member.runs and (admission := member.admission) and admission.limit
    }
    if due := [member for member, (at, _) in ends.items() if at <= now]:
        why = f"it has run for its {keys.MAX_RUNTIME} of {ends[due[0]][1]:g} s"
        if owner := due[0].pod.suspendable:
            due = [member for member in books.by_owner[owner.uid] if member.runs]
            why += f". Resume {owner.kind} {owner.name} to run it again."
        elif workload.shortfall(without=set(due)):
            due = [member for member in workload.members.values() if member.runs]
        remove(books, due, OUT_OF_TIME, why, now)
    return min((at for member, (at, _) in ends.items() if member.runs), default=None)


def _end_repair(books: Books, workload: Workload, now: float) -> float | None:
    if workload.broken_since is None or workload.unfinished:
        return None
    if not enqueue.is_in_repair(workload):
        workload.broken_since = None
        return None
    running = [member for member in workload.members.values() if member.runs]
    timeout = books.defaults(workload).repair_timeout
    if timeout is None and any(
        member.room and member.room.value(node_keys.MARKET_TYPE) == node_keys.SPOT
        for member in running
    ):
        timeout = SPOT_REPAIR_TIMEOUT
    if timeout is None or workload.starts:
        return None
    if now < workload.broken_since + timeout:
        return workload.broken_since + timeout
    why = f"its gang's lost members found no room beside it in {timeout} s, so it restarts whole"
    remove(books, [member for member in running if member.admission], BEYOND_REPAIR, why, now)
    workload.broken_since = None
    return None


def _let_off(books: Books, workload: Workload, now: float) -> float | None:
    """A victim whose eviction is refused for so long runs on, as its preemptor has moved on."""
    waiting = [m for m in workload.members.values() if m.evicted_with and not m.pod.ending]
    for member in waiting:
        if (unit := member.evicted_with) and now >= member.ends + STUCK_MARGIN:
            is_untouched = all(other.room and not other.pod.ending for other in unit)
            for other in unit:
                other.evicted_with = ()
                if is_untouched and other.workload:
                    other.evicting, other.workload.spared_until = None, now + _LET_OFF_SECONDS
                    books.note_end(other)
                    books.review(other.workload)
                    books.decisions.append(Notice(other, "Spared", "its eviction was refused"))
    return min((m.ends + STUCK_MARGIN for m in waiting if m.evicted_with), default=None)
