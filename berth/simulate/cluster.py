"""A cluster in virtual time: the real planner, with stand-ins for all that surrounds it."""

from collections.abc import Iterable
from typing import NamedTuple

from berth.simulate.scoring import Scorer
from extender.planner.model.actions import Action, Admitted, Commit, Evict, SyncPod, Withhold
from extender.planner.model.objects import Node, Pod
from extender.planner.planner import Planner
from profiles.policy import Policy

_BACKFILL_STEPS = 4
"""With times on steps, a hold is planned again only after this many. That is most of the work."""


class Changes(NamedTuple):
    """The pods that were bound, and those that were evicted, at one moment."""

    bound: list[Pod]
    evicted: list[tuple[Pod, Evict]]


class VirtualCluster:
    """The planner of one configuration. Every write lands, and every victim goes, at once."""

    def __init__(self, policy: Policy, nodes: Iterable[Node], now: float, step: float = 0) -> None:
        self.planner = Planner(policy, backfill_interval=_BACKFILL_STEPS * step)
        self.now = now
        self._scorer = Scorer(policy)
        self._released: list[Pod] = []
        for node in nodes:
            self.planner.put_node(node, now)

    def submit(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self.planner.put_pod(pod, self.now)

    def remove(self, uids: Iterable[str]) -> None:
        for uid in uids:
            self.planner.drop_pod(uid, self.now)

    def run(self) -> Changes:
        """Plans, and carries out the planner's actions, until it has nothing more to do now.

        It returns early after an eviction, so that the caller can submit the replacements.
        """
        planner, changes = self.planner, Changes([], [])
        while not changes.evicted:
            # The planner is far quicker than kube-scheduler, so it admits all that it can first.
            if not planner.step(self.now):
                if not self._released:
                    break
                self._place_released()
            while planner.state.actions:
                for action in planner.take_actions():
                    self._carry_out(action, changes)
        return changes

    def _place_released(self) -> None:
        released, self._released = self._released, []
        for pod in released:
            if node := self.node_for(pod):
                self.planner.reserve(pod, node, self.now)

    def _carry_out(self, action: Action, changes: Changes) -> None:
        planner = self.planner
        match action:
            case Admitted(_, pods):
                self._released += pods
            case Commit(_, pods):
                for pod in pods:
                    if binding := planner.binding(pod.uid, action):
                        planner.note_bound(pod.uid, binding.node, self.now)
                        changes.bound.append(pod)
            case Evict(_, pods):
                for pod in pods:
                    self._sync(pod.uid, changes)
            case SyncPod(uid):
                self._sync(uid, changes)

    def node_for(self, pod: Pod) -> str | None:
        """Returns kube-scheduler's choice: a gang's assumed node, or a lone pod's best."""
        member = self.planner.state.pods.get(pod.uid)
        if member is None or member.node is None or member.assumed is None:
            return None
        if pod.gang:
            return member.node.name
        offered = self._scorer.best(self.planner.state, member)
        return self.planner.filter(pod, offered, None, self.now).passed[0]

    def _sync(self, uid: str, changes: Changes) -> None:
        """Does for one pod what the writers would: stores its claim, or evicts it."""
        planner = self.planner
        if (evict := planner.eviction_of(uid)) and (pod := planner.pod(uid)):
            changes.evicted.append((pod, evict))
            planner.drop_pod(uid, self.now)
        elif isinstance(wanted := planner.desired(uid), Withhold):
            planner.put_pod(wanted.pod._replace(claim=wanted.claim), self.now)
