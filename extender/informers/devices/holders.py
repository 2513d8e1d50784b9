"""Chooses the one pod that carries a claim's devices and their charge, of those that share it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from extender.informers.devices.objects import ClaimRef
from extender.planner.model.objects import Pod


class _Rank(NamedTuple):
    """A pod's fitness to hold a claim, the best first. A holder is the last to be preempted."""

    waits: bool
    is_ending: bool
    lowness: int
    created: float
    uid: str


class Holders:
    """The holder of each claim that has a pod."""

    def __init__(self, users: Callable[[ClaimRef], Iterable[Pod]]) -> None:
        self._users = users
        self._holders: dict[ClaimRef, Pod] = {}

    def of(self, ref: ClaimRef) -> Pod | None:
        return self._holders.get(ref)

    def note(self, ref: ClaimRef, uid: str, pod: Pod | None) -> list[str]:
        """Takes in a user that has changed or gone. Returns the UIDs of the pods to read again."""
        old, pod = self._holders.pop(ref, None), pod if pod and _is_live(pod) else None
        if old and old.uid == uid and not (pod and _rank(pod) <= _rank(old)):
            others = (each for each in self._users(ref) if each.uid != uid and _is_live(each))
            rivals = [*others, pod]
        else:
            rivals = [pod, old]
        new = min(filter(None, rivals), key=_rank, default=None)
        self._holders |= {ref: new} if new else {}
        if old is None or new is None:
            return []
        if old.node_name and new.node_name:
            return [] if old.uid == new.uid else [old.uid, new.uid]
        is_same = (old.uid, old.node_name, old.gang) == (new.uid, new.node_name, new.gang)
        return [] if is_same else [each.uid for each in self._users(ref)]


def _is_live(pod: Pod) -> bool:
    return not pod.succeeded and bool(pod.node_name or not pod.ending)


def _rank(pod: Pod) -> _Rank:
    return _Rank(not pod.node_name, pod.ending, -pod.priority, pod.created, pod.uid)
