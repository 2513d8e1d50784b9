"""Puts a gang's members on the nodes of one domain.

For members of one shape, a placement is found whenever one exists. Mixed shapes are bin packing:
they are placed greedily, and then by a search with a limit on its steps.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from extender.planner.cache.gang_topology import GANG, GangLayout
from extender.planner.cache.nodes import FreeResources, NodeInfo
from extender.planner.fit import packing
from extender.planner.fit.greedy import Draft, PodBatch, bulk, packed_labels, widest_first
from extender.planner.model.objects import Shape
from extender.planner.model.records import Domain
from profiles import keys
from profiles.topology import Strategy

_SEARCH_STEPS = 20_000
"""Steps for one workload, over all domains and flavors: some tens of milliseconds."""
_GREEDY_TRIES = 4000
"""Pairs of a shape and a node, over all domains, that mixed shapes may be tried on in vain."""
_SEARCH_MEMBERS = 200
"""The search recurses once for each member."""

Placement: TypeAlias = list[list[NodeInfo]]
"""For each batch, a node for each pod."""
_Split: TypeAlias = dict[int, dict[Domain, list[NodeInfo]]]
"""By the identity of a list of nodes, since the batches of one shape share theirs."""


class Placer:
    """The placement of one gang's pods, by greedy choice and then by a bounded search."""

    def __init__(self, layout: GangLayout, free_on: Callable[[NodeInfo], FreeResources]) -> None:
        """`layout` has the members that already have nodes."""
        self._layout, self._free_on = layout, free_on
        self._steps, self._tries = _SEARCH_STEPS, _GREEDY_TRIES

    @property
    def is_spent(self) -> bool:
        return self._tries < 0

    def has_enough(
        self, wanted: Iterable[tuple[Shape, int]], nodes: Iterable[Iterable[NodeInfo]]
    ) -> bool:
        """Returns whether the nodes have, in all, as much of each resource as the pods need."""
        short: Counter[str] = Counter()
        for shape, count in wanted:
            for name, amount in shape.requests:
                short[name] += amount * count
        frees = [self._free_on(node).amounts for node in set[NodeInfo]().union(*nodes)]
        return all(
            _reaches((max(free.get(name, 0), 0) for free in frees), n) for name, n in short.items()
        )

    def place(self, batches: Sequence[PodBatch]) -> Placement | None:
        for within_one in self._preferred_domains(batches):
            if self.is_spent:
                break
            if placement := self._place(within_one):
                return placement
        return self._place(batches)

    def _preferred_domains(self, batches: Sequence[PodBatch]) -> Iterator[list[PodBatch]]:
        """Yields the batches within each domain of a PACK label, narrow and tight ones first."""
        lead = min(batches, key=bulk)
        if not (lead.inside and (labels := packed_labels(self._layout))):
            return
        labels = widest_first(lead.nodes, labels)
        # Batches that ask for the same, of the same nodes, compete for what the lead counts.
        alike = (
            b
            for b in batches
            if b.shape == lead.shape
            or (b.inside and (b.shape.requests, b.nodes) == (lead.shape.requests, lead.nodes))
        )
        need = sum(batch.size for batch in alike)
        capacities, layout = self._draft().capacities(lead._replace(inside=False)), self._layout
        for depth in range(len(labels), 0, -1):
            split = _split(batches, tuple(labels[:depth]))
            totals = {
                domain: sum(capacities.get(node, 0) for node in nodes)
                for domain, nodes in split[id(lead.nodes)].items()
                if not layout.size() or all(layout.members(*pair) for pair in domain)
            }
            for domain in sorted(totals, key=totals.__getitem__):
                if totals[domain] >= need:
                    yield [_within(batch, split, domain) for batch in batches]

    def _place(self, batches: Sequence[PodBatch]) -> Placement | None:
        has_groups = any(batch.group for batch in batches)
        if len(batches) == 1 and not has_groups:
            nodes = self._draft().choose(batches[0])
            if nodes or len(set(self._layout.apart(GANG)) - {keys.NODE_ID}) < 3:
                return [nodes] if nodes else None
        elif not self._could_fit(batches):
            return None
        elif not has_groups:
            self._tries -= sum(len(batch.nodes) for batch in batches)
        by_size = sorted(range(len(batches)), key=lambda index: bulk(batches[index]))
        # Failing the largest first, those with the fewest nodes.
        by_choice = sorted(by_size, key=lambda index: len(batches[index].nodes))
        if has_groups:
            attempts = (self._by_groups(batches, by_size, roomiest) for roomiest in (False, True))
        else:
            orders = (by_size, by_choice) if by_choice != by_size else (by_size,)
            attempts = (self._on_one_node(batches) or self._greedy(batches, o) for o in orders)
        if placement := next(filter(None, attempts), None):
            return placement
        if sum(batch.size for batch in batches) > _SEARCH_MEMBERS:
            return None
        placement = [[] for _ in batches]
        by_choice.sort(key=lambda index: batches[index].group)
        return placement if self._search(self._draft(), batches, by_choice, placement, 0) else None

    def _could_fit(self, batches: Sequence[PodBatch]) -> bool:
        """Returns whether each shape would fit, with no other in the way."""
        distinct = {id(batch.nodes): batch.nodes for batch in batches}.values()
        if not self.has_enough(((batch.shape, batch.size) for batch in batches), distinct):
            return False
        needs: Counter[tuple[object, int]] = Counter()
        for batch in batches:
            needs[batch.shape, id(batch.nodes)] += batch.size
        return all(
            _reaches(
                (self._free_on(node).capacity(batch.shape) for node in batch.nodes), needs[key]
            )
            for key, batch in {(b.shape, id(b.nodes)): b for b in batches}.items()
        )

    def _on_one_node(self, batches: Sequence[PodBatch]) -> Placement | None:
        if any(level.strategy.spreads for level in self._layout.preferences(GANG)) or (
            self._layout.is_strict
        ):
            return None
        draft, members = self._draft(), self._layout.members
        shared = set(batches[0].nodes).intersection(*(batch.nodes for batch in batches[1:]))
        fits = draft.capacities(min(batches, key=bulk))
        for node in sorted(fits, key=lambda r: (not members(keys.NODE_ID, r.name), fits[r])):
            if node in shared and all(_add_all(draft, node, batch) for batch in batches):
                return [[node] * batch.size for batch in batches]
        return None

    def _greedy(self, batches: Sequence[PodBatch], order: list[int]) -> Placement | None:
        draft = self._draft()
        placement: Placement = [[] for _ in batches]
        if not self._match(draft, batches, order, placement):
            return None
        rest = [index for index in order if not placement[index]]
        return placement if _fill(draft, batches, rest, placement, roomiest=False) else None

    def _match(
        self, draft: Draft, batches: Sequence[PodBatch], order: list[int], placement: Placement
    ) -> bool:
        """Places pods that may not share a domain by bipartite matching, which is exact."""
        inside = [index for index in order if batches[index].inside]
        apart = self._layout.apart(GANG)
        labels = [key for key in apart if key != keys.NODE_ID]
        if not apart or len(labels) > 1:
            return True
        key = (*labels, keys.NODE_ID)[0]
        options: dict[int, dict[str, NodeInfo]] = {}
        for index in inside:
            fits = draft.capacities(batches[index]._replace(inside=False))
            allowed = (node for node in fits if draft.layout.limit(node, GANG))
            options[index] = {}
            for node in sorted(allowed, key=fits.__getitem__):
                options[index].setdefault(node.value(key), node)
        sizes = {index: batches[index].size for index in inside}
        matched = packing.match(sizes, {i: list(nodes) for i, nodes in options.items()})
        for value, index in matched.items():
            placement[index].append(options[index][value])
            draft.add(batches[index], placement[index][-1:])
        return len(matched) == sum(sizes.values())

    def _by_groups(
        self, batches: Sequence[PodBatch], order: list[int], roomiest: bool
    ) -> Placement | None:
        draft, layout = self._draft(), self._layout
        placement: Placement = [[] for _ in batches]
        groups: dict[str, list[int]] = {}
        for index in order:
            groups.setdefault(batches[index].group, []).append(index)
        loose = groups.pop(GANG, [])
        # Spread over a label, a group stays whole in one of its domains if it can.
        soft = tuple(k for k, given in layout.topology.over_labels if given is Strategy.SPREAD)
        narrow_first = dict.fromkeys((layout.group_keys + soft, layout.group_keys))
        homes = [_Homes(draft, batches, domain_keys) for domain_keys in narrow_first]
        for group in sorted(groups, key=lambda g: (not layout.size(g), -len(groups[g]))):
            if not any(each.settle(groups[group], placement, roomiest) for each in homes):
                return None
        return placement if _fill(draft, batches, loose, placement, roomiest) else None

    def _search(
        self,
        draft: Draft,
        batches: Sequence[PodBatch],
        order: list[int],
        placement: Placement,
        first: int,
    ) -> bool:
        """Backtracks. A batch's pods take nodes in rising order, so nothing is tried twice."""
        index = next((i for i in order if len(placement[i]) < batches[i].size), None)
        if index is None:
            return True
        batch, chosen = batches[index], placement[index]
        for position in range(first if chosen else 0, len(batch.nodes)):
            self._steps -= 1
            if self._steps < 0:
                return False
            node = batch.nodes[position]
            if not draft.capacity(node, batch):
                continue
            draft.add(batch, [node])
            chosen.append(node)
            if self._search(draft, batches, order, placement, position):
                return True
            draft.remove(batch, [chosen.pop()])
        return False

    def _draft(self) -> Draft:
        return Draft(self._layout, self._free_on)


class _Homes:
    """The domains in which a group may lie whole."""

    def __init__(
        self, draft: Draft, batches: Sequence[PodBatch], domain_keys: tuple[str, ...]
    ) -> None:
        self._draft, self._batches = draft, batches
        self._split = _split(batches, domain_keys)
        self._totals: dict[tuple[object, int], dict[Domain, int]] = {}
        """By shape and list of nodes. Never too low, as the draft only fills up."""

    def settle(self, group: list[int], placement: Placement, roomiest: bool) -> bool:
        draft, lead = self._draft, self._batches[group[0]]
        domains, key = self._split[id(lead.nodes)], (lead.shape, id(lead.nodes))
        if key not in self._totals:
            self._totals[key] = {d: self._total(lead, nodes) for d, nodes in domains.items()}
        totals = self._totals[key]
        labels = [(k, s) for k, s in draft.layout.topology.over_labels if not s.is_strict]

        def merit(domain: Domain) -> tuple[int, ...]:
            example = domains[domain][0]
            counts = ((s, draft.layout.members(k, example.value(k))) for k, s in labels)
            return *(n if s.spreads else not n for s, n in counts), totals[domain]

        for domain in sorted((d for d in totals if totals[d] >= lead.size), key=merit):
            narrowed = {
                index: _within(self._batches[index], self._split, domain) for index in group
            }
            is_settled = _fill(draft, narrowed, group, placement, roomiest)
            totals[domain] = self._total(lead, domains[domain])
            if is_settled:
                return True
        return False

    def _total(self, batch: PodBatch, nodes: list[NodeInfo]) -> int:
        plain = batch._replace(nodes=nodes, inside=False)
        return sum(self._draft.capacities(plain).values())


def _reaches(amounts: Iterable[int], total: int) -> bool:
    return any(so_far >= total for so_far in itertools.accumulate(amounts))


def _add_all(draft: Draft, node: NodeInfo, batch: PodBatch) -> bool:
    if fits := draft.capacity(node, batch) >= batch.size:
        draft.add(batch, [node] * batch.size)
    return fits


def _fill(
    draft: Draft,
    batches: Sequence[PodBatch] | dict[int, PodBatch],
    order: list[int],
    placement: Placement,
    roomiest: bool,
) -> bool:
    """Places all of these batches, or none."""
    for done, index in enumerate(order):
        if (nodes := draft.choose(batches[index], roomiest=roomiest)) is None:
            for earlier in order[:done]:
                draft.remove(batches[earlier], placement[earlier])
                placement[earlier] = []
            return False
        placement[index] = nodes
        draft.add(batches[index], nodes)
    return True


def _split(batches: Sequence[PodBatch], domain_keys: tuple[str, ...]) -> _Split:
    split: _Split = {}
    for batch in batches:
        if id(batch.nodes) not in split:
            domains = split[id(batch.nodes)] = {}
            for node in batch.nodes:
                if (domain := node.domain(domain_keys)) is not None:
                    domains.setdefault(domain, []).append(node)
    return split


def _within(batch: PodBatch, split: _Split, domain: Domain) -> PodBatch:
    return batch._replace(nodes=split[id(batch.nodes)].get(domain, ())) if batch.inside else batch
