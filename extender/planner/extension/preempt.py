"""The preempt verb: decides which of kube-scheduler's own preemptions may go ahead."""

from collections.abc import Mapping, Sequence

from extender.planner.cache import quota
from extender.planner.cache.charges import Usage
from extender.planner.cache.quota import Overlay
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import AssumedPod, PodInfo
from extender.planner.extension.filter import could_use
from extender.planner.fit.minimal_set import VictimGroup
from extender.planner.lifecycle import attempts, eviction
from extender.planner.model.actions import Cause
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
    """Returns the nodes where it may preempt. `candidates` has each node's victims by UID."""
    victims = {
        name: [state.pods[uid] for uid in uids if uid in state.pods]
        for name, uids in candidates.items()
        if uids
    }
    harmless = [name for name, members in victims.items() if not _breaks_attempt_or_gang(members)]
    if is_system:
        return harmless or _make_way(state, victims)
    if preemptor.pod.scope is Scope.UNMANAGED:
        return harmless
    if preemptor.pod.scope is Scope.PASSTHROUGH:
        closed = state.calendar.closed_to(preemptor.pod.queue, now, preemptor.pod.time_needed)
        return [
            name
            for name in harmless
            if _are_of_its_queue(preemptor, victims[name], candidates[name])
            and state.nodes.by_name.get(name) not in closed.nodes
        ]
    assumed, queue = preemptor.assumed, state.policy.queues.get(preemptor.pod.queue or "")
    if assumed is None or queue is None or any(member.node for member in assumed.victims):
        return []
    if not preemptor.pod.preempts:
        return []
    rules = Candidates(state, queue, [preemptor.pod], now)
    others = Overlay(state.tree, state.ledger.used, ((key, -n) for key, n in preemptor.charges))
    borrows = quota.height(state.tree, preemptor.charges, others.used)
    allowed = {
        name: groups
        for name in harmless
        if len(victims[name]) == len(candidates[name])
        and _would_fit(state, assumed, name, candidates[name])
        and (groups := _as_groups(rules, victims[name], preemptor.charges, borrows))
    }
    if not allowed:
        return []
    # It keeps its admission while the victims leave, or their successors would take the room.
    assumed.preempting, assumed.stuck, assumed.nominated = True, None, False
    plain = [name for name in allowed if not any(m.pod.suspendable for m in victims[name])]
    if not plain:
        # kube-scheduler would delete them, and a Job counts that as a failure.
        name = min(
            allowed, key=lambda n: (max(m.pod.priority for m in victims[n]), len(victims[n]))
        )
        assumed.victims = victims[name]
        key, policy = assumed.attempt.workload.key, allowed[name][0].policy
        why = f"preempted by {key} under {policy}"
        eviction.evict(
            state,
            assumed.victims,
            Cause.PREEMPTED,
            why,
            now,
            max_grace=rules.max_grace,
            preemptor=key,
            policy=policy,
        )
    return plain


def _are_of_its_queue(preemptor: PodInfo, victims: list[PodInfo], uids: Sequence[str]) -> bool:
    kind = Scope.PASSTHROUGH, preemptor.pod.queue
    return len(victims) == len(uids) and all((v.pod.scope, v.pod.queue) == kind for v in victims)


def _as_groups(
    rules: Candidates, victims: list[PodInfo], wanted: Usage, borrows: int
) -> list[VictimGroup]:
    """Returns the victims as groups, or none unless policies and PDBs allow all to be taken."""
    groups = [
        VictimGroup((victim,), rules.policy_for(victim, borrows=borrows) or "")
        for victim in victims
    ]
    is_allowed = all(group.policy for group in groups) and not rules.offenders(
        groups, wanted, borrows=borrows
    )
    return groups if is_allowed else []


def _would_fit(state: ClusterState, assumed: AssumedPod, name: str, victims: Sequence[str]) -> bool:
    node = state.nodes.by_name.get(name)
    # One member's room does not start a gang.
    if node is None or len(assumed.attempt.assumed) > 1 or node in state.reservations.on_node:
        return False
    return could_use(state, assumed, node, victims)


def _breaks_attempt_or_gang(victims: list[PodInfo]) -> bool:
    if any(victim.assumed for victim in victims):
        return True
    gangs = {victim.workload for victim in victims if victim.pod.gang and victim.runs}
    return any(
        gang.shortfall(without=victims) and not set(gang.placed()).issubset(victims)
        for gang in gangs
        if gang
    )


def _make_way(state: ClusterState, victims: Mapping[str, list[PodInfo]]) -> list[str]:
    """Lets a system pod break a gang, unless withdrawing an attempt would make the room.

    Once a bind call fails, kube-scheduler sees that pod's room as free.
    """
    for members in victims.values():
        admitted = [member.assumed for member in members if member.assumed]
        if admitted and not any(assumed.attempt.committing for assumed in admitted):
            for attempt in dict.fromkeys(assumed.attempt for assumed in admitted):
                attempts.withdraw(state, attempt, "a system pod needs the room")
            return []
    return list(victims)
