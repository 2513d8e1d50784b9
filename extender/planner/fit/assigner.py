"""Finds flavors, a domain and slots for a request, or says why there are none."""

import itertools
from collections import Counter
from collections.abc import Collection, Container, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from extender.planner.cache import quota
from extender.planner.cache.nodes import Pool, Room, Tally
from extender.planner.cache.quota import Charges
from extender.planner.cache.workload import Member, Request
from extender.planner.fit import failures
from extender.planner.fit.greedy import Batch
from extender.planner.fit.placement import Placer
from extender.planner.fit.view import Outlook
from extender.planner.model.assignment import Choice, Option, Plan, Seat, flavors_of
from extender.planner.model.objects import Shape
from extender.planner.model.records import Domain
from profiles import node_keys
from profiles.policy import Account, Flavor, Group
from profiles.topology import Topology

_MAX_ASSIGNMENTS = 64
"""Of flavors to shapes, tried in order. After them only those with one flavor for all are tried."""


class Terms(NamedTuple):
    """What a search may and may not do."""

    borrows: bool = True
    scales: Container[str] = ()
    """The flavors of which it may count on new nodes."""
    avoid: Collection[Option] = ()
    by_offers: bool = False
    """Keep each member to the nodes that kube-scheduler last offered it."""
    only: Container[Room] | None = None


class Part(NamedTuple):
    shape: Shape
    members: list[Member]
    inside: bool


Assignment: TypeAlias = Sequence[tuple[Part, Choice]]


class Search:
    """It may be run again and again, as its outlook changes."""

    def __init__(self, request: Request, outlook: Outlook) -> None:
        workload, self._first = request.workload, request.members[0].pod
        self.request, self.outlook = request, outlook
        self._fleet, self._policy = outlook.books.fleet, outlook.books.policy
        self._queue = self._policy.queues.get(request.queue)
        self._gang = workload.gang
        self._topology = self._gang.topology if self._gang else Topology()
        self._domain, self._layout = workload.domain(), workload.layout()
        self._peers = list({(m.pod.shape, m.charges): m for m in workload.placed()}.values())
        binds = workload.binds()
        alike: dict[tuple[Shape, bool], list[Member]] = {}
        for member in request.members:
            alike.setdefault((member.pod.shape, binds(member.pod)), []).append(member)
        self.parts = [Part(shape, members, inside) for (shape, inside), members in alike.items()]
        self._terms = Terms()
        self.obstacles: list[failures.Obstacle] = []
        """What stood in the way of the last run."""

    def run(self, terms: Terms = Terms()) -> Plan | None:  # noqa: B008
        self._terms, self.obstacles = terms, []
        if self._lacks_min_resources():
            return None
        placer = Placer(self._layout, self.outlook.space)
        for assignment in self._assignments([list(self._choices(part)) for part in self.parts]):
            flavors = frozenset(flavor.name for _, choice in assignment for _, flavor in choice)
            found = self._place(assignment, flavors, placer) or self._scale(assignment, placer)
            if found:
                charges = self._charges(assignment)
                return Plan(found[0], (flavors, found[1]), charges, self.outlook.borrows(charges))
        return None

    def quota_alone(self) -> Plan:
        """Its likeliest flavors, whether or not they have quota or room."""
        assignment = [(part, next(self._all_choices(part), ())) for part in self.parts]
        charges = self._charges(assignment)
        return Plan(
            _unplaced(assignment), (frozenset(), ()), charges, self.outlook.borrows(charges)
        )

    def shortages(self) -> list[tuple[Choice, list[failures.Obstacle]]]:
        """For each shape on each flavor, all that is short if it were alone."""
        self._terms, found = Terms(), []
        for part in self.parts:
            for choice in self._all_choices(part):
                self.obstacles, pool = [], self._pool(part, choice)
                for account, need in self._charges([(part, choice)]):
                    self._has_quota(account, need)
                if not pool.rooms:
                    self.obstacles.append(failures.NoNode(choice, pool))
                else:
                    self._place(
                        [(part, choice)], frozenset(), Placer(self._layout, self.outlook.space)
                    )
                found.append((choice, self.obstacles))
        self.obstacles = []
        return found

    def pools(self) -> list[Pool]:
        return [self._pool(part, each) for part in self.parts for each in self._all_choices(part)]

    def _all_choices(self, part: Part) -> Iterator[Choice]:
        groups = self._queue.groups if self._queue else ()
        asked = [group for group in groups if group.measure(part.shape.requests)]
        return itertools.product(*([(g, f) for f in self._flavors(part, g)] for g in asked))

    def _choices(self, part: Part) -> Iterator[Choice]:
        """In order, those that the shape could use if it were alone."""
        for choice in self._all_choices(part):
            if not self._within_quota([(part, choice)]):
                continue
            pool = self._pool(part, choice)
            if self._can_scale(part, choice):
                yield choice
            elif not pool.rooms:
                self.obstacles.append(failures.NoNode(choice, pool))
            elif len(self.parts) > 1 and self._total(part, pool) < len(part.members):
                self._note_no_room([(part, choice)])
            else:
                yield choice

    def _flavors(self, part: Part, group: Group) -> Iterator[Flavor]:
        # A late worker on another kind of GPU than its peers would be of no use to them.
        for peer in self._peers:
            node = peer.room and peer.room.node
            alike = peer.pod.shape.requests == part.shape.requests
            kept = (
                quota.admitted_flavor(group, peer.admission.flavors)
                if alike and peer.admission
                else None
            )
            if kept and node and part.shape.needs.selects(node):
                yield kept
                return
        for flavor in group.flavors:
            if flavor.serves(self._first.namespace, self._first.workload_type):
                yield flavor
            else:
                self.obstacles.append(failures.NotServed(flavor))

    def _assignments(self, choices: list[list[Choice]]) -> Iterator[Assignment]:
        in_order = list(itertools.islice(itertools.product(*choices), _MAX_ASSIGNMENTS))
        if len(in_order) == _MAX_ASSIGNMENTS:
            in_order += [
                tuple(wanted if wanted in each else each[0] for each in choices)
                for wanted in dict.fromkeys(itertools.chain(*choices))
            ]
        for picks in in_order:
            assignment = list(zip(self.parts, picks, strict=True))
            if len(assignment) == 1 or self._within_quota(assignment):
                yield assignment

    def _charges(self, assignment: Assignment) -> Charges:
        needs: Counter[Account] = Counter()
        for part, choice in assignment:
            for group, flavor in choice:
                for meter, amount in group.measure(part.shape.requests):
                    account = Account(self.request.queue, flavor.name, meter.name)
                    needs[account] += amount * len(part.members)
        return tuple(needs.items())

    def _within_quota(self, assignment: Assignment) -> bool:
        return all(itertools.starmap(self._has_quota, self._charges(assignment)))

    def _has_quota(self, account: Account, need: int) -> bool:
        if account not in self._policy.quotas:
            return True
        free = self.outlook.available(account)
        if need > free or (not self._terms.borrows and self.outlook.borrows([(account, need)])):
            self.obstacles.append(failures.NoQuota(self._policy, account, need, free))
            return False
        return True

    def _lacks_min_resources(self) -> bool:
        """A PodGroup may ask for more than its pods do, to be free anywhere in the cluster."""
        for name, least in self._gang.crew.min_resources if self._gang and not self._peers else ():
            asked = sum(dict(p.shape.requests).get(name, 0) * len(p.members) for p in self.parts)
            spaces = map(self.outlook.space, self._fleet.rooms.values())
            free = itertools.accumulate(max(space.free.get(name, 0), 0) for space in spaces)
            if asked < least and not any(total >= least for total in free):
                self.obstacles.append(failures.NoMinResources(name, least))
                return True
        return False

    def _place(
        self, assignment: Assignment, flavors: frozenset[str], placer: Placer
    ) -> tuple[list[Seat], Domain] | None:
        if self._gang is None:
            [(part, choice)] = assignment
            room = None if (flavors, ()) in self._terms.avoid else self._any_room(part, choice)
            if room:
                return [Seat(part.members[0], room, choice, True)], ()
        else:
            tallies = [self._tally(part, self._pool(part, choice)) for part, choice in assignment]
            for domain in self._domains(assignment, tallies):
                if (flavors, domain) not in self._terms.avoid and (
                    seats := self._seats(assignment, tallies, domain, placer)
                ):
                    return seats, domain
        self._note_no_room(assignment)
        return None

    def _any_room(self, part: Part, choice: Choice) -> Room | None:
        """A lone pod's slot only proves that it fits. kube-scheduler's scoring picks its node."""
        offered, only = self._offered(part.members[0]), self._terms.only
        rooms = self._tally(part, self._pool(part, choice)).rooms.get((), ())
        for room in rooms:
            is_allowed = (offered is None or room.name in offered) and (
                only is None or room in only
            )
            if is_allowed and self.outlook.space(room).capacity(part.shape):
                return room
        return None

    def _domains(self, assignment: Assignment, tallies: list[Tally]) -> list[Domain]:
        """Tightest first, which leaves whole racks to the gangs that need them."""
        inside = [(p, tally) for (p, _), tally in zip(assignment, tallies, strict=True) if p.inside]
        if not inside:
            return [()]
        lead, tally = max(
            inside, key=lambda pair: pair[0].shape.accelerators * len(pair[0].members)
        )
        totals, size = tally.totals, len(lead.members)
        if self._domain is not None:
            return [self._domain] if totals.get(self._domain, 0) >= size else []
        return [domain for _, domain in sorted((n, d) for d, n in totals.items() if n >= size)]

    def _seats(
        self, assignment: Assignment, tallies: list[Tally], domain: Domain, placer: Placer
    ) -> list[Seat] | None:
        lots: list[tuple[Batch, list[Member], Choice]] = []
        for (part, choice), tally in zip(assignment, tallies, strict=True):
            rooms = sorted(tally.rooms.get(domain if part.inside else (), ()), key=lambda r: r.name)
            if (only := self._terms.only) is not None:
                rooms = [room for room in rooms if room in only]
            # Members of different groups, or with different offers, are not interchangeable.
            alike: dict[tuple[str, frozenset[str] | None], list[Member]] = {}
            for member in part.members:
                group = member.group if part.inside else ""
                alike.setdefault((group, self._offered(member)), []).append(member)
            for (group, offered), members in alike.items():
                own = rooms if offered is None else [r for r in rooms if r.name in offered]
                lots.append(
                    (Batch(part.shape, len(members), own, part.inside, group), members, choice)
                )
        if (placement := placer.place([batch for batch, _, _ in lots])) is None:
            return None
        seats = []
        for (batch, members, choice), rooms in zip(lots, placement, strict=True):
            of_group = rooms[0].domain(self._layout.group_keys) if batch.group else None
            home = tuple(dict((*domain, *(of_group or ()))).items()) if batch.inside else ()
            seats += [
                Seat(m, r, choice, batch.inside, home) for m, r in zip(members, rooms, strict=True)
            ]
        return seats

    def _scale(self, assignment: Assignment, placer: Placer) -> tuple[list[Seat], Domain] | None:
        """New nodes help only if the members that cannot have any have room already."""
        fixed = [pair for pair in assignment if not self._can_scale(*pair)]
        if len(fixed) == len(assignment) or (fixed and not self._place(fixed, frozenset(), placer)):
            return None
        return _unplaced(assignment), ()

    def _can_scale(self, part: Part, choice: Choice) -> bool:
        growing = [f for f in flavors_of(choice) if f.autoscaling and f.name in self._terms.scales]
        if not growing:
            return False
        labels = {each.key: each.values[0] for each in part.shape.needs.selector}
        for key, value in (pair for f in flavors_of(choice) for pair in f.scale_selector.items()):
            if labels.setdefault(key, value) != value:
                return False
        known = node_keys.derived_from(labels)
        needs = (each for flavor in flavors_of(choice) for each in flavor.on_nodes)
        return all(each.holds(known) for each in needs if each.key in known)

    def _offered(self, member: Member) -> frozenset[str] | None:
        if member.pin:
            return frozenset([member.pin])
        return member.offers.latest if self._terms.by_offers and member.offers else None

    def _pool(self, part: Part, choice: Choice) -> Pool:
        return self._fleet.pool(part.shape.needs, flavors_of(choice))

    def _tally(self, part: Part, pool: Pool) -> Tally:
        return self.outlook.tally(pool, part.shape, self._topology.domain_keys * part.inside)

    def _total(self, part: Part, pool: Pool) -> int:
        return sum(self._tally(part, pool).totals.values())

    def _note_no_room(self, assignment: Assignment) -> None:
        wanted = [
            failures.Wanted(
                part.shape, len(part.members), part.inside, choice, self._pool(part, choice)
            )
            for part, choice in assignment
        ]
        self.obstacles.append(failures.NoRoom(wanted, self._gang, self._domain))


def _unplaced(assignment: Assignment) -> list[Seat]:
    return [Seat(m, None, choice, part.inside) for part, choice in assignment for m in part.members]
