"""Finds the fewest pods whose leaving lets an entry fit, given the order to take them in.

As in Kueue, pods are removed until the entry fits, and then filled back wherever it still does.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.workload import Plan, PodInfo, Reservation
from extender.planner.fit.assigner import Assigner, FitOptions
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
        """The nodes on which its leaving would free room."""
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
        """A key that is equal for lone pods whose leaving would free just the same."""
        member = self.members[0]
        if len(self.members) > 1 or member.pod.gang or not self.policy or self.reservations:
            return self
        return member.node, member.pod.shape, member.charges


PASSED_OVER = VictimGroup(())
"""Stands for a group that may not be taken, so that looking at that one counts as effort."""


class Targets(NamedTuple):
    """A plan, with the groups of pods that must leave for it."""

    plan: Plan
    groups: list[VictimGroup]


class MinimalSet:
    """One search for the pods that must leave. It leaves them removed from its view."""

    def __init__(self, assigner: Assigner, options: FitOptions, effort: Effort) -> None:
        self.assigner, self.view = assigner, assigner.view
        self.options, self.effort = options, effort
        self._removals: dict[PodInfo, int] = {}
        """Groups may overlap: a gang's spare members are also in the whole gang."""
        self._needed_by_any_plan: set[VictimGroup] = set()

    def has_quota(self, plan: Plan) -> bool:
        return self.view.has_quota(plan, borrows=self.options.borrows)

    def shortest(self, groups: Iterable[VictimGroup]) -> Sliced[Targets | None]:
        """Returns the shortest prefix of the groups that is enough, by exponential search."""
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
        removed = enough = len(taken)
        while removed != (middle := max((too_few + enough) // 2, too_few + 1)) or removed != enough:
            between = taken[min(removed, middle) : max(removed, middle)]
            yield from self.move(between, 1 if middle > removed else -1)
            removed = middle
            if middle < enough and (better := (yield from self._trial())):
                plan, enough = better, middle
            elif middle < enough:
                too_few = middle
        return Targets(plan, [group for group in taken[:enough] if group.members])

    def spare(self, targets: Targets) -> Sliced[Targets]:
        """Restores, from the last, each group that the plan as it stands can do without."""
        plan, groups = targets
        assignments, view = plan.shapes_by_node(), self.view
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
            if self.has_quota(plan) and self.assigner.passes_filters(plan):
                groups = near
                # Another plan may count on the quota of those that leave anyway.
                has_one_way &= all(group.policy for group in far)
            else:
                yield from self.move(far, 1)

        needed = []
        for group in reversed(groups):
            self.remove([group], -1)
            if not (is_in_quota := self.has_quota(plan)) and has_one_way:
                self._needed_by_any_plan.add(group)
            fits = is_in_quota and view.has_room(assignments, group.nodes)
            if not (fits and self.assigner.passes_filters(plan)):
                needed.append(group)
                self.remove([group])
            yield from self.effort.spend(2 * len(group.members) + 2)
        return Targets(plan, needed[::-1])

    def spare_by_replanning(self, targets: Targets) -> Sliced[Targets]:
        """Restores, from the last, each group without which there is some other plan."""
        plan, needed, tried = targets.plan, [], set()
        awaited = self.view.state.reservations.awaiting
        for group in reversed(targets.groups):
            # If there was no plan without one group, there is none without an equivalent one.
            like = None if group in self._needed_by_any_plan else group.equivalence_key
            if like and (like not in tried or group.members[0] in awaited):
                self.remove([group], -1)
                if other := (yield from self._trial()):
                    plan = other
                    continue
                self.remove([group])
                if group.members[0] not in awaited:
                    tried.add(like)
            needed.append(group)
        return Targets(plan, needed[::-1])

    def on_their_nodes(self, plan: Plan, members: Iterable[PodInfo]) -> Plan:
        """Prefers a plan on these pods' nodes, as room that is in use costs nothing to reserve."""
        nodes = {member.node for member in members if member.node}
        if all(assigned.node in nodes for assigned in plan.assignments):
            return plan
        return self.assigner.run(self.options._replace(only=nodes)) or plan

    def remove(self, groups: Iterable[VictimGroup], step: int = 1) -> None:
        """Removes the groups from the view, or with a step of -1 restores them."""
        view, removals = self.view, self._removals
        remove_pod, restore_pod = view.remove_pod, view.restore_pod
        for group in groups:
            if view.state.reservations.all:
                view.ignore(group.reservations, ignores=step > 0)
            for member in group.members:
                count = removals[member] = removals.get(member, 0) + step
                (remove_pod if count else restore_pod)(member)

    def _trial(self) -> Sliced[Plan | None]:
        if (shapes := len(self.assigner.pod_sets)) > 2:
            yield from self.assigner.prepare(self.effort)
        plan = self.assigner.run(self.options)
        yield from self.effort.spend(_TRIAL * shapes + (len(plan.assignments) if plan else 0))
        return plan

    def move(self, groups: list[VictimGroup], step: int) -> Sliced[None]:
        """Does what `remove` does, with pauses."""
        for first in range(0, len(groups), _GROUPS_AT_ONCE):
            some = groups[first : first + _GROUPS_AT_ONCE]
            self.remove(some, step)
            yield from self.effort.spend(sum(len(group.members) + 1 for group in some))
