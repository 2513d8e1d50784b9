"""The planner alone, in virtual time, with a kube-scheduler that agrees with it at once."""

import itertools
import time
from collections.abc import Iterable

from benchmarks.objects import RACK_SIZE
from berth.sandbox.nodes import GPU, NodeGroup
from extender.informers import convert
from extender.planner.lifecycle import attempts
from extender.planner.model.actions import Admitted, Commit, Evict
from extender.planner.model.objects import Pod, Scope, Shape
from extender.planner.model.records import Admission
from extender.planner.planner import Planner
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.topology import Topology
from profiles.workloads.gangs import Gang
from profiles.workloads.kinds.adapter import GangSpec

ZONE = "topology.kubernetes.io/zone"
_RACKS_IN_A_ZONE = 84


class Virtual:
    """A simulated cluster that drives a planner and carries out its actions at once."""

    def __init__(self, config: SchedulerConfig, nodes: int, rack_size: int = RACK_SIZE) -> None:
        self.planner, self.now = Planner(Policy(config)), 1000.0
        self.state = self.planner.state
        self.bound: list[Pod] = []
        self.removed: list[str] = []
        self.longest_step = 0.0
        self._numbers = itertools.count()
        racks = nodes // rack_size
        for first in range(0, racks, _RACKS_IN_A_ZONE):
            count, zone = min(_RACKS_IN_A_ZONE, racks - first), f"z{first}"
            for raw in NodeGroup(zone, count, rack_size, gpus=8, labels={ZONE: zone}).manifests():
                self.planner.put_node(convert.node(raw), self.now)

    def pods(
        self, count: int, gpus: int = 1, topology: Topology | None = None, priority: int = 0
    ) -> list[Pod]:
        """Returns new pods, which are one gang if a topology is given."""
        shape = Shape((("cpu", 1000), (GPU, gpus), ("pods", 1)))
        gang = Gang(f"gang-{next(self._numbers)}", GangSpec(count), topology) if topology else None
        like = Pod(
            "", "bench", "", shape, self.now, priority, scope=Scope.MANAGED, queue="main", gang=gang
        )
        names = (f"pod-{next(self._numbers)}" for _ in range(count))
        return [like._replace(uid=name, name=name) for name in names]

    def submit(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self.planner.put_pod(pod, self.now)

    def fill(self, per_node: int, gpus: int) -> list[Pod]:
        """Fills the nodes with lone pods, whose order of starting is unrelated to their nodes."""
        names = [name for name in self.state.nodes.by_name for _ in range(per_node)]
        pods = [
            pod._replace(
                node_name=node,
                record=Admission(
                    "main", (("gpu", "gpus"),), (), pod.uid, pod.uid, index * 7919 % 997
                ),
            )
            for index, (pod, node) in enumerate(
                zip(self.pods(len(names), gpus), names, strict=True)
            )
        ]
        self.submit(pods)
        self.plan()
        return pods

    def plan(self, *, in_real_time: bool = False) -> float:
        """Steps the planner until it is idle, and returns the seconds taken. Nothing is bound."""
        began = last = time.perf_counter()
        while self.planner.step(self.now):
            step = time.perf_counter() - last
            last += step
            self.longest_step = max(self.longest_step, step)
            if in_real_time:
                self.now += step
        return time.perf_counter() - began

    def run(self) -> None:
        """Plans and carries out the actions until nothing more starts."""
        self.plan()
        while actions := self.planner.take_actions():
            for action in actions:
                match action:
                    case Admitted(_, pods):
                        for member in (self.state.pods[pod.uid] for pod in pods):
                            assert member.assumed
                            attempts.arrive(self.state, member.assumed, self.now)
                    case Commit(_, pods):
                        for member in (self.state.pods[pod.uid] for pod in pods):
                            assert member.node
                            self.planner.note_bound(member.pod.uid, member.node.name, self.now)
                            self.bound.append(member.pod)
                    case Evict(_, pods):
                        for pod in pods:
                            self.removed.append(pod.uid)
                            self.planner.drop_pod(pod.uid, self.now)
            self.plan()
