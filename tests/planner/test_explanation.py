import random
from collections import Counter

import pytest

from berth.sandbox.nodes import RACK
from extender.planner.lifecycle import attempts
from extender.planner.slicing import at_once
from extender.planner.views import dry_run
from extender.planner.views import explain as explanation
from tests.support.build import PREEMPTS, cohort, config, flavor, one_queue, queue, sharer
from tests.support.world import World


def explain(world, name, **more):
    return at_once(explanation.of(world.state, world.members(name)[0].workload, world.now, **more))


def short(world, name):
    return {each["flavor"]: each["short"] for each in explain(world, name)["shortages"]}


def three_racks(**more):
    """With 4, 8 and 12 GPUs free."""
    world = World(one_queue(**more))
    for rack, busy in (("r1", 12), ("r2", 8), ("r3", 4)):
        world.rack(rack, 2)
        world.several(f"busy{rack}", busy, gpu=1, priority=10, nodeSelector={RACK: rack})
    world.run()
    return world


def test_it_names_the_best_rack_and_what_would_do():
    world = three_racks(preemption=PREEMPTS)
    world.gang("g", 16, gpu=1, within=[RACK])
    world.run()

    told = explain(world, "g")

    assert short(world, "g") == {"any": [f"needs 16 GPUs in one {RACK}; the best, r3, has 12 free"]}
    assert (told["verdict"], told["no_estimate"]) == (
        "not_now",
        "work that must end first has no berth.dev/max-runtime",
    )
    assert told["remedies"] == [
        "set berth.dev/priority to 11, which preempts 4 pods",
        f"use PACK on {RACK}, in place of STRICT_PACK",
        "run 12 pods, in place of 16",
        f"add 1 node of flavor 'any' like r3-1 in {RACK}=r3",
    ]
    assert told["obstacle"] == (
        f"needs 16 GPUs in one {RACK}; the best, r3, has 12 free. Those nodes run ns/busyr3-0 (1), "
        "ns/busyr3-1 (1), ns/busyr3-2 (1) and 1 more"
    )
    assert "priority" not in explain(world, "g", max_priority=10)["remedies"][0]
    assert world.evicted == []


def test_never_is_told_by_what_the_cluster_has_and_not_by_what_is_free():
    world = three_racks()

    world.gang("g", 17, gpu=1, within=[RACK])
    world.run()

    assert (explain(world, "g")["verdict"], explain(world, "g")["estimated_start"]) == (
        "never",
        None,
    )
    assert short(world, "g") == {
        "any": [f"needs 17 GPUs in one {RACK}; the best, r1, has 16 in all"]
    }
    assert (
        explain(world, "g")["remedies"][-1] == f"add 1 node of flavor 'any' like r3-1 in {RACK}=r3"
    )


def test_groups_that_keep_apart_are_told_in_whole_groups_and_domains():
    world = three_racks()
    replicas = [{"group": f"replica-{number // 2}"} for number in range(8)]

    world.gang("g", 8, gpu=1, shapes=replicas, within={RACK: "STRICT_SPREAD"}, groups={})
    world.run()

    assert world.reason("g").endswith(f"each group in its own {RACK}")
    assert explain(world, "g")["remedies"][1:] == [
        "run 6 pods, in place of 8: 3 of its 4 groups",
        f"add 1 node of flavor 'any' like r1-1, each in a new {RACK}",
    ]


def test_each_flavor_has_all_of_its_shortages():
    flavors = [flavor(name, {"pool": name}) for name in ("h100", "t4", "gone")]
    quotas = {
        "h100": {"gpu": 10, "cpu": None},
        "t4": {"gpu": None, "cpu": None},
        "gone": {"gpu": None},
    }
    world = World(config(flavors, [queue("main", quotas)]))
    world.node("h", labels={"pool": "h100"})
    world.node("t", cpu=2, labels={"pool": "t4"})
    world.pod("busy", gpu=7)
    world.pod("job", gpu=4, cpu=3)
    world.run()

    assert short(world, "job") == {
        "h100": [
            "needs 4 gpu of quota; queue 'main', with a quota of 10, uses 7 and has 3 free",
            "needs 4 GPUs on one node; the best, h, has 1 free",
        ],
        "t4": ["needs 3 cpu on one node; the best, t, has 2 free"],
        "gone": ["the cluster has no node of flavor 'gone'"],
    }


def test_room_that_is_free_only_in_pieces_is_told_so():
    world = World()
    world.rack("r", 3, gpus=6)

    world.gang("g", 4, gpu=4)
    world.run()

    assert short(world, "g")["any"][0].endswith(
        "18 in all, but in pieces that fit only 3 of its 4 pods"
    )


def test_the_quota_that_it_asks_for_is_just_enough():
    for more, runs in ((2, 0), (3, 1)):
        world = World(cohort(sharer("a", 2), sharer("b", 3)))
        world.node("n")
        world.pod("job", gpu=8, queue="a")
        world.run()
        assert explain(world, "job")["remedies"] == [
            "raise the quota of queue 'a' on flavor 'any' by 3 gpu"
        ]

        world.configure(cohort(sharer("a", 2 + more), sharer("b", 3)))
        world.run()

        assert world.runs("job") == runs


def test_a_flavor_that_the_pod_rules_out_is_not_the_obstacle_and_a_borrowing_limit_is_named():
    limited = {"gpu": {"nominal_quota": 4, "borrowing_limit": 0}}
    queues = [
        queue("main", {"h100": {"gpu": 0}, "a100": limited}, cohort_name="all"),
        queue("idle", {"a100": {"gpu": 12}}, cohort_name="all"),
    ]
    world = World(config([flavor("h100", {RACK: "r1"}), flavor("a100", {RACK: "r2"})], queues))
    world.rack("r1", 1)
    world.rack("r2", 1)
    world.several("j", 5, gpu=1, nodeSelector={RACK: "r2"})
    world.run()

    told = explain(world, "j-4")

    assert told["reason"].startswith("needs 1 gpu on flavor 'a100'")
    assert "borrowing_limit of 0" in told["reason"]
    assert told["obstacle"].startswith(
        "needs 1 gpu of quota on flavor 'a100'; queue 'main', with a quota of 4, uses 4 and has 0 "
        "free; queue 'main' has a borrowing_limit of 0. In use by ns/j-0 (1)"
    )
    assert told["remedies"] == [
        "raise the borrowing_limit of queue 'main' on flavor 'a100' by 1 gpu",
        "raise the quota of queue 'main' on flavor 'a100' by 1 gpu",
    ]


def test_a_lender_is_told_who_has_its_quota_and_how_to_get_it_back():
    world = World(cohort(sharer("a", 8), sharer("b", 0)))
    world.node("n")
    world.pod("guest", gpu=8, queue="b")
    world.run()
    world.pod("own", gpu=8, queue="a")
    world.run()

    told = explain(world, "own")

    assert told["obstacle"].endswith("has 0 free, as it has lent 8. Borrowed by queue 'b' (8)")
    assert (
        told["remedies"][0] == "set reclaim_within_cohort of queue 'a' to any, which preempts 1 pod"
    )


def test_the_quota_that_it_asks_for_covers_the_work_that_is_ahead():
    world = World(one_queue(gpu=4))
    world.rack("r", 2)
    world.several("job", 3, gpu=4)
    world.run()

    assert explain(world, "job-2")["remedies"] == [
        "raise the quota of queue 'main' on flavor 'any' by 8 gpu"
    ]


def test_nobody_is_told_to_add_gpus_to_a_pool_that_has_none():
    world = World()
    world.node("cpus", gpus=0)
    world.pod("job", gpu=1)
    world.run()

    assert (explain(world, "job")["verdict"], explain(world, "job")["remedies"]) == ("never", [])


def test_a_gang_that_has_lost_a_node_is_told_the_ways_out():
    world = World()
    world.rack("r1", 2)
    world.gang("g", 2, gpu=8, within=[RACK])
    world.run()
    world.rack("r2", 2)
    lost = world.named("g")[0]
    world.node(lost.node_name, rack="r1", unschedulable=True)
    world.delete(lost.name)
    world.replace(lost)
    world.run()

    restart, add = explain(world, "g")["remedies"]

    assert restart.startswith("delete the gang's pods") and "repairTimeoutSeconds" in restart
    assert add.startswith("add 1 node") and add.endswith(f"in {RACK}=r1")


def test_a_ray_heads_share_is_in_the_figures():
    world = World(one_queue(cpu=6))
    world.node("n")
    world.gang("g", 11, shapes=[{"cpu": 1, "gpu": 1}] + [{"cpu": 1}] * 10)
    world.run()

    assert explain(world, "g")["obstacle"].startswith("needs 11 cpu")
    assert explain(world, "g")["remedies"][-1].startswith(
        "raise the quota of queue 'main' on flavor 'any' by 5 cpu"
    )


def test_behind_a_hold_it_says_for_whom_and_how_to_backfill():
    world = World()
    world.rack("r", 2)
    world.pod("running", gpu=8, limit=3600)
    world.gang("large", 2, gpu=8, limit=600)
    world.pod("small", gpu=1)
    world.run()

    told = explain(world, "small")

    assert (told["position"], told["ahead"], told["held_for"]) == (2, ["ns/large"], ["ns/large"])
    assert told["estimated_start"] == world.now + 4200
    assert told["remedies"][0].startswith("set berth.dev/max-runtime to 59m or less")
    world.change("small", max_runtime=59 * 60)
    world.run()
    assert world.runs("small") == 1


def test_it_passes_on_kube_schedulers_refusal():
    world = World()
    world.node("n")
    world.pod("job", gpu=1)
    world.plan()

    attempts.fail(
        world.state, world.members("job")[0].assumed.attempt, "volume node conflict", world.now
    )
    world.plan()

    assert explain(world, "job")["scheduler_message"] == "volume node conflict"


def victims_of(name, removals):
    ours = (each for each in removals if each.preemptor.name == name)
    return {pod.name for each in ours for pod in each.pods}


@pytest.mark.parametrize("seed", range(20, 24))
def test_a_shadow_does_what_the_planner_then_does_and_changes_nothing(seed):
    chance = random.Random(seed)
    policies = {
        "own": "lower_priority",
        "reclaim": "any",
        "hold_after_seconds": chance.choice([0, 600]),
    }
    world = World(cohort(*(sharer(name, chance.choice([8, 16]), **policies) for name in "abc")))
    for rack in ("r1", "r2", "r3"):
        world.rack(rack, chance.randint(1, 2))
    outcomes = Counter()
    for number in range(30):
        name = f"w{number}"
        facts = {
            "queue": chance.choice("abc"),
            "priority": chance.randrange(3),
            "gpu": chance.choice([1, 2, 4]),
        }
        facts |= {
            "limit": chance.choice([None, 500, 5000]),
            "within": [RACK] * chance.randint(0, 1),
        }
        copy = at_once(dry_run.of(world.state, world.now))
        at_once(dry_run.come_to_rest(copy, world.now))
        world.gang(name, chance.randint(1, 4), **facts)
        for pod in world.named(name):
            copy.put_pod(pod, world.now)
        removals = at_once(dry_run.come_to_rest(copy, world.now))
        world.plan()

        foreseen = [copy.state.pods[pod.uid].admission for pod in world.named(name)]
        actual = [member.admission for member in world.members(name)]
        assert [a and a[:3] for a in foreseen] == [a and a[:3] for a in actual]
        assert victims_of(name, removals) == victims_of(name, world.removals)
        outcomes[bool(actual[0]), bool(removals)] += 1
        world.settle()
        world.wait(1)
    assert len(outcomes) >= 2
