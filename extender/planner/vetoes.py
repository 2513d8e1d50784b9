"""Which of kube-scheduler's own preemptions may go ahead."""

from collections import Counter
from collections.abc import Mapping, Sequence

from extender.planner import starts, steering
from extender.planner.books import Books
from extender.planner.facts import Role
from extender.planner.workload import Member


def allowed_nodes(
    books: Books, preemptor: Member, candidates: Mapping[str, Sequence[str]], *, is_system: bool
) -> list[str]:
    """`candidates` has the UIDs of the victims on each node."""
    victims = {
        node: [books.members[uid] for uid in uids if uid in books.members]
        for node, uids in candidates.items()
        if uids
    }
    harmless = [node for node, members in victims.items() if not _harms_a_start_or_gang(members)]
    if is_system:
        return harmless or _make_way(books, victims)
    if preemptor.pod.role is Role.UNMANAGED:
        return harmless
    allowed = [
        node
        for node in harmless
        if len(victims[node]) == len(candidates[node])
        and all(_may_take(books, preemptor, victim) for victim in victims[node])
        and _would_fit(books, preemptor, node, candidates[node])
    ]
    if allowed and preemptor.slot:
        # It keeps its admission while the victims leave, or their heirs would take the room.
        preemptor.slot.preempting, preemptor.slot.stuck = True, None
        preemptor.slot.steered = False
    return allowed


def _may_take(books: Books, preemptor: Member, victim: Member) -> bool:
    ours, theirs = preemptor.pod, victim.pod
    if ours.role is Role.PASSTHROUGH:
        return theirs.role is Role.PASSTHROUGH and theirs.queue == ours.queue
    queue = books.policy.queues.get(ours.queue or "")
    # A pod that was found running has no admission, and is never preempted.
    return bool(
        queue
        and queue.preempts_own
        and victim.admission
        and victim.admission.queue == queue.name
        and theirs.priority < ours.priority
    )


def _would_fit(books: Books, preemptor: Member, node: str, victims: Sequence[str]) -> bool:
    if preemptor.pod.role is Role.PASSTHROUGH:
        return True
    slot, room = preemptor.slot, books.fleet.rooms.get(node)
    # With no admission it could not start anyway, and one member's room does not start a gang.
    if slot is None or room is None or len(slot.start.slots) > 1:
        return False
    return steering.could_use(books, slot, room, victims)


def _harms_a_start_or_gang(victims: list[Member]) -> bool:
    if any(victim.slot for victim in victims):
        return True
    losses = Counter(v.workload for v in victims if v.workload and v.pod.gang and v.runs)
    return any(
        lost < len(workload.placed()) and workload.started() - lost < workload.size
        for workload, lost in losses.items()
    )


def _make_way(books: Books, victims: Mapping[str, list[Member]]) -> list[str]:
    """A system pod may break a gang. But a held member need not die for it: once its bind call
    fails, kube-scheduler sees the room as free."""
    for members in victims.values():
        slots = [member.slot for member in members if member.slot]
        if slots and not any(slot.start.committing for slot in slots):
            for start in dict.fromkeys(slot.start for slot in slots):
                starts.withdraw(books, start, "a system pod needs the room")
            return []
    return list(victims)
