"""Chooses victims: only for a plan in which the whole preemptor fits, and none needlessly."""

import itertools
from collections.abc import Callable, Iterable

from extender.planner.fit.assigner import Search, Terms
from extender.planner.fit.minimal_set import (
    PASSED_OVER,
    Clearer,
    Clearing,
    Effort,
    Sliced,
    Unit,
    at_once,
)
from extender.planner.preemption import candidates as victims
from extender.planner.preemption.candidates import BORROW, RECLAIM, WITHIN, Victims
from extender.planner.preemption.generation import Moment

_ROUNDS = 12
"""How often a choice that breaks a bound is made again without the offenders."""
_CONFIRMED_AT_ONCE = 50
"""Units, which take some milliseconds."""
_PAUSED_TRIES = 3


class Preemption:
    def __init__(
        self,
        new_search: Callable[[], Search],
        new_victims: Callable[[], Victims],
        terms: Terms,
        effort: Effort,
    ) -> None:
        """The two functions give a view of the books as they are when called."""
        self._new_search, self._new_victims = new_search, new_victims
        self.allowed = new_victims()
        self._terms, self._effort = terms, effort
        search = new_search()
        self._books, self._own = search.outlook.books, search.request.workload
        self._began = Moment(self._books)

    def has_candidates(self) -> bool:
        units = (self.allowed.in_order(policy, self._own) for policy in (RECLAIM, BORROW))
        return next(itertools.chain(*units), None) is not None

    def find(self) -> Sliced[Clearing | None]:
        if self.allowed.lenders(RECLAIM):
            # Borrowing room that is coming free is better than taking any back.
            if found := (yield from self._fewest(self.allowed.leaving, self._terms)):
                return found
            found = yield from self._under(RECLAIM)
            if found and any(unit.policy == RECLAIM for unit in found.units):
                # A queue that preempts its own work may go on borrowing, if that spares the rest.
                own = [unit for unit in found.units if unit.policy != RECLAIM]
                takes_own = any(unit.policy == WITHIN for unit in own)
                return (takes_own and (yield from self._fewest(own, self._terms))) or found
        return (yield from self._under(BORROW))

    def confirm(self, clearing: Clearing) -> Sliced[Clearing | None]:
        """On the books as they are by now. None if it must be chosen again.

        A large choice is checked in slices. That counts unless an event meanwhile has touched its
        victims or its nodes, so room that comes free elsewhere just then is like room that comes
        free just after. If events keep touching it, it is checked without a pause.
        """
        is_large = len(clearing.units) > _CONFIRMED_AT_ONCE
        if is_large and self._began.lasts:
            return self._if_allowed(clearing)
        for pauses in (True,) * _PAUSED_TRIES * is_large + (False,):
            moment, clearer = Moment(self._books), self._clearer_of(clearing)
            check = self._still_needed(clearer, clearing, replans=pauses or not is_large)
            if (spared := (yield from check) if pauses else at_once(check)) is None:
                break
            if not moment.spoils(spared):
                return self._if_allowed(spared) if clearer.has_quota(spared.plan) else None
        return None

    def _clearer_of(self, clearing: Clearing) -> Clearer:
        may_borrow = all(unit.policy != RECLAIM for unit in clearing.units)
        return Clearer(self._new_search(), self._terms._replace(borrows=may_borrow), Effort())

    def _still_needed(
        self, clearer: Clearer, clearing: Clearing, *, replans: bool
    ) -> Sliced[Clearing | None]:
        plan, taken = clearing.plan, (unit for unit in clearing.units if unit.policy)
        units = [*self._new_victims().leaving, *taken]
        for unit in units:
            if unit.policy and not victims.stands(unit):
                return None
            clearer.lift([unit])
            yield from clearer.effort.spend(len(unit.members) + 1)
        if not (clearer.outlook.fits(plan) and clearer.has_quota(plan)):
            return None
        whole = Clearing(plan, units)
        return (yield from _least(clearer, whole) if replans else clearer.spare(whole))

    def _if_allowed(self, clearing: Clearing) -> Clearing | None:
        """The checks that an event anywhere in the cluster may bear on."""
        plan, units = clearing
        allowed = self.allowed = self._new_victims()
        if any(unit.policy for unit in units):
            patient = self._new_search()
            for member in allowed.on_their_way():
                patient.outlook.lift(member)
            if patient.run(self._terms):
                return None
        return None if allowed.offenders(units, plan.charges, borrows=plan.borrows) else clearing

    def _under(self, policy: str) -> Sliced[Clearing | None]:
        allowed = self.allowed
        terms = self._terms._replace(borrows=self._terms.borrows and policy == BORROW)

        def candidates(banned: set[Unit]) -> Iterable[Unit]:
            units = allowed.in_order(policy, self._own)
            if banned:
                units = (PASSED_OVER if unit in banned else unit for unit in units)
            return itertools.chain(allowed.leaving, units)

        # Taking the first that the bounds allow may free scraps of room on many nodes. So failing
        # that, choose without the bounds, and then steer the choice away from what breaks them.
        for is_bounded in (True, False):
            banned: set[Unit] = set()
            for attempt in range(2 * _ROUNDS):
                units = candidates(banned)
                found = yield from self._fewest(
                    allowed.within_bounds(units) if is_bounded else units, terms
                )
                if found is None:
                    break
                if not (
                    offenders := allowed.offenders(
                        found.units, found.plan.charges, borrows=found.plan.borrows
                    )
                ):
                    return found
                banned.update(offenders)
                if attempt >= _ROUNDS:
                    banned.update(self._kin_of(offenders, policy) - set(found.units))
            if not allowed.has_passed_over:
                break
        return None

    def _kin_of(self, offenders: list[Unit], policy: str) -> set[Unit]:
        """All that share a queue and a namespace with one, and so most likely its bound."""

        def kind(unit: Unit) -> object:
            return [(m.pod.namespace, m.pod.queue) for m in unit.members[:1]]

        kinds = list(map(kind, offenders))
        return {u for u in self.allowed.in_order(policy, self._own) if kind(u) in kinds}

    def _fewest(self, units: Iterable[Unit], terms: Terms) -> Sliced[Clearing | None]:
        clearer = Clearer(self._new_search(), terms, self._effort)
        if (found := (yield from clearer.shortest(units))) is None:
            return None
        found = yield from _least(clearer, found)
        for unit in [unit for unit in found.units if unit.is_whole and len(unit.members) > 1]:
            found = yield from self._trim(clearer, found, unit)
        going = (member for unit in found.units for member in unit.members)
        return found._replace(plan=clearer.on_their_nodes(found.plan, going))

    def _trim(self, clearer: Clearer, found: Clearing, whole: Unit) -> Sliced[Clearing]:
        """A gang above its minimum may be able to spare the very members that are in the way."""
        workload = whole.members[0].workload
        if workload is None or workload.gang is None or not workload.surplus():
            return found
        singles = [Unit(tuple(each), whole.policy) for each in victims.pieces(list(whole.members))]
        clearer.lift([whole], -1)
        clearer.lift(singles)
        if plan := clearer.search.run(clearer.terms):
            plan, singles = yield from clearer.spare_by_replanning(Clearing(plan, singles[::-1]))
            going = {member for unit in singles for member in unit.members}
            if not workload.shortfall(without=going) and all(m.workload is workload for m in going):
                return Clearing(plan, [unit for unit in found.units if unit is not whole] + singles)
        clearer.lift(singles, -1)
        clearer.lift([whole])
        return found


def _least(clearer: Clearer, clearing: Clearing) -> Sliced[Clearing]:
    """Spares every victim that some plan can do without, counting on all that leave anyway."""
    found = yield from clearer.spare(clearing)
    if not (taken := [unit for unit in found.units if unit.policy]):
        return found
    leaving = [unit for unit in clearing.units if not unit.policy]
    kept = {unit for unit in found.units if not unit.policy}
    unused = [unit for unit in leaving if unit not in kept]
    yield from clearer.move(unused, 1)
    plan, fewer = yield from clearer.spare_by_replanning(Clearing(found.plan, taken))
    if len(fewer) == len(taken):
        yield from clearer.move(unused, -1)
        return found
    other = Clearing(plan, leaving + fewer)
    return (yield from clearer.spare(other)) if leaving else other
