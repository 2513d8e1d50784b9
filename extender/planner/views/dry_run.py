"""A second planner on a copy of the state, for asking what would happen."""

from collections.abc import Callable

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo
from extender.planner.lifecycle.rebuild import discard, rebuild
from extender.planner.model.actions import Evict
from extender.planner.model.objects import Pod
from extender.planner.planner import Planner
from extender.planner.slicing import Sliced, at_once


class _DryRun(Planner):
    """A planner whose state lasts no longer than it does."""

    def __del__(self) -> None:
        at_once(close(self))


def of(
    state: ClusterState, now: float, recast: Callable[[Pod], Pod] = lambda pod: pod
) -> Sliced[Planner]:
    """Returns the copy, in which admitted pods count as bound. `recast` may change any pod."""

    def as_it_stands(member: PodInfo) -> Pod:
        pod = recast(member.pod)
        if member.assumed and member.node:
            return pod._replace(node_name=member.node.name, record=member.admission)
        return pod if pod.node_name else pod._replace(record=None, claim=member.claim)

    planner = _DryRun(state.policy)
    planner.state = yield from rebuild(state, as_it_stands, now)
    return planner


def close(planner: Planner) -> Sliced[None]:
    """Frees a copy with pauses. One that is merely dropped is freed in a single long step."""
    return discard(planner.state)


def come_to_rest(planner: Planner, now: float) -> Sliced[list[Evict]]:
    """Plans until there is nothing to do. Returns the evictions that it chose."""
    while planner.step(now):
        yield
    return [action for action in planner.take_actions() if isinstance(action, Evict)]
