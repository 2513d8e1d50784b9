"""Follows `explain`'s advice on random clusters, as a person would: by reading its words."""

import copy
import random
import re
from collections import Counter

from berth.sandbox.nodes import RACK
from tests.support.build import cohort, sharer
from tests.support.histories import seeds
from tests.support.world import World


def scene(seed, *, limited=False):
    """Returns the same busy cluster for the same seed, with the facts of each workload."""
    chance = random.Random(seed)

    def policies():
        if limited:
            return {"borrows": chance.choice([None, 0])}
        return {
            "own": chance.choice(["never", "lower_priority"]),
            "reclaim": chance.choice(["never", "never", "any"]),
            "borrows": chance.choice([None, 0, 4]),
        }

    world = World(cohort(*(sharer(name, chance.choice([4, 8, 16]), **policies()) for name in "ab")))
    for rack in ("r1", "r2"):
        world.rack(rack, chance.randint(1, 2))
    facts = {}
    for name in (f"w{number}" for number in range(7)):
        facts[name] = {
            "size": chance.randint(1, 4),
            "gpu": chance.choice([2, 4]),
            "queue": "a" if limited else chance.choice("ab"),
            "priority": 0 if limited else chance.randrange(3),
            "limit": chance.choice([600, 1800, 3600] if limited else [None, 600, 3600]),
            "within": [RACK] * chance.randint(0, 1),
        }
        world.gang(name, **facts[name])
        world.settle()
        world.wait(1)
    return world, facts


def follow(world, name, facts, remedy, less=None):
    """Makes the change. `less` is the index of a part to make one step smaller."""
    config = copy.deepcopy(world.config)
    queues = {each["name"]: each for each in config["resource_queues"]}

    def again(**changes):
        world.delete(name)
        world.gang(name, **facts | changes)

    for index, part in enumerate(remedy.split(", and ")):
        step = int(index == less)
        if found := re.match(r"raise the (\w+) of queue '(.)' on flavor 'any' by (\d+) gpu", part):
            [quota] = queues[found[2]]["resource_groups"][0]["flavors"][0]["resources"]
            quota[found[1].replace("quota", "nominal_quota")] += int(found[3]) - step
        elif found := re.match(r"set reclaim_within_cohort of queue '(.)' to any", part):
            queues[found[1]]["preemption"]["reclaim_within_cohort"] = "any"
        elif found := re.match(r"add (\d+) nodes? of flavor 'any' like (r\d)", part):
            for number in range(int(found[1]) - step):
                world.node(f"(new-{number})", rack=found[2])
        elif found := re.match(r"set berth.dev/priority to (\d+)", part):
            world.change(name, priority=int(found[1]) - step)
        elif found := re.match(r"set berth.dev/max-runtime to (\d+)m", part):
            again(limit=int(found[1]) * 60)
        elif found := re.match(r"run (\d+) pods?, in place of", part):
            again(size=int(found[1]) + step)
        else:
            assert part.startswith(f"use PACK on {RACK}, in place of STRICT_PACK")
            again(within=[])
    world.configure(config)
    before = len(world.evicted)
    world.settle()
    return bool(world.runs(name)), len(world.evicted) - before


def waiting(world, facts):
    return [name for name in facts if world.named(name) and not world.runs(name)]


def test_each_remedy_starts_the_work_and_a_smaller_one_does_not():
    verbs = Counter()
    for seed in seeds(10):
        world, facts = scene(seed)
        for name in waiting(world, facts)[-2:]:
            remedies = world.explain(name)["remedies"]
            assert remedies, (seed, name)
            for remedy in remedies:
                starts, victims = follow(scene(seed)[0], name, facts[name], remedy)
                assert starts, (seed, name, remedy)
                for index, part in enumerate(remedy.split(", and ")):
                    verbs[part.split()[0]] += 1
                    if re.match("raise|add|run|set berth.dev/priority", part):
                        starts, more = follow(scene(seed)[0], name, facts[name], remedy, index)
                        assert not starts or more > victims, (seed, name, remedy, index)
    assert verbs.keys() >= {"raise", "add", "run", "set"}


def test_nearly_all_work_starts_by_its_estimate_when_all_of_it_runs_to_its_limit():
    """A few are late: later work that need not borrow goes before work that must, for one."""
    is_late = []
    for seed in seeds(40):
        world, facts = scene(seed, limited=True)
        due = {name: world.status(name)["estimated_start"] for name in waiting(world, facts)}
        due = {name: at for name, at in due.items() if at}

        while due:
            world.wait(max(world.planner.next_alarm() - world.now, 0))
            world.settle()
            is_late += [world.now > due.pop(name) for name in list(due) if world.runs(name)]
    print(f"{sum(is_late)} of {len(is_late)} were late")
    assert len(is_late) > 40
    assert sum(is_late) < 0.03 * len(is_late)
