"""Seeded random histories of the planner's world, which checks the invariants after every move."""

import os
import random

from berth.sandbox.nodes import RACK
from extender.planner.model.objects import Scope
from extender.planner.model.reasons import Code
from profiles.topology import Strategy
from tests.support import writes
from tests.support.build import PREEMPTS, config, flavor, queue, reservation
from tests.support.world import World, pinnable

POOLS = ("a", "b")

QUEUES = ("main", "other")

TAINT = {"key": "example.com/special", "effect": "NoSchedule"}


def seeds(count):
    """`BERTH_SEEDS=20` plays twenty times as many histories."""
    return range(count * int(os.environ.get("BERTH_SEEDS", "1")))


def random_config(chance):
    def quotas():
        return {"gpu": chance.choice([0, 4, 8, 16, None]), "cpu": chance.choice([8, 40, None])}

    queues = [queue(name, {pool: quotas() for pool in POOLS}) for name in QUEUES]
    return config([flavor(pool, {"pool": pool}) for pool in POOLS], queues)


class History:
    """Pods, gangs, nodes, configurations and restarts, in any order."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.world = World(self.new_config())
        self.count = 0
        for _ in range(chance.randint(2, 8)):
            self.node_joins()

    def move(self):
        moves = self.moves()
        self.chance.choices(list(moves), list(moves.values()))[0]()
        # Events may pile up between two steps of the planner.
        if self.chance.random() < 0.8:
            self.world.plan()

    def moves(self):
        return {
            self.pod_arrives: 4,
            self.gang_arrives: 4,
            self.member_joins: 2,
            self.scheduler_tries: 16,
            self.scheduler_places_all: 2,
            self.binding_lands: 8,
            self.write_lands: 4,
            self.caller_hangs_up: 1,
            self.pod_ends: 6,
            self.stranger_lands: 1,
            self.image_fails: 1,
            self.node_joins: 1,
            self.node_changes: 1,
            self.config_changes: 1,
            self.time_passes: 2,
            self.berth_restarts: 1,
        }

    def new_config(self):
        return random_config(self.chance)

    def name(self, kind):
        self.count += 1
        return f"{kind}{self.count}"

    def shape(self, least_gpus=0):
        gpus = self.chance.choice([least_gpus, 1, 1, 2, 4])
        return {"gpu": gpus, "cpu": self.chance.choice([0, 1, 4])}

    def submitter(self):
        return {"queue": self.chance.choice(QUEUES), "priority": self.chance.randrange(3)}

    def pick(self, options):
        options = list(options)
        return [self.chance.choice(options)] if options else []

    def assumed(self):
        return [member.assumed for member in self.world.state.pods.values() if member.assumed]

    def pod_arrives(self):
        self.world.pod(self.name("pod"), **self.shape(), **self.submitter())

    def gang_arrives(self):
        chance = self.chance
        size, kinds = chance.randint(1, 5), [self.shape(1), self.shape(1)]
        name = self.name("gang")
        self.world.gang(
            name,
            size,
            shapes=chance.choices(kinds, [3, 1], k=max(1, size + chance.choice([-1, 0, 0, 0, 2]))),
            strategy=chance.choice(list(Strategy)),
            within=chance.choice([(), (RACK,)]),
            **chance.choice([{}, pinnable(name)]),
            **self.submitter(),
        )

    def member_joins(self):
        for peer in self.pick(pod for pod in self.world.pods.values() if pod.gang):
            self.world.pod(self.name("late"), gang=peer.gang, queue=peer.queue, **self.shape(1))

    def scheduler_tries(self):
        chance, world = self.chance, self.world
        for assumed in self.pick(assumed for assumed in self.assumed() if not assumed.at_barrier):
            offered = [node for node in world.nodes if chance.random() < 0.8]
            world.offer(assumed.member.pod.uid, offered, chance.choice)

    def scheduler_places_all(self):
        self.world.run()

    def binding_lands(self):
        for uid in self.pick(self.world.binding()):
            self.world.bind(uid)

    def write_lands(self):
        for uid in self.pick(self.world.pods):
            self.world.write(uid)

    def caller_hangs_up(self):
        for assumed in self.pick(self.assumed()):
            self.world.planner.bind_abandoned(assumed.member.pod.uid)

    def pod_ends(self):
        for pod in self.pick(self.world.pods.values()):
            how = self.chance.choice(
                ["deleted", "ending", "succeeded"] if pod.node_name else ["deleted"]
            )
            if how == "deleted":
                self.world.delete(pod.name)
            else:
                self.world.terminate(pod.name) if how == "ending" else self.world.change(
                    pod.name, succeeded=True
                )

    def image_fails(self):
        for pod in self.pick(pod for pod in self.world.pods.values() if pod.node_name):
            self.world.change(pod.name, starting=True, start_error="its image cannot be pulled")

    def stranger_lands(self):
        for node in self.pick(self.world.nodes):
            self.world.pod(self.name("stranger"), on=node, scope=Scope.UNMANAGED, **self.shape())

    def node_joins(self):
        chance = self.chance
        labels, rack = {"pool": chance.choice(POOLS)}, chance.choice(["r1", "r2", "r3", None])
        self.world.node(
            self.name("node"), gpus=chance.choice([2, 4, 8]), cpu=16, rack=rack, labels=labels
        )

    def node_changes(self):
        for node in self.pick(self.world.nodes.values()):
            if self.chance.random() < 0.3:
                self.world.remove_node(node.name)
            else:
                cordon, gpus = self.chance.random() < 0.5, self.chance.choice([2, 8])
                self.world.node(
                    node.name, gpus=gpus, cpu=16, labels=node.labels, unschedulable=cordon
                )

    def config_changes(self):
        self.world.configure(self.new_config())

    def time_passes(self):
        self.world.wait(self.chance.choice([1, 3, 61]))

    def berth_restarts(self):
        world = self.world
        was_starting, usage = self.assumed(), world.usage()
        had_records = any(pod.record and not pod.node_name for pod in world.pods.values())
        world.restart()
        if not was_starting and not had_records:
            assert world.usage() == usage

    def come_to_rest(self):
        """With time enough, every attempt is completed or undone, and all that fits starts."""
        world = self.world
        world.writes.heal()
        for _ in range(4):
            world.wait(61)
            world.settle()


class Unreliable(History):
    """A history with preemption, in which any write may be delayed, refused or dropped."""

    def new_config(self):
        drawn = random_config(self.chance)
        for each in drawn["resource_queues"]:
            each["preemption"] = PREEMPTS
        return drawn

    def moves(self):
        return super().moves() | {self.writes_change: 6, self.delayed_write_lands: 5}

    def writes_change(self):
        kind, fates = self.chance.choice(writes.KINDS), self.world.writes.fates
        if fates.pop(kind, None) is None:
            fates[kind] = self.chance.choice(writes.FATES)

    def delayed_write_lands(self):
        for key in self.pick(self.world.writes.in_flight):
            self.world.writes.land(key)


class DayToDay:
    """Adds to any history what operators and tenants change: states, priorities, reservations."""

    def __init__(self, seed):
        super().__init__(seed)
        for _ in range(2):
            self.calendar_changes()

    def moves(self):
        return super().moves() | {
            self.queue_changes_state: 1.5,
            self.calendar_changes: 1.5,
            self.work_is_paused_or_resumed: 1,
            self.priority_changes: 1.5,
            self.work_is_moved: 1,
            self.time_reaches_an_alarm: 2,
        }

    def new_config(self):
        drawn, choice = super().new_config(), self.chance.choice
        for each in drawn["resource_queues"]:
            each["queueing_strategy"] = choice(["strict_fifo", *["best_effort_fifo"] * 2])
            each["flavor_fungibility"] = {
                "when_can_borrow": choice(["may_stop_search", "try_next_flavor"])
            }
        drawn["resource_flavors"][-1]["node_taints"] = choice([[], [], [TAINT]])
        before = self.world.config["reservations"] if hasattr(self, "world") else []
        return drawn | {"reservations": before}

    def submitter(self):
        more = {"tolerations": self.chance.choice([[], [TAINT]])}
        return super().submitter() | more | self.chance.choice([{}, {"active_deadline": 40}])

    def queue_changes_state(self):
        queues = [dict(each) for each in self.world.config["resource_queues"]]
        for each in queues:
            each["state"] = self.chance.choice(["open"] * 4 + ["paused", "draining"])
        self.world.configure(self.world.config | {"resource_queues": queues})

    def calendar_changes(self):
        given, choice = self.world.config, self.chance.choice
        queues, flavors = (
            [e["name"] for e in given[f"resource_{k}"]] for k in ("queues", "flavors")
        )
        more = choice([{}, {"nodes": 1}, {"nodes": 2}]) | {"lead": choice([0, 50, 500])}
        more |= choice([{}, {"flavor": choice(flavors)}, {"on": {RACK: choice(["r1", "r2"])}}])
        more |= choice([{}, {"queues": [choice(queues)]}, {"queues": queues[:2]}])
        start = self.world.now + choice([-5, 2, 45, 130, 700])
        new = reservation(choice("pqr"), start, choice([30, 200, 2000]), **more)
        others = [each for each in given["reservations"] if each["name"] != new["name"]]
        self.world.configure(given | {"reservations": others + choice([[new]] * 4 + [[]])})

    def time_reaches_an_alarm(self):
        world = self.world
        world.plan()
        world.wait(min((world.planner.next_alarm() or world.now) - world.now, 700))

    def work_is_paused_or_resumed(self):
        paused = [pod for pod in self.world.pods.values() if pod.is_paused]
        for pod in self.pick(self.chance.choice([paused, self.managed()])):
            self.relabel(pod, obstacle=None if pod.is_paused else Code.PAUSED.reason())

    def priority_changes(self):
        for pod in self.pick(self.managed()):
            self.relabel(pod, priority=self.chance.randrange(4))

    def work_is_moved(self):
        for pod in self.pick(pod for pod in self.managed() if not pod.node_name):
            if not any(each.node_name or each.record for each in self.kin(pod)):
                self.relabel(pod, queue=self.submitter()["queue"])

    def managed(self):
        return [pod for pod in self.world.pods.values() if pod.scope is Scope.MANAGED]

    def kin(self, pod):
        return self.world.named(pod.name.partition("-")[0])

    def relabel(self, pod, **facts):
        """The pods of one owner change one by one, and the planner may step in between."""
        for each in self.kin(pod):
            self.world.change(each.name, **facts)
            if self.chance.random() < 0.2:
                self.world.plan()

    def berth_restarts(self):
        world = self.world
        world.run()
        booked = world.planner.booked_nodes()
        world.restart()
        world.plan()
        assert world.planner.booked_nodes() == booked


class UnreliableDayToDay(DayToDay, Unreliable):
    pass
