"""Brings the state in line with a node that has appeared, changed or gone."""

from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.state import ClusterState
from extender.planner.lifecycle import attempts, bookings
from extender.planner.model.objects import Node


def put(state: ClusterState, spec: Node, now: float) -> None:
    node = state.nodes.get_or_add(spec.name)
    if node.spec == spec:
        return
    _describe(state, node, spec)
    for workload in state.retrying:
        if backoff := workload.backoff:
            avoid = backoff.avoid
            backoff.avoid = {o for o in avoid if node.domain(tuple(dict(o.domain))) != o.domain}
            attempts.retry_soon(state, workload, now)


def drop(state: ClusterState, name: str) -> None:
    if node := state.nodes.by_name.get(name):
        _describe(state, node, None)


def recheck(state: ClusterState, node: NodeInfo, *, is_unplanned: bool) -> None:
    """Withdraws the attempts that no longer fit a node, after a change there.

    A change that the planner did not make also has the node's reservations planned again.
    """
    for reservation in state.reservations.on_node.get(node, ()) if is_unplanned else ():
        state.mark_stale(reservation)
    for uid in list(node.pods):
        assumed = state.pods[uid].assumed
        if assumed and not (assumed.attempt.committing or attempts.still_fits(state, assumed)):
            attempts.withdraw(state, assumed.attempt, f"node {node.name} no longer has room")


def _describe(state: ClusterState, node: NodeInfo, spec: Node | None) -> None:
    state.nodes.describe(node, spec)
    state.shares.note_capacity(state.nodes.capacity)
    state.queue.wake()
    bookings.note_node(state, node)
    recheck(state, node, is_unplanned=True)
    # A pod that was found running is charged to the flavor that its node is in.
    for uid in list(node.pods):
        member, queue = state.pods[uid], state.pods[uid].queue
        state.recharge(member)
        if member.queue != queue:
            state.mark_dirty(member.workload)
