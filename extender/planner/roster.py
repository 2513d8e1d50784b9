"""Which of a workload's waiting members may stand in line, and with whom."""

from collections import Counter
from collections.abc import Callable, Sequence

from extender.planner.facts import Pod
from extender.planner.workload import Member, Request, Workload
from profiles import keys

_MAX_NAMED = 3


def requests_of(workload: Workload, now: float) -> tuple[list[Request], str]:
    """The requests, and why any other waiting member has none."""
    waiting = sorted((m for m in workload.members.values() if m.waits), key=lambda m: m.age)
    if not waiting:
        return [], ""
    if workload.keeps_records and not workload.unfinished:
        return [], "the members that were bound in a failed start are being evicted"
    if workload.retry and now < workload.retry.at:
        return [], f"will be tried again, after: {workload.retry.reason}"
    ready = [member for member in waiting if member.pod.obstacle is None]
    blocked = next((f"pod {m.pod.name}: {m.pod.obstacle}" for m in waiting if m.pod.obstacle), "")
    if workload.gang is None:
        return [_request(workload, ready, repairs=False)] if ready else [], waiting[
            0
        ].pod.obstacle or ""
    if disagreement := _disagreement(workload, ready):
        return [], disagreement

    started = workload.started()
    missing = workload.size - started
    if missing <= 0:
        kin = (workload.key, workload.domain())
        return [_request(workload, [m], repairs=False, kin=kin) for m in ready], blocked
    later = f"joins once the gang's first {workload.size} members are bound"
    if workload.starts:
        return [], later
    if len(ready) < missing:
        count = f"the gang has {started + len(waiting)} of its {workload.size} members"
        return [], blocked if len(waiting) >= missing else f"{count}. Create the rest."
    kin_if_any = (workload.key, workload.domain()) if started else None
    return [_request(workload, ready[:missing], repairs=started > 0, kin=kin_if_any)], later


def _request(
    workload: Workload, members: list[Member], *, repairs: bool, kin: object = None
) -> Request:
    """`kin` stands for the members that already have nodes, where there are any."""
    first = members[0].pod
    shapes = frozenset(Counter(member.pod.shape for member in members).items())
    gang = first.gang and (first.gang.topology, first.gang.binds_all, bool(workload.outsiders()))
    likeness = (first.queue, first.namespace, first.workload_type, shapes, gang, kin)
    # A gang that lost members holds room and does no work, so it goes before all new work.
    priority = max(member.pod.priority for member in members)
    return Request(workload, members, (not repairs, -priority, *members[0].age), likeness)


def _disagreement(workload: Workload, ready: list[Member]) -> str | None:
    live = workload.live()
    return (
        _differ(live, keys.GANG_SIZE, lambda pod: pod.gang and pod.gang.size)
        or _differ(live, "strategy", lambda pod: pod.gang and pod.gang.topology)
        or _differ(live, keys.TOPOLOGY_MEMBERS, lambda pod: pod.gang and pod.gang.binds_all)
        # Members that run stay with the queue that admitted them, whatever it is called now.
        or _differ(ready, "queue", lambda pod: pod.queue)
    )


def _differ(members: Sequence[Member], what: str, read: Callable[[Pod], object]) -> str | None:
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
