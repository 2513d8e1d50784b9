"""Weights, past use, preemption for fairness, and users' turns and limits."""

from unittest import mock

import pytest

from extender.planner.cache import quota
from extender.planner.cycle.schedule_one import Cycle
from extender.planner.slicing import at_once
from extender.planner.views import dry_run, explain
from profiles.times import DAY, HOUR
from tests.support.build import branch, leaf, one_queue
from tests.support.preempting import fill, organisation
from tests.support.world import World

ANY = {"reclaim": "any"}
PREEMPTS = {"preemption": True}


def two_teams(fair_sharing, *, weight=1, **more):
    teams = leaf("a", "all", weight=weight, **more), leaf("b", "all", **more)
    return organisation(branch("all", gpus=12), *teams, fair_sharing=fair_sharing)


def explained(world, name):
    return at_once(explain.of(world.state, world.members(name)[0].workload, world.now))


def users(gpus=4, fair_sharing=None, **queue):
    config = one_queue(gpu=gpus) | {"fair_sharing": fair_sharing}
    config["resource_queues"][0] |= queue
    world = World(config)
    world.node("n", gpus=16)
    return world


@pytest.mark.parametrize("fair_sharing", [None, {}])
def test_borrowed_capacity_is_divided_by_weight_at_each_level(fair_sharing):
    world = organisation(
        *(branch("all", gpus=24), branch("big", "all", weight=2), branch("small", "all")),
        *(
            leaf("a", "big", weight=3),
            leaf("b", "big"),
            leaf("c", "small"),
            leaf("d", "small", weight=0),
        ),
        gpus=24,
        fair_sharing=fair_sharing,
    )
    for name in "abcd":
        world.several(name, 24, gpu=1, queue=name)
    world.run()

    assert [world.runs(name) for name in "abcd"] == [12, 4, 8, 0]


@pytest.mark.parametrize(("fair_sharing", "wanted"), [(None, (12, 0)), ({}, (6, 6))])
def test_under_fair_sharing_priority_buys_no_larger_share(fair_sharing, wanted):
    world = two_teams(fair_sharing)
    world.several("a", 12, gpu=1, queue="a", priority=9)
    world.several("b", 12, gpu=1, queue="b")
    world.run()

    assert (world.runs("a"), world.runs("b")) == wanted


@pytest.mark.parametrize(
    ("ran", "rested", "wanted"), [(1, 0, 6), (HOUR, 0, 5), (DAY, 0, 1), (DAY, 20 * DAY, 6)]
)
def test_past_use_lowers_a_weight_in_proportion_and_decays(ran, rested, wanted):
    world = two_teams({"half_life": "2d"})
    fill(world, a=12)
    world.wait(ran)
    world.delete("a")
    world.plan()
    world.wait(rested)
    world.restart()
    world.pod("blocker", gpu=12, queue="b")
    world.run()
    for name in "ab":
        world.several(name, 12, gpu=1, queue=name)
    world.wait(300)

    world.delete("blocker")
    world.run()

    assert world.runs("a") == wanted


def test_past_use_never_touches_a_queues_own_quota():
    world = organisation(leaf("a", "all", 4), leaf("b", "all", 8), fair_sharing={"half_life": "1h"})
    fill(world, a=12)
    world.wait(DAY)
    world.delete("a")
    for name in "ba":
        world.several(name, 12, gpu=1, queue=name)
    world.run()

    assert (world.runs("a"), world.runs("b")) == (4, 8)


@pytest.mark.parametrize(
    ("fair_sharing", "reclaim", "weight", "wanted"),
    [
        (PREEMPTS, "any", 1, 6),
        (PREEMPTS, "any", 3, 3),
        (PREEMPTS, "lower_priority", 1, 0),
        (PREEMPTS, "never", 1, 0),
        ({}, "any", 1, 0),
    ],
)
def test_a_queue_preempts_up_to_its_share_as_its_policy_allows(
    fair_sharing, reclaim, weight, wanted
):
    world = two_teams(fair_sharing, weight=weight, reclaim=reclaim)
    fill(world, a=12)

    world.several("b", 12, gpu=1, queue="b")
    world.settle()

    assert (world.runs("b"), len(world.evicted)) == (wanted, wanted)
    assert all(each.policy == "fair_sharing" for each in world.removals)


def test_two_jobs_that_each_need_everything_do_not_take_turns_by_force():
    world = two_teams({"half_life": "1h", "preemption": True}, **ANY)
    world.pod("first", gpu=12, queue="a")
    world.run()
    world.pod("second", gpu=12, queue="b")

    for _ in range(24):
        world.wait(HOUR)
        world.settle()

    assert (world.runs("first"), world.evicted) == (1, [])


def test_a_large_preemptor_takes_evenly_from_those_above_their_share():
    teams = [leaf(name, "all", **ANY) for name in "abc"]
    world = organisation(branch("all", gpus=14), *teams, fair_sharing=PREEMPTS)
    fill(world, a=8, b=6)

    world.gang("c", 4, gpu=1, queue="c")
    world.settle()

    assert [world.runs(name) for name in "abc"] == [5, 5, 4]


def test_a_search_that_fairness_refuses_reads_few_shares_for_each_queue():
    teams = {f"t{number}-": 2 for number in range(20)}
    world = organisation(
        *(branch("all", gpus=40), branch("many", "all"), leaf("late", "all", weight=0.21, **ANY)),
        *(leaf(name, "many") for name in teams),
        gpus=40,
        fair_sharing=PREEMPTS,
    )
    fill(world, **teams)

    # Its share would be that of 38.1 GPUs, so it may take two of the eight that it needs.
    world.gang("late", 8, gpu=1, queue="late")
    with mock.patch.object(quota, "share", wraps=quota.share) as share:
        world.settle()

    assert world.evicted == []
    assert len(teams) < share.call_count < 100 * len(teams)


def test_an_end_costs_one_cycle_for_each_kind_of_waiting_work_however_the_order_changes():
    world = two_teams({})
    fill(world, a=6, b=6)
    for name in "ab":
        for priority in range(5):
            world.several(f"{name}{priority}", 2, gpu=1, queue=name, priority=priority)
    world.run()
    world.wait(5)

    world.delete("b-0")
    with mock.patch.object(Cycle, "decide", autospec=True, side_effect=Cycle.decide) as decide:
        world.run()

    assert (world.runs("b4"), decide.call_count) == (1, 1 + 5)


def test_a_gang_gets_its_turn_among_another_teams_small_jobs():
    world = two_teams({})
    fill(world, a=12)
    world.several("more", 40, gpu=1, queue="a")
    world.gang("b", 6, gpu=1, queue="b")
    world.wait(601)

    for number in range(6):
        world.delete(f"a-{number}")
        world.run()

    assert (world.runs("b"), world.runs("more")) == (6, 0)


@pytest.mark.parametrize(
    ("fair_sharing", "wanted"), [(None, (4, 0)), ({}, (2, 2)), ({"half_life": 0}, (2, 2))]
)
def test_users_take_turns_only_under_fair_sharing(fair_sharing, wanted):
    world = users(fair_sharing=fair_sharing)
    world.several("ann", 9, gpu=1, user="ann")
    world.several("bob", 9, gpu=1, user="bob")
    world.run()

    assert (world.runs("ann"), world.runs("bob")) == wanted


def test_a_teammate_goes_ahead_of_a_sweep_and_of_what_is_held_for_it_but_not_of_priority():
    world = users(fair_sharing={})
    world.several("sweep", 20, gpu=1, user="ann")
    world.run()
    world.wait(601)
    assert world.state.reservations.all
    world.pod("mate", gpu=1, user="bob")
    world.pod("urgent", gpu=1, user="ann", priority=1)
    world.run()
    assert [world.status(name)["position"] for name in ("urgent", "mate", "sweep-4")] == [1, 2, 3]

    for number, name in enumerate(("urgent", "mate", "sweep-4")):
        assert not world.runs(name)
        world.delete(f"sweep-{number}")
        world.run()
        assert world.runs(name)


@pytest.mark.parametrize("fair_sharing", [None, {}])
def test_a_user_at_their_limit_holds_nothing_and_blocks_nobody(fair_sharing):
    world = users(8, fair_sharing, user_limits={"gpu": 4})
    world.several("ann", 3, gpu=1, user="ann", limit=HOUR)
    world.gang("wide", 4, gpu=1, user="ann")
    world.pod("huge", gpu=5, user="ann")
    world.run()
    world.wait(601)
    world.several("bob", 5, gpu=1, user="bob")
    world.run()

    assert (world.runs("bob"), world.state.reservations.all) == (4, {})
    assert world.status("wide")["reason_code"] == "UserLimit"
    assert explained(world, "wide")["remedies"] == [
        "end ns/ann-2, ns/ann-1, ns/ann-0, which user 'ann' also runs",
        "run 1 pod, in place of 4",
        "raise user_limits.gpu of queue 'main' to 7, and raise the quota of queue 'main' on flavor "
        "'any' by 3 gpu",
    ]
    assert explained(world, "huge")["verdict"] == "never"
    world.delete("ann")
    world.run()
    assert world.runs("wide") == 4


def test_a_user_limit_counts_what_is_being_preempted_for():
    world = users(8, user_limits={"gpu": 4}, preemption={"within_resource_queue": "lower_priority"})
    for name in ("x", "y"):
        world.pod(name, gpu=4, user=name, grace=30)
    world.run()

    world.several("ann", 2, gpu=4, user="ann", priority=9)
    world.settle()

    assert (world.runs("ann"), len(world.evicted)) == (1, 1)


def test_a_lost_members_part_of_the_limit_is_kept_for_its_replacement():
    world = users(8, user_limits={"gpu": 4})
    world.gang("g", 4, gpu=1, user="ann")
    world.pod("other", gpu=1, user="ann")
    world.run()
    lost = world.named("g")[0]
    world.delete(lost.name)
    world.run()

    world.replace(lost)
    world.run()

    assert (world.runs("g"), world.runs("other")) == (4, 0)


def test_work_that_is_never_tried_still_learns_of_a_new_reason():
    world = users(32, {})
    world.pod("all", gpu=16, user="zed")
    for name in ("ann", "bob", "cy"):
        world.pod(name, gpu=2, user=name)
    world.run()
    assert len(world.state.queue.heads()) == 1

    world.remove_node("n")
    world.wait(1)

    assert {world.status(name)["reason_code"] for name in ("ann", "bob", "cy")} == {"NeverFits"}


def test_a_dry_run_knows_past_use():
    world = users(fair_sharing={})
    world.pod("before", gpu=4, user="ann")
    world.run()
    world.wait(HOUR)
    for name in ("ann", "bob"):
        world.pod(name, gpu=4, user=name)
    copy = at_once(dry_run.of(world.state, world.now))

    copy.drop_pod(world.named("before")[0].uid, world.now)
    at_once(dry_run.come_to_rest(copy, world.now))

    assert [m.pod.name for m in copy.state.pods.values() if m.node] == ["bob"]
