"""Gives each advance reservation its nodes, and acts at its lead, its start and its end."""

import math
from collections.abc import Iterable, Mapping

from extender.planner.cache import closeness
from extender.planner.cache.calendar import Booking, Stage
from extender.planner.cache.nodes import NodeInfo, in_flavor
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo
from extender.planner.lifecycle import attempts, eviction
from extender.planner.model.actions import Cause, Rebooked
from extender.planner.model.objects import Scope
from profiles import selectors
from profiles.policy import AdvanceReservation

_SICK = "node.kubernetes.io/"
"""The prefix of the taints of a node that is cordoned, not ready or under pressure."""


def set_policy(state: ClusterState) -> None:
    """Brings the calendar in line with the configuration. Changed bookings keep their nodes."""
    calendar, specs = state.calendar, state.policy.reservations
    if {name: booking.spec for name, booking in calendar.bookings.items()} == specs:
        return
    before, calendar.bookings, calendar.due_at = calendar.bookings, {}, -math.inf
    for name, spec in specs.items():
        nodes = before[name].nodes if name in before else set()
        calendar.bookings[name] = Booking(spec, nodes)
    _look_again(state)


def restore(state: ClusterState, chosen: Mapping[str, Iterable[str]]) -> None:
    """Takes on the nodes that an earlier leader chose, so that the same work is kept off them."""
    for name, booking in state.calendar.bookings.items():
        booking.nodes = set(filter(None, map(state.nodes.by_name.get, chosen.get(name, ()))))
        booking.is_stale, state.calendar.due_at = True, -math.inf


def note_node(state: ClusterState, node: NodeInfo) -> None:
    for booking in state.calendar.bookings.values():
        if booking.is_stale or booking.stage is Stage.ENDED:
            continue
        belongs = _suits(booking.spec, node)
        if booking.spec.size is None and belongs != (node in booking.nodes):
            (booking.nodes.add if belongs else booking.nodes.remove)(node)
            _enforce(state, booking, [node] if belongs else [], state.now)
        elif belongs != (node in booking.nodes) and (booking.missing or not belongs):
            booking.is_stale, state.calendar.due_at = True, -math.inf


def update(state: ClusterState, now: float) -> None:
    """Deals with one booking that is due, or else notes when the next will be."""
    calendar = state.calendar
    # Those that take every node that they match come first, and the others choose around them.
    for booking in sorted(
        calendar.bookings.values(), key=lambda b: (b.spec.size is not None, b.spec.start)
    ):
        if booking.is_stale or booking.stage is not booking.stage_at(now):
            booking.stage, was_stale, booking.is_stale = (
                booking.stage_at(now),
                booking.is_stale,
                False,
            )
            if was_stale and booking.stage is not Stage.ENDED:
                _assign(state, booking)
            _enforce(state, booking, sorted(booking.nodes, key=lambda node: node.name), now)
            _look_again(state)
            return
    specs = (booking.spec for booking in calendar.bookings.values())
    moments = (at for spec in specs for at in (spec.lead, spec.start, spec.end))
    calendar.due_at = min((at for at in moments if at > now), default=math.inf)


def clear_passthrough(state: ClusterState, member: PodInfo, now: float) -> None:
    """Evicts a pod that is in no queue from a reserved node. Workloads see to their own."""
    pod, closed = member.pod, state.calendar.closed_now(member.pod.queue, now)
    if pod.scope is Scope.PASSTHROUGH and member.runs and member.node:
        for booking in closed.bookings:
            if member.node in booking.nodes:
                why = f"its node is set aside by {booking.spec}"
                eviction.evict(state, [member], Cause.RESERVED, why, now, force=True)


def _assign(state: ClusterState, booking: Booking) -> None:
    spec, before = booking.spec, booking.nodes
    suitable = [node for node in state.nodes.by_name.values() if _suits(spec, node)]
    if spec.size is None:
        booking.nodes = set(suitable)
        return
    rivals = [
        b for b in state.calendar.bookings.values() if b is not booking and _overlap(b.spec, spec)
    ]
    # Of two that hold one node after a change, the one that is looked at first gives it up.
    taken = set[NodeInfo]().union(*(other.nodes for other in rivals))
    free = [node for node in suitable if node not in taken]
    kept = sorted(before.intersection(free), key=lambda node: node.name)[: spec.size]
    # Until its lead nothing has been kept off its nodes, so it may as well move whole.
    if len(kept) < spec.size and booking.stage is Stage.PLANNED:
        kept = []

    def cost(node: NodeInfo) -> int:
        members = (state.pods[uid] for uid in node.pods)
        stopped = (
            m for m in members if m.workload and m.ends > spec.start and m.queue not in spec.queues
        )
        return sum(1 + member.pod.shape.accelerators for member in stopped)

    labels = state.policy.gang_defaults(state.policy.default_profile).topology.labels
    others = list(set(free).difference(kept))
    wanted = spec.size - len(kept)
    booking.nodes = {
        *kept,
        *(closeness.closest(others, kept, wanted, labels, cost) if wanted else ()),
    }
    if booking.nodes != before:
        state.actions.append(Rebooked(spec.name, tuple(sorted(n.name for n in booking.nodes))))
        for other in (other for other in rivals if other.missing and before - booking.nodes):
            other.is_stale = True


def _enforce(state: ClusterState, booking: Booking, nodes: Iterable[NodeInfo], now: float) -> None:
    """Has all that is on these nodes, or is held there, looked at again."""
    for node in nodes if booking.stage in (Stage.LEAD, Stage.ACTIVE) else ():
        for held in list(state.reservations.on_node.get(node, ())):
            if booking.stage is Stage.ACTIVE or not held.is_exclusive:
                state.mark_stale(held)
        for member in (
            [state.pods[uid] for uid in node.pods] if booking.stage is Stage.ACTIVE else ()
        ):
            assumed = member.assumed
            if (
                assumed
                and not assumed.attempt.committing
                and member.queue not in booking.spec.queues
            ):
                attempts.withdraw(
                    state, assumed.attempt, f"its node is set aside by {booking.spec}"
                )
            state.mark_dirty(member.workload)
            clear_passthrough(state, member, now)


def _look_again(state: ClusterState) -> None:
    state.queue.wake()
    for entry in state.queue.heads():
        entry.workload.rests_until = 0


def _suits(spec: AdvanceReservation, node: NodeInfo) -> bool:
    """Returns whether a node can be a reservation's. Maintenance expects its nodes to go down."""
    if node.spec is None or not selectors.matches(spec.selector, node.spec.keys):
        return False
    is_sick = spec.size and spec.queues and any(t.key.startswith(_SICK) for t in node.spec.taints)
    return not is_sick and (spec.flavor is None or in_flavor(node.spec, spec.flavor))


def _overlap(a: AdvanceReservation, b: AdvanceReservation) -> bool:
    return a.start < b.end and b.start < a.end
