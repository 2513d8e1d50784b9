"""Gives each advance reservation its nodes, and acts at its lead, its start and its end."""

import math
from collections.abc import Iterable, Mapping
from operator import attrgetter

from extender.planner import slicing
from extender.planner.cache import allotment
from extender.planner.cache.calendar import Booking, Stage
from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.state import ClusterState
from extender.planner.lifecycle import attempts, clearing
from extender.planner.model.actions import Rebooked
from extender.planner.model.objects import Scope
from extender.planner.slicing import Effort, Sliced

_PATIENCE = 60
"""Seconds for which a booking waits for a node that is down, since replacing it preempts others.
After an outage, that also lets its own nodes come back before it takes the first that do."""


def set_policy(state: ClusterState) -> None:
    """Brings the calendar in line with the configuration. Changed bookings keep their nodes."""
    if state.calendar.set_specs(state.policy.reservations):
        _look_again(state)


def chosen(state: ClusterState) -> dict[str, list[str]]:
    """Returns the nodes of each reservation for which Berth chooses them."""
    sized = (each for each in state.calendar.bookings.values() if each.spec.size)
    return {each.spec.name: sorted(node.name for node in each.held) for each in sized}


def restore(state: ClusterState, nodes: Mapping[str, Iterable[str]]) -> None:
    """Takes on the nodes that an earlier leader chose, so that the same work is kept off them."""
    for name, booking in state.calendar.bookings.items():
        if booking.spec.size and name in nodes:
            state.calendar.give(booking, set())
            booking.former = set(filter(None, map(state.nodes.by_name.get, nodes[name])))
            state.calendar.mark_stale(booking)


def note_node(state: ClusterState, node: NodeInfo) -> None:
    for booking in state.calendar.bookings.values():
        if booking.stage is Stage.ENDED:
            continue
        suited = node in booking.suitable
        booking.judge(node)
        if node in booking.suitable:
            matters = not suited and (node in booking.nodes or _takes_more(booking))
        else:
            matters = node in booking.nodes or (suited and booking.stage is None)
        if matters:
            state.calendar.mark_stale(booking)


def _takes_more(booking: Booking) -> bool:
    return booking.spec.size is None or booking.stage is None or booking.missing > 0


def update(state: ClusterState) -> Sliced[None]:
    """Deals with one booking that is due, or else notes when the next will be.

    No cycle may run before it ends, and it must be dropped if the configuration changes.
    """
    calendar, now = state.calendar, state.now
    due = [
        b
        for b in calendar.bookings.values()
        if b.is_stale or b.stage is not b.stage_at(now) or now >= b.replaces_at
    ]
    if unmatched := [b for b in due if not b.is_matched and now < b.spec.end]:
        yield from _match(state, unmatched[0])
    elif due:
        yield from _settle(state, min(due, key=allotment.turn_of))
    else:
        moments = (
            at
            for b in calendar.bookings.values()
            for at in (b.spec.lead, b.spec.start, b.spec.end, b.replaces_at)
        )
        calendar.due_at = min((at for at in moments if at > now), default=math.inf)


def _match(state: ClusterState, booking: Booking) -> Sliced[None]:
    effort = Effort()
    for node in list(state.nodes.by_name.values()):
        booking.judge(node)
        yield from effort.pause(1)
    booking.is_matched = True


def _settle(state: ClusterState, booking: Booking) -> Sliced[None]:
    """Chooses a booking's nodes if need be, and clears them as its stage demands."""
    calendar, stage = state.calendar, booking.stage_at(state.now)
    is_new_stage, had = booking.stage is not stage, booking.nodes
    # With no stage it stays due, in case this work is dropped half done.
    booking.is_stale, booking.stage = False, None
    now, is_waiting = state.now, stage is not Stage.ENDED and bool(booking.down)
    booking.replaces_at = min(booking.replaces_at, now + _PATIENCE) if is_waiting else math.inf
    if stage is Stage.ENDED:
        _give(state, booking, set())
    elif not allotment.is_met(calendar, booking, state.now):
        yield from _assign(state, booking, now)
    if now >= booking.replaces_at:
        booking.replaces_at = math.inf
    if is_new_stage or booking.nodes != had:
        yield from _enforce(state, booking, booking.nodes if is_new_stage else booking.nodes - had)
        for rival in calendar.rivals(booking, state.now):
            rival.is_stale |= bool(rival.spec.size and (rival.missing or not booking.spec.size))
        _look_again(state)
    booking.stage = stage


def _assign(state: ClusterState, booking: Booking, now: float) -> Sliced[None]:
    policy, calendar = state.policy, state.calendar
    labels = policy.gang_defaults(policy.default_profile).topology.labels
    costs = (yield from _costs(state, booking)) if booking.spec.size else {}
    found = yield from allotment.choose(calendar, booking, labels, costs, now)
    for each, nodes in found.items():
        _give(state, each, nodes)
        each.stage = None


def _give(state: ClusterState, booking: Booking, nodes: set[NodeInfo]) -> None:
    if booking.spec.size and nodes != booking.held:
        state.actions.append(Rebooked(booking.spec.name, tuple(sorted(n.name for n in nodes))))
    state.calendar.give(booking, nodes)


def _costs(state: ClusterState, booking: Booking) -> Sliced[dict[NodeInfo, int]]:
    """Returns how much work the booking would preempt on each node."""
    spec, costs, effort = booking.spec, {}, Effort()
    for node in list(booking.suitable):
        costs[node] = sum(
            1 + member.pod.shape.accelerators
            for member in map(state.pods.__getitem__, node.pods)
            if member.pod.scope is not Scope.UNMANAGED
            and member.ends > spec.start
            and clearing.queue_of(member) not in spec.queues
        )
        yield from effort.pause(1 + len(node.pods) // 4)
    return costs


def _enforce(state: ClusterState, booking: Booking, nodes: set[NodeInfo]) -> Sliced[None]:
    """Has all that is on these nodes, or is held there, looked at again."""
    stage, effort = booking.stage_at(state.now), Effort()
    if stage not in (Stage.LEAD, Stage.ACTIVE):
        return
    for node in (yield from slicing.in_order(list(nodes), attrgetter("name"))):
        for held in list(state.reservations.on_node.get(node, ())):
            # Victims may have gone for an exclusive one, so it stays if its owner can still start.
            needs = (assigned.member.pod.time_needed for assigned in held.plan.assignments)
            time_needed = max(needs) if held.is_exclusive else math.inf
            if booking.bars(held.owner.queue, state.now, time_needed):
                state.mark_stale(held)
        for member in [state.pods[uid] for uid in node.pods]:
            assumed = member.assumed
            if assumed and not assumed.attempt.committing:
                attempts.withdraw_if_reserved(state, assumed, state.now)
            elif stage is Stage.ACTIVE and clearing.queue_of(member) not in booking.spec.queues:
                state.mark_dirty(member.workload)
                clearing.clear_passthrough(state, member, state.now)
        yield from effort.pause(1 + len(node.pods) // 2)


def _look_again(state: ClusterState) -> None:
    state.queue.wake()
    for entry in state.queue.heads():
        entry.workload.rests_until = 0
