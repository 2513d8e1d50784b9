"""Who is chosen as a victim. The world checks each preemption against invariant 3 as well."""

import pytest

from berth.sandbox.nodes import RACK
from extender.planner.model.objects import Scope
from profiles.workloads.kinds.adapter import GangSpec
from tests.support.build import PREEMPTS, one_queue, queue, sharer
from tests.support.preempting import LOWER, on, preempting, sharing, start
from tests.support.world import World, owner


@pytest.mark.parametrize(
    ("policy", "priority", "evicts"), [("never", 9, False), (LOWER, 5, False), (LOWER, 6, True)]
)
@pytest.mark.parametrize("quota", [8, None], ids=["for-quota", "for-room"])
def test_within_a_queue(policy, priority, evicts, quota):
    world = World(one_queue(preemption={"within_resource_queue": policy}, gpu=quota))
    world.rack("r", 2 if quota else 1)
    start(world, "old", gpu=8, priority=5)

    world.pod("new", gpu=8, priority=priority)
    world.settle()

    assert (world.runs("old"), world.runs("new")) == (not evicts, evicts)


@pytest.mark.parametrize(
    ("policy", "priority", "evicts"),
    [("never", 9, False), (LOWER, 5, False), (LOWER, 6, True), ("any", 0, True)],
)
def test_reclaiming_takes_only_what_was_borrowed(policy, priority, evicts):
    world = sharing(sharer("a", 8, reclaim=policy), sharer("b", 8))
    world.several("guest", 16, gpu=1, queue="b", priority=5)
    world.run()

    world.several("owner", 12, gpu=1, queue="a", priority=priority)
    world.settle()

    assert (world.runs("owner"), world.runs("guest")) == ((8, 8) if evicts else (0, 16))


@pytest.mark.parametrize(
    ("policy", "priority", "evicts"), [("never", 9, False), (LOWER, 5, False), (LOWER, 6, True)]
)
def test_preempting_to_borrow(policy, priority, evicts):
    ours = sharer("a", 0, reclaim="any", to_borrow=policy)
    world = sharing(ours, sharer("b", 4), sharer("lender", 4))
    world.several("guest", 8, gpu=1, queue="b", priority=5)
    world.run()

    world.several("new", 8, gpu=1, queue="a", priority=priority)
    world.settle()

    assert (world.runs("new"), world.runs("guest")) == ((4, 4) if evicts else (0, 8))


def test_borrowers_go_first_then_the_lowest_priority_then_the_latest():
    world = sharing(sharer("a", 6, own=LOWER, reclaim="any"), sharer("b", 0))
    for name, priority in (("lowest", 0), ("older", 1), ("newer", 1), ("high", 2), ("higher", 3)):
        start(world, name, gpu=1, queue="a", priority=priority)
    start(world, "borrower", gpu=1, queue="b", priority=100)

    for number in range(4):
        world.pod(f"urgent-{number}", gpu=1, queue="a", priority=50)
        world.settle()

    assert world.evicted == ["borrower", "lowest", "newer", "older"]


def test_a_victim_that_turns_out_not_to_be_needed_is_spared():
    world = preempting()
    start(world, "large", gpu=6, priority=2)
    start(world, "small", gpu=2, priority=1)

    world.pod("urgent", gpu=6, priority=9)
    world.settle()

    assert world.evicted == ["large"]


def test_nobody_is_evicted_unless_the_whole_preemptor_then_fits_in_one_rack():
    world = World(one_queue(preemption=PREEMPTS))
    for rack in ("r1", "r2"):
        world.rack(rack, 2)
        start(world, f"low-{rack}", gpu=8, **on(f"{rack}-1"))
        start(world, f"high-{rack}", gpu=1, priority=9, **on(f"{rack}-2"))

    world.gang("g", 16, gpu=1, priority=5, within=[RACK])
    world.settle()
    assert world.evicted == []

    world.delete("high-r2")
    world.settle()
    assert (world.evicted, world.racks("g")) == (["low-r2"], {"r2"})


def test_a_queue_that_preempts_its_own_work_goes_on_borrowing():
    world = sharing(sharer("a", 4, own=LOWER, reclaim="any"), sharer("b", 4))
    world.several("low", 8, gpu=1, queue="a")
    world.run()

    world.pod("urgent", gpu=1, queue="a", priority=9)
    world.settle()

    assert (world.runs("urgent"), world.runs("low")) == (1, 7)


def test_an_owner_gets_a_whole_node_back_from_a_borrower_of_just_that_much():
    world = sharing(sharer("a", 8, reclaim="any"), sharer("b", 16), nodes=3)
    for number in range(24):
        start(world, f"guest-{number}", gpu=1, queue="b", **on(f"r-{number % 3 + 1}"))

    world.pod("owner", gpu=8, queue="a")
    world.settle()

    assert (world.runs("owner"), world.runs("guest")) == (1, 16)


def test_reclaiming_from_two_borrowers_takes_nothing_that_either_owns():
    world = sharing(sharer("a", 8, reclaim="any"), sharer("b", 4), sharer("c", 0))
    start(world, "owned", gpu=1, queue="b", priority=0)
    start(world, "large", gpu=7, queue="b", priority=1)
    start(world, "guest", gpu=4, queue="c", priority=2)

    world.pod("owner", gpu=8, queue="a")
    world.settle()

    assert world.victims() == {"large": 1, "guest": 1}


@pytest.mark.parametrize(("minimum", "evicted"), [(8, 8), (7, 1), (1, 1)])
def test_scenario_11_members_above_the_minimum_go_singly(minimum, evicted):
    world = preempting()
    world.gang("job", minimum, count=8, gpu=1)
    world.run()

    world.pod("urgent", gpu=1, priority=9)
    world.settle()

    assert (world.runs("urgent"), len(world.evicted)) == (1, evicted)


def test_a_gang_gives_up_the_spare_member_that_is_in_the_way_even_if_it_is_the_oldest():
    world = preempting(nodes=3)
    world.gang("job", 2, count=3, gpu=8)
    world.run()
    [oldest, *_] = world.named("job")

    world.pod("urgent", gpu=8, priority=9, **on(oldest.node_name))
    world.settle()

    assert world.evicted == [oldest.name]


def test_the_hosts_of_a_spare_replica_go_together():
    world = preempting()
    replicas = [{"group": f"replica-{n // 2}", "group_size": 2} for n in range(8)]
    world.gang("ray", 2, shapes=replicas, gpu=1)
    world.run()

    world.pod("urgent", gpu=1, priority=9)
    world.run()

    assert [pod.gang.group for pod in world.reap()] == ["replica-3"] * 2


def test_work_is_safe_until_it_has_run_its_queues_minimum():
    world = sharing(sharer("a", 8, reclaim="any"), sharer("b", 0, min_runtime=300))
    world.pod("guest", gpu=8, queue="b")
    world.run()
    world.pod("owner", gpu=8, queue="a")

    world.wait(299)
    assert world.evicted == []
    world.wait(1)
    assert world.evicted == ["guest"]


@pytest.mark.parametrize("role", [Scope.UNMANAGED, Scope.MANAGED], ids=["unmanaged", "found"])
def test_a_pod_that_berth_did_not_admit_is_never_a_victim(role):
    world = World(one_queue(preemption=PREEMPTS, cpu=None))
    world.node("n")
    world.pod("theirs", gpu=8, on="n", scope=role)

    world.pod("urgent", gpu=8, priority=1000)
    world.settle()

    assert world.evicted == []


def test_a_borrower_does_not_take_what_its_victims_queue_would_take_straight_back():
    policies = {"reclaim": "any", "to_borrow": LOWER}
    world = sharing(sharer("a", 0, **policies), sharer("b", 4, **policies), sharer("lender", 4))
    start(world, "large", gpu=8, queue="b")
    world.pod("small", gpu=2, queue="b")

    world.pod("urgent", gpu=8, queue="a", priority=9)
    world.settle()
    assert world.evicted == []

    world.delete("small")
    world.wait(600)
    assert world.evicted == ["large"]


@pytest.mark.parametrize(("allowed", "victim"), [(3, "free"), (4, "guarded")])
def test_a_gang_is_chosen_only_if_its_budget_lets_all_of_it_go(allowed, victim):
    world = preempting(nodes=2)
    start(world, "free", gpu=8, priority=2)
    world.gang("guarded", 4, gpu=2, labels={"app": "guarded"})
    world.budget(allowed, app="guarded")
    world.run()

    world.pod("urgent", gpu=8, priority=9)
    world.settle()

    assert set(world.victims()) == {victim}


def test_a_budget_in_the_way_is_named_and_its_lifting_is_noticed():
    world = preempting()
    start(world, "guarded", gpu=8, labels={"app": "guarded"})
    world.budget(0, app="guarded")
    world.pod("urgent", gpu=8, priority=9)
    world.run()
    assert "PodDisruptionBudget" in world.reason("urgent")

    world.budget(1, app="guarded")
    world.settle()

    assert world.runs("urgent") == 1


@pytest.mark.parametrize(
    ("facts", "allowed", "removed"), [({}, ["r-1"], []), (owner("Job"), [], ["low"])]
)
def test_kube_scheduler_may_reclaim_but_a_jobs_pod_is_left_to_berth(facts, allowed, removed):
    world = sharing(sharer("a", 4, reclaim="any"), sharer("b", 0), sharer("c", 4), nodes=1)
    start(world, "low", gpu=1, queue="b", **facts)
    start(world, "owned", gpu=1, queue="c")
    world.pod("urgent", gpu=1, queue="a", priority=9)
    world.plan()

    def ask(victim):
        candidates = {"r-1": [world.named(victim)[0].uid]}
        [urgent] = world.members("urgent")
        return world.planner.preempt(urgent.pod, candidates, world.now, is_system=False)

    assert (ask("owned"), ask("low")) == ([], allowed)
    world.plan()
    assert world.evicted == removed


def keep_replacing_victims(world):
    for _ in range(20):
        world.run()
        for victim in world.reap():
            world.replace(victim)


@pytest.mark.parametrize("has_neighbour", [False, True], ids=["quiet", "a busy neighbour"])
@pytest.mark.parametrize(("shrinks", "rounds"), [(False, 1), (True, 3)], ids=["foreseen", "not"])
def test_a_borrower_and_an_owner_do_not_take_turns_for_ever(shrinks, rounds, has_neighbour):
    """Berth expects a victim to come back as it was. One that comes back smaller surprises it."""
    borrower = sharer("a", 0, reclaim=LOWER, to_borrow=LOWER)
    outside = queue("outside", {"any": {"gpu": 1}})
    world = sharing(borrower, sharer("b", 4, reclaim="any"), sharer("lender", 2), outside)
    start(world, "steady", gpu=2, queue="b", priority=9)
    start(world, "guest", gpu=4, queue="a", priority=5)

    # Its first two members are within b's quota, and its third borrows.
    ray = {"gpu": 1, "queue": "b", **owner("RayJob")}
    world.gang("elastic", 2, count=3, **ray)
    for _ in range(20):
        world.run()
        victims = world.reap()
        for pod in (pod for pod in victims if pod.gang):
            world.replace(pod._replace(gang=pod.gang._replace(spec=GangSpec(2))))
        world.run()
        if shrinks and world.runs("elastic") == 3:
            world.change("elastic", gang=world.named("elastic")[0].gang._replace(spec=GangSpec(3)))
        if has_neighbour:
            start(world, "short", gpu=1, queue="outside")
            world.delete("short")
        for pod in (pod for pod in victims if not pod.gang):
            world.replace(pod)

    assert (world.runs("elastic"), world.runs("guest"), world.victims()["guest"]) == (3, 0, rounds)


def test_a_pod_that_may_never_preempt_waits_and_does_not_hold_up_one_that_may():
    world = preempting(gpu=8)
    start(world, "low", gpu=8)

    start(world, "polite", gpu=8, priority=9, preemptionPolicy="Never")
    assert world.evicted == []
    assert "its preemptionPolicy is Never" in world.reason("polite")

    start(world, "pushy", gpu=8, priority=9)
    assert world.evicted == ["low"]
