"""Filter, Score and Reserve: keeps kube-scheduler's choice of node within a pod's admission."""

from collections.abc import Sequence, Set
from functools import cached_property

from extender.planner.cache.gang_topology import GangLayout
from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import (
    AssumedPod,
    Offers,
    PodInfo,
    Reservation,
    ReservationKind,
)
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import attempts
from extender.planner.lifecycle.phase import reason_of
from extender.planner.model.actions import SyncPod, Verdict
from extender.planner.model.objects import Scope
from extender.planner.model.reasons import Code
from profiles import keys
from profiles.topology import Strategy

SMALLEST_SAMPLE = 100
"""kube-scheduler stops looking only once it has this many nodes, so a shorter offer is whole."""
_MAX_REFUSED = 24
"""Nodes to point kube-scheduler at, one by one, before giving up on a flavor and domain."""
_BURST_GAP = 0.5
_BURST_CALLS = 6

_OUTSIDE = "outside the pod's flavor or topology, or its room is held for another pod"
_SAMPLE_MISSED = "this sample of nodes lacks the pod's planned node"


def filter_nodes(
    state: ClusterState, member: PodInfo, offered: list[str], nominated: str | None, now: float
) -> Verdict:
    """Answers a filter call. `nominated` is the pod's nominated node as kube-scheduler has it."""
    if member.pod.scope is Scope.UNMANAGED or member.pod.node_name:
        return Verdict(offered, "")
    if member.pod.scope is Scope.PASSTHROUGH:
        return _filter_passthrough(state, member, offered, now)
    is_nominee_alone = offered == [nominated]
    if not is_nominee_alone:
        _note_offer(state, member, offered, now)
    if member.assumed is None:
        return Verdict([], reason_of(state, member).text, _spins(member, offered, now))
    return _Mover(state, member.assumed).filter(offered, nominated, is_nominee_alone, now)


def _filter_passthrough(
    state: ClusterState, member: PodInfo, offered: list[str], now: float
) -> Verdict:
    nodes, pod = state.nodes.by_name, member.pod
    closed = state.calendar.closed_to(pod.queue, now, pod.time_needed)
    is_open = [name for name in offered if nodes.get(name) not in closed.nodes]
    if offered and not is_open:
        why = Code.SET_ASIDE.reason(reservation=closed.by(nodes[min(offered)]))
        return Verdict([], why.text, back_off=True)
    passed = [n for n in is_open if n not in nodes or _spares_assumed(state, member, nodes[n])]
    # Nothing would wake it when the assumed pods are withdrawn.
    return Verdict(passed, "its room is held for another pod", back_off=not passed)


def score_nodes(state: ClusterState, member: PodInfo, offered: Sequence[str]) -> list[int]:
    """Scores nodes from 0 to 10. A lone pod gets 0 everywhere, which leaves it to the profile."""
    if member.assumed is None or member.pod.gang is None:
        return [0] * len(offered)
    mover, nodes = _Mover(state, member.assumed), state.nodes.by_name
    return [
        10 if node is member.node else mover.suits_strategy(node) if node else 0
        for node in map(nodes.get, offered)
    ]


def reserve(state: ClusterState, assumed: AssumedPod, node_name: str, now: float) -> str | None:
    """Moves the pod to the node that kube-scheduler chose, at the barrier, or says why not."""
    member, node = assumed.member, state.nodes.by_name.get(node_name)
    if assumed.attempt.committing:
        return None
    if node is None or not _Mover(state, assumed).move_to(node):
        attempts.leave_barrier(assumed)
        state.actions.append(SyncPod(member.pod.uid))
        return f"node {node_name} is {_OUTSIDE}"
    attempts.arrive(state, assumed, now)
    return None


def forgo_nomination(assumed: AssumedPod, now: float) -> None:
    """Has the pod wait for a sample with a node for it. The new admission record wakes it."""
    assumed.can_be_nominated = False
    assumed.admission = assumed.member.admission = assumed.admission._replace(at=round(now, 3))


def could_use(
    state: ClusterState, assumed: AssumedPod, node: NodeInfo, victims: Sequence[str]
) -> bool:
    pod = assumed.member.pod
    return _Mover(state, assumed).covers(node) and node.fits(pod.shape, (pod.uid, *victims))


class _Mover:
    """Moves one assumed pod between the nodes that its admission allows."""

    def __init__(self, state: ClusterState, assumed: AssumedPod) -> None:
        self._state, self._assumed, self._member = state, assumed, assumed.member
        pod = assumed.member.pod
        self._eligible = state.nodes.eligible(pod.shape.needs, assumed.flavors)
        self._closed = _closed_to(state, assumed.member)
        self._gang = pod.gang
        self._domain = assumed.admission.domain
        self._domain_keys = tuple(dict(self._domain))

    @cached_property
    def _siblings(self) -> GangLayout:
        return self._assumed.attempt.workload.layout(without=self._member)

    def covers(self, node: NodeInfo) -> bool:
        return (
            node in self._eligible.node_set
            and self._member.pin in (None, node.name)
            and (node is self._member.node or node not in self._closed)
            and (not self._domain or node.domain(self._domain_keys) == self._domain)
        )

    def suits_strategy(self, node: NodeInfo) -> int:
        """Returns how well the node meets the gang's preferences, from 0 to 5."""
        if self._gang is None:
            return 0
        group = self._member.group
        return 5 * self._siblings.suits(node, group) // len(self._siblings.preferences(group))

    def filter(
        self, offered: list[str], nominated: str | None, is_nominee_alone: bool, now: float
    ) -> Verdict:
        assumed, own = self._assumed, self._member.node
        nodes = [node for node in map(self._state.nodes.by_name.get, offered) if node]
        if assumed.attempt.committing:
            return Verdict([node.name for node in nodes if node is own], _OUTSIDE)
        usable = [n for n in nodes if self.covers(n) and (self._is_open(n) or self._twin_on(n))]
        if own and own in (booked := self._state.calendar.booked_for(self._member.pod.queue, now)):
            # Elsewhere it would take room from others, and leave its queue's booked nodes idle.
            near = [node for node in usable if node in booked]
            is_untried = own.name != nominated and assumed.can_be_nominated and not assumed.refused
            usable = near if near or (is_untried and len(offered) >= SMALLEST_SAMPLE) else usable
        passed = Verdict([node.name for node in usable], _OUTSIDE)
        if usable:
            assumed.stuck = None
        # After refusing the nominated node alone, filter is called again with a sample.
        if own is None or own in usable or is_nominee_alone or assumed.at_barrier:
            return passed
        if usable and self._gang is None:
            return passed

        is_whole = len(offered) < SMALLEST_SAMPLE
        if not is_whole and nominated != own.name and own not in assumed.refused:
            if not assumed.can_be_nominated:
                return passed if usable else Verdict([], _SAMPLE_MISSED, back_off=True)
            self._nominate()
            return Verdict([], _SAMPLE_MISSED)
        # kube-scheduler has looked at the assumed node, and something there rules it out.
        assumed.refused |= {own}
        if usable:
            assumed.nominated = False
            self.move_to(max(usable, key=self._merit))
        elif not is_whole and (untried := self._untried()):
            self.move_to(untried)
            self._nominate()
        else:
            _offers(self._member).latest = frozenset(offered)
            where = "".join(f" in {key}={value}" for key, value in self._domain)
            why = f"its volumes, affinity or spreading rule out each node that has room{where}"
            attempts.mark_refused(self._state, assumed, why, now)
        return passed

    def move_to(self, node: NodeInfo) -> bool:
        state, member, own = self._state, self._member, self._member.node
        if not self.covers(node) or own is None:
            return False
        if not self._is_open(node):
            if twin := self._twin_on(node):
                state.place(twin, own.name, twin.admission)
                state.actions.append(SyncPod(twin.pod.uid))
            elif not self._clear(node):
                return False
        if node is not own:
            state.place(member, node.name, member.admission)
        return True

    def _is_open(self, node: NodeInfo) -> bool:
        pod = self._member.pod
        if node is self._member.node:
            return node.fits(pod.shape, without=(pod.uid,))
        free = node.free
        if node in self._state.reservations.on_node:
            free = ClusterView(self._state, self._respects).free_on(node)
        return free.capacity(pod.shape) > 0 and not self._bars_siblings_on(node)

    def _respects(self, reservation: Reservation) -> bool:
        is_known = reservation.kind is ReservationKind.KNOWN_START
        return not (is_known and self._member in reservation.awaits)

    def _bars_siblings_on(self, node: NodeInfo) -> bool:
        gang = self._gang
        if gang is None or not self._assumed.inside:
            return False
        is_strict = gang.within_groups or gang.topology.keys_with(Strategy.STRICT_SPREAD)
        return bool(is_strict) and not self._siblings.limit(node, self._member.group)

    def _twin_on(self, node: NodeInfo) -> PodInfo | None:
        """Returns a pod on the node that is so like this one that the two can trade nodes."""
        assumed, member = self._assumed, self._member
        reserved = self._state.reservations.on_node
        trades_freely = not (member.pod.gang or node in reserved or member.node in reserved)
        for uid in node.pods if node is not member.node else ():
            other = self._state.pods[uid]
            if (
                (theirs := other.assumed)
                and not (theirs.at_barrier or other.pin)
                and (theirs.attempt is assumed.attempt or (trades_freely and _is_loose(other)))
                and (other.group, theirs.inside) == (member.group, assumed.inside)
                and (other.pod.shape, theirs.flavors) == (member.pod.shape, assumed.flavors)
                and member.node not in theirs.refused
                and member.node not in _closed_to(self._state, other)
            ):
                return other
        return None

    def _clear(self, node: NodeInfo) -> bool:
        """Moves assumed lone pods off the node. One may have been admitted since filter ran."""
        state, pod = self._state, self._member.pod
        loose = [m for m in map(state.pods.__getitem__, node.pods) if _is_loose(m)]
        loose = [other for other in loose if other is not self._member]
        if self._bars_siblings_on(node) or not node.fits(pod.shape, [m.pod.uid for m in loose]):
            return False
        for other in loose:
            if other.assumed and not self._is_open(node):
                mover = _Mover(state, other.assumed)
                elsewhere = (
                    n for n in mover._eligible.nodes if n is not node and mover._is_open(n)
                )
                if target := next(elsewhere, None):
                    mover.move_to(target)
        return self._is_open(node)

    def _untried(self) -> NodeInfo | None:
        if len(self._assumed.refused) >= _MAX_REFUSED:
            return None
        nodes = (node for node in self._eligible.within(self._domain) if self.covers(node))
        untried = (n for n in nodes if n not in self._assumed.refused and self._is_open(n))
        # Anti-affinity to the siblings is the likeliest cause, so a node without them first.
        return min(
            untried, key=lambda n: self._siblings.members(keys.NODE_ID, n.name), default=None
        )

    def _merit(self, node: NodeInfo) -> tuple[bool, int, int]:
        capacity = node.free.capacity(self._member.pod.shape)
        return self._is_open(node), self.suits_strategy(node), capacity

    def _nominate(self) -> None:
        self._assumed.nominated, self._assumed.stuck = True, None
        self._state.actions.append(SyncPod(self._member.pod.uid))


def _closed_to(state: ClusterState, member: PodInfo) -> Set[NodeInfo]:
    return state.calendar.closed_to(member.pod.queue, state.now, member.pod.time_needed).nodes


def _is_loose(member: PodInfo) -> bool:
    """Returns whether this is an assumed lone pod that could as well be on any other node."""
    assumed = member.assumed
    if assumed is None or member.pod.gang:
        return False
    return not (assumed.at_barrier or assumed.nominated or member.pin)


def _spares_assumed(state: ClusterState, member: PodInfo, node: NodeInfo) -> bool:
    if node in state.reservations.on_node:
        return ClusterView(state, lambda _: True).free_on(node).capacity(member.pod.shape) > 0
    has_assumed = any(state.pods[uid].assumed for uid in node.pods)
    return not has_assumed or node.fits(member.pod.shape)


def _offers(member: PodInfo) -> Offers:
    member.offers = member.offers or Offers()
    return member.offers


def _note_offer(state: ClusterState, member: PodInfo, offered: list[str], now: float) -> None:
    """Shortens the backoff of a failed attempt when kube-scheduler offers a new node."""
    if not ((workload := member.workload) and (backoff := workload.backoff)):
        return
    offers = _offers(member)
    is_whole = len(offered) < SMALLEST_SAMPLE
    if is_whole and member.assumed is None:
        offers.latest = frozenset(offered)
    # Samples differ by chance, so only the first of them is news.
    if not offers.ever or (is_whole and not offers.ever.issuperset(offered)):
        offers.ever.update(offered)
        attempts.retry_soon(state, workload, max(now, backoff.failed_at + attempts.FIRST_RETRY))


def _spins(member: PodInfo, offered: list[str], now: float) -> bool:
    """Returns whether kube-scheduler is calling filter for the pod in a tight loop.

    Its message counts the nodes that each sample passed over. Where that count varies, every
    refusal rewrites the pod's status, which wakes the pod for the next.
    """
    # Backing off is an error to kube-scheduler, and autoscalers heed only unschedulable pods.
    if len(offered) < SMALLEST_SAMPLE or (member.claim and member.claim.scaling):
        return False
    offers = _offers(member)
    if offers.bursts < _BURST_CALLS:
        offers.bursts = offers.bursts + 1 if now - offers.called_at < _BURST_GAP else 0
    offers.called_at = now
    return offers.bursts >= _BURST_CALLS
