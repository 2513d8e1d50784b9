"""Finds which pods would have to leave for a request to fit, given the order to take them in.

The searches here are generators. They yield every few milliseconds' worth of work, and the books
may change meanwhile, so what they return is checked again before anything is done.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.reservations import shapes_by_node
from extender.planner.cache.workload import PodInfo
from extender.planner.fit.assigner import Assigner, FitOptions
from extender.planner.model.assignment import Plan, Reservation
from extender.planner.slicing import Effort, Sliced

_TRIAL = 10
_GROUPS_AT_ONCE = 40


class VictimGroup(NamedTuple):
    """Pods that leave together or not at all."""

    members: tuple[PodInfo, ...]
    policy: str = ""
    """The preemption policy that allows it to be taken. Empty for what leaves by itself."""
    is_whole: bool = False
    """It is all of its workloads, so what is kept for their repair goes too."""

    @property
    def reservations(self) -> list[Reservation]:
        reservations: dict[Reservation, None] = {}
        for member in self.members if self.is_whole else ():
            if member.workload and member.workload.reservations:
                reservations |= dict.fromkeys(member.workload.reservations.values())
        return list(reservations)

    @property
    def nodes(self) -> set[NodeInfo]:
        """Those that its going would free."""
        nodes, has_reservations = set(), False
        for member in self.members:
            if member.node:
                nodes.add(member.node)
            if member.workload and member.workload.reservations:
                has_reservations = True
        for reservation in self.reservations if has_reservations else ():
            nodes.update(reservation.shapes)
        return nodes

    @property
    def equivalence_key(self) -> object:
        """Equal for lone pods whose going would free just the same."""
        member = self.members[0]
        if len(self.members) > 1 or member.pod.gang or not self.policy or self.reservations:
            return self
        return member.node, member.pod.shape, member.charges


PASSED_OVER = VictimGroup(())
"""In place of one that may not be taken, so that looking at it counts as effort."""


class Targets(NamedTuple):
    plan: Plan
    groups: list[VictimGroup]


class MinimalSet:
    def __init__(self, assigner: Assigner, options: FitOptions, effort: Effort) -> None:
        self.assigner, self.view = assigner, assigner.view
        self.options, self.effort = options, effort
        self._removals: dict[PodInfo, int] = {}
        """Units may overlap: a gang's spare members are also in the whole gang."""
        self._needed_by_any_plan: set[VictimGroup] = set()

    def has_quota(self, plan: Plan) -> bool:
        return self.view.has_quota(plan, may_borrow=self.options.borrows)

    def shortest(self, groups: Iterable[VictimGroup]) -> Sliced[Targets | None]:
        """The fewest from the front, left lifted. It doubles its step and then halves it."""
        rest, taken = iter(groups), list[VictimGroup]()
        too_few, plan = 0, None
        while plan is None:
            too_few = len(taken)
            more = itertools.islice(rest, max(too_few, 1))
            while some := list(itertools.islice(more, _GROUPS_AT_ONCE)):
                taken += some
                yield from self.move(some, 1)
            if len(taken) == too_few:
                return None
            plan = yield from self._trial()
        lifted = enough = len(taken)
        while lifted != (middle := max((too_few + enough) // 2, too_few + 1)) or lifted != enough:
            between = taken[min(lifted, middle) : max(lifted, middle)]
            yield from self.move(between, 1 if middle > lifted else -1)
            lifted = middle
            if middle < enough and (better := (yield from self._trial())):
                plan, enough = better, middle
            elif middle < enough:
                too_few = middle
        return Targets(plan, [group for group in taken[:enough] if group.members])

    def spare(self, targets: Targets) -> Sliced[Targets]:
        """Puts back, from the last, each unit that the plan as it stands can do without."""
        plan, groups = targets
        assignments, view = shapes_by_node(plan), self.view
        # Most are on other nodes, and unless quota is short they can all go back at once.
        near, far = list[VictimGroup](), list[VictimGroup]()
        for group in groups:
            (far if assignments.keys().isdisjoint(group.nodes) else near).append(group)
            if not (len(near) + len(far)) % _GROUPS_AT_ONCE:
                yield from self.effort.spend(_GROUPS_AT_ONCE // 2)
        has_one_way = len(self.assigner.node_sets()) == len(self.assigner.pod_sets)
        if far:
            view.reset()
            self._removals.clear()
            yield from self.move(near, 1)
            if self.has_quota(plan):
                groups = near
                # Another plan may count on the quota of those that leave anyway.
                has_one_way &= all(group.policy for group in far)
            else:
                yield from self.move(far, 1)

        needed = []
        for group in reversed(groups):
            self.remove_pod([group], -1)
            if not (is_in_quota := self.has_quota(plan)) and has_one_way:
                self._needed_by_any_plan.add(group)
            if not (is_in_quota and view.has_room(assignments, group.nodes)):
                needed.append(group)
                self.remove_pod([group])
            yield from self.effort.spend(2 * len(group.members) + 2)
        return Targets(plan, needed[::-1])

    def spare_by_replanning(self, targets: Targets) -> Sliced[Targets]:
        """Puts back, from the last, each unit without which there is some other plan."""
        plan, needed, tried = targets.plan, [], set()
        awaited = self.view.state.reservations.awaiting
        for group in reversed(targets.groups):
            # Where there was no plan without one, there is none without its like.
            like = None if group in self._needed_by_any_plan else group.equivalence_key
            if like and (like not in tried or group.members[0] in awaited):
                self.remove_pod([group], -1)
                if other := (yield from self._trial()):
                    plan = other
                    continue
                self.remove_pod([group])
                if group.members[0] not in awaited:
                    tried.add(like)
            needed.append(group)
        return Targets(plan, needed[::-1])

    def on_their_nodes(self, plan: Plan, members: Iterable[PodInfo]) -> Plan:
        """Room that is in use anyway costs nothing to hold, so a plan there is better."""
        nodes = {member.node for member in members if member.node}
        if all(assigned.node in nodes for assigned in plan.assignments):
            return plan
        return self.assigner.run(self.options._replace(only=nodes)) or plan

    def remove_pod(self, groups: Iterable[VictimGroup], step: int = 1) -> None:
        """A step of -1 puts them back."""
        view, removals = self.view, self._removals
        remove_pod, restore_pod, has_reservations = (
            view.remove_pod,
            view.restore_pod,
            view.state.reservations.all,
        )
        for group in groups:
            if has_reservations:
                view.ignore(group.reservations, ignores=step > 0)
            for member in group.members:
                count = removals[member] = removals.get(member, 0) + step
                (remove_pod if count else restore_pod)(member)

    def _trial(self) -> Sliced[Plan | None]:
        plan = self.assigner.run(self.options)
        yield from self.effort.spend(_TRIAL + (len(plan.assignments) if plan else 0))
        return plan

    def move(self, groups: list[VictimGroup], step: int) -> Sliced[None]:
        """As `lift`, with pauses."""
        for first in range(0, len(groups), _GROUPS_AT_ONCE):
            some = groups[first : first + _GROUPS_AT_ONCE]
            self.remove_pod(some, step)
            yield from self.effort.spend(sum(len(group.members) + 1 for group in some))
