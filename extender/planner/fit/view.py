"""A what-if overlay on the live state, in place of a snapshot that would be too slow to copy.

Whatever is admitted must fit now, and again at each time that a reservation comes due. By then the
pods which that reservation awaits have left, and its own have taken their place.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from extender.planner.cache import quota
from extender.planner.cache.calendar import NONE_CLOSED, Closed
from extender.planner.cache.charges import Usage
from extender.planner.cache.cohort_tree import Account
from extender.planner.cache.nodes import CapacityIndex, EligibleNodes, FreeResources, NodeInfo
from extender.planner.cache.quota import ANY_HEIGHT, Overlay, Used
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import Plan, PodInfo, Reservation
from extender.planner.model.assignment import flavors_of
from extender.planner.model.objects import Shape
from profiles.policy import QuotaKey

_CHARGES = attrgetter("charges")
_NO_ROOM = FreeResources()


class _Stages(NamedTuple):
    """The future moments at which the reservations of one pool come due, in order."""

    changes: list[dict[QuotaKey, int]]
    """What each adds to the usage of the one before."""
    leaves_at: dict[PodInfo, dict[QuotaKey, int]]
    """For each awaited pod, the changes of the first stage by which it has left."""


class ClusterView:
    """The cluster as one entry sees it: with the reservations it respects, less some pods."""

    def __init__(
        self,
        state: ClusterState,
        respects: Callable[[Reservation], bool] | None = None,
        *,
        idle: bool = False,
        closed: Closed = NONE_CLOSED,
    ) -> None:
        """With `idle`, nothing runs anywhere. It has no room on the nodes that are `closed`."""
        self.state, self._idle, self.closed = state, idle, closed
        self._respects = respects or (lambda _: False)
        self._removed: dict[PodInfo, tuple[NodeInfo, Shape, Usage]] = {}
        self._free: dict[NodeInfo, FreeResources] = {}
        self._usage: defaultdict[QuotaKey, int] = defaultdict(int)
        """What the view adds to the ledger's usage."""
        self._changed: list[NodeInfo] = []
        self._indexes: dict[object, CapacityIndex] = {}
        self._stages: dict[Account, _Stages] = {}
        self._overlays: dict[Account, list[Used]] = {}
        """Both by pool."""
        self._reserved_free: dict[NodeInfo, FreeResources] = {}
        self._cached_at = 0, 0
        """The counts of changes at which the three above were worked out."""
        self._ignored: set[Reservation] = set()

    @property
    def is_idle(self) -> bool:
        return self._idle

    @property
    def removed(self) -> Container[PodInfo]:
        return self._removed

    def reset(self) -> None:
        """Undoes every change to the view."""
        for kept in (self._removed, self._free, self._usage, self._indexes):
            kept.clear()
        self._changed.clear()
        self._ignored.clear()
        self._forget_reservations()

    def ignore(self, reservations: list[Reservation], *, ignores: bool) -> None:
        if reservations:
            (self._ignored.update if ignores else self._ignored.difference_update)(reservations)
            self._forget_reservations()

    def remove_pod(self, member: PodInfo) -> None:
        """Frees a pod's room and quota in the view, as if the pod had left."""
        if (node := member.node) and member not in self._removed:
            shape = node.pods[member.pod.uid]
            self._removed[member] = node, shape, member.charges
            self.give_back(node, shape, member.charges)
            if self._stages:
                self._restage(member, member.charges, 1)

    def restore_pod(self, member: PodInfo) -> None:
        if assigned := self._removed.pop(member, None):
            self.take(*assigned)
            if self._stages:
                self._restage(member, assigned[2], -1)

    def take(self, node: NodeInfo, shape: Shape, charges: Usage = ()) -> None:
        self._own_free(node).take(shape)
        for key, amount in charges:
            self._usage[key] += amount

    def give_back(self, node: NodeInfo, shape: Shape, charges: Usage = ()) -> None:
        self._own_free(node).give_back(shape)
        for key, amount in charges:
            self._usage[key] -= amount

    def free_on(self, node: NodeInfo) -> FreeResources:
        """Returns what the entry may use of a node. The caller must not change it."""
        if self._idle:
            return self._unreserved_free(node)
        if node in self.closed.nodes:
            return _NO_ROOM
        free = self._free.get(node) or node.free
        if not (reservations := self.state.reservations.on_node.get(node)):
            return free
        self._catch_up()
        if node not in self._reserved_free:
            self._reserved_free[node] = self._free_under(reservations, node, free)
        return self._reserved_free[node]

    def _free_under(
        self, reservations: Iterable[Reservation], node: NodeInfo, free: FreeResources
    ) -> FreeResources:
        then = free.copy()
        there = [m for m in map(self.state.pods.__getitem__, node.pods) if m not in self._removed]
        for stage in self._in_stages(reservations):
            for reservation in stage:
                for member in reservation.awaits.intersection(there):
                    there.remove(member)
                    then.give_back(node.pods[member.pod.uid])
                for shape in reservation.shapes[node]:
                    then.take(shape)
            free = free.least(then)
        return free

    def capacity_index(
        self, eligible: EligibleNodes, shape: Shape, domain_keys: tuple[str, ...]
    ) -> CapacityIndex:
        """Returns the counts of pods that fit. They ignore reservations, so may be too high."""
        key = eligible, shape, domain_keys
        if (index := self._indexes.get(key)) is None:
            index = self.state.nodes.capacity_index(eligible, shape, domain_keys, idle=self._idle)
            if not self._changed:
                return index
            index = self._indexes[key] = index.copy()
        index.count(dict.fromkeys(self._changed[index.seen :]), self._unreserved_free)
        index.seen = len(self._changed)
        return index

    def used(self, account: Account) -> int:
        """Returns an account's usage, with what the exclusive reservations will add."""
        stages = self._in_each_stage(account)
        return max(stages[0](account), stages[1](account)) if stages[1:] else stages[0](account)

    def available(self, key: QuotaKey) -> float:
        if (account := self.state.tree.accounts.get(key)) is None:
            return math.inf
        return min([quota.available(account, used) for used in self._in_each_stage(account)])

    def available_now(self, key: QuotaKey) -> float:
        """Returns an upper bound of `available` that is cheap, as it ignores reservations."""
        if (account := self.state.tree.accounts.get(key)) is None:
            return math.inf
        return quota.available(account, self._now())

    def borrows(self, charges: Iterable[tuple[QuotaKey, int]]) -> int:
        """Returns the height of the cohort that these further charges would borrow from, or 0."""
        return quota.height(self.state.tree, charges, self.used)

    def has_quota(self, plan: Plan, *, borrows: int = ANY_HEIGHT) -> bool:
        for key, need in plan.charges:
            if self.available(key) < need:
                return False
        return borrows == ANY_HEIGHT or self.borrows(plan.charges) <= borrows

    def has_room(
        self, assignments: Mapping[NodeInfo, list[Shape]], nodes: Iterable[NodeInfo]
    ) -> bool:
        """Returns whether the shapes that are assigned to these nodes fit there."""
        for node in nodes:
            if node in assignments:
                free = self.free_on(node).copy()
                for shape in assignments[node]:
                    if not free.capacity(shape):
                        return False
                    free.take(shape)
        return True

    def fits(self, plan: Plan) -> bool:
        shapes = plan.shapes_by_node()
        is_placed = not plan.scales and self.is_eligible(plan)
        return is_placed and self.has_quota(plan) and self.has_room(shapes, shapes)

    def is_eligible(self, plan: Plan) -> bool:
        """Returns whether the plan's nodes still suit its pods, whatever room they have."""
        eligible = self.state.nodes.eligible
        return all(
            node in eligible(member.pod.shape.needs, flavors_of(choice)).node_set
            and node.domain(tuple(dict(domain))) == domain
            for member, node, choice, _, domain in plan.assignments
            if node
        )

    def _unreserved_free(self, node: NodeInfo) -> FreeResources:
        return self._free.get(node) or (node.idle if self._idle else node.free)

    def _own_free(self, node: NodeInfo) -> FreeResources:
        self._changed.append(node)
        self._overlays.clear()
        if self._reserved_free:
            self._reserved_free.pop(node, None)
        if (free := self._free.get(node)) is None:
            free = self._free[node] = self._unreserved_free(node).copy()
        return free

    def _catch_up(self) -> None:
        changes = self.state.nodes.changes, self.state.reservations.changes
        if self._cached_at != changes:
            self._cached_at = changes
            self._forget_reservations()

    def _forget_reservations(self) -> None:
        self._stages.clear()
        self._overlays.clear()
        self._reserved_free.clear()

    def _restage(self, member: PodInfo, charges: Usage, sign: int) -> None:
        """Keeps the stages from freeing an awaited pod's charges twice, once it is removed."""
        for stages in self._stages.values():
            if (changes := stages.leaves_at.get(member)) is not None:
                for key, amount in charges:
                    changes[key] += sign * amount

    def _now(self) -> Used:
        base = quota.nothing if self._idle else self.state.ledger.used
        return Overlay(self.state.tree, base, self._usage.items()).used if self._usage else base

    def _in_each_stage(self, account: Account) -> list[Used]:
        """Returns the usage of the account's pool now, and then at each further stage."""
        state = self.state
        if not (self._usage or state.reservations.on_key):
            return [self._now()]
        self._catch_up()
        if (found := self._overlays.get(account.pool)) is None:
            base = quota.nothing if self._idle else state.ledger.used
            then = Overlay(state.tree, base, self._usage.items())
            found = self._overlays[account.pool] = [then.used]
            for changes in self._stages_of(account).changes if state.reservations.on_key else ():
                then = then.plus(changes.items()) if changes else then
                found.append(then.used)
        return found

    def _stages_of(self, account: Account) -> _Stages:
        """Returns the stages: with the exclusive reservations due, and then with each other."""
        if (stages := self._stages.get(account.pool)) is None:
            stages = self._stages[account.pool] = _Stages([], {})
            reservations = self.state.reservations.in_pools({account.pool}, self.state.tree)
            for due in self._in_stages(() if self._idle else reservations):
                changes = defaultdict[QuotaKey, int](int)
                for reservation in due:
                    for key, amount in reservation.plan.charges:
                        changes[key] += amount
                    going = reservation.awaits.difference(stages.leaves_at)
                    stages.leaves_at.update(dict.fromkeys(going, changes))
                    going.difference_update(self._removed)
                    for charges, count in Counter(map(_CHARGES, going)).items():
                        for key, amount in charges:
                            changes[key] -= amount * count
                stages.changes.append(changes)
        return stages

    def _in_stages(self, reservations: Iterable[Reservation]) -> Iterator[list[Reservation]]:
        respected = [r for r in reservations if r not in self._ignored and self._respects(r)]
        yield [r for r in respected if r.is_exclusive]
        later = (r for r in respected if not r.is_exclusive)
        yield from ([r] for r in sorted(later, key=attrgetter("starts_at")))
