"""Chooses victims: only for a plan in which the whole preemptor fits, and none needlessly."""

import itertools
from collections.abc import Callable, Iterable

from extender.planner import victims
from extender.planner.clearing import PASSED_OVER, Clearer, Clearing, Effort, Sliced, Unit, at_once
from extender.planner.search import Search, Terms
from extender.planner.victims import BORROW, RECLAIM, WITHIN, Victims

_ROUNDS = 12
"""How often a choice that breaks a bound is made again without the offenders."""
_REPLANNED_AT_ONCE = 50


class Preemption:
    def __init__(
        self, new_search: Callable[[], Search], allowed: Victims, terms: Terms, effort: Effort
    ) -> None:
        self._new_search, self._allowed = new_search, allowed
        self._terms, self._effort = terms, effort
        self._own = new_search().request.workload

    def has_candidates(self) -> bool:
        units = (self._allowed.in_order(policy, self._own) for policy in (RECLAIM, BORROW))
        return next(itertools.chain(*units), None) is not None

    def find(self) -> Sliced[Clearing | None]:
        if self._allowed.lenders(RECLAIM):
            # Borrowing room that is coming free is better than taking any back.
            if found := (yield from self._fewest(self._allowed.leaving, self._terms)):
                return found
            found = yield from self._under(RECLAIM)
            if found and any(unit.policy == RECLAIM for unit in found.units):
                # A queue that preempts its own work may go on borrowing, if that spares the rest.
                own = [unit for unit in found.units if unit.policy != RECLAIM]
                takes_own = any(unit.policy == WITHIN for unit in own)
                return (takes_own and (yield from self._fewest(own, self._terms))) or found
        return (yield from self._under(BORROW))

    def confirm(self, clearing: Clearing) -> Clearing | None:
        """On the books as they are now, without a pause. None if it must be chosen again."""
        plan = clearing.plan
        units = [u._replace(members=tuple(m for m in u.members if m.room)) for u in clearing.units]
        units = [unit for unit in units if unit.members]
        taken = [unit for unit in units if unit.policy]
        may_borrow = all(unit.policy != RECLAIM for unit in taken)
        clearer = Clearer(self._new_search(), self._terms._replace(borrows=may_borrow), Effort())
        clearer.lift(self._allowed.leaving)
        if taken and (clearer.search.run(self._terms) or not all(map(self._allowed.stands, taken))):
            return None
        clearer.lift(self._allowed.leaving, -1)
        clearer.lift(units)
        outlook = clearer.outlook
        if not (outlook.fits(plan) and outlook.has_quota(plan, may_borrow=may_borrow)):
            return None
        spared = at_once(clearer.spare(Clearing(plan, units)))
        if len(spared.units) <= _REPLANNED_AT_ONCE:
            spared = at_once(clearer.spare_by_replanning(spared))
        return (
            None
            if self._allowed.offenders(
                spared.units, spared.plan.charges, borrows=spared.plan.borrows
            )
            else spared
        )

    def _under(self, policy: str) -> Sliced[Clearing | None]:
        allowed, terms = (
            self._allowed,
            self._terms._replace(borrows=self._terms.borrows and policy == BORROW),
        )

        def candidates(banned: set[Unit]) -> Iterable[Unit]:
            units = (PASSED_OVER if u in banned else u for u in allowed.in_order(policy, self._own))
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
        return {u for u in self._allowed.in_order(policy, self._own) if kind(u) in kinds}

    def _fewest(self, units: Iterable[Unit], terms: Terms) -> Sliced[Clearing | None]:
        clearer = Clearer(self._new_search(), terms, self._effort)
        if (found := (yield from clearer.shortest(units))) is None:
            return None
        found = yield from clearer.spare(found)
        found = yield from clearer.spare_by_replanning(found)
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
