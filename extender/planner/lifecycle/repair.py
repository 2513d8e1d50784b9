"""A gang's current run: the members that it has lost, and how long it may wait for new ones."""

import math
from collections import Counter

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.lifecycle import eviction
from extender.planner.model.actions import Cause
from extender.planner.model.objects import Pod
from extender.planner.model.phases import PodPhase
from profiles import node_keys
from profiles.workloads.kinds.adapter import SUBMITTER

SPOT_REPAIR_TIMEOUT = 600
KEPT_FOR = 300
"""Seconds for which room and quota are kept for a replacement that does not exist yet."""


def note_loss(member: PodInfo) -> None:
    """Records a member that is about to leave its gang."""
    workload, pod = member.workload, member.pod
    if workload is None or pod.gang is None or pod.gang.is_submitter:
        return
    if member.runs and member.admission:
        workload.lost.append(stand_in(workload, pod, f"lost-{pod.uid}"))
    elif pod.succeeded and pod.record:
        runs = {other.admission.run for other in workload.running() if other.admission}
        workload.finished += pod.record.run in runs


def start_timer(state: ClusterState, workload: Workload, now: float) -> None:
    """Starts the repair timeout, as the gang's replacements could not start."""
    if workload.broken_since is None:
        workload.broken_since = now
        state.mark_dirty(workload)


def review(state: ClusterState, workload: Workload, now: float) -> float:
    """Brings the stand-ins up to date, and ends a repair that is overdue. Returns its deadline."""
    if next(iter(workload.members.values())).pod.gang is None:
        return math.inf
    deadline = _enforce_timeout(state, workload, now)
    if owed := workload.owed():
        _guess_lost(workload, owed)
        # A StatefulSet, for one, makes no replacement until the lost pod has gone.
        if any(m.phase is PodPhase.TERMINATING for m in workload.members.values()):
            workload.lost_since = None
        elif workload.lost_since is None:
            workload.lost_since = now
        if now < (until := kept_until(state, workload)):
            deadline = min(deadline, until)
    else:
        workload.lost, workload.lost_since = [], None
    if (workload.finished or workload.had_submitter) and not workload.placed():
        workload.finished, workload.had_submitter = 0, False
    _expect_submitter(workload)
    return deadline


def kept_until(state: ClusterState, workload: Workload) -> float:
    """Returns when the gang stops being kept room for replacements that do not exist yet."""
    if workload.lost_since is None:
        return math.inf
    timeout = state.defaults(workload).repair_timeout
    return workload.lost_since + min(KEPT_FOR, math.inf if timeout is None else timeout)


def _enforce_timeout(state: ClusterState, workload: Workload, now: float) -> float:
    if workload.broken_since is None or workload.partial_bind:
        return math.inf
    if not workload.is_in_repair:
        workload.broken_since = None
        return math.inf
    running = [member for member in workload.members.values() if member.runs]
    timeout = state.defaults(workload).repair_timeout
    if timeout is None and any(
        member.node and member.node.value(node_keys.MARKET_TYPE) == node_keys.SPOT
        for member in running
    ):
        timeout = SPOT_REPAIR_TIMEOUT
    if timeout is None or workload.attempts:
        return math.inf
    if now < workload.broken_since + timeout:
        return workload.broken_since + timeout
    why = f"its gang's lost members found no room beside it in {timeout} s, so it restarts whole"
    eviction.evict(state, [m for m in running if m.admission], Cause.BEYOND_REPAIR, why, now)
    workload.broken_since = None
    return math.inf


def _guess_lost(workload: Workload, owed: int) -> None:
    """Takes members that were lost unseen, as before a restart, to be like most survivors."""
    unknown = workload.shortfall() - Counter(lost.role for lost in workload.lost)
    for role, count in unknown.items():
        running = workload.running()
        peers = [member for member in running if member.role == role] or running
        [(shape, _)] = Counter(member.pod.shape for member in peers).most_common(1)
        like = next(member.pod for member in peers if member.pod.shape == shape)
        like = like._replace(gang=like.gang and like.gang._replace(role=role, group=""))
        for _ in range(min(count, owed - len(workload.lost))):
            uid = f"lost-{like.uid}-{len(workload.lost)}"
            workload.lost.insert(0, stand_in(workload, like, uid))


def _expect_submitter(workload: Workload) -> None:
    like = next((m.pod for m in workload.live() if m.pod.submitter), None)
    if like is None or like.gang is None or like.submitter is None:
        workload.submitter = None
        return
    submitters = (member for member in workload.members.values() if member.role == SUBMITTER)
    workload.had_submitter |= any(member.pod.node_name or member.assumed for member in submitters)
    if workload.had_submitter:
        workload.submitter = None
    elif workload.submitter is None or workload.submitter.pod.queue != like.queue:
        pod = like._replace(shape=like.submitter, gang=like.gang._replace(role=SUBMITTER, group=""))
        workload.submitter = stand_in(workload, pod, f"submitter-{pod.uid}")


def stand_in(workload: Workload, like: Pod, uid: str) -> PodInfo:
    unbound = like._replace(uid=uid, node_name=None, ending=False, record=None, claim=None)
    return PodInfo(unbound._replace(obstacle=None), 0, workload, expected=True)
