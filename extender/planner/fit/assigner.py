"""The flavor assigner: finds flavors, a domain and nodes for an entry, or what is short."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from extender.planner.cache.calendar import Booking
from extender.planner.cache.charges import Usage, admitted_flavor, charges_of
from extender.planner.cache.gang_topology import GANG
from extender.planner.cache.nodes import CapacityIndex, EligibleNodes, NodeInfo
from extender.planner.cache.precedence import closed_to, respected_by
from extender.planner.cache.quota import ANY_HEIGHT
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import Plan, PodAssignment, PodInfo, QueueEntry, Reservation
from extender.planner.fit import failures
from extender.planner.fit.greedy import PodBatch
from extender.planner.fit.placement import Placer
from extender.planner.fit.pod_filters import PodFilters
from extender.planner.fit.view import ClusterView
from extender.planner.model.assignment import Choice, Option, flavors_of
from extender.planner.model.objects import Shape
from extender.planner.model.records import Domain
from extender.planner.slicing import Effort, Sliced
from profiles import node_keys
from profiles.policy import Flavor, QuotaKey, ResourceGroup
from profiles.topology import Topology

_MANY_PAIRS = 20_000
"""Pairs of a shape and a node, which take some tens of milliseconds to place on."""
_MAX_ASSIGNMENTS = 64
"""Assignments of flavors to shapes to try in order. After them, only one flavor for all is."""


class FitOptions(NamedTuple):
    """What a search may and may not do."""

    borrows: int = ANY_HEIGHT
    """The height of the furthest cohort that it may borrow from."""
    scales: Container[str] = ()
    """The flavors of which it may count on new nodes."""
    avoid: Collection[Option] = ()
    by_offers: bool = False
    """Keep each member to the nodes that kube-scheduler last offered it."""
    only: Container[NodeInfo] | None = None


class PodSet(NamedTuple):
    """The pods of an entry that have one shape, and are all inside the topology or all not."""

    shape: Shape
    members: list[PodInfo]
    inside: bool


FlavorAssignment: TypeAlias = Sequence[tuple[PodSet, Choice]]


class Assigner:
    """The search for one entry's plan. It can be run again and again as its view changes."""

    def __init__(
        self, entry: QueueEntry, view: ClusterView, filters: PodFilters | None = None
    ) -> None:
        workload, self._first = entry.workload, entry.members[0].pod
        self.entry, self.view = entry, view
        self._nodes, self._tree = view.state.nodes, view.state.tree
        self._queue = view.state.policy.queues.get(entry.queue)
        self._gang = workload.gang
        self._topology = self._gang.topology if self._gang else Topology()
        self._domain, self._layout = (
            workload.domain(),
            workload.layout(apart=filters.apart if filters else ()),
        )
        self._filters = filters
        self._tests: dict[Shape, Callable[[NodeInfo], bool]] = {}
        self._peers = list({(m.pod.shape, m.charges): m for m in workload.placed()}.values())
        in_topology = workload.in_topology()
        alike: dict[tuple[Shape, bool], list[PodInfo]] = {}
        for member in entry.members:
            alike.setdefault((member.pod.shape, in_topology(member.pod)), []).append(member)
        self.pod_sets = [
            PodSet(shape, members, inside) for (shape, inside), members in alike.items()
        ]
        self._options = FitOptions()
        self.failures: list[failures.Failure] = []
        """What stood in the way of the last run."""

    def run(self, options: FitOptions = FitOptions()) -> Plan | None:  # noqa: B008
        self._options, self.failures = options, []
        self._tests = self._filters.tests(self.view.removed) if self._filters else {}
        if not options.scales and self._lacks_min_resources():
            return None
        placer = Placer(self._layout, self.view.free_on)
        for assignment in self._assignments(
            [list(self._choices(pod_set)) for pod_set in self.pod_sets]
        ):
            flavors = frozenset(flavor.name for _, choice in assignment for _, flavor in choice)
            found = self._place(assignment, flavors, placer) or self._scale(assignment, placer)
            if found:
                charges = self._charges(assignment)
                return Plan(
                    found[0], Option(flavors, found[1]), charges, self.view.borrows(charges)
                )
        if len(self.pod_sets) > 1:
            self.failures = list(map(self._for_all_shapes, self.failures))
        return None

    def _for_all_shapes(self, failure: failures.Failure) -> failures.Failure:
        """Returns one shape's lack of quota as that of all, where they have no other flavor."""
        if not isinstance(failure, failures.NoQuota) or self._queue is None:
            return failure
        key, total = failure.key, 0
        for group in (each for each in self._queue.groups if len(each.flavors) == 1):
            for pod_set in self.pod_sets:
                asks = group.measure(pod_set.shape.charged)
                total += sum(n for r, n in asks if r.name == key.resource) * len(pod_set.members)
        return failure._replace(need=max(failure.need, total))

    def prepare(self, effort: Effort, *, idle_too: bool = False) -> Sliced[None]:
        """Works out, with pauses, the sets of nodes and the counts that a run would need."""
        for pod_set in self.pod_sets:
            for choice in self._all_choices(pod_set):
                began = effort.pauses
                yield from self._nodes.prepare(pod_set.shape.needs, flavors_of(choice), effort)
                if effort.pauses > began or len(self.pod_sets) > 2:
                    self._index(pod_set, eligible := self._eligible(pod_set, choice))
                    if idle_too:
                        keys = self._topology.domain_keys * pod_set.inside
                        self._nodes.capacity_index(eligible, pod_set.shape, keys, idle=True)
                    yield from effort.pause(len(eligible.nodes) // 32)

    def passes_filters(self, plan: Plan) -> bool:
        tests = self._filters.tests(self.view.removed) if self._filters else {}
        return all(
            tests[member.pod.shape](node)
            for member, node, *_ in (plan.assignments if tests else ())
            if node and member.pod.shape in tests
        )

    def quota_alone(self) -> Plan:
        """Returns a plan with no nodes, on the first flavors, whether or not they have quota."""
        assignment = [(pod_set, next(self._all_choices(pod_set), ())) for pod_set in self.pod_sets]
        charges = self._charges(assignment)
        return Plan(
            _unplaced(assignment), Option(frozenset(), ()), charges, self.view.borrows(charges)
        )

    def shortages(self) -> Iterator[tuple[Choice, list[failures.Failure]]]:
        """Yields, for each shape on each flavor, all that would be short if it were alone."""
        self._options = FitOptions()
        for pod_set in self.pod_sets:
            for choice in self._all_choices(pod_set):
                self.failures, eligible = [], self._eligible(pod_set, choice)
                for key, need in self._charges([(pod_set, choice)]):
                    self._has_quota(key, need, exactly=True)
                if not eligible.nodes:
                    self.failures.append(failures.NoNode(choice, eligible))
                else:
                    self._place(
                        [(pod_set, choice)], frozenset(), Placer(self._layout, self.view.free_on)
                    )
                yield choice, self.failures
        self.failures = []

    def node_sets(self) -> list[EligibleNodes]:
        return [
            self._eligible(pod_set, each)
            for pod_set in self.pod_sets
            for each in self._all_choices(pod_set)
        ]

    def _all_choices(self, pod_set: PodSet) -> Iterator[Choice]:
        groups = self._queue.groups if self._queue else ()
        asked = [group for group in groups if group.measure(pod_set.shape.charged)]
        return itertools.product(*([(g, f) for f in self._flavors(pod_set, g)] for g in asked))

    def _choices(self, pod_set: PodSet) -> Iterator[Choice]:
        """Yields, in order, the flavors that the shape could use if it were alone."""
        for choice in self._all_choices(pod_set):
            told = len(self.failures)
            has_quota = self._within_quota([(pod_set, choice)])
            eligible = self._eligible(pod_set, choice)
            if not has_quota:
                # More quota would not help on a flavor whose nodes the pods all rule out.
                if eligible.excluded and not (eligible.nodes or self._can_scale(pod_set, choice)):
                    self.failures[told:] = [failures.NoNode(choice, eligible)]
                continue
            if self._can_scale(pod_set, choice):
                yield choice
            elif not eligible.nodes:
                self.failures.append(failures.NoNode(choice, eligible))
            elif len(self.pod_sets) > 1 and self._total(pod_set, eligible) < len(pod_set.members):
                self._note_no_room([(pod_set, choice)])
            else:
                yield choice

    def _flavors(self, pod_set: PodSet, group: ResourceGroup) -> Iterator[Flavor]:
        needs = pod_set.shape.needs
        # A late worker on another kind of GPU than its peers would be of no use to them.
        for peer in self._peers:
            spec = peer.node and peer.node.spec
            alike = peer.pod.shape.requests == pod_set.shape.requests
            kept = (
                admitted_flavor(group, peer.admission.flavors) if alike and peer.admission else None
            )
            if kept and spec and needs.selects(spec):
                # A taint that came after its peers were admitted does not split the gang.
                is_newer = kept.untolerated(peer.pod.shape.needs.tolerations)
                if is_newer or not kept.untolerated(needs.tolerations):
                    yield kept
                    return
        for flavor in group.flavors:
            if not flavor.serves(self._first.namespace, self._first.workload_type):
                self.failures.append(failures.NotServed(flavor))
            elif taint := flavor.untolerated(needs.tolerations):
                self.failures.append(failures.NotTolerated(flavor, taint))
            else:
                yield flavor

    def _assignments(self, choices: list[list[Choice]]) -> Iterator[FlavorAssignment]:
        in_order = list(itertools.islice(itertools.product(*choices), _MAX_ASSIGNMENTS))
        if len(in_order) == _MAX_ASSIGNMENTS:
            in_order += [
                tuple(wanted if wanted in each else each[0] for each in choices)
                for wanted in dict.fromkeys(itertools.chain(*choices))
            ]
        for picks in in_order:
            assignment = list(zip(self.pod_sets, picks, strict=True))
            if len(assignment) == 1 or self._within_quota(assignment):
                yield assignment

    def _charges(self, assignment: FlavorAssignment) -> Usage:
        needs: Counter[QuotaKey] = Counter()
        for (shape, members, _), choice in assignment:
            for key, amount in charges_of(self.entry.queue, shape.charged, choice):
                needs[key] += amount * len(members)
        return tuple(needs.items())

    def _within_quota(self, assignment: FlavorAssignment) -> bool:
        charges, most = self._charges(assignment), self._options.borrows
        if not all(itertools.starmap(self._has_quota, charges)):
            return False
        return most == ANY_HEIGHT or self.view.borrows(charges) <= most

    def _has_quota(self, key: QuotaKey, need: int, *, exactly: bool = False) -> bool:
        """`exactly` asks that a failure give what is free, and not only that it is too little."""
        is_held = bool(self.view.state.reservations.on_key)
        free = self.view.available_now(key) if is_held and not exactly else need
        if need <= free and need <= (free := self.view.available(key)):
            return True
        account = self._tree.accounts[key]
        self.failures.append(
            failures.NoQuota(key, need, free, account.quota, bool(account.parent), account.ceiling)
        )
        return False

    def _lacks_min_resources(self) -> bool:
        """Checks a PodGroup's minResources against the whole cluster, for the plainer reason."""
        for name, least in self._gang.spec.min_resources if self._gang and not self._peers else ():
            real = (member.pod.shape for member in self.entry.members if not member.expected)
            asked = sum(dict(shape.requests).get(name, 0) for shape in real)
            frees = map(self.view.free_on, self._nodes.by_name.values())
            totals = itertools.accumulate(max(free.amounts.get(name, 0), 0) for free in frees)
            if asked < least and not any(total >= least for total in totals):
                self.failures.append(failures.NoMinResources(name, least))
                return True
        return False

    def _place(
        self, assignment: FlavorAssignment, flavors: frozenset[str], placer: Placer
    ) -> tuple[list[PodAssignment], Domain] | None:
        if self._gang is None:
            [(pod_set, choice)] = assignment
            node = None if (flavors, ()) in self._options.avoid else self._any_node(pod_set, choice)
            if node:
                return [PodAssignment(pod_set.members[0], node, choice, True)], ()
        else:
            indexes = [
                self._index(pod_set, self._eligible(pod_set, choice))
                for pod_set, choice in assignment
            ]
            domains = [
                d
                for d in self._domains(assignment, indexes)
                if (flavors, d) not in self._options.avoid
            ]
            for domain in domains:
                # Once mixed shapes have used up the search, only the roomiest domain is tried.
                if placer.is_spent and domain is not domains[-1]:
                    continue
                for most in self._shortlists(indexes, domain):
                    if found := self._assign_nodes(assignment, indexes, domain, placer, most):
                        return found, domain
        self._note_no_room(assignment)
        return None

    def _any_node(self, pod_set: PodSet, choice: Choice) -> NodeInfo | None:
        """Returns a node that proves that a lone pod fits. kube-scheduler picks the real one."""
        offered, only = self._offered(pod_set.members[0]), self._options.only
        nodes: Iterable[NodeInfo] = self._index(pod_set, self._eligible(pod_set, choice)).nodes.get(
            (), ()
        )
        if closed := self.view.closed.nodes:
            nodes = itertools.filterfalse(closed.__contains__, nodes)
        test = self._tests.get(pod_set.shape)
        for node in filter(test, nodes) if test else nodes:
            is_allowed = (offered is None or node.name in offered) and (
                only is None or node in only
            )
            if is_allowed and self.view.free_on(node).capacity(pod_set.shape):
                return node
        return None

    def _domains(self, assignment: FlavorAssignment, indexes: list[CapacityIndex]) -> list[Domain]:
        """Returns the domains to try, the tightest first, to leave whole racks to large gangs."""
        inside = [(p, index) for (p, _), index in zip(assignment, indexes, strict=True) if p.inside]
        if not inside:
            return [()]
        lead, index = max(
            inside, key=lambda pair: pair[0].shape.accelerators * len(pair[0].members)
        )
        totals, size = index.totals, len(lead.members)
        if self._domain is not None:
            return [self._domain] if totals.get(self._domain, 0) >= size else []
        return [domain for _, domain in sorted((n, d) for d, n in totals.items() if n >= size)]

    def _shortlists(self, indexes: list[CapacityIndex], domain: Domain) -> list[int | None]:
        """Returns how many of each shape's roomiest nodes to try, where None is all of them.

        Many shapes on thousands of nodes take long, and a node for each pod is mostly enough.
        """
        pairs = sum(len(index.nodes.get(domain, ())) for index in indexes)
        is_plain = len(self._layout.preferences(GANG)) == 1 and not (
            self._layout.is_strict or self._peers
        )
        return [len(self.entry.members), None] if pairs > _MANY_PAIRS and is_plain else [None]

    def _assign_nodes(
        self,
        assignment: FlavorAssignment,
        indexes: list[CapacityIndex],
        domain: Domain,
        placer: Placer,
        most: int | None,
    ) -> list[PodAssignment] | None:
        if len(assignment) > 1 and most is None:
            pairs = list(zip((pod_set for pod_set, _ in assignment), indexes, strict=True))
            usable = (index.nodes.get(domain if p.inside else (), ()) for p, index in pairs)
            if not placer.has_enough(((p.shape, len(p.members)) for p, _ in pairs), usable):
                return None
        lots: list[tuple[PodBatch, list[PodInfo], Choice]] = []
        for (pod_set, choice), index in zip(assignment, indexes, strict=True):
            counts = index.nodes.get(domain if pod_set.inside else (), {})
            if closed := self.view.closed.nodes:
                counts = {node: count for node, count in counts.items() if node not in closed}
                if sum(counts.values()) < len(pod_set.members):
                    return None
            roomiest = (
                sorted(counts, key=counts.__getitem__, reverse=True)[:most] if most else counts
            )
            nodes = sorted(roomiest, key=attrgetter("name"))
            if (only := self._options.only) is not None:
                nodes = [node for node in nodes if node in only]
            if test := self._tests.get(pod_set.shape):
                nodes = list(filter(test, nodes))
            # Members of different groups, or with different offers, are not interchangeable.
            alike: dict[tuple[str, frozenset[str] | None], list[PodInfo]] = {}
            for member in pod_set.members:
                group = member.group if pod_set.inside else ""
                alike.setdefault((group, self._offered(member)), []).append(member)
            for (group, offered), members in alike.items():
                own = nodes if offered is None else [n for n in nodes if n.name in offered]
                batch = PodBatch(pod_set.shape, len(members), own, pod_set.inside, group)
                lots.append((batch, members, choice))
        if (placement := placer.place([batch for batch, _, _ in lots])) is None:
            return None
        assignments = []
        for (batch, members, choice), nodes in zip(lots, placement, strict=True):
            of_group = nodes[0].domain(self._layout.group_keys) if batch.group else None
            home = tuple(dict((*domain, *(of_group or ()))).items()) if batch.inside else ()
            assignments += [
                PodAssignment(m, n, choice, batch.inside, home)
                for m, n in zip(members, nodes, strict=True)
            ]
        return assignments

    def _scale(
        self, assignment: FlavorAssignment, placer: Placer
    ) -> tuple[list[PodAssignment], Domain] | None:
        """Counts on new nodes, if the pods that cannot have any have room already."""
        fixed = [pair for pair in assignment if not self._can_scale(*pair)]
        if len(fixed) == len(assignment) or (fixed and not self._place(fixed, frozenset(), placer)):
            return None
        return _unplaced(assignment), ()

    def _can_scale(self, pod_set: PodSet, choice: Choice) -> bool:
        growing = [
            f for f in flavors_of(choice) if f.autoscaling and f.name in self._options.scales
        ]
        if not growing:
            return False
        labels = {each.key: each.values[0] for each in pod_set.shape.needs.selector}
        for key, value in (pair for f in flavors_of(choice) for pair in f.scale_selector.items()):
            if labels.setdefault(key, value) != value:
                return False
        known = node_keys.derived_from(labels)
        if self.view.closed.takes_new_nodes(flavors_of(choice), known):
            return False
        needs = (each for flavor in flavors_of(choice) for each in flavor.on_nodes)
        return all(each.holds(known) for each in needs if each.key in known)

    def _offered(self, member: PodInfo) -> frozenset[str] | None:
        if member.pin:
            return frozenset([member.pin])
        return member.offers.latest if self._options.by_offers and member.offers else None

    def _eligible(self, pod_set: PodSet, choice: Choice) -> EligibleNodes:
        return self._nodes.eligible(pod_set.shape.needs, flavors_of(choice))

    def _index(self, pod_set: PodSet, eligible: EligibleNodes) -> CapacityIndex:
        return self.view.capacity_index(
            eligible, pod_set.shape, self._topology.domain_keys * pod_set.inside
        )

    def _total(self, pod_set: PodSet, eligible: EligibleNodes) -> int:
        return sum(self._index(pod_set, eligible).totals.values())

    def _note_no_room(self, assignment: FlavorAssignment) -> None:
        wanted = [
            failures.Wanted(p.shape, len(p.members), p.inside, choice, self._eligible(p, choice))
            for p, choice in assignment
        ]
        self.failures.append(failures.NoRoom(wanted, self._gang, self._domain))


def _unplaced(assignment: FlavorAssignment) -> list[PodAssignment]:
    return [
        PodAssignment(m, None, choice, pod_set.inside)
        for pod_set, choice in assignment
        for m in pod_set.members
    ]


def bookings_in_the_way(state: ClusterState, entry: QueueEntry, now: float) -> list[Booking]:
    """Returns the advance reservations but for which the entry would fit, the soonest first."""
    closed = closed_to(state, entry, now)
    plan = Assigner(entry, ClusterView(state)).run() if closed.nodes else None
    if plan is None or Assigner(entry, ClusterView(state, closed=closed)).run():
        return []
    nodes = plan.shapes_by_node()
    found = (booking for booking in closed.bookings if not booking.nodes.isdisjoint(nodes))
    return sorted(found, key=lambda booking: booking.spec.start)


def reservations_in_the_way(state: ClusterState, entry: QueueEntry) -> set[Reservation]:
    """Returns the reservations but for which the entry would fit."""
    plan = Assigner(entry, ClusterView(state)).run() if state.reservations.all else None
    found = state.reservations.overlapping(plan, state.tree) if plan else ()
    heights = (0, state.tree.node(entry.queue).root.height or 1) if found else ()
    tests = [respected_by(entry, state, height=each) for each in heights]
    return {reservation for reservation in found if any(test(reservation) for test in tests)}
