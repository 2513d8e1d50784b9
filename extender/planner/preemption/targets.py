"""Chooses victims: only for a plan in which the whole preemptor fits, and none needlessly."""

import itertools
from collections.abc import Callable, Iterable, Iterator

from extender.planner.cache.cohort_tree import TreeNode
from extender.planner.cache.quota import ANY_HEIGHT
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.fit.assigner import Assigner, FitOptions
from extender.planner.fit.minimal_set import PASSED_OVER, MinimalSet, Targets, VictimGroup
from extender.planner.preemption.borrowers import RECLAIM, WITHIN, Ground
from extender.planner.preemption.candidates import Candidates, pieces, stands
from extender.planner.slicing import Effort, Sliced, at_once

_ROUNDS = 12
"""How often a choice that breaks a bound is made again without the offenders."""
_CONFIRMED_AT_ONCE = 50
"""Groups, which take some milliseconds to confirm."""
_PAUSED_TRIES = 3
_QUEUE_EFFORT = 3
"""What it takes to find one queue's place in the order of victims."""


class Generation:
    """A mark in time, which tells what events have changed since. No one is admitted meanwhile."""

    def __init__(self, state: ClusterState) -> None:
        self._state, self._changes, self._number = state, state.nodes.changes, state.generation

    @property
    def lasts(self) -> bool:
        """Whether nothing at all has changed."""
        return (self._state.nodes.changes, self._state.generation) == (self._changes, self._number)

    def spoils(self, targets: Targets) -> bool:
        """Returns whether anything has happened to the victims, or on the nodes of the plan."""
        nodes = self._state.nodes.changed_since(self._changes)
        if nodes is None or not targets.plan.shapes_by_node().keys().isdisjoint(nodes):
            return True
        return not self.lasts and any(
            self._has_changed(group, member) for group in targets.groups for member in group.members
        )

    def _has_changed(self, group: VictimGroup, member: PodInfo) -> bool:
        if member.workload:
            return member.workload.generation > self._number
        # It has gone, or it is a victim that Berth no longer manages.
        return member.node is None or bool(group.policy)


class _Banned:
    """The groups that one search no longer considers, as they or their like broke a bound."""

    def __init__(self) -> None:
        self._groups: set[VictimGroup] = set()
        self._kinds: dict[object, set[VictimGroup]] = {}
        """Each with the groups that are excepted."""

    def add(self, groups: list[VictimGroup]) -> None:
        self._groups.update(groups)

    def add_kin(self, groups: list[VictimGroup], *, but: list[VictimGroup]) -> None:
        """Bans the others in these groups' queues and namespaces, which likely share a bound."""
        excepted = set(but)
        for kind in set(map(self._kind, groups)):
            self._kinds[kind] = self._kinds.get(kind, excepted) & excepted

    def passed_over(self, groups: Iterator[VictimGroup]) -> Iterator[VictimGroup]:
        return (PASSED_OVER if self._has(g) else g for g in groups) if self._groups else groups

    def _has(self, group: VictimGroup) -> bool:
        excepted = self._kinds.get(self._kind(group))
        return group in self._groups or (excepted is not None and group not in excepted)

    @staticmethod
    def _kind(group: VictimGroup) -> object:
        return tuple((member.pod.namespace, member.pod.queue) for member in group.members[:1])


class TargetSearch:
    """One preemptor's search for victims, like Kueue's GetTargets. It evicts nobody."""

    def __init__(
        self,
        state: ClusterState,
        own: Workload,
        new_assigner: Callable[[], Assigner],
        new_candidates: Callable[[], Candidates],
        options: FitOptions,
        effort: Effort,
    ) -> None:
        """The two functions give a view of the state as they are when called."""
        self._new_assigner, self._new_candidates = new_assigner, new_candidates
        self.allowed = new_candidates()
        self._options, self._effort = options, effort
        self._state, self._own, self._began = state, own, Generation(state)

    def has_candidates(self) -> bool:
        if any(member.pod.grace > self.allowed.max_grace for member in self._state.leaving):
            return True
        allowed, leaving = self.allowed, self._state.leaving
        grounds = (ground for ground in allowed.grounds if leaving or not allowed.is_futile(ground))
        groups = (allowed.in_order(ground, self._own) for ground in grounds)
        return next(itertools.chain(*groups), None) is not None

    def find(self) -> Sliced[Targets | None]:
        *reclaims, borrowing = self.allowed.grounds
        reclaims = [g for g in reclaims if g.height <= self._options.borrows]
        for index, ground in enumerate(filter(self.allowed.borrowers, reclaims)):
            # Borrowing room that is coming free is better than taking any back.
            leaving = () if index else self.allowed.leaving
            if found := (yield from self._fewest(leaving, self._options)):
                return found
            found = yield from self._under(ground)
            if found and any(group.policy == RECLAIM for group in found.groups):
                # A queue that preempts its own work may go on borrowing, if that spares the rest.
                own = [group for group in found.groups if group.policy != RECLAIM]
                takes_own = any(group.policy == WITHIN for group in own)
                return (takes_own and (yield from self._fewest(own, self._options))) or found
        return (yield from self._under(borrowing))

    def confirm(self, targets: Targets) -> Sliced[Targets | None]:
        """Checks a choice against the state as it is by now. Returns None if it must be made again.

        A large choice is checked with pauses. That check counts unless an event has meanwhile
        touched the victims or the plan's nodes. If events keep doing so, the last try does not
        pause.
        """
        is_large = len(targets.groups) > _CONFIRMED_AT_ONCE
        if is_large and self._began.lasts:
            return self._if_allowed(targets)
        for may_pause in (True,) * _PAUSED_TRIES * is_large + (False,):
            generation, minimal = Generation(self._state), self._minimal_set_of(targets)
            check = self._still_needed(minimal, targets, replans=may_pause or not is_large)
            if (spared := (yield from check) if may_pause else at_once(check)) is None:
                break
            if not generation.spoils(spared):
                return self._if_allowed(spared) if minimal.has_quota(spared.plan) else None
        return None

    def _minimal_set_of(self, targets: Targets) -> MinimalSet:
        reclaims = any(group.policy == RECLAIM for group in targets.groups)
        options = self._options._replace(borrows=targets.plan.borrows if reclaims else ANY_HEIGHT)
        return MinimalSet(self._new_assigner(), options, Effort())

    def _still_needed(
        self, minimal: MinimalSet, targets: Targets, *, replans: bool
    ) -> Sliced[Targets | None]:
        plan, taken = targets.plan, (group for group in targets.groups if group.policy)
        groups = [*self._new_candidates().leaving, *taken]
        for group in groups:
            if group.policy and not stands(group):
                return None
            minimal.remove([group])
            yield from minimal.effort.spend(len(group.members) + 1)
        if not (minimal.view.fits(plan) and minimal.has_quota(plan)):
            return None
        whole = Targets(plan, groups)
        return (yield from _least(minimal, whole) if replans else minimal.spare(whole))

    def _if_allowed(self, targets: Targets) -> Targets | None:
        """Makes the checks that an event anywhere in the cluster may bear on."""
        plan, groups = targets
        allowed = self.allowed = self._new_candidates()
        if any(group.policy for group in groups):
            patient = self._new_assigner()
            for member in allowed.on_their_way():
                patient.view.remove_pod(member)
            if patient.run(self._options):
                return None
        return None if allowed.offenders(groups, plan.charges, borrows=plan.borrows) else targets

    def _under(self, ground: Ground) -> Sliced[Targets | None]:
        allowed = self.allowed
        if allowed.is_futile(ground):
            return None
        options = self._options._replace(borrows=min(self._options.borrows, ground.height))

        # Taking the first that the bounds allow may free scraps of room on many nodes. So failing
        # that, choose without the bounds, and then steer the choice away from what breaks them.
        for is_bounded in (True, False):
            banned, everyone = _Banned(), allowed.in_order(ground, self._own)
            for tries in range(2 * _ROUNDS):
                if is_bounded or not tries:
                    yield from self._effort.spend(_QUEUE_EFFORT * len(allowed.borrowers(ground)))
                drained: set[TreeNode] = set()
                if is_bounded:
                    others = allowed.in_order(ground, self._own, drained)
                else:
                    # With no bounds the order is the same in each round, and is worked out once.
                    others, everyone = itertools.tee(everyone)
                groups = itertools.chain(allowed.leaving, banned.passed_over(others))
                found = yield from self._fewest(
                    allowed.within_bounds(groups, None, drained) if is_bounded else groups, options
                )
                if found is None:
                    break
                if not (
                    offenders := allowed.offenders(
                        found.groups, found.plan.charges, borrows=found.plan.borrows
                    )
                ):
                    return found
                banned.add(offenders)
                if tries >= _ROUNDS:
                    banned.add_kin(offenders, but=found.groups)
            if not allowed.has_passed_over:
                break
        return None

    def _fewest(self, groups: Iterable[VictimGroup], options: FitOptions) -> Sliced[Targets | None]:
        minimal = MinimalSet(self._new_assigner(), options, self._effort)
        if (found := (yield from minimal.shortest(groups))) is None:
            return None
        found = yield from _least(minimal, found)
        for group in [group for group in found.groups if group.is_whole and len(group.members) > 1]:
            found = yield from self._trim(minimal, found, group)
        going = (member for group in found.groups for member in group.members)
        return found._replace(plan=minimal.on_their_nodes(found.plan, going))

    def _trim(self, minimal: MinimalSet, found: Targets, whole: VictimGroup) -> Sliced[Targets]:
        """Takes only the members that are in the way, if the gang can spare just those."""
        workload = whole.members[0].workload
        if workload is None or workload.gang is None or not workload.surplus():
            return found
        singles = [VictimGroup(tuple(each), whole.policy) for each in pieces(list(whole.members))]
        minimal.remove([whole], -1)
        minimal.remove(singles)
        if plan := minimal.assigner.run(minimal.options):
            plan, singles = yield from minimal.spare_by_replanning(Targets(plan, singles[::-1]))
            going = {member for group in singles for member in group.members}
            if not workload.shortfall(without=going) and all(m.workload is workload for m in going):
                return Targets(
                    plan, [group for group in found.groups if group is not whole] + singles
                )
        minimal.remove(singles, -1)
        minimal.remove([whole])
        return found


def _least(minimal: MinimalSet, targets: Targets) -> Sliced[Targets]:
    """Spares every victim that some plan can do without, counting on all that leave anyway."""
    found = yield from minimal.spare(targets)
    if not (taken := [group for group in found.groups if group.policy]):
        return found
    leaving = [group for group in targets.groups if not group.policy]
    kept = {group for group in found.groups if not group.policy}
    unused = [group for group in leaving if group not in kept]
    yield from minimal.move(unused, 1)
    plan, fewer = yield from minimal.spare_by_replanning(Targets(found.plan, taken))
    if len(fewer) == len(taken):
        yield from minimal.move(unused, -1)
        return found
    other = Targets(plan, leaving + fewer)
    return (yield from minimal.spare(other)) if leaving else other
