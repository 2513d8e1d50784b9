"""Which of kube-scheduler's own preemptions may go ahead."""

from collections.abc import Mapping, Sequence

from extender.planner.cache import quota
from extender.planner.cache.quota import Usage
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import AssumedPod, PodInfo
from extender.planner.extension import filter
from extender.planner.fit.minimal_set import VictimGroup
from extender.planner.lifecycle import attempts, eviction
from extender.planner.model.objects import Scope
from extender.planner.preemption.candidates import Candidates


def allowed_nodes(
    state: ClusterState,
    preemptor: PodInfo,
    candidates: Mapping[str, Sequence[str]],
    now: float,
    *,
    is_system: bool,
) -> list[str]:
    """`candidates` has the UIDs of the victims on each node."""
    victims = {
        node_name: [state.pods[uid] for uid in uids if uid in state.pods]
        for node_name, uids in candidates.items()
        if uids
    }
    harmless = [
        node_name for node_name, members in victims.items() if not _harms_a_start_or_gang(members)
    ]
    if is_system:
        return harmless or _make_way(state, victims)
    if preemptor.pod.scope is Scope.UNMANAGED:
        return harmless
    if preemptor.pod.scope is Scope.PASSTHROUGH:
        return [
            node_name
            for node_name in harmless
            if _are_its_like(preemptor, victims[node_name], candidates[node_name])
        ]
    assumed, queue = preemptor.assumed, state.policy.queues.get(preemptor.pod.queue or "")
    if assumed is None or queue is None or any(member.node for member in assumed.victims):
        return []
    if not preemptor.pod.preempts:
        return []
    rules = Candidates(state, queue, [preemptor.pod], now)
    borrows = any(
        quota.borrowed(state.policy, a, state.ledger.usage[a]) for a, _ in preemptor.charges
    )
    allowed = {
        node_name: groups
        for node_name in harmless
        if len(victims[node_name]) == len(candidates[node_name])
        and _would_fit(state, assumed, node_name, candidates[node_name])
        and (groups := _as_groups(rules, victims[node_name], preemptor.charges, borrows))
    }
    if not allowed:
        return []
    # It keeps its admission while the victims leave, or their heirs would take the room.
    assumed.preempting, assumed.stuck, assumed.nominated = True, None, False
    plain = [
        node_name for node_name in allowed if not any(m.pod.suspendable for m in victims[node_name])
    ]
    if not plain:
        # kube-scheduler would delete them, and a Job counts that as a failure.
        node_name = min(
            allowed, key=lambda n: (max(m.pod.priority for m in victims[n]), len(victims[n]))
        )
        assumed.victims = victims[node_name]
        why = f"preempted by {assumed.attempt.workload.key} under {allowed[node_name][0].policy}"
        eviction.remove(state, assumed.victims, eviction.PREEMPTED, why, now)
    return plain


def _are_its_like(preemptor: PodInfo, victims: list[PodInfo], uids: Sequence[str]) -> bool:
    kind = Scope.PASSTHROUGH, preemptor.pod.queue
    return len(victims) == len(uids) and all((v.pod.scope, v.pod.queue) == kind for v in victims)


def _as_groups(
    rules: Candidates, victims: list[PodInfo], wanted: Usage, borrows: bool
) -> list[VictimGroup]:
    """Empty unless the queues' policies and the budgets allow all of them to be taken."""
    groups = [
        VictimGroup((victim,), rules.allows(victim, borrows=borrows) or "") for victim in victims
    ]
    is_allowed = all(group.policy for group in groups) and not rules.offenders(
        groups, wanted, borrows=borrows
    )
    return groups if is_allowed else []


def _would_fit(
    state: ClusterState, assumed: AssumedPod, node_name: str, victims: Sequence[str]
) -> bool:
    node = state.nodes.by_name.get(node_name)
    # One member's room does not start a gang.
    if node is None or len(assumed.attempt.assumed) > 1 or node in state.reservations.on_node:
        return False
    return filter.could_use(state, assumed, node, victims)


def _harms_a_start_or_gang(victims: list[PodInfo]) -> bool:
    if any(victim.assumed for victim in victims):
        return True
    gangs = {victim.workload for victim in victims if victim.pod.gang and victim.runs}
    return any(
        gang.shortfall(without=victims) and not set(gang.placed()).issubset(victims)
        for gang in gangs
        if gang
    )


def _make_way(state: ClusterState, victims: Mapping[str, list[PodInfo]]) -> list[str]:
    """A system pod may break a gang. But a held member need not die for it: once its bind call
    fails, kube-scheduler sees the room as free."""
    for members in victims.values():
        slots = [member.assumed for member in members if member.assumed]
        if slots and not any(assumed.attempt.committing for assumed in slots):
            for attempt in dict.fromkeys(assumed.attempt for assumed in slots):
                attempts.withdraw(state, attempt, "a system pod needs the room")
            return []
    return list(victims)
