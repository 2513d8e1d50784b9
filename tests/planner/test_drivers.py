"""Gangs that make their workers only once they run."""

import random

import pytest

from berth.sandbox.nodes import GPU, RACK
from extender.informers import convert
from extender.planner.model.objects import Later
from profiles.workloads.gang_topologies import UNGROUPED
from tests.support import build
from tests.support.build import PREEMPTS, one_queue
from tests.support.world import World

BY_KIND, BY_AMOUNT, TOGETHER = "kind", "minResources", "together"
either_way = pytest.mark.parametrize("declared", [BY_KIND, BY_AMOUNT])


def driver(world, name, declared, workers=3, gpus=1, own=1, **more):
    if declared == BY_AMOUNT:
        spec = {"min_resources": ((GPU, own + workers * gpus),)}
        world.gang(name, 1, gpu=own, spec=spec, **more)
        return
    later = (Later("worker", workers, convert.shape(build.pod("w", gpu=gpus))),)
    spec = {"roles": (("driver", 1),), "later_together": declared == TOGETHER}
    shapes = [{"role": "driver", "group": more.pop("group", "")}]
    world.gang(name, 1, shapes=shapes, gpu=own, spec=spec, later=later, **more)


def add_workers(world, name, count, gpus=1):
    first = world.named(name)[0]
    gang = first.gang._replace(role="worker" if first.later else "")
    facts = {"gang": gang, "later": first.later, "priority": first.priority}
    for _ in range(count):
        world.pod(f"{name}-w{len(world.pods)}.{world.now}", gpu=gpus, **facts)


@either_way
@pytest.mark.parametrize(("quota", "room"), [(4, 64), (None, 4)])
@pytest.mark.parametrize("restarts", [False, True])
def test_drivers_cannot_fill_a_quota_or_the_nodes_and_starve_their_workers(
    declared, quota, room, restarts
):
    world = World(one_queue(gpu=quota))
    world.node("n", gpus=room)
    for name in "abcd":
        driver(world, name, declared)
        world.now += 1
    world.pod("small", gpu=1)
    world.run()
    if restarts:
        world.restart()
        world.run()
    assert [world.runs(name) for name in ("a", "b", "c", "d", "small")] == [1, 0, 0, 0, 0]

    for count in (2, 3, 4):
        add_workers(world, "a", 1)
        world.run()
        assert (world.runs("a"), world.runs("b")) == (count, 0)
    world.delete("a")
    world.run()
    assert [world.runs(name) for name in "bcd"] == [1, 0, 0]


@either_way
def test_room_is_kept_for_five_minutes_and_late_workers_then_wait_at_the_gangs_age(declared):
    world = World(one_queue(gpu=4))
    world.node("n")
    driver(world, "app", declared)
    world.run()
    world.wait(10)
    world.several("rival", 6, gpu=1)
    world.wait(280)
    assert world.runs("rival") == 0

    world.wait(20)
    world.run()
    assert world.runs("rival") == 3
    add_workers(world, "app", 1)
    world.delete("rival-0")
    world.run()
    assert (world.runs("app"), world.runs("rival")) == (2, 2)


@either_way
def test_a_worker_that_asks_for_more_than_was_declared_does_not_jump_the_line(declared):
    world = World(one_queue(gpu=8))
    world.node("n")
    world.pod("busy", gpu=6)
    driver(world, "app", declared, workers=1)
    world.run()
    world.pod("ahead", gpu=6, priority=5)
    add_workers(world, "app", 1, gpus=6)

    world.delete("busy")
    world.run()

    assert (world.runs("app"), world.runs("ahead")) == (1, 1)


@either_way
def test_workers_that_come_one_by_one_all_get_the_one_rack_that_has_room_for_them(declared):
    world = World()
    world.rack("small", 1, gpus=2)
    world.rack("large", 2, gpus=4)
    driver(world, "app", declared, gpus=2, own=0, within=[RACK])
    world.run()

    for _ in range(3):
        add_workers(world, "app", 1, gpus=2)
        world.run()

    workers = [pod for pod in world.named("app") if world.gpus(pod)]
    assert [world.nodes[pod.node_name].labels[RACK] for pod in workers] == ["large"] * 3


@pytest.mark.parametrize(("wanted", "left"), [(1, 4), (2, 0)])
def test_preemption_takes_only_the_workers_above_the_minimum_or_else_the_whole_gang(wanted, left):
    world = World(one_queue(gpu=5, preemption=PREEMPTS))
    world.node("n")
    driver(world, "app", BY_KIND)
    world.run()
    add_workers(world, "app", 4)
    world.run()

    world.pod("urgent", gpu=wanted, priority=9)
    world.settle()

    assert (world.runs("urgent"), world.runs("app")) == (1, left)


@either_way
def test_a_driver_waits_if_its_workers_would_take_its_user_over_the_limit(declared):
    config = one_queue(gpu=8)
    config["resource_queues"][0]["user_limits"] = {"gpu": 3}
    world = World(config)
    world.node("n")

    driver(world, "app", declared, user="ann")
    world.run()

    assert "needs 4 gpu" in world.reason("app")


@pytest.mark.parametrize("restarts", [False, True])
def test_workers_that_start_together_have_their_room_kept_until_the_last_has_come(restarts):
    world = World()
    world.rack("small", 1, gpus=1)
    world.rack("large", 2, gpus=2)
    driver(world, "app", TOGETHER, within=[RACK])
    world.run()
    world.several("rival", 4, gpu=1)
    add_workers(world, "app", 2)
    if restarts:
        world.restart()
    world.run()
    assert (world.runs("app"), world.runs("rival")) == (1, 1)
    assert "has 3 of its 4 members" in world.reason("app")

    add_workers(world, "app", 1)
    world.run()

    assert (world.runs("app"), set(world.racks("app"))) == (4, {"large"})


def test_room_is_kept_within_the_topology_of_the_one_group_that_a_driver_and_its_workers_are():
    world = World()
    world.rack("small", 1, gpus=1)
    world.rack("large", 2, gpus=2)
    driver(world, "app", BY_KIND, groups=build.ONE_RACK, group=UNGROUPED)
    world.run()

    add_workers(world, "app", 3)
    world.run()

    assert (world.runs("app"), world.racks("app")) == (4, {"large"})


def test_workers_that_start_together_and_come_late_wait_for_room_for_all():
    world = World(one_queue(gpu=4))
    world.node("n")
    driver(world, "app", TOGETHER)
    world.run()
    world.pod("rival", gpu=1)
    world.wait(301)
    world.run()

    add_workers(world, "app", 3)
    world.run()
    assert (world.runs("app"), world.runs("rival")) == (1, 1)
    world.delete("rival")
    world.run()
    assert world.runs("app") == 4


@pytest.mark.parametrize(("after", "runs"), [(290, (4, 0)), (310, (3, 1))])
def test_room_is_kept_for_five_minutes_once_a_worker_that_is_replaced_has_gone(after, runs):
    world = World(one_queue(gpu=4))
    world.node("n")
    driver(world, "app", TOGETHER)
    world.run()
    add_workers(world, "app", 3)
    world.run()
    world.pod("rival", gpu=1)
    world.wait(86400)
    world.run()

    world.change(lost := world.named("app")[-1].name, grace=600)
    world.terminate(lost)
    world.run()
    world.wait(500)
    world.reap()
    world.run()
    world.wait(after)
    world.run()
    add_workers(world, "app", 1)
    world.run()

    assert (world.runs("app"), world.runs("rival")) == runs


def test_min_resources_beyond_the_cluster_ask_for_nodes():
    growing = build.flavor("any", autoscaling={"node_selector": {"pool": "gpu"}})
    world = World(one_queue() | {"resource_flavors": [growing]})

    driver(world, "app", BY_AMOUNT)
    world.run()

    assert "waits for an autoscaler" in world.reason("app")


@pytest.mark.parametrize("seed", range(12))
def test_every_application_that_fits_gets_its_workers_and_ends(seed):
    chance = random.Random(seed)
    world = World(one_queue(gpu=chance.choice([6, 9, None])))
    world.rack("r", 3, gpus=chance.choice([2, 4]))
    wanted = {f"app{n}": chance.randint(1, 5) for n in range(8)}
    for name, workers in wanted.items():
        declared = chance.choice([BY_KIND, BY_AMOUNT, TOGETHER])
        driver(world, name, declared, workers, priority=chance.randint(0, 1))

    for _ in range(200):
        world.wait(1)
        world.run()
        world.check_what_is_held()
        if not (running := [name for name in wanted if world.runs(name)]):
            break
        for name in running:
            made = world.named(name)
            is_early = made[0].gang.spec.later_together and len(made) <= wanted[name]
            assert world.runs(name) == (1 if is_early else len(made))
        name = chance.choice(running)
        if lacking := wanted[name] + 1 - len(world.named(name)):
            add_workers(world, name, chance.randint(1, lacking))
        else:
            world.delete(name)
        if chance.random() < 0.1:
            world.restart()

    assert not world.pods
