"""Tells whether a choice of victims that was checked in slices is still as it was found."""

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo
from extender.planner.fit.minimal_set import Targets, VictimGroup


class Generation:
    """No one is admitted while a turn is paused, so only events can have changed the books."""

    def __init__(self, state: ClusterState) -> None:
        self._state, self._changes, self._reviews = state, state.nodes.changes, state.reviews

    @property
    def lasts(self) -> bool:
        """Nothing at all has happened."""
        return (self._state.nodes.changes, self._state.reviews) == (self._changes, self._reviews)

    def spoils(self, targets: Targets) -> bool:
        """Whether anything has happened to the victims, or on the nodes of the plan."""
        state, plan = self._state, targets.plan
        nodes = state.nodes.changed_since(self._changes)
        if nodes is None or not nodes.isdisjoint(assigned.node for assigned in plan.assignments):
            return True
        return not self.lasts and any(
            member.workload.review > self._reviews if member.workload else _is_lost(group, member)
            for group in targets.groups
            for member in group.members
        )


def _is_lost(group: VictimGroup, member: PodInfo) -> bool:
    """For one with no workload: it has gone, or it is a victim that Berth no longer manages."""
    return member.node is None or bool(group.policy)
