"""The cluster as one request sees it: with the holds that it must heed, and without some pods.

Whatever is admitted must fit now, and again at each time that a hold comes due. By then the pods
which that hold awaits have left, and its own have taken their place.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from extender.planner.cache import quota
from extender.planner.cache.nodes import CapacityIndex, EligibleNodes, FreeResources, NodeInfo
from extender.planner.cache.quota import Usage
from extender.planner.cache.reservations import shapes_by_node
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo
from extender.planner.model.assignment import Plan, Reservation, flavors_of
from extender.planner.model.objects import Shape
from profiles.policy import QuotaKey

_CHARGES = attrgetter("charges")


class _Stage(NamedTuple):
    reservations: set[Reservation]
    """Those that come due in it."""
    more: Counter[QuotaKey]
    """What all that are due by then add to the use of an account's sharers."""


class ClusterView:
    def __init__(
        self,
        state: ClusterState,
        respects: Callable[[Reservation], bool] | None = None,
        *,
        idle: bool = False,
    ) -> None:
        """With `idle`, nothing runs anywhere."""
        self.state, self._idle = state, idle
        self._respects = respects or (lambda _: False)
        self._removed: dict[PodInfo, tuple[NodeInfo, Shape, Usage]] = {}
        self._free: dict[NodeInfo, FreeResources] = {}
        self._usage: defaultdict[QuotaKey, int] = defaultdict(int)
        """Over the ledger's."""
        self._changed: list[NodeInfo] = []
        self._indexes: dict[object, CapacityIndex] = {}
        self._stages: dict[QuotaKey, list[_Stage]] = {}
        self._reserved_free: dict[NodeInfo, FreeResources] = {}
        self._cached_at = 0, 0
        """The state of the books that the two above were worked out for."""
        self._ignored: set[Reservation] = set()

    @property
    def is_idle(self) -> bool:
        return self._idle

    def reset(self) -> None:
        """Puts back everything at once."""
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
        """As if it had left."""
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
        """Not to be changed."""
        if self._idle:
            return self._unreserved_free(node)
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
        then, gone = free.copy(), set[PodInfo]()
        for stage in self._in_stages(reservations):
            for reservation in stage:
                for uid, shape in node.pods.items():
                    member = self.state.pods[uid]
                    if (
                        member in reservation.awaits
                        and member not in gone
                        and member not in self._removed
                    ):
                        gone.add(member)
                        then.give_back(shape)
                for shape in reservation.shapes[node]:
                    then.take(shape)
            free = free.least(then)
        return free

    def capacity_index(
        self, eligible: EligibleNodes, shape: Shape, domain_keys: tuple[str, ...]
    ) -> CapacityIndex:
        """It knows nothing of holds, so it may count too many."""
        key = eligible, shape, domain_keys
        if (index := self._indexes.get(key)) is None:
            index = self.state.nodes.capacity_index(eligible, shape, domain_keys, idle=self._idle)
            if not self._changed:
                return index
            index = self._indexes[key] = index.copy()
        index.count(dict.fromkeys(self._changed[index.seen :]), self._unreserved_free)
        index.seen = len(self._changed)
        return index

    def used(self, key: QuotaKey) -> int:
        """With what firm holds will bring."""
        if not self.state.reservations.on_key:
            return self._bare_use(key)
        return self._bare_use(key) + max(self._stages_of(key)[1].more[key], 0)

    def available(self, key: QuotaKey) -> float:
        if not self.state.reservations.on_key:
            return quota.available(self.state.policy, key, self._bare_use)
        return min(self._available(key, more) for _, more in self._stages_of(key))

    def borrows(self, charges: Iterable[tuple[QuotaKey, int]]) -> bool:
        policy = self.state.policy
        return any(quota.borrowed(policy, a, self.used(a) + need) for a, need in charges)

    def has_quota(self, plan: Plan, *, may_borrow: bool = True) -> bool:
        for key, need in plan.charges:
            if self.available(key) < need:
                return False
        return may_borrow or not self.borrows(plan.charges)

    def has_room(
        self, assignments: Mapping[NodeInfo, list[Shape]], nodes: Iterable[NodeInfo]
    ) -> bool:
        """Whether the seats on these rooms fit."""
        for node in nodes:
            if node in assignments:
                free = self.free_on(node).copy()
                for shape in assignments[node]:
                    if not free.capacity(shape):
                        return False
                    free.take(shape)
        return True

    def fits(self, plan: Plan) -> bool:
        assignments, eligible = shapes_by_node(plan), self.state.nodes.eligible
        return (
            all(
                assigned.node
                and assigned.node
                in eligible(assigned.member.pod.shape.needs, flavors_of(assigned.choice)).node_set
                and assigned.node.domain(tuple(dict(assigned.domain))) == assigned.domain
                for assigned in plan.assignments
            )
            and self.has_quota(plan)
            and self.has_room(assignments, assignments)
        )

    def _available(self, key: QuotaKey, more: Counter[QuotaKey]) -> float:
        return quota.available(self.state.policy, key, lambda a: self._bare_use(a) + more[a])

    def _unreserved_free(self, node: NodeInfo) -> FreeResources:
        return self._free.get(node) or (node.idle if self._idle else node.free)

    def _own_free(self, node: NodeInfo) -> FreeResources:
        self._changed.append(node)
        if self._reserved_free:
            self._reserved_free.pop(node, None)
        if (free := self._free.get(node)) is None:
            free = self._free[node] = self._unreserved_free(node).copy()
        return free

    def _bare_use(self, key: QuotaKey) -> int:
        return self._usage[key] + (0 if self._idle else self.state.ledger.usage.get(key, 0))

    def _catch_up(self) -> None:
        if self._cached_at != (
            state := (self.state.nodes.changes, self.state.reservations.changes)
        ):
            self._cached_at = state
            self._forget_reservations()

    def _forget_reservations(self) -> None:
        self._stages.clear()
        self._reserved_free.clear()

    def _restage(self, member: PodInfo, charges: Usage, sign: int) -> None:
        """The stages that await a member give back its charges, unless it is lifted already."""
        if awaiting := self.state.reservations.awaiting.get(member):
            for stages in self._stages.values():
                is_gone = False
                for due, more in stages:
                    is_gone = is_gone or not due.isdisjoint(awaiting)
                    for key, amount in charges if is_gone else ():
                        more[key] += sign * amount

    def _stages_of(self, key: QuotaKey) -> list[_Stage]:
        """Now, once the firm holds are due, and then after each of the others."""
        self._catch_up()
        if (stages := self._stages.get(key)) is None:
            sharers, on_key = self.state.policy.sharers(key), self.state.reservations.on_key
            reservations = {
                reservation: None for sharer in sharers for reservation in on_key.get(sharer, ())
            }
            stages, gone = [_Stage(set(), Counter())], set[PodInfo]()
            for due in self._in_stages(() if self._idle else reservations):
                more = stages[-1].more.copy()
                for reservation in due:
                    more.update(dict(reservation.plan.charges))
                    going = reservation.awaits.difference(gone, self._removed)
                    for charges, count in Counter(map(_CHARGES, going)).items():
                        more.subtract({each: amount * count for each, amount in charges})
                    gone |= reservation.awaits
                stages.append(_Stage(set(due), more))
            self._stages[key] = stages
        return stages

    def _in_stages(self, reservations: Iterable[Reservation]) -> Iterator[list[Reservation]]:
        respected = [
            reservation
            for reservation in reservations
            if reservation not in self._ignored and self._respects(reservation)
        ]
        yield [reservation for reservation in respected if reservation.is_exclusive]
        later = (reservation for reservation in respected if not reservation.is_exclusive)
        yield from (
            [reservation] for reservation in sorted(later, key=lambda reservation: reservation.at)
        )
