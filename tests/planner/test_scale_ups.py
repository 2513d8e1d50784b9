import pytest

from berth.sandbox.nodes import RACK
from tests.support.build import PREEMPTS, config, flavor, queue
from tests.support.world import World, owner


def growing(name, **more):
    autoscaling = {"node_selector": {"agentpool": name}, "timeout_seconds": 100}
    return flavor(name, {"agentpool": name}, autoscaling=autoscaling, **more)


def world_of(*flavors, quota=16, **more):
    quotas = {each["name"]: {"gpu": quota} for each in flavors}
    return World(config(flavors, [queue("main", quotas, **more)]))


def asks_for(world, name):
    """The pools that its pods' node selectors name."""
    return [r.values[0] for pod in world.named(name) for r in pod.shape.needs.selector]


@pytest.mark.parametrize("restarts", [False, True])
def test_scenario_18_only_work_within_quota_asks_for_nodes_and_it_starts_whole(restarts):
    world = world_of(growing("h100"))
    world.gang("a", 2, gpu=8, within=[RACK])
    world.gang("b", 2, gpu=8)
    world.run()
    if restarts:
        world.restart()
    world.node("first", rack="r", labels={"agentpool": "h100"})
    world.run()
    assert (asks_for(world, "a"), asks_for(world, "b")) == (["h100"] * 2, [])
    assert (world.runs("a"), world.reason("a")) == (
        0,
        "waits for an autoscaler to add nodes of flavor 'h100'",
    )
    assert "quota" in world.reason("b") or "held" in world.reason("b")

    world.node("second", rack="r", labels={"agentpool": "h100"})
    world.run()

    assert (world.runs("a"), asks_for(world, "b")) == (2, [])


def test_every_pod_of_a_kind_asks_up_to_the_quota():
    world = world_of(growing("h100"))

    world.several("job", 20, gpu=1)
    world.run()

    assert len(asks_for(world, "job")) == 16


def test_an_earlier_flavor_that_can_grow_goes_before_a_later_one_with_room():
    world = world_of(growing("h100"), flavor("t4", {"agentpool": "t4"}))
    world.node("t4", labels={"agentpool": "t4"})

    world.pod("job", gpu=1)
    world.pod("picky", gpu=1, nodeSelector={"agentpool": "t4"})
    world.run()

    assert (asks_for(world, "job"), world.runs("job"), world.runs("picky")) == (["h100"], 0, 1)


def test_with_room_on_its_nodes_no_selector_is_written():
    world = world_of(growing("h100"))
    world.node("n", labels={"agentpool": "h100"})

    world.pod("job", gpu=1)
    world.run()

    assert (asks_for(world, "job"), world.runs("job")) == ([], 1)


def test_when_no_nodes_come_an_owners_pods_are_replaced_and_take_the_next_flavor():
    world = world_of(growing("h100"), flavor("t4", {"agentpool": "t4"}))
    world.node("t4", labels={"agentpool": "t4"})
    world.gang("job", 2, gpu=1, **owner("Job"))
    created = world.named("job")
    world.wait(99)
    world.wait(99)
    assert world.evicted == []

    world.wait(1)
    [removal] = world.removals
    assert (removal.cause, removal.owner.kind, removal.requeues) == ("ScaleUpTimedOut", "Job", True)
    world.reap()
    for pod in created:
        world.replace(pod)
    world.run()

    assert world.where("job") == {"t4": 2}


@pytest.mark.parametrize(("facts", "t4_nodes"), [({}, 1), (owner("Job"), 0)], ids=["bare", "alone"])
def test_pods_that_nobody_would_replace_or_that_have_no_other_flavor_keep_asking(facts, t4_nodes):
    world = world_of(growing("h100"), flavor("t4", {"agentpool": "t4"}))
    world.rack("t4", t4_nodes, labels={"agentpool": "t4"})
    world.pod("job", gpu=1, **facts)
    world.run()

    world.wait(1000)
    assert (world.evicted, world.reason("job")[:37]) == (
        [],
        "no nodes of flavor 'h100' came in tim",
    )

    world.node("late", labels={"agentpool": "h100"})
    world.run()
    assert world.where("job") == {"late": 1}


def test_nodes_are_asked_for_before_anyone_is_preempted_and_victims_only_when_none_come():
    world = world_of(growing("h100"), preemption=PREEMPTS)
    world.node("n", labels={"agentpool": "h100"})
    world.pod("low", gpu=8)
    world.run()

    world.pod("urgent", gpu=8, priority=9)
    world.settle()
    assert world.evicted == []

    world.wait(100)
    world.settle()
    assert (world.evicted, world.runs("urgent")) == (["low"], 1)


def test_a_head_with_no_room_on_a_fixed_flavor_causes_no_scale_up_for_its_workers():
    flavors = [flavor("cpu", {"agentpool": "cpu"}), growing("h100")]
    quotas = {"cpu": {"cpu": 64, "gpu": 0}, "h100": {"cpu": 0, "gpu": 8}}
    world = World(config(flavors, [queue("main", quotas)]))
    world.gang("ray", 2, shapes=[{"cpu": 4}, {"gpu": 8}])
    world.run()
    assert asks_for(world, "ray") == []

    world.node("cpu", gpus=0, labels={"agentpool": "cpu"})
    world.run()

    assert (asks_for(world, "ray"), world.runs("ray")) == (["h100"], 0)


def test_filter_never_backs_off_for_a_pod_that_asks_for_nodes():
    """To back off is to answer with an error, and autoscalers pass such a pod over."""
    world = world_of(growing("h100"), quota=8)
    world.pod("scaling", gpu=8)
    world.pod("over", gpu=8)
    world.run()
    sample = [f"other-{number}" for number in range(100)]

    def backs_off(name):
        [pod] = world.named(name)
        return any(world.planner.filter(pod, sample, None, world.now).back_off for _ in range(20))

    assert (backs_off("scaling"), backs_off("over")) == (False, True)
