import pytest

from berth.sandbox.nodes import RACK
from extender.planner.model.objects import Scope
from tests.support.build import HOSTNAME, cohort, config, flavor, one_queue, queue, sharer
from tests.support.world import World, owner

MINUTE = 60


def two_nodes(**more):
    world = World(one_queue(**more))
    world.rack("r", 2)
    return world


def pass_minutes(world, minutes, each_minute=lambda: None):
    for _ in range(minutes):
        world.wait(MINUTE)
        each_minute()
        world.settle()


@pytest.mark.parametrize("quota", [None, 16], ids=["on-nodes", "in-quota"])
def test_scenario_4_a_large_gang_starts_on_time_and_short_work_fills_the_gap(quota):
    world = World(one_queue(gpu=quota))
    world.rack("r", 4 if quota else 2)
    for number in range(16):
        world.pod(f"first-{number}", gpu=1, limit=(number % 10 + 1) * MINUTE)
    world.run()
    began, ran = world.now, {}
    world.gang("large", 16, gpu=1)
    world.run()
    assert world.status("large")["estimated_start"] == began + 10 * MINUTE

    def small_jobs_arrive():
        for name, limit in (("endless", None), ("long", 10 * MINUTE), ("short", 3 * MINUTE)):
            world.pod(f"{name}-{world.now}", gpu=1, limit=limit)
        world.settle()
        ran.update({pod.name: pod.bound_at - began for pod in world.pods.values() if pod.node_name})

    pass_minutes(world, 10, small_jobs_arrive)

    assert {at for name, at in ran.items() if name.startswith("large")} == {10 * MINUTE}
    passers = {name: at for name, at in ran.items() if not name.startswith(("large", "first"))}
    assert [name.partition("-")[0] for name in passers] == ["short"] * 7
    assert max(passers.values()) == 7 * MINUTE


def test_scenario_5_a_blocked_head_does_not_idle_another_flavor():
    flavors = [flavor(name, {"pool": name}) for name in ("h100", "t4")]
    world = World(config(flavors, [queue("main", {"h100": {"gpu": 8}, "t4": {"gpu": 8}})]))
    for name in ("h100", "t4"):
        world.node(name, labels={"pool": name})
    for name, pool, gpus in [
        ("full", "h100", 8),
        ("a", "h100", 8),
        ("b", "t4", 8),
        ("c", "h100", 4),
    ]:
        world.pod(name, gpu=gpus, limit=600, nodeSelector={"pool": pool})
        world.run()
        world.wait(1)
    assert world.runs("b") == 1
    assert [world.status(name)["position"] for name in "ac"] == [1, 2]

    world.delete("full")
    world.run()

    assert (world.runs("a"), world.runs("c")) == (1, 0)


def test_a_grace_period_and_an_active_deadline_count_towards_ending_in_time():
    world = two_nodes()
    world.pod("running", gpu=8, limit=100)
    world.gang("large", 2, gpu=8)
    world.run()

    world.pod("slow", gpu=1, limit=90, grace=11)
    world.pod("quick", gpu=1, limit=90, grace=10)
    world.pod("deadline", gpu=1, active_deadline=100)
    world.run()

    assert [world.runs(name) for name in ("slow", "quick", "deadline")] == [0, 1, 1]
    assert world.reason("slow").startswith("the capacity that it needs is held for ns/large")


def test_a_hold_covers_only_what_the_workload_needs():
    world = two_nodes()
    world.several("running", 2, gpu=5, limit=100)
    world.gang("large", 2, gpu=6)
    world.run()

    world.several("endless", 6, gpu=1)
    world.run()
    assert world.runs("endless") == 4

    world.wait(100)
    world.settle()
    assert world.runs("large") == 2


def test_work_that_waits_for_quota_holds_no_idle_node_from_other_queues():
    queues = [queue("main", {"any": {"gpu": 8}}, hold_after_seconds=0), queue("other", {})]
    for limit in (None, 3600):
        world = World(config([flavor("any")], queues))
        world.rack("r", 2)
        world.pod("running", gpu=8, limit=limit)
        world.pod("next", gpu=8)
        world.run()
        assert world.status("next")["hold"]

        world.pod("guest", gpu=8, queue="other")
        world.run()

        assert world.runs("guest") == 1


def test_higher_priority_goes_through_a_hold_and_the_estimate_follows():
    world = two_nodes()
    world.pod("running", gpu=8, limit=100)
    world.gang("large", 2, gpu=8)
    world.run()

    world.pod("urgent", gpu=1, priority=1, limit=500)
    world.run()

    assert (world.runs("urgent"), world.status("large")["estimated_start"]) == (1, world.now + 500)


def test_an_early_end_brings_the_start_forward():
    world = two_nodes()
    world.pod("short", gpu=4, limit=100)
    world.pod("long", gpu=4, limit=1000)
    world.gang("large", 2, gpu=8)
    world.run()

    world.delete("long")
    world.pod("medium", gpu=1, limit=500)
    world.run()

    assert (world.runs("medium"), world.status("large")["estimated_start"]) == (0, world.now + 100)


def test_nothing_is_held_for_work_that_cannot_fit():
    world = two_nodes()
    world.pod("running", gpu=8, limit=100)
    world.gang("huge", 3, gpu=8)
    world.run()
    world.wait(60 * MINUTE)

    world.pod("endless", gpu=8)
    world.run()

    assert world.runs("endless") == 1
    assert (world.status("huge")["hold"], world.status("huge")["estimated_start"]) == (None, None)


@pytest.mark.parametrize(("hold_after", "minutes"), [(None, 10), (120, 2)])
def test_with_no_limits_capacity_is_held_after_the_wait(hold_after, minutes):
    world = two_nodes(hold_after=hold_after)
    world.several("small", 40, gpu=1)
    world.run()
    for pod in world.named("small"):
        if not pod.node_name:
            world.delete(pod.name)
    world.gang("large", 2, gpu=8)

    def one_small_job_is_replaced():
        oldest = next(pod for pod in world.named("small") if pod.node_name)
        world.delete(oldest.name)
        world.replace(oldest)

    pass_minutes(world, minutes - 1, one_small_job_is_replaced)
    assert (world.runs("small"), world.status("large")["hold"]) == (16, None)
    pass_minutes(world, 15, one_small_job_is_replaced)
    assert (world.runs("small"), world.runs("large")) == (1, 0)
    pass_minutes(world, 1, one_small_job_is_replaced)
    assert world.runs("large") == 2


def test_a_hold_behind_work_that_never_ends_is_given_up_for_good_until_that_work_ends():
    world = two_nodes()
    world.pod("forever", gpu=1)
    world.gang("large", 2, gpu=8)
    pass_minutes(world, 10)
    world.pod("small", gpu=1)
    pass_minutes(world, 9)
    assert world.runs("small") == 0

    pass_minutes(world, 2)
    assert world.runs("small") == 1
    for _ in range(10):
        world.wait(3600)
        assert world.status("large")["hold"] is None

    world.delete("forever")
    world.pod("later", gpu=1)
    world.run()
    assert (world.status("large")["hold"], world.runs("later")) == ("open_ended", 0)


def test_a_hold_goes_to_the_rack_that_is_nearest_to_free():
    world = World(one_queue(hold_after=0))
    for rack, busy in (("crowded", 6), ("quiet", 1)):
        world.rack(rack, 2)
        world.several(rack, busy, gpu=1, nodeSelector={RACK: rack})
    world.run()
    world.gang("large", 2, gpu=8, within=[RACK])

    world.several("small", 16, gpu=1)
    world.run()

    assert (world.runs("small"), world.racks("small")) == (10, {"crowded"})


def test_a_borrowers_hold_does_not_keep_an_owner_waiting():
    world = World(cohort(sharer("a", 8), sharer("b", 8)))
    world.rack("r", 2)
    world.pod("running", gpu=8, queue="a", limit=100)
    world.gang("large", 2, gpu=8, queue="a", priority=9)
    world.run()

    world.pod("own", gpu=1, queue="a")
    world.run()
    assert world.runs("own") == 0

    world.pod("owner", gpu=1, queue="b")
    world.run()
    assert world.runs("owner") == 1


@pytest.mark.parametrize("role", [Scope.MANAGED, Scope.PASSTHROUGH])
def test_kube_schedulers_scoring_cannot_put_a_pod_on_held_room(role):
    world = World()
    world.rack("r", 2)
    world.node("spare")
    world.pod("running", gpu=8, limit=100, nodeSelector={HOSTNAME: "r-1"})
    world.gang("large", 2, gpu=8, within=[RACK])
    world.run()

    world.pod("endless", gpu=1, scope=role)
    world.plan()

    [member] = world.members("endless")
    assert world.planner.filter(member.pod, ["r-2", "spare"], None, 0).passed == ["spare"]


def test_each_in_line_has_a_position_and_an_estimate_as_far_as_limits_go():
    world = World()
    world.node("n")
    for name, limit in (("running", 100), ("a", 200), ("b", None), ("c", 50)):
        world.pod(name, gpu=8, limit=limit)
    world.run()

    told = [world.status(name) for name in "abc"]

    assert [each["position"] for each in told] == [1, 2, 3]
    assert [each["estimated_start"] for each in told] == [world.now + 100, world.now + 300, None]


@pytest.mark.parametrize("restarts", [False, True])
def test_max_runtime_counts_from_binding_and_takes_the_whole_gang(restarts):
    world = two_nodes()
    world.pod("ahead", gpu=8)
    world.gang("g", 2, gpu=8, limit=100)
    world.run()
    world.wait(500)
    world.delete("ahead")
    world.run()
    world.change("g", max_runtime=10_000)
    if restarts:
        world.restart()

    world.wait(99)
    assert world.evicted == []
    world.wait(1)
    assert world.victims() == {"g": 2}


def test_at_its_limit_an_owner_is_suspended_until_a_person_resumes_it():
    world = two_nodes()
    world.pod("job-0", gpu=1, limit=100, **owner("Job"))
    world.run()
    world.wait(50)
    world.pod("job-1", gpu=1, limit=100, **owner("Job"))
    world.run()

    world.wait(50)

    [removal] = world.removals
    assert (len(removal.pods), removal.owner.kind, removal.requeues) == (2, "Job", False)
