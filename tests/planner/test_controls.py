"""Day-to-day controls: a queue's state, and pausing, reprioritising and moving a workload."""

import pytest

from extender.planner.model.actions import Cause
from extender.planner.model.reasons import Code
from tests.support.build import PREEMPTS, cohort, one_queue, sharer
from tests.support.world import World, owner

PAUSED = Code.PAUSED.reason()


def teams(state="open", **more):
    queues = sharer("a", 16, state=state, own="lower_priority"), sharer("b", 16, reclaim="any")
    return cohort(*queues) | more


def cluster(config, nodes=1):
    world = World(config)
    world.rack("n", nodes)
    return world


def full(config=None, **facts):
    """One node, which `busy` fills."""
    world = cluster(config or one_queue(preemption=PREEMPTS, hold_after=0))
    world.pod("busy", gpu=8, **facts)
    world.run()
    return world


def submit(world, *names, **facts):
    for name in names:
        world.pod(name, **{"gpu": 8} | facts)
        world.wait(1)


def order_of_starts(world, *names):
    """Ends whatever runs, again and again."""
    started = []
    for _ in names:
        world.delete(started[-1] if started else "busy")
        world.run()
        started += [name for name in names if world.runs(name)]
    return started


@pytest.mark.parametrize("more", [{}, {"fair_sharing": {"preemption": True}}])
def test_pausing_a_queue_evicts_nothing_and_admits_nothing(more):
    world = cluster(teams(**more), 4)
    world.gang("train", 2, gpu=8, queue="a")
    world.run()

    world.configure(teams("paused", **more))
    world.pod("late", gpu=1, queue="a", priority=9)
    world.pod("other", gpu=1, queue="b")
    world.run()
    world.restart()
    world.run()

    assert (world.runs("train"), world.runs("other"), world.evicted) == (2, 1, [])
    assert world.reason("late") == "queue 'a' is paused, and admits nothing until it is resumed"
    assert world.explain("late")["remedies"] == ["run `berth queue resume a`"]
    assert [each["state"] for each in world.status()["queues"]] == ["paused", "open"]
    world.configure(teams(**more))
    world.run()
    assert world.runs("late")


def test_a_paused_queue_takes_back_an_admission_and_holds_nothing():
    world = cluster(teams())
    world.pod("starting", gpu=4, queue="a")
    world.pod("big", gpu=8, queue="a")
    world.wait(601)
    world.wait(3)
    assert world.where("starting") or world.where("big")

    world.configure(teams("paused"))
    world.run()

    assert (world.usage(), world.state.reservations.all) == ({}, {})


def test_a_gang_in_a_paused_queue_is_still_repaired():
    world = cluster(teams(), 2)
    world.gang("g", 2, gpu=8, queue="a")
    world.run()
    world.configure(teams("paused"))

    lost = world.named("g")[0]
    world.delete(lost.name)
    world.replace(lost)
    world.run()

    assert world.runs("g") == 2


@pytest.mark.parametrize("restarts", [False, True])
def test_draining_suspends_each_owner_once_and_spares_other_queues(restarts):
    world = cluster(teams(), 3)
    world.gang("g", 2, gpu=4, queue="a", **owner("Job", "g"))
    world.several("sweep", 3, gpu=1, queue="a", labels={"app": "x"}, **owner("Job", "sweep"))
    world.pod("other", gpu=1, queue="b")
    world.pod("found", gpu=0, queue="a", on="n-1")
    world.budget(0, app="x")
    world.run()

    world.configure(teams("draining"))
    if restarts:
        world.restart()
    world.run()

    assert world.victims() == {"g": 2, "sweep": 3}
    assert sorted((e.owner.name, e.cause) for e in world.removals) == [
        ("g", Cause.DRAINED),
        ("sweep", Cause.DRAINED),
    ]
    for pod in world.reap():
        world.replace(pod)
    world.run()
    assert world.status("g")["reason_code"] == "QueuePaused"
    world.configure(teams())
    world.run()
    assert (world.runs("g"), world.runs("sweep")) == (2, 3)


def test_a_gang_that_is_being_bound_is_drained_whole():
    world = cluster(teams())
    world.gang("g", 2, gpu=4, queue="a", **owner("Job"))
    world.plan()
    for pod in world.named("g"):
        world.offer(pod.uid)
    world.plan()
    first, second = world.binding()
    world.bind(first)

    world.configure(teams("draining"))
    world.plan()
    world.bind(second)
    world.plan()

    assert [(len(each.pods), each.owner.kind) for each in world.removals] == [(2, "Job")]


def test_a_paused_pod_holds_nothing_and_keeps_its_place():
    world = full()
    submit(world, "first", "second", "third")
    assert world.status("first")["hold"]

    world.change("first", obstacle=PAUSED)
    world.delete("busy")
    world.run()

    assert (world.runs("second"), world.status("first")["hold"]) == (1, None)
    assert world.status("first")["reason_code"] == "Paused"
    world.change("first", obstacle=None)
    world.delete("second")
    world.run()
    assert world.runs("first")


@pytest.mark.parametrize("is_admitted", [False, True])
@pytest.mark.parametrize("paused", [0, 2], ids=["the oldest", "one above its size"])
def test_a_gang_with_a_paused_member_waits_whole(paused, is_admitted):
    world = cluster(one_queue())
    world.gang("g", 2, count=3, gpu=1)
    if is_admitted:
        world.plan()

    world.change(world.named("g")[paused].name, obstacle=PAUSED)
    world.run()

    assert (world.usage(), world.status("g")["reason_code"]) == ({}, "Paused")
    world.change("g", obstacle=None)
    world.run()
    assert world.runs("g") == 3


def test_pausing_what_runs_changes_nothing():
    world = full()

    world.change("busy", obstacle=PAUSED)
    world.run()

    assert (world.runs("busy"), world.status("busy")["state"]) == (1, "running")


@pytest.mark.parametrize(
    "change",
    [
        lambda world: world.change(world.named("g")[0].name, obstacle=PAUSED),
        lambda world: world.change(world.named("g")[1].name, obstacle=PAUSED),
        lambda world: world.change("g", priority=0),
        lambda world: world.change("g", queue="b"),
        lambda world: world.change("busy", priority=9),
        lambda world: world.configure(teams("paused")),
    ],
    ids=["paused", "a peer is paused", "lowered", "moved", "victim raised", "queue paused"],
)
@pytest.mark.parametrize("lands_at_once", [False, True])
def test_a_victim_that_has_not_begun_to_go_is_spared_by_a_change(change, lands_at_once):
    world = full(teams(), queue="a", priority=1)
    world.writes.fates["claim"] = "delay"
    world.gang("g", 2, gpu=4, queue="a", priority=5)
    world.plan()
    assert world.planner.is_marked(world.named("busy")[0].uid)

    change(world)
    if not lands_at_once:
        world.plan()
    world.writes.heal()
    world.wait(1)

    assert (world.evicted, world.status("busy")["state"]) == ([], "running")
    assert not any(pod.claim for pod in world.named("g"))


def test_a_victim_that_is_raised_during_the_search_is_spared():
    def searching():
        world = cluster(one_queue(preemption=PREEMPTS), 10)
        world.several("busy", 80, gpu=1)
        world.run()
        world.gang("g", 10, gpu=8, priority=5)
        return world

    world, steps = searching(), 0
    while not world.state.leaving:
        steps += world.planner.step(world.now)
    assert steps > 3

    for taken in (2, steps // 2, steps - 1):
        world = searching()
        for _ in range(taken):
            world.planner.step(world.now)
        world.change("busy-0", priority=9)
        world.plan()
        assert world.evicted == []


def test_a_preemptor_that_is_raised_keeps_its_victims_room():
    world = full(grace=30)
    world.pod("urgent", gpu=8, priority=5)
    world.run()
    world.pod("rival", gpu=8, priority=9)

    world.change("urgent", priority=6)
    world.plan()
    world.reap()
    world.plan()

    assert (world.where("urgent"), world.evicted) == ({"n-1": 1}, ["busy"])


def test_a_new_priority_orders_at_once_and_the_age_is_kept():
    world = full(priority=9)
    submit(world, "first", "second", "third")

    world.change("third", priority=1)
    world.plan()
    assert [world.status(name)["position"] for name in ("third", "first", "second")] == [1, 2, 3]
    assert world.status("third")["hold"]
    world.change("first", priority=2)
    world.plan()
    world.change("first", priority=0)

    assert order_of_starts(world, "first", "second", "third") == ["third", "first", "second"]


@pytest.mark.parametrize("more", [{}, {"fair_sharing": {}}])
@pytest.mark.parametrize(("name", "priority"), [("waiting", 6), ("busy", 4)])
def test_a_new_priority_lets_it_preempt_or_be_preempted_at_once(name, priority, more):
    world = full(teams(**more), queue="a", priority=5)
    submit(world, "waiting", queue="a", priority=5)

    world.change(name, priority=priority)
    world.settle()

    assert (world.evicted, world.runs("waiting")) == (["busy"], 1)


def test_victims_are_chosen_by_their_priority_of_today():
    world = cluster(one_queue(preemption=PREEMPTS), 2)
    world.pod("low", gpu=8, priority=1)
    world.pod("high", gpu=8, priority=2)
    world.run()

    world.change("low", priority=3)
    world.pod("urgent", gpu=8, priority=5)
    world.settle()

    assert world.evicted == ["high"]


@pytest.mark.parametrize("more", [{}, {"fair_sharing": {}}])
def test_moved_work_keeps_its_age_and_is_charged_to_its_new_queue(more):
    world = full(teams("paused", **more), queue="b")
    world.gang("moved", 2, gpu=4, queue="a")
    world.wait(1)
    submit(world, "native", queue="b")

    for pod in world.named("moved"):
        world.change(pod.name, queue="b")
        world.plan()
    world.delete("busy")
    world.run()

    assert (world.runs("moved"), world.usage()) == (2, {("b", "any", "gpu"): 8})
