"""From the choice of victims until the preemptor runs, and what goes wrong on the way."""

import pytest

from extender.planner.lifecycle import attempts
from tests.support.build import sharer
from tests.support.preempting import LOWER, on, preempting, sharing, start
from tests.support.world import owner
from tests.support.writes import FATES


def test_a_terminating_pods_room_counts_before_any_victim():
    world = preempting(nodes=2)
    start(world, "leaving", gpu=8, priority=9, grace=30)
    start(world, "low", gpu=8)
    world.terminate("leaving")

    world.pod("urgent", gpu=8, priority=5)
    world.run()
    assert (world.evicted, world.runs("urgent")) == ([], 0)

    world.settle()
    assert (world.evicted, world.runs("urgent")) == ([], 1)


def test_two_preemptors_share_one_large_victim_and_never_count_it_twice():
    world = preempting(nodes=2)
    world.several("low", 2, gpu=8, grace=30)
    world.run()

    world.several("half", 2, gpu=4, priority=9)
    world.run()
    assert len(world.evicted) == 1
    world.pod("third", gpu=4, priority=9)
    world.run()
    assert len(world.evicted) == 2

    world.settle()
    assert (world.runs("half"), world.runs("third")) == (2, 1)


@pytest.mark.parametrize("restarts", [False, True])
def test_scenario_10_freed_room_stays_with_the_preemptor(restarts):
    ours = sharer("a", 0, reclaim=LOWER, to_borrow=LOWER)
    world = sharing(ours, sharer("b", 0), sharer("lender", 16), nodes=2)
    start(world, "mine", gpu=8, queue="a", priority=5)
    world.several("theirs", 2, gpu=4, queue="b", grace=30)
    world.run()
    world.pod("urgent", gpu=8, queue="a", priority=5)
    world.run()

    for victim in world.named("theirs"):
        world.delete(victim.name)
        world.replace(victim)
        world.pod("owner", gpu=4, queue="lender")
        if restarts:
            world.restart()
        world.run()
        world.delete("owner")

    assert (world.runs("urgent"), world.runs("theirs"), len(world.evicted)) == (1, 0, 2)


def test_scenario_12_a_stuck_victim_is_reported_and_another_is_chosen():
    world = preempting(nodes=3, gpu=17)
    start(world, "other", gpu=8, grace=30)
    start(world, "stuck", gpu=8, grace=30)
    world.pod("urgent", gpu=8, priority=9)
    world.run()
    world.pod("small", gpu=1, priority=9)

    world.run()
    assert (world.evicted, world.runs("small")) == (["stuck"], 1)

    world.wait(30 + 15)
    assert world.evicted == ["stuck", "other"]
    assert ("stuck", "StuckTerminating") in world.notices
    assert [pod["name"] for pod in world.status()["stuck_pods"]] == ["stuck"]
    world.delete("other")
    world.run()
    assert world.runs("urgent") == 1
    assert world.status()["queues"][0]["usage"] == {"any": {"gpu": 9}}


def test_two_preemptors_do_not_spend_one_budget_twice():
    world = preempting(nodes=2)
    world.several("guarded", 2, gpu=8, labels={"app": "guarded"})
    world.budget(1, app="guarded")
    world.run()
    world.writes.fates["eviction"] = "refuse"

    world.several("urgent", 2, gpu=8, priority=9)
    world.run()

    assert len(world.removals) == 1


def test_a_victim_whose_eviction_is_refused_is_let_off_and_another_goes():
    world = preempting(nodes=2)
    start(world, "other", gpu=8)
    world.gang("refused", 2, gpu=4)
    first = min(pod.name for pod in world.named("refused"))
    world.run()
    world.writes.fates["eviction"] = "refuse"
    world.pod("urgent", gpu=8, priority=9)
    world.run()

    world.wait(15)
    world.writes.heal()
    world.wait(1)
    world.settle()

    assert (world.evicted, world.runs("urgent")) == (["other"], 1)
    assert world.status("refused")["state"] == "running"
    assert [name for name, cause in world.notices if cause == "Spared"] == [first]


def test_a_gang_that_a_kill_left_half_evicted_goes_whole_and_an_untouched_one_may_stay():
    world = preempting(nodes=2)
    world.gang("half", 4, gpu=2, grace=30, **on("r-1"))
    world.gang("whole", 4, gpu=2, grace=30, **on("r-2"))
    world.run()
    world.writes.fates["eviction"] = "refuse"
    world.gang("urgent", 2, gpu=8, priority=9)
    world.run()
    world.terminate(world.named("half")[0].name)
    world.node("new")

    world.restart()
    world.writes.heal()
    world.wait(0)
    world.settle()

    assert (world.runs("half"), world.runs("whole"), world.runs("urgent")) == (0, 4, 2)


@pytest.mark.parametrize(
    ("kind", "gpus", "evicted", "suspends"),
    [("Job", 1, 1, False), ("Job", 8, 8, True), ("RayJob", 1, 8, True)],
)
def test_an_owner_is_suspended_when_all_of_its_pods_go(kind, gpus, evicted, suspends):
    world = preempting()
    world.several("low", 8, gpu=1, **owner(kind))
    world.run()

    world.pod("urgent", gpu=gpus, priority=9)
    world.run()

    [removal] = world.removals
    assert (len(removal.pods), bool(removal.owner)) == (evicted, suspends)
    assert (
        removal.message
        == "preempted by ns/urgent (queue main, priority 9) under within_resource_queue"
    )


def test_a_preemptor_that_kube_scheduler_then_refuses_takes_no_more_victims():
    world = preempting()
    start(world, "low", gpu=8)
    world.pod("urgent", gpu=8, priority=9)
    world.plan()

    for _ in range(5):
        for victim in world.reap():
            world.replace(victim)
        world.plan()
        if assumed := world.members("urgent")[0].assumed:
            attempts.fail(world.state, assumed.attempt, "its volume is elsewhere", world.now)
        world.run()
        world.wait(60)

    assert (len(world.evicted), world.runs("low")) == (1, 1)
    assert "has stopped preempting" in world.reason("urgent")


@pytest.mark.parametrize("fate", FATES)
def test_nobody_is_evicted_for_a_preemptor_that_goes_before_its_claim_is_stored(fate):
    world = preempting()
    world.several("low", 2, gpu=4, limit=3600, **owner("Job"))
    world.run()
    world.writes.fates["claim"] = fate
    world.pod("urgent", gpu=8, priority=9)
    world.plan()
    assert len(world.removals) == 1

    world.delete("urgent")
    world.change("low-0", succeeded=True)
    world.writes.heal()
    world.wait(60)

    assert (world.evicted, world.notices[1:]) == ([], [])
    assert (world.status("low-1")["state"], world.status()["stuck_pods"]) == ("running", [])
    world.wait(3600)
    assert world.evicted == ["low-1"]


@pytest.mark.parametrize("kind", ["claim", "eviction"])
@pytest.mark.parametrize("fate", FATES)
def test_an_eviction_goes_ahead_once_its_writes_land(kind, fate):
    world = preempting()
    start(world, "low", gpu=8, grace=30)
    world.writes.fates[kind] = fate
    world.pod("urgent", gpu=8, priority=9)
    world.wait(5)
    world.wait(5)
    assert world.evicted == []

    world.writes.heal()
    world.wait(1)
    world.settle()

    assert (world.evicted, len(world.removals), world.runs("urgent")) == (["low"], 1, 1)
