"""The pods that a gang makes only once it runs, such as a driver's workers.

A gang declares their minimum by its kind, or by a PodGroup's minResources. It is admitted only
together with stand-ins for them, whose quota and room are then kept until they come. So drivers
cannot fill a quota and starve their own workers. Nothing here changes the state.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.lifecycle import repair
from extender.planner.model.objects import Later, NodeNeeds, Pod, Shape
from extender.planner.model.phases import PodPhase
from profiles import resources
from profiles.counting import Counted
from profiles.policy import NO_QUEUE
from profiles.selectors import Toleration
from profiles.topology import Strategy
from profiles.workloads.gang_topologies import UNGROUPED

_MAX_PIECES = 512
_MEMORY_PIECE = 8 << 30
_ANYWHERE = NodeNeeds(tolerations=(Toleration("", "Exists", "", ""),))
_LONGEST_START = 1800
"""Seconds from a gang's admission in which its containers are counted on to start."""


class Outstanding(NamedTuple):
    """What a placed gang lacks of its declared minimum."""

    owed: list[PodInfo]
    """The waiting pods that take the room which was kept for them."""
    others: list[PodInfo]
    """The other waiting pods within the minimum, such as those that ask for more or are early."""
    stand_ins: list[PodInfo]
    together: int = 0
    """If the minimum starts all or none, how many pods of it are not placed."""


def stand_ins(state: ClusterState, workload: Workload, present: Sequence[PodInfo]) -> list[PodInfo]:
    """Returns a stand-in for each pod of the declared minimum that is not among these."""
    like = present[0].pod
    if like.gang is None or not (like.later or like.gang.spec.min_resources):
        return []
    found: list[PodInfo] = []
    for kind, (role, size, shape) in enumerate(_lacking(state, like, present)):
        # The first pod may be outside a topology that those of this role are in.
        peers = (m.pod.gang for m in present if like.later and m.role == role and m.pod.gang)
        gang = next(peers, like.gang)
        group = UNGROUPED if gang.group == UNGROUPED else ""
        gang = gang._replace(role=role, group=group, group_size=1)
        # The pieces of minResources are no pods, so they cannot be spread as pods would be.
        spreads = gang.within_groups or gang.topology.keys_with(Strategy.STRICT_SPREAD)
        gang = gang._replace(abstains=gang.abstains or bool(spreads and not like.later))
        pod = like._replace(shape=shape, gang=gang, rules=None, unforeseeable=False, follows=None)
        uids = (f"later-{like.uid}-{kind}-{number}" for number in range(size))
        found += (repair.stand_in(workload, pod, uid) for uid in uids)
    return found


def outstanding(
    state: ClusterState, workload: Workload, ready: list[PodInfo], now: float
) -> Outstanding:
    """Sorts the waiting pods of a gang that has its size placed."""
    placed = sorted(workload.placed(), key=lambda member: member.age)
    found = Outstanding([], [], [])
    if not (placed and (kept := stand_ins(state, workload, placed))):
        return found
    like, is_kept = placed[0].pod, now < kept_until(workload)
    covered = state.policy.queues.get(like.queue or "", NO_QUEUE).covered
    counted = {name for each in covered for name in resources.QuotaResource.named(each).counts}
    places: Counter[str] = Counter(each.role for each in kept)
    left: Counter[str] = sum((Counter(dict(each.pod.shape.charged)) for each in kept), Counter())
    for member in (each for each in ready if places[each.role] > 0):
        places[member.role] -= 1
        pod = member.pod
        asks = [
            (name, amount)
            for name, amount in pod.shape.charged
            if name in counted or resources.is_accelerator(name)
        ]
        is_alike = pod.queue == like.queue and pod.gang is not None and pod.gang.group_size == 1
        is_owed = is_kept and is_alike and all(amount <= left[name] for name, amount in asks)
        left.subtract(dict(asks) if is_owed else {})
        (found.owed if is_owed else found.others).append(member)
    if _start_together(like):
        come = [*found.owed, *found.others]
        if len(come) < len(kept):
            return Outstanding([], come, kept if is_kept else [], len(kept))
        return Outstanding([], come, [], len(kept)) if found.others else found
    if is_kept:
        found.stand_ins.extend(stand_ins(state, workload, [*placed, *found.owed, *found.others]))
    return found


def review(state: ClusterState, workload: Workload, now: float) -> float:
    """Runs the timer of what is kept. Returns when that ends."""
    first = next(iter(workload.members.values())).pod
    if first.gang is None or not (first.later or first.gang.spec.min_resources):
        return math.inf
    is_replaced = _start_together(first)
    # A StatefulSet makes no replacement until the lost pod has gone.
    is_leaving = any(m.phase is PodPhase.TERMINATING for m in workload.members.values())
    if not (placed := workload.placed()) or (is_replaced and is_leaving):
        workload.grows_until = math.inf
    elif not stand_ins(state, workload, placed) and all(member.runs for member in placed):
        workload.grows_until = math.inf if is_replaced else 0
    elif all(member.runs and not member.pod.starting for member in placed):
        workload.grows_until = min(workload.grows_until, now + repair.KEPT_FOR)
    return until if now < (until := kept_until(workload)) else math.inf


def kept_until(workload: Workload) -> float:
    """Returns when nothing more is kept. The admission's time bounds that across restarts.

    It does not bound what is kept for pods that are replaced, which may be lost at any time.
    """
    placed = workload.placed()
    if placed and all(_start_together(m.pod) and m.runs and not m.pod.starting for m in placed):
        return workload.grows_until
    admitted = min((m.admission.at for m in placed if m.admission), default=-math.inf)
    return min(workload.grows_until, admitted + _LONGEST_START + repair.KEPT_FOR)


def _start_together(pod: Pod) -> bool:
    return pod.gang is not None and pod.gang.spec.later_together


def _lacking(state: ClusterState, like: Pod, present: Sequence[PodInfo]) -> list[Later]:
    if like.later or like.gang is None:
        has = Counter(member.role for member in present)
        return [each._replace(size=each.size - has[each.role]) for each in like.later]
    left = Counter(dict(like.gang.spec.min_resources))
    for member in present:
        left.subtract(dict(member.pod.shape.requests))
    own_names = state.policy.own_names.get(like.queue or "", ())
    found = []
    for requests, size in _pieces(+left).items():
        charged = state.policy.counting.charged((Counted(*each) for each in requests), own_names)
        found.append(Later("", size, Shape(requests, needs=_ANYWHERE, charged_as=charged)))
    return found


def _pieces(amounts: Counter[str]) -> Counter[resources.Requests]:
    """Splits amounts as finely as pods would: by the accelerator, or else by the core."""
    accelerators = max(
        (n for name, n in amounts.items() if resources.is_accelerator(name)), default=0
    )
    by_size = -(-amounts["cpu"] // 1000), -(-amounts["memory"] // _MEMORY_PIECE), bool(amounts)
    count = min(accelerators or max(by_size), _MAX_PIECES)
    parts = [(name, *divmod(amount, count)) for name, amount in sorted(amounts.items())]
    return Counter(
        tuple((name, n) for name, each, odd in parts if (n := each + (number < odd)))
        for number in range(count)
    )
