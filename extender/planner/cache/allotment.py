"""Divides the nodes among advance reservations that overlap in time.

One that gives no number of nodes has all that it selects. The others choose around those and
around each other. Only maintenance of the first kind may share a node with one of them.
"""

from collections.abc import Iterable, Mapping

from extender.planner.cache.calendar import Booking, Calendar, Stage
from extender.planner.cache.closeness import closest
from extender.planner.cache.nodes import NodeInfo
from extender.planner.slicing import Sliced


def turn_of(booking: Booking) -> tuple[bool, int, float, str]:
    """Returns a sort key for the order of choosing: the fewer nodes would do, the sooner."""
    spec = booking.spec
    return spec.size is not None, len(booking.suitable), spec.start, spec.name


def is_window(booking: Booking) -> bool:
    """Returns whether it is maintenance of every node that it selects."""
    return booking.spec.size is None and not booking.spec.queues


def is_met(calendar: Calendar, booking: Booking, now: float) -> bool:
    """Returns whether it has its number of suitable nodes, and shares none."""
    nodes = booking.nodes
    is_whole = len(nodes) == booking.spec.size and nodes <= booking.suitable
    return is_whole and all(nodes.isdisjoint(b.nodes) for b in calendar.rivals(booking, now))


def choose(
    calendar: Calendar,
    booking: Booking,
    labels: tuple[str, ...],
    costs: Mapping[NodeInfo, int],
    now: float,
) -> Sliced[dict[Booking, set[NodeInfo]]]:
    """Returns the nodes that a booking is to have, and those of any other that moves for it."""
    if (size := booking.spec.size) is None:
        return {booking: set(booking.suitable)}
    rivals, stage = calendar.rivals(booking, now), booking.stage_at(now)
    windows, others = [b for b in rivals if is_window(b)], [b for b in rivals if not is_window(b)]
    held = booking.held.difference(*(other.nodes for other in others))
    own, down = held & booking.suitable, held & booking.down
    if now < booking.replaces_at:
        own |= down
    usable = own | booking.suitable.difference(*(other.held for other in others))
    sound = usable.difference(*(window.nodes for window in windows))
    # A move preempts others at once, so a booking that has started waits until it must move.
    if stage is Stage.ACTIVE:
        sound |= own.difference(*(w.nodes for w in windows if now >= w.spec.start))
    chosen = set((yield from closest(own & sound, (), size, labels, costs)))
    # Until its lead nothing has been kept off its nodes, so it may as well move whole.
    if len(chosen) < size and stage is Stage.PLANNED:
        chosen = set()
    chosen.update((yield from closest(sound - chosen, chosen, size - len(chosen), labels, costs)))

    result = {booking: chosen}
    for other in others:
        if len(chosen) < size and other.spec.size and now < other.spec.start:
            rest = (each for each in rivals if each is not other)
            wanted = (other.nodes & booking.suitable).difference(*_nodes(rest, result))
            spare = other.suitable.difference(
                other.nodes, *_nodes(calendar.rivals(other, now), result)
            )
            count = min(size - len(chosen), len(wanted), len(spare))
            if taken := (yield from closest(wanted, chosen, count, labels, costs)):
                chosen.update(taken)
                left = other.nodes.difference(taken)
                result[other] = left.union((yield from closest(spare, left, count, labels, costs)))
    # A node that is down for a part of the time is better than none.
    for last_resort in (own, usable, down):
        count = size - len(chosen)
        chosen.update((yield from closest(last_resort - chosen, chosen, count, labels, costs)))
    return result


def _nodes(
    bookings: Iterable[Booking], changed: Mapping[Booking, set[NodeInfo]]
) -> list[set[NodeInfo]]:
    return [changed.get(booking, booking.held) for booking in bookings]
