"""Preemption candidates: whom the queues' policies and PodDisruptionBudgets allow to be taken."""

import bisect
import heapq
import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter

from extender.planner.cache import quota
from extender.planner.cache.charges import Usage
from extender.planner.cache.cohort_tree import TreeNode
from extender.planner.cache.state import STUCK_MARGIN, ClusterState
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.fit.minimal_set import PASSED_OVER, VictimGroup
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import enqueue
from extender.planner.model.objects import DisruptionBudget, Pod
from extender.planner.model.ordering import VictimOrder
from extender.planner.preemption.borrowers import (
    BORROW,
    FAIR,
    NOT_READY,
    RECLAIM,
    WITHIN,
    Borrowers,
    Ground,
    setting,
)
from profiles import selectors
from profiles.policy import NO_QUEUE, Queue, QuotaKey
from profiles.resources import QuotaResource

_RUNS = attrgetter("runs")
_Running = list[tuple[VictimOrder, Workload]]


class Candidates:
    """The possible victims of one preemptor, at one time."""

    def __init__(
        self,
        state: ClusterState,
        queue: Queue,
        pods: Sequence[Pod],
        now: float,
        *,
        within: float = math.inf,
        overrides_pdbs: bool = False,
    ) -> None:
        """Only pods that would be gone `within` so many seconds count."""
        self._state, self._queue, self._now, self._pods = state, queue, now, pods
        self._priority = max(pod.priority for pod in pods)
        self.max_grace, self.overrides_pdbs = queue.preemption.max_grace_seconds, overrides_pdbs
        self._within = min(within, self.max_grace)
        self.more_at = math.inf
        """When work that was passed over as too young may be taken."""
        self.has_passed_over = False
        self.pdb_met: DisruptionBudget | None = None
        self._borrowers: dict[Ground, list[TreeNode]] = {}

    def on_their_way(self) -> list[PodInfo]:
        """Returns the pods whose room will be free in time with no one evicted."""
        return [
            m for m in self._state.leaving if self._now < m.ends + STUCK_MARGIN and self._is_soon(m)
        ]

    def _is_soon(self, member: PodInfo) -> bool:
        """Returns whether a leaving pod goes in time, if need be by having its grace period cut."""
        # Timestamps are whole seconds, and an eviction takes a moment to land.
        if member.ends <= self._now + self._within + STUCK_MARGIN:
            return True
        if self._within < self.max_grace or not (member.pod.ending and member.admission):
            return False
        priority, state = member.pod.priority, self._state
        if member.queue == self._queue.name:
            return self._queue.preempts_own and priority < self._priority
        tree = Borrowers(ClusterView(state), self._queue, self._pods)
        borrows = any(tree.borrows(key, state.ledger.used) for key, _ in member.charges)
        return borrows and self._queue.reclaims and priority < self._bound(RECLAIM)

    @cached_property
    def leaving(self) -> list[VictimGroup]:
        return [VictimGroup((member,)) for member in self.on_their_way()]

    @cached_property
    def _after(self) -> ClusterView:
        """A view of the usage once all the pods that are leaving have left."""
        after = ClusterView(self._state, lambda reservation: reservation.is_exclusive)
        for member in filter(self._is_soon, self._state.leaving):
            after.remove_pod(member)
        return after

    @cached_property
    def _spent(self) -> Counter[DisruptionBudget]:
        going = self._state.leaving if self._state.pdbs else ()
        return Counter(pdb for m in going if not m.pod.ending for pdb in self._pdbs_of(m))

    @cached_property
    def tree(self) -> Borrowers:
        return Borrowers(self._after, self._queue, self._pods)

    @cached_property
    def grounds(self) -> list[Ground]:
        return self.tree.grounds()

    def borrowers(self, ground: Ground) -> list[TreeNode]:
        """Returns the other queues that it may take from on this ground."""
        if ground not in self._borrowers:
            self._borrowers[ground] = self.tree.queues(ground)
        return self._borrowers[ground]

    def is_futile(self, ground: Ground) -> bool:
        """Returns whether the preemptor would be over the quota that it reclaims, whoever went."""
        is_reclaim = ground.policy == RECLAIM and not self._state.unready
        return is_reclaim and not self.tree.could_own_at(ground.height)

    def in_order(
        self, ground: Ground, own: Workload | None, drained: Container[TreeNode] = ()
    ) -> Iterator[VictimGroup]:
        """Yields the candidates of other queues and then its own, each in victim order.

        It yields no more of a side once that is in `drained`, which `within_bounds` fills.
        """
        below = self._bound(ground.policy)
        peers = {peer: self._running(peer.name, below) for peer in self.borrowers(ground)}
        seen: set[str] = set()
        for workload in [each for each in self._state.unready if each is not own]:
            yield VictimGroup(tuple(filter(_RUNS, workload.members.values())), NOT_READY, True)
        is_fair = ground.policy == FAIR
        theirs = self._by_share(peers, drained) if is_fair else heapq.merge(*peers.values())
        for _, workload in theirs:
            for group in self._groups(workload, ground, seen):
                borrows = any(self.tree.borrows(k, self._after.used) for k in self._charges(group))
                yield group if borrows else PASSED_OVER
        if self._queue.preempts_own:
            for _, workload in self._running(self._queue.name, self._priority):
                yield from (
                    self._groups(workload, Ground(WITHIN), seen) if workload is not own else ()
                )

    def _by_share(
        self, peers: Mapping[TreeNode, _Running], drained: Container[TreeNode]
    ) -> Iterator[tuple[VictimOrder, Workload]]:
        """Yields each time from the queue that is left with the highest share at each level."""
        left, above = self.tree.without(), {node: None for peer in peers for node in peer.path}

        # A merge asks for a member's next victim only once its last is taken, so each share is
        # read when it has changed, and at no other time.
        def ranked(node: TreeNode) -> Iterator[tuple[tuple[float, ...], VictimOrder, Workload]]:
            own = (((), *victim) for victim in peers.get(node, ()))
            members = (ranked(child) for child in node.children if child in above)
            for shares, order, workload in own if node.queue else heapq.merge(*members):
                if node in drained:
                    return
                yield (-quota.share(node, left.used), *shares), order, workload

        sides = dict.fromkeys(map(self.tree.side, peers))
        for _, order, workload in heapq.merge(*map(ranked, sides)):
            yield order, workload
            left.add((each for member in workload.running() for each in member.charges), -1)

    def within_bounds(
        self,
        groups: Iterable[VictimGroup],
        wanted: Usage | None = None,
        drained: set[TreeNode] | None = None,
    ) -> Iterator[VictimGroup]:
        """Passes over each group that would break a PDB, or whose queue has given up enough.

        `wanted` is what the preemptor is charged, if its flavors are known. Each side that is down
        to its fair share is added to `drained`.
        """
        left = self.tree.without()
        spent, seen = self._spent.copy(), set[PodInfo]()
        for group in groups:
            if group.policy in ("", NOT_READY) or (
                group.policy == WITHIN and not self._has_pdbs(group)
            ):
                yield group
                continue
            new = group._replace(members=tuple(m for m in group.members if m not in seen))
            charges = self._charges(new)
            costs = Counter(pdb for member in new.members for pdb in self._pdbs_of(member))
            borrowed = [key for key in charges if self.tree.borrows(key, left.used)]
            is_borrower = group.policy == WITHIN or bool(borrowed)
            if borrowed and group.policy == FAIR:
                sides = {self.tree.path(key)[-1].node for key in borrowed}
                is_borrower = any(self.tree.is_fairer(side, left, wanted) for side in sides)
                if not is_borrower and drained is not None:
                    drained |= sides
            broken = next((pdb for pdb, n in costs.items() if spent[pdb] + n > pdb.allowed), None)
            self.pdb_met = self.pdb_met or broken
            if is_borrower and (not broken or (self.overrides_pdbs and group.policy == RECLAIM)):
                left.add(charges.items(), -1)
                spent += costs
                seen.update(new.members)
                yield group
            else:
                self.has_passed_over = True
                yield PASSED_OVER

    def offenders(
        self, groups: Sequence[VictimGroup], wanted: Usage, *, borrows: int
    ) -> list[VictimGroup]:
        """Returns the groups that may not be taken with the rest, for a plan with these charges."""
        bounded = self.within_bounds(groups, wanted)
        if over := [g for g, kept in zip(groups, bounded, strict=True) if kept is not g]:
            return over
        theirs = [(g, self._charges(g)) for g in groups if g.policy in (RECLAIM, BORROW, FAIR)]
        taken = sum((charges for _, charges in theirs), Counter[QuotaKey]())
        # What is left of a quota on a victim's side, once all are gone, must have no room for it.
        left, kinds = self.tree.without(taken).used, {key.flavor_resource for key, _ in wanted}
        owed = [
            group
            for group, charges in theirs
            if self.tree.would_fit_again(
                {key: n for key, n in charges.items() if key.flavor_resource in kinds}, left
            )
        ]
        if owed or not borrows or any(group.policy == RECLAIM for group, _ in theirs):
            return owed
        last = {next(iter(charges)).queue: group for group, charges in theirs}
        going = [member for group, _ in theirs for member in group.members]
        reclaiming = {
            key.queue
            for key, account in ((key, self._state.tree.accounts[key]) for key in taken)
            if quota.borrowed(account, self._after.used)
            and self._would_reclaim(key, account.quota - left(account), going)
        }
        return [last[queue] for queue in sorted(reclaiming)]

    def policy_for(self, member: PodInfo, *, borrows: int) -> str | None:
        """Returns the policy under which a plan of this height could take one pod, PDBs aside."""
        grounds = [Ground(RECLAIM, borrows), *(self.grounds[-1:] if borrows else ())]
        return next(filter(None, (self._allows(member, ground) for ground in grounds)), None)

    def _allows(self, member: PodInfo, ground: Ground) -> str | None:
        workload = member.workload
        if not (workload and workload.victim_order and member.admission and self._is_old(workload)):
            return None
        queue, priority = workload.victim_order.queue, workload.victim_order.priority
        if queue == self._queue.name:
            return WITHIN if self._queue.preempts_own and priority < self._priority else None
        ground = Ground(RECLAIM, 0) if ground.policy == WITHIN else ground
        is_borrower = any(peer.name == queue for peer in self.borrowers(ground))
        return ground.policy if is_borrower and priority < self._bound(ground.policy) else None

    def _bound(self, policy: str) -> float:
        """Returns the priority that victims must be below."""
        return math.inf if setting(self._queue, policy) == "any" else self._priority

    def _running(self, queue: str, below: float) -> _Running:
        running = self._state.running.get(queue, [])
        return running[: bisect.bisect_left(running, ((below,),))]

    def _groups(self, workload: Workload, ground: Ground, seen: set[str]) -> Iterator[VictimGroup]:
        """Yields the members that a workload can spare, singly, and then all of it."""
        members, policy = list(filter(_RUNS, workload.members.values())), ground.policy
        if not self._is_preemptible(workload, members):
            yield PASSED_OVER
            return
        owner = members[0].pod.suspendable
        # A Job's pods may go one at a time. The pods of the other kinds are no use apart.
        is_one_body = owner is not None and not owner.is_a_job
        if members[0].pod.gang:
            yield from (VictimGroup(tuple(spare), policy) for spare in spare_members(workload))
        if owner and is_one_body:
            if owner.uid in seen:
                return
            seen.add(owner.uid)
            members += (
                m for m in self._state.by_owner[owner.uid] if m.runs and m.workload is not workload
            )
            if not all(self._allows(m, ground) for m in members):
                yield PASSED_OVER
                return
        yield VictimGroup(tuple(members), policy, True)

    def _is_preemptible(self, workload: Workload, members: list[PodInfo]) -> bool:
        for member in members:
            # One that was found running has no admission, and is never preempted.
            if not member.admission or min(member.pod.grace, self.max_grace) > self._within:
                return False
        # Taking one for which others have just made way would waste those.
        if workload.attempts or (
            workload.reservations and any(r.is_exclusive for r in workload.reservations.values())
        ):
            return False
        return bool(members) and self._is_old(workload)

    def _is_old(self, workload: Workload) -> bool:
        if workload.victim_order is None:
            return False
        order = workload.victim_order
        old_at, queue = workload.spared_until, self._state.policy.queues.get(order.queue)
        if queue and (least := queue.preemption.min_runtime_seconds):
            old_at = max(old_at, least - order.minus_start)
        if old_at > self._now:
            self.more_at = min(self.more_at, old_at)
        return old_at <= self._now

    def _charges(self, group: VictimGroup) -> Counter[QuotaKey]:
        """Returns what a group uses in other queues, of the quotas that the preemptor may want."""
        total: Counter[QuotaKey] = Counter()
        for member in group.members if group.policy != WITHIN else ():
            for key, amount in member.charges:
                if key.flavor_resource in self.tree.contested and key in self._state.tree.accounts:
                    total[key] += amount
        return total

    def _would_reclaim(self, key: QuotaKey, gap: int, going: list[PodInfo]) -> bool:
        """Returns whether a queue that is left this far below its quota would evict a borrower.

        The two could then take turns for ever.
        """
        state, resource = self._state, QuotaResource.named(key.resource)
        queue, gone = state.policy.queues.get(key.queue, NO_QUEUE), set(going)
        if not queue.reclaims:
            return False
        # What comes back of a victim is its minimum, and of lone pods, one.
        wants = {
            (
                member.pod.priority,
                resource.read(member.pod.shape.charged) * (gang.size if gang else 1),
            )
            for member in going
            for gang in [member.pod.gang]
            if member.queue == queue.name
        }
        wants |= {
            (entry.priority, sum(resource.read(m.pod.shape.charged) for m in entry.members))
            for entry in (state.queue.heads() if gap > 0 else ())
            if entry.queue == queue.name
        }
        takes_any = queue.preemption.reclaim_within_cohort == "any"
        for priority, need in wants:
            below = self._running(queue.name, priority) if queue.preempts_own else ()
            others = (m for _, workload in below for m in workload.placed() if m not in gone)
            if (takes_any or priority > self._priority) and 0 < need <= gap + sum(
                dict(member.charges).get(key, 0) for member in others
            ):
                return True
        return False

    def _has_pdbs(self, group: VictimGroup) -> bool:
        """Returns whether a PDB may cover the group, whose pods are all of one namespace."""
        return group.members[0].pod.namespace in self._state.pdbs

    def _pdbs_of(self, member: PodInfo) -> list[DisruptionBudget]:
        pod = member.pod
        known = self._state.pdbs.get(pod.namespace)
        found = (
            [b for b in known.values() if selectors.matches(b.selector, pod.labels)]
            if known
            else []
        )
        # The API server refuses to evict a pod that is under more than one.
        return [found[0]._replace(allowed=0)] if len(found) > 1 else found


def stands(group: VictimGroup) -> bool:
    """Returns whether a group that was chosen earlier is still the same part of its workloads."""
    going = set(group.members)
    for member in going:
        if not (member.runs and member.node and member.workload):
            return False
    for workload in {member.workload for member in going if member.workload}:
        if going.issuperset(workload.members.values()):
            continue
        if not going.issuperset(workload.placed()) and (
            group.is_whole or workload.shortfall(without=going)
        ):
            return False
    return True


def spare_members(workload: Workload) -> Iterator[list[PodInfo]]:
    """Yields the pods above the gang's minimum: the latest first, a replica's hosts together."""
    running = workload.running()
    spare = workload.surplus()
    for piece in pieces(sorted(running, key=_recency)) if spare else ():
        if spare[piece[0].role] >= len(piece):
            spare[piece[0].role] -= len(piece)
            yield piece


def pieces(members: list[PodInfo]) -> Iterator[list[PodInfo]]:
    for group in enqueue.in_groups(members):
        gang = group[0].pod.gang
        yield from [group] if gang and gang.group_size > 1 else ([member] for member in group)


def _recency(member: PodInfo) -> tuple[float, int]:
    return -member.admission.at if member.admission else 0, -member.arrival
