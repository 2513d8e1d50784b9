"""A second planner on a copy of the state, for asking what would happen."""

import copy
from collections.abc import Callable
from dataclasses import replace

from extender.planner.cache.actions import Evict
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.model.assignment import Reservation
from extender.planner.model.objects import Pod
from extender.planner.planner import Planner
from extender.planner.slicing import Sliced
from profiles.policy import Policy


def of(
    state: ClusterState, policy: Policy, now: float, recast: Callable[[Pod], Pod] = lambda pod: pod
) -> Sliced[Planner]:
    """`recast` gives each pod as the copy is to see it. Pods that are starting count as bound."""
    planner = Planner(policy)
    planner.state.preemption_history = copy.deepcopy(state.preemption_history)
    planner.state.out_of_stock = state.out_of_stock.copy()
    planner.state.unpinned = state.unpinned.copy()
    planner.state.pdbs = {namespace: known.copy() for namespace, known in state.pdbs.items()}
    for node in list(state.nodes.by_name.values()):
        if node.spec:
            planner.put_node(node.spec, now)
        yield
    for member in list(state.pods.values()):
        if member.pod.uid in state.pods:
            planner.put_pod(_as_it_stands(member, recast(member.pod)), now)
        yield
    for key, twin in planner.state.workloads.items():
        if workload := state.workloads.get(key):
            _copy_past(workload, twin, planner.state)
        for member in twin.members.values():
            member.claim = member.pod.claim
        yield
    while planner.state.dirty:
        planner.step(now)
        yield
    # A change of configuration gives up every hold.
    for reservation in state.reservations.all if policy is state.policy else ():
        _copy_hold(reservation, planner.state)
    return planner


def come_to_rest(planner: Planner, now: float) -> Sliced[list[Evict]]:
    """Returns whom it would take off their nodes."""
    while planner.step(now):
        yield
    return [action for action in planner.take_actions() if isinstance(action, Evict)]


def _as_it_stands(member: PodInfo, pod: Pod) -> Pod:
    if member.assumed and member.node:
        return pod._replace(node_name=member.node.name, record=member.admission)
    if member.evicting:
        return pod._replace(ending=True, gone_by=member.ends)
    return pod if pod.node_name else pod._replace(record=None, claim=member.claim)


def _copy_past(workload: Workload, twin: Workload, state: ClusterState) -> None:
    twin.backoff = copy.deepcopy(workload.backoff)
    twin.finished, twin.had_submitter = workload.finished, workload.had_submitter
    twin.spared_until, twin.broken_since = workload.spared_until, workload.broken_since
    twin.lost = [replace(lost, workload=twin, entry=None) for lost in workload.lost]
    twin.submitter = workload.submitter and replace(workload.submitter, workload=twin, entry=None)
    if past := workload.stall_backoff:
        blockers = _twins(past.blockers, state)
        twin.stall_backoff = replace(past, blockers=blockers, immovable=past.immovable.copy())


def _copy_hold(reservation: Reservation, state: ClusterState) -> None:
    workload = state.workloads.get(reservation.entry.workload.key)
    entries = workload.entries if workload else ()
    if entry := next((each for each in entries if each.key == reservation.entry.key), None):
        members = dict(zip(entry.key, entry.members, strict=True))
        assignments = [
            assigned._replace(
                member=members[assigned.member.pod.uid],
                node=assigned.node and state.nodes.by_name.get(assigned.node.name),
            )
            for assigned in reservation.plan.assignments
        ]
        plan, awaits = (
            reservation.plan._replace(assignments=assignments),
            _twins(reservation.awaits, state),
        )
        state.reservations.add(replace(reservation, entry=entry, plan=plan, awaits=awaits))
        state.mark_dirty(workload)


def _twins(members: set[PodInfo], state: ClusterState) -> set[PodInfo]:
    return {twin for member in members if (twin := state.pods.get(member.pod.uid))}
