"""Tells whether a choice of victims that was checked in slices is still as it was found."""

from extender.planner.cache.state import Books
from extender.planner.cache.workload import Member
from extender.planner.fit.minimal_set import Clearing, Unit


class Moment:
    """No one is admitted while a turn is paused, so only events can have changed the books."""

    def __init__(self, books: Books) -> None:
        self._books, self._changes, self._reviews = books, books.fleet.changes, books.reviews

    @property
    def lasts(self) -> bool:
        """Nothing at all has happened."""
        return (self._books.fleet.changes, self._books.reviews) == (self._changes, self._reviews)

    def spoils(self, clearing: Clearing) -> bool:
        """Whether anything has happened to the victims, or on the nodes of the plan."""
        books, plan = self._books, clearing.plan
        rooms = books.fleet.changed_since(self._changes)
        if rooms is None or not rooms.isdisjoint(seat.room for seat in plan.seats):
            return True
        return not self.lasts and any(
            member.workload.review > self._reviews if member.workload else _is_lost(unit, member)
            for unit in clearing.units
            for member in unit.members
        )


def _is_lost(unit: Unit, member: Member) -> bool:
    """For one with no workload: it has gone, or it is a victim that Berth no longer manages."""
    return member.room is None or bool(unit.policy)
