"""Finds flavors, a domain and slots for a request, or says why there are none."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from extender.planner import quota
from extender.planner.admission import Domain
from extender.planner.books import Books
from extender.planner.facts import Shape
from extender.planner.fleet import Pool, Room
from extender.planner.placement import Batch, Placer
from extender.planner.quota import Account
from extender.planner.workload import Member, Option, Request
from profiles import resources
from profiles.policy import Flavor, Group
from profiles.refusal import quote
from profiles.topology import Topology

_MAX_ASSIGNMENTS = 64
"""Of flavors to shapes, tried in order. After them only those with one flavor for all are tried."""
_MAX_OBSTACLES = 6

Choice: TypeAlias = tuple[tuple[Group, Flavor], ...]
"""A flavor for each group that a shape requests of."""


class Seat(NamedTuple):
    member: Member
    room: Room
    choice: Choice
    inside: bool


class Plan(NamedTuple):
    seats: list[Seat]
    option: Option


class _Part(NamedTuple):
    shape: Shape
    members: list[Member]
    inside: bool


def flavors_of(choice: Choice) -> tuple[Flavor, ...]:
    return tuple(dict.fromkeys(flavor for _, flavor in choice))


class Search:
    def __init__(self, books: Books, request: Request, *, idle: bool = False) -> None:
        """With `idle`, it looks at the cluster as if nothing ran there."""
        workload, first = request.workload, request.members[0].pod
        self._books, self._idle, self._first = books, idle, first
        self._queue = books.policy.queues.get(first.queue or "")
        self._topology = first.gang.topology if first.gang else Topology()
        self._domain = workload.domain()
        self._placed = workload.placed()
        self._placer = Placer(self._topology.over_nodes, workload.footprint(), idle=idle)
        by_shape: dict[Shape, list[Member]] = {}
        for member in request.members:
            by_shape.setdefault(member.pod.shape, []).append(member)
        outsiders = workload.outsiders()
        self._parts = [_Part(s, same, same[0] not in outsiders) for s, same in by_shape.items()]
        self._obstacles: dict[str, None] = {}

    @property
    def obstacles(self) -> str:
        """What stood in the way. It quotes needs and limits, never usage, so it stays true."""
        return "; ".join(itertools.islice(self._obstacles, _MAX_OBSTACLES))

    def run(self, avoid: Collection[Option] = (), *, use_offers: bool = False) -> Plan | None:
        """`use_offers` keeps each member to the nodes that kube-scheduler last offered it."""
        choices = [list(self._choices(part)) for part in self._parts]
        for assignment in self._assignments(choices):
            if plan := self._place(assignment, avoid, use_offers):
                return plan
        return None

    def _choices(self, part: _Part) -> Iterator[Choice]:
        """In order, those that the shape could use if it were alone."""
        groups = (
            [g for g in self._queue.groups if g.measure(part.shape.requests)] if self._queue else []
        )
        each_group = ([(g, flavor) for flavor in self._flavors(part, g)] for g in groups)
        for choice in itertools.product(*each_group):
            if not self._within_quota([(part, choice)]):
                continue
            pool = self._pool(part, choice)
            if not pool.rooms:
                self._note(_no_node(choice, pool))
            elif len(self._parts) > 1 and not self._has_room(part, pool):
                self._note(self._no_room([(part, choice)]))
            else:
                yield choice

    def _flavors(self, part: _Part, group: Group) -> Iterator[Flavor]:
        # A late worker on another kind of GPU than its peers would be of no use to them.
        for peer in self._placed:
            node = peer.room and peer.room.node
            alike = peer.pod.shape.requests == part.shape.requests
            kept = quota.admitted_flavor(group, peer.admission) if alike else None
            if kept and node and part.shape.needs.selects(node):
                yield kept
                return
        for flavor in group.flavors:
            if flavor.serves(self._first.namespace, self._first.workload_type):
                yield flavor
            else:
                needs = " and ".join(map(str, flavor.on_workloads))
                self._note(f"flavor {quote(flavor.name)} is only for {needs}")

    def _assignments(self, choices: list[list[Choice]]) -> Iterator[list[tuple[_Part, Choice]]]:
        in_order = list(itertools.islice(itertools.product(*choices), _MAX_ASSIGNMENTS))
        if len(in_order) == _MAX_ASSIGNMENTS:
            in_order += [
                tuple(wanted if wanted in each else each[0] for each in choices)
                for wanted in dict.fromkeys(itertools.chain(*choices))
            ]
        for picks in in_order:
            assignment = list(zip(self._parts, picks, strict=True))
            if len(assignment) == 1 or self._within_quota(assignment):
                yield assignment

    def _within_quota(self, assignment: Sequence[tuple[_Part, Choice]]) -> bool:
        if self._queue is None:
            return True
        needs: Counter[tuple[Group, str, resources.Meter]] = Counter()
        for part, choice in assignment:
            for group, flavor in choice:
                for meter, amount in group.measure(part.shape.requests):
                    needs[group, flavor.name, meter] += amount * len(part.members)
        for (group, name, meter), need in needs.items():
            limit = group.limits.get((name, meter.name))
            account = Account(self._queue.name, name, meter.name)
            used = 0 if self._idle else self._books.ledger.usage.get(account, 0)
            if limit is not None and used + need > limit:
                self._note(
                    f"needs {meter.display(need)} {meter.name} on flavor {quote(name)}, where "
                    f"queue {quote(account.queue)} has a quota of {meter.display(limit)}"
                    + (" and too little of it free" if need <= limit else "")
                )
                return False
        return True

    def _place(
        self, assignment: list[tuple[_Part, Choice]], avoid: Collection[Option], use_offers: bool
    ) -> Plan | None:
        flavors = frozenset(flavor.name for _, choice in assignment for _, flavor in choice)
        # Members that were offered different nodes are no longer interchangeable.
        lots = [
            (part._replace(members=members), choice, offered)
            for part, choice in assignment
            for offered, members in _by_offer(part.members, use_offers).items()
        ]
        pools = [self._pool(part, choice) for part, choice, _ in lots]
        if self._first.gang is None:
            (part, choice, offered), pool = lots[0], pools[0]
            room = None if (flavors, ()) in avoid else self._first_fit(part.shape, pool, offered)
            if room:
                return Plan([Seat(part.members[0], room, choice, True)], (flavors, ()))
        else:
            for domain in self._domains([part for part, _, _ in lots], pools):
                if (flavors, domain) in avoid:
                    continue
                batches = [
                    _batch(part, pool.within(domain) if part.inside else pool.rooms, offered)
                    for (part, _, offered), pool in zip(lots, pools, strict=True)
                ]
                if placement := self._placer.place(batches):
                    seats = [
                        Seat(member, room, choice, part.inside)
                        for (part, choice, _), rooms in zip(lots, placement, strict=True)
                        for member, room in zip(part.members, rooms, strict=True)
                    ]
                    return Plan(seats, (flavors, domain))
        self._note(self._no_room(assignment))
        return None

    def _first_fit(self, shape: Shape, pool: Pool, offered: frozenset[str] | None) -> Room | None:
        """A lone pod's slot only proves that it fits. kube-scheduler's scoring picks its node."""
        count = len(pool.rooms)
        for index in itertools.chain(range(pool.cursor, count), range(pool.cursor)):
            room = pool.rooms[index]
            space = room.idle if self._idle else room.space
            if space.capacity(shape) and (offered is None or room.name in offered):
                pool.cursor = pool.cursor if self._idle else index
                return room
        return None

    def _domains(self, parts: list[_Part], pools: list[Pool]) -> list[Domain]:
        """Tightest first, which leaves whole racks to the gangs that need them."""
        inside = [(part, pool) for part, pool in zip(parts, pools, strict=True) if part.inside]
        if self._domain is not None or not inside:
            return [self._domain or ()]
        lead, pool = max(inside, key=lambda pair: pair[0].shape.accelerators * len(pair[0].members))
        capacities = {
            domain: self._placer.capacity(_batch(lead, rooms))
            for domain, rooms in pool.domains(self._topology.domain_keys).items()
        }
        enough = (domain for domain, count in capacities.items() if count >= len(lead.members))
        return sorted(enough, key=capacities.__getitem__)

    def _pool(self, part: _Part, choice: Choice) -> Pool:
        return self._books.fleet.pool(part.shape.needs, flavors_of(choice))

    def _has_room(self, part: _Part, pool: Pool) -> bool:
        return self._placer.capacity(_batch(part, pool.rooms)) >= len(part.members)

    def _no_room(self, assignment: Sequence[tuple[_Part, Choice]]) -> str:
        topology = self._topology
        for part, choice in assignment:
            if part.inside and not self._pool(part, choice).domains(topology.labels):
                return f"no node{_of(choice)} has the label {' and '.join(topology.labels)}"
        pods = " and ".join(
            f"{len(part.members)} x ({resources.describe(part.shape.requests)}"
            f"{''.join(f', host port {port.number}' for port in part.shape.ports)}){_of(choice)}"
            for part, choice in assignment[:_MAX_OBSTACLES]
        )
        if self._domain:
            where = ", ".join(f"{key}={value}" for key, value in self._domain)
            return f"no room for {pods} in {where}, where the rest of the gang is"
        return f"no room for {pods}{topology.requirement}"

    def _note(self, obstacle: str) -> None:
        self._obstacles[obstacle] = None


def _batch(part: _Part, rooms: list[Room], offered: frozenset[str] | None = None) -> Batch:
    if offered is not None:
        rooms = [room for room in rooms if room.name in offered]
    return Batch(part.shape, len(part.members), rooms, part.inside)


def _by_offer(members: list[Member], split: bool) -> Mapping[frozenset[str] | None, list[Member]]:
    lots: dict[frozenset[str] | None, list[Member]] = {}
    for member in members:
        lots.setdefault(member.offers.latest if split and member.offers else None, []).append(
            member
        )
    return lots


def _of(choice: Choice) -> str:
    names = " and ".join(quote(flavor.name) for flavor in flavors_of(choice))
    return f" of flavor {names}" if names else ""


def _no_node(choice: Choice, pool: Pool) -> str:
    if not pool.excluded:
        return f"the cluster has no node{_of(choice)}"
    counts = ", ".join(f"{count} {why}" for why, count in pool.excluded.items())
    return f"no node{_of(choice)} will take it ({counts})"
