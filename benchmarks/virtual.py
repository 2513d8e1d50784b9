"""Nodes, pods and jobs for the virtual cluster of `berth simulate`, and a timer for its planner."""

import itertools
import time
from collections.abc import Iterator

from benchmarks.objects import RACK_SIZE
from berth.sandbox.nodes import RACK, NodeGroup
from berth.simulate.cluster import VirtualCluster
from berth.simulate.jobs import Job, PodSet, plain_shape, plain_submission
from extender.informers import convert
from extender.planner.model.objects import Node, Pod, Scope
from extender.planner.model.records import Admission
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.topology import Topology
from profiles.workloads.gangs import Gang
from profiles.workloads.kinds.adapter import GangSpec

ZONE = "topology.kubernetes.io/zone"
ONE_RACK = Topology.read({RACK: "STRICT_PACK"})
_RACKS_IN_A_ZONE = 84


def nodes(count: int, rack_size: int = RACK_SIZE) -> Iterator[Node]:
    racks = count // rack_size
    for first in range(0, racks, _RACKS_IN_A_ZONE):
        own, zone = min(_RACKS_IN_A_ZONE, racks - first), f"z{first}"
        group = NodeGroup(zone, own, rack_size, gpus=8, labels={ZONE: zone})
        yield from map(convert.node, group.manifests())


def job(at: float, runs: float, pods: int, gpus: int, limit: float | None, user: str = "") -> Job:
    """Returns a lone pod, or a gang that keeps to one rack."""
    made = Job(
        "job",
        at,
        runs,
        (PodSet(pods, plain_shape(1000, 0, gpus)),),
        plain_submission("bench", user, None),
        limit=limit,
    )
    return made._replace(gang_size=pods, topology=ONE_RACK) if pods > 1 else made


class TimedCluster(VirtualCluster):
    """A virtual cluster in which only the planner takes time: no node is scored."""

    def __init__(self, config: SchedulerConfig, node_count: int) -> None:
        super().__init__(Policy(config), nodes(node_count), 1000.0)
        self.state = self.planner.state
        self.longest_step = 0.0
        self._numbers = itertools.count()

    def node_for(self, pod: Pod) -> str | None:
        member = self.state.pods.get(pod.uid)
        return member.node.name if member and member.node and member.assumed else None

    def pods(
        self, count: int, gpus: int = 1, topology: Topology | None = None, priority: int = 0
    ) -> list[Pod]:
        """Returns new pods, which are one gang if a topology is given."""
        shape = plain_shape(1000, 0, gpus)
        gang = Gang(f"gang-{next(self._numbers)}", GangSpec(count), topology) if topology else None
        like = Pod(
            "", "bench", "", shape, self.now, priority, scope=Scope.MANAGED, queue="main", gang=gang
        )
        names = (f"pod-{next(self._numbers)}" for _ in range(count))
        return [like._replace(uid=name, name=name) for name in names]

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

    def settle(self) -> list[Pod]:
        """Runs until nothing more starts, and returns the pods that did. Victims do not return."""
        bound, evicted = self.run()
        return bound + self.settle() if evicted else bound
