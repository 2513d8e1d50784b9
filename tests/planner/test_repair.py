import pytest

from berth.sandbox.nodes import RACK
from extender.informers import convert
from profiles.workloads.kinds.adapter import SUBMITTER
from tests.support import build
from tests.support.build import gang_profile, one_queue
from tests.support.world import World, owner

TAINT = [{"key": "bad", "effect": "NoSchedule"}]


def running_gang(nodes=2, labels=None, facts=None, **config):
    """Four members of 4 GPUs, on rack r1. Rack r2 is free."""
    world = World(one_queue(**config))
    world.rack("r1", nodes, labels=labels)
    world.rack("r2", 4, labels=labels)
    world.gang("g", 4, gpu=4, within=[RACK], **facts or {})
    world.run()
    return world


def lose(world, node, *, replaced=True):
    lost = [pod for pod in world.named("g") if pod.node_name == node]
    world.remove_node(node)
    for each in lost:
        world.delete(each.name)
    world.plan()
    for each in lost if replaced else ():
        world.replace(each)
    return lost


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("quota", [16, None], ids=["quota", "room"])
def test_a_lost_members_quota_and_room_are_kept_even_from_higher_priority(quota, restarts):
    world = running_gang(gpu=quota)
    rival = {} if quota else {"nodeSelector": {RACK: "r1"}}
    world.pod("rival", gpu=4, priority=900, **rival)
    lost = world.named("g")[0]

    world.delete(lost.name)
    if restarts:
        world.restart()
    world.run()
    world.wait(299)
    assert (world.runs("g"), world.runs("rival")) == (3, 0)
    assert world.status("g")["state"] == "repairing"

    world.replace(lost)
    world.run()
    assert (world.runs("g"), world.racks("g"), world.runs("rival")) == (4, {"r1"}, 0)


def test_with_no_room_in_its_rack_it_waits_as_long_as_it_takes_and_keeps_its_quota():
    world = running_gang(gpu=16)
    world.pod("rival", gpu=4)

    lose(world, "r1-2")
    world.run()
    world.wait(30 * 86_400)
    assert (world.runs("g"), world.runs("rival"), world.evicted) == (2, 0, [])
    assert "r1, where the rest of the gang is" in world.reason("g")

    world.node("r1-3", rack="r1")
    world.run()
    assert world.where("g") == {"r1-1": 2, "r1-3": 2}


def test_room_that_comes_free_bit_by_bit_in_its_rack_is_kept_for_the_replacements():
    world = running_gang(nodes=3)
    world.several("small", 16, gpu=1, nodeSelector={RACK: "r1"})
    world.run()
    lose(world, "r1-2")

    for each in [pod for pod in world.named("small") if pod.node_name]:
        world.delete(each.name)
        world.run()

    assert (world.runs("g"), world.runs("small")) == (4, 0)


def test_a_total_loss_frees_the_domain():
    world = running_gang()

    lose(world, "r1-2")
    lose(world, "r1-1")
    world.run()

    assert (world.runs("g"), world.racks("g")) == (4, {"r2"})


@pytest.mark.parametrize(
    ("profiles", "labels", "timeout"),
    [([gang_profile(repairTimeoutSeconds=50)], None, 50), (None, {"market-type": "SPOT"}, 600)],
    ids=["configured", "spot"],
)
def test_the_repair_timeout_restarts_the_gang_whole_elsewhere(profiles, labels, timeout):
    world = running_gang(labels=labels, profiles=profiles, facts=owner("Job"))
    lose(world, "r1-2")
    world.run()

    world.wait(timeout - 1)
    assert world.evicted == []
    world.wait(1)
    for survivor in world.reap():
        world.replace(survivor)
    world.run()

    assert (world.runs("g"), world.racks("g")) == (4, {"r2"})
    assert [(each.cause, bool(each.owner)) for each in world.removals] == [("RepairTimedOut", True)]


def test_the_repair_timeout_does_not_run_while_no_replacement_waits():
    world = running_gang(profiles=[gang_profile(repairTimeoutSeconds=50)])

    lose(world, "r1-2", replaced=False)
    world.wait(1000)

    assert world.evicted == []


def test_scenario_14_a_replacement_avoids_the_tainted_node_and_is_charged_once():
    world = running_gang(nodes=3, gpu=16)
    lost = next(pod for pod in world.named("g") if pod.node_name == "r1-1")
    world.node("r1-1", rack="r1", taints=TAINT)
    world.run()
    assert world.evicted == []

    world.terminate(lost.name)
    world.replace(lost)
    world.settle()

    assert world.where("g") == {"r1-1": 1, "r1-2": 2, "r1-3": 1}
    assert world.status()["queues"][0]["usage"] == {"any": {"gpu": 16}}


@pytest.mark.parametrize("is_deleted", [False, True])
def test_members_that_have_succeeded_do_not_break_the_rest_or_keep_room(is_deleted):
    world = running_gang(gpu=16)
    world.pod("next", gpu=4)
    done = world.named("g")[0].name

    world.change(done, succeeded=True)
    if is_deleted:
        world.delete(done)
    world.run()

    assert (world.status("g")["state"], world.runs("next"), world.evicted) == ("running", 1, [])


def test_a_gang_that_never_started_and_is_short_of_members_holds_nothing():
    world = World(one_queue(gpu=8, hold_after=0))
    world.node("n")
    world.gang("g", 4, count=3, gpu=2, priority=9)

    world.pod("other", gpu=8)
    world.run()

    assert (world.runs("other"), world.state.reservations.all) == (1, {})


def test_a_gang_that_grows_does_not_jump_the_line():
    world = running_gang(nodes=3, gpu=20)
    world.pod("first", gpu=4)
    world.now += 1
    gang = world.named("g")[0].gang
    grown = gang._replace(spec=gang.spec._replace(size=5))

    world.change("g", gang=grown)
    world.pod("g-new", gpu=4, gang=grown)
    world.run()

    assert (world.runs("first"), world.runs("g")) == (1, 4)


def test_the_minimum_of_each_role_is_the_gang_and_the_rest_join_one_by_one():
    world = World(one_queue(gpu=5))
    world.node("n")
    roles = [{"role": role} for role in ["a"] * 5 + ["b"] * 2]

    world.gang("ray", 3, shapes=roles, gpu=1, spec={"roles": (("a", 1), ("b", 2))})
    world.run()

    assert sorted(pod.gang.role for pod in world.named("ray") if pod.node_name) == list("aaabb")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_submitters_quota_is_kept_until_it_comes(restarts):
    world = World(one_queue(cpu=5))
    world.node("n")
    world.pod("ahead", cpu=1)
    submitter = convert.shape(build.pod("submitter", cpu=1))
    world.gang("ray", 2, cpu=2, submitter=submitter)
    world.run()
    assert world.runs("ray") == 0

    world.delete("ahead")
    world.pod("rival", cpu=1)
    world.run()
    if restarts:
        world.restart()
        world.run()
    assert (world.runs("ray"), world.runs("rival")) == (2, 0)

    gang = world.named("ray")[0].gang._replace(role=SUBMITTER)
    world.pod("submitter", cpu=1, gang=gang, submitter=submitter)
    world.run()
    assert (world.runs("submitter"), world.runs("rival")) == (1, 0)

    world.change("submitter", succeeded=True)
    world.run()
    assert world.runs("rival") == 1
