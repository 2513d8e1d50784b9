"""Invariants 9 and 10, with tenants who do as they please and nodes and images that fail."""

import random

import pytest

from berth.sandbox.nodes import RACK
from profiles.workloads.kinds.adapter import GangSpec
from tests.support.build import cohort, sharer
from tests.support.histories import seeds
from tests.support.sharing import Sharing
from tests.support.world import World, owner

YEAR, HOUR = 365 * 86_400, 3600
TENANTS = ("a", "b")


class Awkward(Sharing):
    """Two tenants share 24 GPUs with a lender. The fourth node's kubelet is dead."""

    def __init__(self, seed):
        self.chance, self.count = random.Random(seed), 0
        tenants = (sharer(name, 8, own="lower_priority", reclaim="any") for name in TENANTS)
        self.world = World(cohort(*tenants, sharer("lender", 8, reclaim="any")))
        self.world.rack("r1", 2), self.world.rack("r2", 2)
        self.world.budget(0, app="guarded")

    def moves(self):
        return {
            self.workload_arrives: 5,
            self.world.run: 5,
            self.workload_finishes: 1,
            self.pod_begins_to_terminate: 2,
            self.member_is_replaced_by_a_larger: 2,
            self.gang_is_resized: 1,
            self.workload_is_relabelled: 1,
            self.image_fails: 1,
            self.time_passes: 3,
            self.berth_restarts: 1,
        }

    def workload_arrives(self):
        choice, name = self.chance.choice, self.name("w")
        facts = {
            "queue": choice(TENANTS),
            "priority": choice([0, 1, 1000]),
            "gpu": choice([1, 2, 4, 8]),
        }
        facts |= {"grace": choice([0, 30, YEAR]), "limit": choice([None, None, 1000])}
        facts |= {
            "labels": choice([{}, {}, {"app": "guarded"}]),
            **choice([{}, owner("Job", name)]),
        }
        if size := choice(range(4)):
            self.world.gang(name, size, within=choice([[], [RACK]]), **facts)
        else:
            self.world.pod(name, **facts)

    def theirs(self):
        return [pod for pod in self.world.pods.values() if pod.queue in TENANTS]

    def workload_finishes(self):
        for pod in self.pick(self.theirs()):
            self.world.terminate(pod.name.partition("-")[0])

    def pod_begins_to_terminate(self):
        for pod in self.pick(self.theirs()):
            self.world.terminate(pod.name)

    def member_is_replaced_by_a_larger(self):
        for pod in self.pick(pod for pod in self.theirs() if pod.gang and pod.node_name):
            self.world.delete(pod.name)
            name, gpus = f"{pod.gang.name}-{self.name('x')}", self.chance.choice([1, 8, 100])
            self.world.pod(name, gang=pod.gang, queue=pod.queue, gpu=gpus)

    def gang_is_resized(self):
        for pod in self.pick(pod for pod in self.theirs() if pod.gang):
            spec = GangSpec(self.chance.choice([1, 3, 500]))
            self.world.change(pod.gang.name, gang=pod.gang._replace(spec=spec))

    def workload_is_relabelled(self):
        for pod in self.pick(self.theirs()):
            facts = {
                "queue": self.chance.choice(TENANTS),
                "priority": self.chance.choice([0, 1000]),
            }
            self.world.change(pod.name.partition("-")[0], **facts)

    def image_fails(self):
        for pod in self.pick(pod for pod in self.theirs() if pod.node_name):
            self.world.change(pod.name, starting=True, start_error="its image cannot be pulled")

    def time_passes(self, seconds=None):
        """Each pod takes its whole grace period, and some then exit cleanly. Most come back."""
        world = self.world
        world.wait(seconds or self.chance.choice([1, 31, 301, 1801]))

        def is_gone(pod):
            return pod.node_name != "r2-2" and (not pod.node_name or pod.gone_by <= world.now)

        for pod in [pod for pod in world.pods.values() if pod.ending and is_gone(pod)]:
            world.change(pod.name, succeeded=self.chance.random() < 0.5)
        for pod in world.reap(is_gone):
            if self.chance.random() < 0.8:
                world.replace(pod._replace(succeeded=False, starting=False, start_error=None))


@pytest.mark.parametrize("seed", seeds(25))
def test_nothing_is_held_without_a_bound_and_a_guarantee_is_kept(seed):
    history = Awkward(seed)
    world = history.world
    for _ in range(50):
        history.move()
        world.check_what_is_held()

    # An hour for a budget, an hour for a grace period, and an hour if the victim's node is dead.
    world.several("mine", 8, gpu=1, queue="lender")
    deadline = world.now + 3 * HOUR + 900
    while world.runs("mine") < 8:
        assert world.now < deadline, [world.status(pod.name) for pod in world.named("mine")]
        history.workload_arrives()
        history.member_is_replaced_by_a_larger()
        history.time_passes(300)
        world.run()
        world.check_what_is_held()
