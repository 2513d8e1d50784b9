"""Seeded random histories of queues that share, under every mix of policies."""

import random

from berth.sandbox.nodes import RACK
from tests.support.build import config, flavor, queue
from tests.support.histories import DayToDay
from tests.support.world import World, owner

POOLS = ("x", "y")
LOWER = "lower_priority"


class Sharing:
    """The world checks invariants 1, 2, 3 and 7 at each move, and 5 at a restart."""

    queues, quotas = ("a", "b", "c"), (4, 8, 2, 0, 12, None)

    def __init__(self, seed):
        self.chance, self.count = random.Random(seed), 0
        self.world = World(self.new_config())
        for _ in range(self.chance.randint(2, 4)):
            self.node_joins()
        for _ in range(self.chance.randint(4, 8)):
            self.workload_arrives()
            self.world.run()

    def moves(self):
        return {
            self.workload_arrives: 4,
            self.world.run: 3,
            self.workload_finishes: 1,
            self.pod_begins_to_terminate: 1,
            self.one_termination_ends: 2,
            self.time_passes: 1,
            self.node_joins: 1,
            self.node_is_lost: 1,
            self.configuration_changes: 1,
            self.berth_restarts: 1,
        }

    def move(self):
        moves = self.moves()
        self.chance.choices(list(moves), list(moves.values()))[0]()
        self.world.plan()

    def new_config(self):
        queues = [self.new_queue(name) for name in self.queues]
        return config([flavor(pool, {"pool": pool}) for pool in POOLS], queues)

    def new_queue(self, name):
        choice = self.chance.choice

        def quota():
            nominal = choice(self.quotas)
            lends = choice([None, None, 0, 2]) if nominal else None
            borrows = choice([None, None, 0, 4])
            return {"nominal_quota": nominal, "lending_limit": lends, "borrowing_limit": borrows}

        reclaim = choice(["any", LOWER, "never"])
        preemption = {
            "within_resource_queue": choice([LOWER, "never"]),
            "reclaim_within_cohort": reclaim,
            "borrow_within_cohort": choice([LOWER, "never"][reclaim == "never" :]),
            "min_runtime_seconds": choice([0, 0, 0, 30]),
        }
        quotas = {pool: {"gpu": quota()} for pool in choice([POOLS[:1], POOLS])}
        more = {"cohort_name": "all", "hold_after_seconds": choice([600, 0])}
        return queue(name, quotas, preemption=preemption, **more)

    def name(self, kind):
        self.count += 1
        return f"{kind}{self.count}"

    def pick(self, options):
        options = list(options)
        return [self.chance.choice(options)] if options else []

    def submitter(self):
        return {"queue": self.chance.choice(self.queues), "priority": self.chance.choice(range(4))}

    def workload_arrives(self):
        choice, name = self.chance.choice, self.name("w")
        facts = self.submitter() | {"gpu": choice([2, 1, 4, 8])}
        facts |= {"grace": choice([0, 30]), "limit": choice([None, None, 100, 1000])}
        facts |= choice([{}, {}, owner("Job", name), owner("RayJob", name)])
        size, spare = choice(range(4)), choice(range(3))
        if size:
            self.world.gang(name, size, count=size + spare, within=choice([[], [RACK]]), **facts)
        else:
            self.world.several(name, 1 + spare, **facts)

    def workload_finishes(self):
        for pod in self.pick(self.world.pods.values()):
            self.world.delete(pod.name.partition("-")[0])

    def pod_begins_to_terminate(self):
        for pod in self.pick(p for p in self.world.pods.values() if p.node_name and not p.ending):
            self.world.terminate(pod.name)

    def one_termination_ends(self):
        for pod in self.pick(pod for pod in self.world.pods.values() if pod.ending):
            self.world.delete(pod.name)
            self.world.replace(pod)

    def time_passes(self):
        self.world.wait(self.chance.choice([1, 31, 46, 601]))

    def node_joins(self):
        choice = self.chance.choice
        if len(self.world.nodes) < 5:
            where = {"rack": choice(["r1", "r2"]), "labels": {"pool": choice("xxxy")}}
            self.world.node(self.name("n"), gpus=choice([8, 4]), **where)

    def node_is_lost(self):
        world = self.world
        for node in self.pick(world.nodes):
            world.remove_node(node)
            for pod in [pod for pod in world.pods.values() if pod.node_name == node]:
                world.delete(pod.name)
                world.replace(pod)

    def configuration_changes(self):
        # What runs on a flavor that its queue has lost is charged to none, by the planner alone.
        def layout(each):
            return [len(q["resource_groups"][0]["flavors"]) for q in each["resource_queues"]]

        drawn = self.new_config()
        if all(map(int.__ge__, layout(drawn), layout(self.world.config))):
            self.world.configure(drawn)

    def berth_restarts(self):
        world = self.world
        world.run()
        usage = world.usage()
        world.restart()
        assert world.usage() == usage

    def evictions_stop(self):
        """Invariant 4. Each victim is replaced at once, and has no run-time limit any more."""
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


class Organisation(Sharing):
    """The same on random trees of cohorts, with weights, users, limits and fair sharing."""

    queues, quotas = ("a", "b", "c", "d"), (0, 0, 2, 4, 4, 8, 8, 2, None)

    def new_config(self):
        choice = self.chance.choice
        parents = {"all": None, "p": "all", "q": choice(["all", "all", "p"])}
        cohorts = [self.new_cohort(name, parent) for name, parent in parents.items()]
        drawn = super().new_config() | {"cohorts": cohorts}
        for each in drawn["resource_queues"]:
            each |= {"cohort_name": choice("ppqq") if choice(range(5)) else "all"}
            each |= {"weight": choice([1, 1, 2, 0.5, 0])}
            each |= choice([{}, {}, {}, {"user_limits": {"gpu": choice([4, 8])}}])
            each |= choice([{}] * 5 + [{"budget": {"gpu_hours": choice([1, 4]), "period": "day"}}])
        fair = {"half_life": choice(["7d", "10m", 0]), "preemption": choice([True, True, False])}
        return drawn | ({"fair_sharing": fair} if choice(range(4)) else {})

    def new_cohort(self, name, parent):
        choice = self.chance.choice
        limits = {
            "lending_limit": choice([None, None, 2]),
            "borrowing_limit": choice([None, None, 4]),
        }
        quotas = {pool: {"gpu": {"nominal_quota": choice([0, 0, 4, 8])}} for pool in POOLS}
        for each in quotas.values() if parent else ():
            each["gpu"] |= limits
        return queue(name, quotas, parent=parent, weight=choice([1, 1, 3]))

    def new_queue(self, name):
        drawn = super().new_queue(name)
        if self.chance.random() < 0.5:
            drawn["preemption"]["reclaim_within_cohort"] = "any"
        return drawn

    def workload_arrives(self):
        if self.chance.random() < 0.5:
            super().workload_arrives()
        else:
            facts = self.submitter() | {"gpu": self.chance.choice([1, 2, 4])}
            self.world.several(self.name("w"), self.chance.randint(1, 6), **facts)

    def submitter(self):
        return super().submitter() | {"user": self.chance.choice(["ann", "bob", "cy"])}


class Crowd(Organisation):
    """Many queues that are alike, and few kinds of work, so that most classes are not heads."""

    queues = tuple("abcdefgh")

    def new_config(self):
        drawn = super().new_config()
        like = drawn["resource_queues"][0]
        for each in drawn["resource_queues"]:
            quota = {"x": {"gpu": self.chance.choice([0, 0, 2, 4])}}
            each |= queue(
                each["name"], quota, preemption=like["preemption"], hold_after_seconds=600
            )
        return drawn | {"fair_sharing": drawn.get("fair_sharing", {})}

    def workload_arrives(self):
        for _ in range(3):
            facts = self.submitter() | {"priority": self.chance.choice([0, 0, 1])}
            self.world.several(self.name("w"), 2, gpu=self.chance.choice([2, 2, 4]), **facts)


class SharingDayToDay(DayToDay, Sharing):
    pass


class OrganisationDayToDay(DayToDay, Organisation):
    pass
