"""A state machine over every mix of policies.

The world's own accounting checks invariants 1, 2, 3 and 7 at each step. A restart checks
invariant 5, and the end of each run checks 4 and 6.
"""

from collections import Counter

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from berth.sandbox.nodes import RACK
from extender.planner.model.actions import Cause
from tests.support.build import config, flavor, queue
from tests.support.world import World, owner

QUEUES, POOLS = ("a", "b", "c"), ("x", "y")
LOWER = "lower_priority"
SEEN = Counter()


@st.composite
def queues(draw, name):
    def quota():
        nominal = draw(st.sampled_from([4, 8, 2, 0, 12, None]))
        lends = draw(st.sampled_from([None, None, 0, 2])) if nominal else None
        borrows = draw(st.sampled_from([None, None, 0, 4]))
        return {
            "gpu": {"nominal_quota": nominal, "lending_limit": lends, "borrowing_limit": borrows}
        }

    reclaim = draw(st.sampled_from(["any", LOWER, "never"]))
    preemption = {
        "within_resource_queue": draw(st.sampled_from([LOWER, "never"])),
        "reclaim_within_cohort": reclaim,
        "borrow_within_cohort": draw(st.sampled_from([LOWER, "never"][reclaim == "never" :])),
        "min_runtime_seconds": draw(st.sampled_from([0, 0, 0, 30])),
    }
    pools = draw(st.sampled_from([POOLS[:1], POOLS]))
    more = {"cohort_name": "all", "hold_after_seconds": draw(st.sampled_from([600, 0]))}
    return queue(name, {pool: quota() for pool in pools}, preemption=preemption, **more)


configs = st.tuples(*map(queues, QUEUES)).map(
    lambda drawn: config([flavor(pool, {"pool": pool}) for pool in POOLS], drawn)
)
nodes = st.tuples(st.sampled_from("xxxy"), st.sampled_from(["r1", "r2"]), st.sampled_from([8, 4]))
workloads = st.fixed_dictionaries(
    {
        "queue": st.sampled_from(QUEUES),
        "priority": st.integers(0, 3),
        "gpu": st.sampled_from([2, 1, 4, 8]),
        "grace": st.sampled_from([0, 30]),
        "limit": st.sampled_from([None, None, 100, 1000]),
        "size": st.integers(0, 3),
        "spare": st.integers(0, 2),
        "in_one_rack": st.booleans(),
        "kind": st.sampled_from([None, None, "Job", "RayJob"]),
    }
)
picks = st.integers(0, 1000)


class Sharing(RuleBasedStateMachine):
    @initialize(
        config=configs,
        fleet=st.lists(nodes, min_size=2, max_size=4),
        work=st.lists(workloads, min_size=4, max_size=8),
    )
    def begin(self, config, fleet, work):
        self.world, self.count = World(config), 0
        for node in fleet:
            self.node_joins(node)
        for each in work:
            self.arrives(each, is_placed=True)

    def name(self, kind):
        self.count += 1
        return f"{kind}{self.count}"

    def pick(self, number, options):
        options = list(options)
        return options[number % len(options) :][:1] if options else []

    @rule(workload=workloads, is_placed=st.booleans())
    def arrives(self, workload, is_placed):
        world, name, facts = self.world, self.name("w"), dict(workload)
        size, spare, in_one_rack, kind = map(facts.pop, ("size", "spare", "in_one_rack", "kind"))
        facts |= owner(kind, name) if kind else {}
        if size:
            world.gang(name, size, count=size + spare, within=[RACK] * in_one_rack, **facts)
        else:
            world.several(name, 1 + spare, **facts)
        world.run() if is_placed else world.plan()

    @rule()
    def kube_scheduler_places_all(self):
        self.world.run()

    @rule(number=picks)
    def finishes(self, number):
        for pod in self.pick(number, self.world.pods.values()):
            self.world.delete(pod.name.partition("-")[0])
        self.world.plan()

    @rule(number=picks)
    def begins_to_terminate(self, number):
        for pod in self.pick(
            number, (p for p in self.world.pods.values() if p.node_name and not p.ending)
        ):
            self.world.terminate(pod.name)
        self.world.plan()

    @precondition(lambda self: any(pod.ending for pod in self.world.pods.values()))
    @rule(number=picks)
    def one_termination_ends(self, number):
        for pod in self.pick(number, (pod for pod in self.world.pods.values() if pod.ending)):
            self.world.delete(pod.name)
            self.world.replace(pod)
        self.world.plan()

    @rule(seconds=st.sampled_from([1, 31, 46, 601]))
    def time_passes(self, seconds):
        self.world.wait(seconds)

    @precondition(lambda self: len(self.world.nodes) < 5)
    @rule(node=nodes)
    def node_joins(self, node):
        pool, rack, gpus = node
        self.world.node(self.name("n"), gpus=gpus, rack=rack, labels={"pool": pool})
        self.world.plan()

    @rule(number=picks)
    def node_is_lost(self, number):
        world = self.world
        for node in self.pick(number, world.nodes):
            world.remove_node(node)
            for pod in [pod for pod in world.pods.values() if pod.node_name == node]:
                world.delete(pod.name)
                world.replace(pod)
        world.plan()

    @rule(config=configs)
    def configuration_changes(self, config):
        # What runs on a flavor that its queue has lost is charged to none, by the planner alone.
        def layout(each):
            return [len(q["resource_groups"][0]["flavors"]) for q in each["resource_queues"]]

        if all(map(int.__ge__, layout(config), layout(self.world.config))):
            self.world.configure(config)
            self.world.plan()

    @rule()
    def berth_restarts(self):
        world = self.world
        world.run()
        usage = dict(world.state.ledger.usage)
        world.restart()
        assert world.state.ledger.usage == usage
        world.plan()

    def teardown(self):
        if not hasattr(self, "world"):
            return
        world = self.world
        self.evictions_stop()
        SEEN.update(each.message.split()[-1] for each in world.removals if each.preemptor)
        SEEN.update(each.cause for each in world.removals)

        for pod in list(world.pods.values()):
            world.delete(pod.name)
        world.plan()
        state, holds = world.state, world.state.reservations
        assert not (state.ledger.usage or state.pods or state.workloads or state.by_owner)
        assert not (state.ending or state.leaving or state.running or state.queue.firsts())
        assert not (holds.all or holds.on_node or holds.on_key or holds.awaiting)

    def evictions_stop(self):
        """With every victim replaced at once. What reaches its limit comes back with none."""
        world, quiet = self.world, 0
        for _ in range(60):
            world.run()
            gone = world.reap()
            for pod in gone:
                world.replace(pod._replace(max_runtime=None))
            world.wait(0 if gone else 1200)
            quiet = 0 if gone else quiet + 1
            if quiet == 4:
                return
        raise AssertionError(f"evictions never stop: {world.evicted[-12:]}")


@pytest.mark.timeout(900)
def test_the_invariants_hold_under_every_mix_of_policies():
    """Hypothesis also draws on the constants in whichever modules are loaded, so one seed may miss
    the rarest policy. Further seeds are tried until each has had a victim."""
    policies = {"within_resource_queue", "reclaim_within_cohort", "borrow_within_cohort"}
    wanted, limits = {*policies, Cause.OUT_OF_TIME}, settings(max_examples=100)
    for number in range(10):
        machine = seed(number)(Sharing)
        run_state_machine_as_test(machine, settings=settings(limits, stateful_step_count=30))
        if SEEN.keys() >= wanted:
            break

    assert SEEN.keys() >= wanted
