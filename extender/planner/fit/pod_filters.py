"""kube-scheduler's InterPodAffinity and PodTopologySpread filters, for the search for victims.

They keep Berth from evicting for room that the preemptor could not use. What depends on the order
in which a gang's own pods are placed is left to kube-scheduler, but for their keeping apart.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, QueueEntry
from extender.planner.model.objects import Node, Pod, PodRules, PodTerm, Shape, Spread
from extender.planner.slicing import Effort, Sliced

_ByValue: TypeAlias = dict[str, list[PodInfo]]
"""Pods by the value that their node has for one label."""


@dataclass(slots=True)
class _Neighbours:
    """The placed pods that bear on where one pod may go."""

    attracts_itself: bool
    """It may go anywhere if nothing else attracts it, as the first of its kind."""
    attracting: dict[str, _ByValue] = field(default_factory=dict)
    repelling: dict[str, _ByValue] = field(default_factory=dict)
    spread: list[tuple[Spread, int, _ByValue]] = field(default_factory=list)
    """Each constraint, with how many of the entry's pods it counts, and every eligible domain."""

    def test(self, gone: Container[PodInfo]) -> Callable[[NodeInfo], bool]:
        def counts(by_value: _ByValue) -> dict[str, int]:
            return {value: sum(m not in gone for m in pods) for value, pods in by_value.items()}

        near = {key: counts(each) for key, each in self.attracting.items()}
        away = {key: counts(each) for key, each in self.repelling.items()}
        is_first = self.attracts_itself and not any(any(each.values()) for each in near.values())
        skews = []
        for constraint, own, by_value in self.spread:
            each = counts(by_value)
            least = min(each.values(), default=0) if len(each) >= constraint.min_domains else 0
            most = least + constraint.max_skew - own if own <= 1 else max(each.values(), default=0)
            skews.append((constraint.term.key, each, most))

        def passes(node: NodeInfo) -> bool:
            labels = node.spec.labels if node.spec else {}
            return (
                all(key in labels and (is_first or n.get(labels[key])) for key, n in near.items())
                and not any(key in labels and n.get(labels[key]) for key, n in away.items())
                and all(key in labels and n.get(labels[key], 0) <= most for key, n, most in skews)
            )

        return passes


@dataclass(slots=True)
class PodFilters:
    """The filters for one queue entry. One pod of each shape stands for the rest."""

    by_shape: dict[Shape, _Neighbours]
    apart: tuple[str, ...]
    """The node labels on which the entry's pods repel each other."""

    def tests(self, gone: Container[PodInfo]) -> dict[Shape, Callable[[NodeInfo], bool]]:
        """Returns, for each shape, a test of a node once these pods have gone."""
        return {shape: each.test(gone) for shape, each in self.by_shape.items()}


def gather(state: ClusterState, entry: QueueEntry, effort: Effort) -> Sliced[PodFilters | None]:
    """Finds the pods that bear on the entry. Returns None if there are no rules to heed."""
    pods = [member.pod for member in entry.members]
    found = {}
    for shape, pod in (
        {pod.shape: pod for pod in pods}.items()
        if state.repelling or any(p.rules for p in pods)
        else ()
    ):
        each = yield from _neighbours(state, pod, pods, effort)
        if each.attracting or each.repelling or each.spread:
            found[shape] = each
    if not found:
        return None
    shared = set.intersection(*(set(pod.rules.anti_affinity if pod.rules else ()) for pod in pods))
    apart = sorted({term.key for term in shared if all(map(term.selects, pods))})
    return PodFilters(found, tuple(apart))


def _neighbours(
    state: ClusterState, pod: Pod, peers: list[Pod], effort: Effort
) -> Sliced[_Neighbours]:
    affinity, anti_affinity, spread = pod.rules or PodRules()
    found = _Neighbours(_all_select(affinity, pod))
    # Otherwise a pod of the same entry may be the one that it follows.
    if found.attracts_itself or not any(_all_select(affinity, peer) for peer in peers):
        found.attracting = {term.key: {} for term in affinity}
    found.repelling = {term.key: {} for term in anti_affinity}
    found.spread = [(each, sum(map(each.term.selects, peers)), {}) for each in spread]
    for node in list(state.nodes.by_name.values()) if pod.rules else ():
        if (spec := node.spec) is None:
            continue
        there = [state.pods[uid] for uid in node.pods]
        for key, by_value in found.attracting.items():
            _note(by_value, spec, key, [m for m in there if _all_select(affinity, m.pod)])
        for term in anti_affinity:
            _note(found.repelling[term.key], spec, term.key, _selected(term, there))
        for constraint, _, by_value in (
            found.spread if all(c.term.key in spec.labels for c in spread) else ()
        ):
            if _is_counted(constraint, pod, spec):
                staying = [m for m in _selected(constraint.term, there) if not m.pod.ending]
                by_value.setdefault(spec.labels[constraint.term.key], []).extend(staying)
        yield from effort.spend(
            1 + len(there) * (len(affinity) + len(anti_affinity) + len(spread)) // 8
        )
    for member in list(state.repelling):
        terms = member.pod.rules.anti_affinity if member.pod.rules else ()
        for term in (term for term in terms if term.selects(pod)):
            if member.node and member.node.spec:
                _note(
                    found.repelling.setdefault(term.key, {}), member.node.spec, term.key, [member]
                )
        yield from effort.spend(1 + len(terms) // 8)
    return found


def _is_counted(constraint: Spread, pod: Pod, node: Node) -> bool:
    needs = pod.shape.needs
    return (not constraint.honors_affinity or needs.selects(node)) and not (
        constraint.honors_taints and needs.barred_by(node)
    )


def _all_select(terms: Iterable[PodTerm], pod: Pod) -> bool:
    return all(term.selects(pod) for term in terms)


def _selected(term: PodTerm, members: list[PodInfo]) -> list[PodInfo]:
    return [member for member in members if term.selects(member.pod)]


def _note(by_value: _ByValue, node: Node, key: str, members: list[PodInfo]) -> None:
    if members and key in node.labels:
        by_value.setdefault(node.labels[key], []).extend(members)
