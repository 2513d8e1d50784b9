"""Which of kube-scheduler's own preemptions may go ahead."""

from collections.abc import Mapping, Sequence

from extender.planner.cache import quota
from extender.planner.cache.quota import Charges
from extender.planner.cache.state import Books
from extender.planner.cache.workload import Member, Slot
from extender.planner.extension import filter
from extender.planner.fit.minimal_set import Unit
from extender.planner.lifecycle import attempts, eviction
from extender.planner.model.objects import Role
from extender.planner.preemption.candidates import Victims


def allowed_nodes(
    books: Books,
    preemptor: Member,
    candidates: Mapping[str, Sequence[str]],
    now: float,
    *,
    is_system: bool,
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
    if preemptor.pod.role is Role.PASSTHROUGH:
        return [
            node for node in harmless if _are_its_like(preemptor, victims[node], candidates[node])
        ]
    slot, queue = preemptor.slot, books.policy.queues.get(preemptor.pod.queue or "")
    if slot is None or queue is None or any(member.room for member in slot.victims):
        return []
    if not preemptor.pod.preempts:
        return []
    rules = Victims(books, queue, [preemptor.pod], now)
    borrows = any(
        quota.borrowed(books.policy, a, books.ledger.usage[a]) for a, _ in preemptor.charges
    )
    allowed = {
        node: units
        for node in harmless
        if len(victims[node]) == len(candidates[node])
        and _would_fit(books, slot, node, candidates[node])
        and (units := _as_units(rules, victims[node], preemptor.charges, borrows))
    }
    if not allowed:
        return []
    # It keeps its admission while the victims leave, or their heirs would take the room.
    slot.preempting, slot.stuck, slot.steered = True, None, False
    plain = [node for node in allowed if not any(m.pod.suspendable for m in victims[node])]
    if not plain:
        # kube-scheduler would delete them, and a Job counts that as a failure.
        node = min(
            allowed, key=lambda n: (max(m.pod.priority for m in victims[n]), len(victims[n]))
        )
        slot.victims = victims[node]
        why = f"preempted by {slot.start.workload.key} under {allowed[node][0].policy}"
        eviction.remove(books, slot.victims, eviction.PREEMPTED, why, now)
    return plain


def _are_its_like(preemptor: Member, victims: list[Member], uids: Sequence[str]) -> bool:
    kind = Role.PASSTHROUGH, preemptor.pod.queue
    return len(victims) == len(uids) and all((v.pod.role, v.pod.queue) == kind for v in victims)


def _as_units(rules: Victims, victims: list[Member], wanted: Charges, borrows: bool) -> list[Unit]:
    """Empty unless the queues' policies and the budgets allow all of them to be taken."""
    units = [Unit((victim,), rules.allows(victim, borrows=borrows) or "") for victim in victims]
    is_allowed = all(unit.policy for unit in units) and not rules.offenders(
        units, wanted, borrows=borrows
    )
    return units if is_allowed else []


def _would_fit(books: Books, slot: Slot, node: str, victims: Sequence[str]) -> bool:
    room = books.fleet.rooms.get(node)
    # One member's room does not start a gang.
    if room is None or len(slot.start.slots) > 1 or room in books.holds.on_room:
        return False
    return filter.could_use(books, slot, room, victims)


def _harms_a_start_or_gang(victims: list[Member]) -> bool:
    if any(victim.slot for victim in victims):
        return True
    gangs = {victim.workload for victim in victims if victim.pod.gang and victim.runs}
    return any(
        gang.shortfall(without=victims) and not set(gang.placed()).issubset(victims)
        for gang in gangs
        if gang
    )


def _make_way(books: Books, victims: Mapping[str, list[Member]]) -> list[str]:
    """A system pod may break a gang. But a held member need not die for it: once its bind call
    fails, kube-scheduler sees the room as free."""
    for members in victims.values():
        slots = [member.slot for member in members if member.slot]
        if slots and not any(slot.start.committing for slot in slots):
            for start in dict.fromkeys(slot.start for slot in slots):
                attempts.withdraw(books, start, "a system pod needs the room")
            return []
    return list(victims)
