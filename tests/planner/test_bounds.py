"""Whatever one tenant's work holds, or makes others wait for, has a size and an end."""

import pytest

from berth.sandbox.nodes import GPU, RACK
from extender.planner.model.actions import Cause
from extender.planner.model.objects import ResourceQuota
from extender.planner.model.records import EvictionRecord
from profiles.workloads.kinds.adapter import GangSpec
from profiles.workloads.submission import OwnerRef
from tests.support import build
from tests.support.build import cohort, gang_profile, one_queue, sharer
from tests.support.preempting import LOWER, on, preempting, sharing, start
from tests.support.world import World, owner

YEAR, HOUR = 365 * 86_400, 3600


def held(world, queue):
    [row] = [each for each in world.status()["queues"] if each["name"] == queue]
    return row["held"]["any"]["gpu"]


def small_gang_in_repair():
    world = sharing(sharer("small", 2, borrows=0), sharer("large", 32))
    world.gang("g", 2, gpu=1, queue="small")
    world.run()
    lost, survivor = world.named("g")
    world.delete(lost.name)
    world.plan()
    return world, lost, survivor


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    "asks", [{"gpu": 100}, {"gpu": 2}, {"gpu": 1, "cpu": 64}, {"gpu": 1, "queue": "large"}]
)
def test_a_replacement_that_asks_for_more_is_owed_nothing(asks, restarts):
    world, lost, _ = small_gang_in_repair()
    world.several("busy", 4, gpu=7, cpu=1, queue="large")
    world.pod("filler", gpu=1, queue="large")
    world.run()
    world.pod("other", gpu=1, queue="large", priority=1000)
    world.pod("g-again", gang=lost.gang, **{"queue": "small"} | asks)
    if restarts:
        world.restart()

    world.run()

    assert (world.runs("other"), held(world, "small")) == (1, 0)
    assert all(entry.tier.name == "NEW" for entry in world.state.queue)


def test_a_gang_that_grows_while_in_repair_is_not_owed_the_growth():
    world, _, survivor = small_gang_in_repair()
    assert held(world, "small") == 1

    world.change("g", gang=survivor.gang._replace(spec=GangSpec(1000)))
    world.plan()

    assert (held(world, "small"), len(world.state.reservations.all)) == (0, 0)


@pytest.mark.parametrize(("timeout", "kept_for"), [(None, 300), (120, 120), (900, 300)])
def test_room_is_kept_only_so_long_for_a_replacement_that_never_comes(timeout, kept_for):
    world = World(one_queue(profiles=[gang_profile(repairTimeoutSeconds=timeout)]))
    world.node("n")
    world.gang("g", 2, gpu=4, grace=600)
    world.run()
    world.pod("rival", gpu=4)
    world.terminate(world.named("g")[0].name)
    world.wait(600)
    world.reap()
    world.plan()

    world.wait(kept_for - 1)
    assert not world.where("rival")
    world.wait(1)
    world.run()
    world.wait(YEAR)

    assert (world.runs("rival"), world.runs("g"), world.evicted) == (1, 1, [])


@pytest.mark.parametrize("is_seen_ending", [True, False])
def test_a_deleted_member_that_exits_cleanly_is_lost_and_not_finished(is_seen_ending):
    world = preempting()
    world.gang("g", 2, gpu=4, grace=30)
    world.run()
    world.pod("rival", gpu=4)
    lost = world.named("g")[0]
    if is_seen_ending:
        world.terminate(lost.name)
    world.change(lost.name, ending=True, gone_by=world.now + 30, succeeded=True)
    world.run()
    world.reap()
    world.replace(lost)
    world.run()
    assert (world.runs("g"), world.runs("rival")) == (2, 0)

    world.pod("urgent", gpu=4, priority=9)
    world.settle()
    assert world.victims() == {"g": 2}


def unready(**args):
    world = World(one_queue(gpu=16, profiles=[gang_profile(**args)]))
    world.rack("r", 2)
    world.gang("sick", 2, gpu=8, priority=9)
    world.run()
    return world, world.named("sick")[1].name


def test_a_gang_that_cannot_start_says_why_at_once_and_gives_way_at_its_ready_timeout():
    world, name = unready()
    world.change(name, starting=True, start_error="its image 'typo' cannot be pulled")
    world.plan()
    row = world.status("sick")
    assert (row["state"], row["reason_code"]) == ("starting", "NotReady")
    assert row["reason"] == f"pod {name} cannot start: its image 'typo' cannot be pulled"

    world.pod("other", gpu=1)
    world.wait(1799)
    assert world.evicted == []
    world.wait(1)
    world.settle()

    assert ([each.cause for each in world.removals], world.victims()) == (
        [Cause.NOT_READY],
        {"sick": 2},
    )
    assert world.runs("other") == 1


@pytest.mark.parametrize(
    ("timeout", "recovers", "is_needed"),
    [(1800, False, False), (0, False, True), (1800, True, True)],
)
def test_it_runs_on_if_nobody_needs_its_room_or_it_has_no_timeout_or_it_recovers(
    timeout, recovers, is_needed
):
    world, name = unready(readyTimeoutSeconds=timeout)
    world.change(name, starting=True)
    world.wait(0)
    world.wait(2000)
    world.change(name, starting=not recovers)
    world.pod("other", **{"gpu" if is_needed else "cpu": 1})

    world.run()
    world.wait(YEAR)

    assert world.evicted == []


def test_a_gang_that_is_stopped_again_and_again_pauses_for_longer_each_time():
    world, _ = unready(readyTimeoutSeconds=10)
    pauses = []
    for _ in range(3):
        world.change("sick", starting=True)
        world.pod("other", gpu=1)
        world.plan()
        world.wait(10)
        stopped_at, stopped = world.now, world.reap()
        world.run()
        world.delete("other")
        for pod in stopped:
            world.replace(pod)
        world.plan()
        assert world.status("sick")["reason_code"] == "ReadyTimedOut"
        while not world.where("sick"):
            world.wait(10)
        pauses.append(world.now - stopped_at)
        world.run()

    assert pauses == [60, 120, 240]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_pod_on_a_dead_node_keeps_its_room_but_not_its_quota(restarts):
    world = World(one_queue(gpu=8))
    world.node("dead")
    start(world, "old", gpu=8, grace=1)
    world.terminate("old")
    world.pod("new", gpu=8)
    world.wait(15)
    if restarts:
        world.restart()
    world.wait(1)
    assert not world.where("new")
    assert world.reason("new").endswith("pod ns/old is still on node dead after its grace period")

    world.node("idle")
    world.run()

    assert (world.where("new"), world.where("old")) == ({"idle": 1}, {"dead": 1})


def lent(**graces):
    """The owner has lent all of its quota, a node to each borrower."""
    world = sharing(
        sharer("owner", 8 * len(graces), reclaim="any"), sharer("b", 0), nodes=len(graces)
    )
    for name, grace in graces.items():
        start(world, name, gpu=8, queue="b", grace=grace, labels={"app": name})
    return world


@pytest.mark.parametrize(("grace", "evicted"), [(YEAR, ["quick"]), (900, ["quick"]), (200, [])])
def test_a_preemptor_waits_for_a_terminating_pod_unless_a_victim_is_much_sooner(grace, evicted):
    world = lent(quick=0, slow=grace)
    world.terminate("slow")

    world.pod("mine", gpu=8, queue="owner")
    world.plan()

    assert world.evicted == evicted
    assert world.named("slow")[0].grace == grace


@pytest.mark.parametrize("is_deleted", [False, True], ids=["running", "deleted by its owner"])
def test_a_borrowers_grace_period_is_cut_to_what_the_preemptor_waits_for(is_deleted):
    world = lent(slow=YEAR)
    if is_deleted:
        world.terminate("slow")

    world.pod("mine", gpu=8, queue="owner")
    world.plan()

    assert world.named("slow")[0].gone_by == world.now + HOUR
    assert world.reason("mine").endswith("; pod ns/slow has a grace period of 3600 s")
    assert world.status("mine")["estimated_start"] == world.now + HOUR


def test_nobodys_grace_period_is_cut_by_work_that_could_not_have_preempted_it():
    world = preempting()
    start(world, "high", gpu=8, priority=9, grace=YEAR)
    world.terminate("high")

    world.pod("low", gpu=8)
    world.wait(2 * HOUR)

    assert (world.removals, world.named("high")[0].grace) == ([], YEAR)


def test_a_borrowers_budget_delays_the_owner_by_no_more_than_that_either():
    world = lent(guarded=0)
    world.budget(0, app="guarded")
    world.pod("mine", gpu=8, queue="owner")
    world.wait(HOUR - 1)
    assert world.evicted == []
    assert world.reason("mine").endswith("protects pods that it could preempt (ns/guard)")

    world.wait(1)
    world.settle()

    assert (world.evicted, world.runs("mine")) == (["guarded"], 1)


def test_a_budget_always_holds_against_its_own_queue():
    world = preempting()
    start(world, "guarded", gpu=8, labels={"app": "guarded"})
    world.budget(0, app="guarded")

    world.pod("urgent", gpu=8, priority=9)
    world.wait(YEAR)

    assert world.removals == []


def test_a_run_time_limit_is_enforced_whatever_a_budget_says():
    world = preempting()
    world.budget(0, app="guarded")
    start(world, "guarded", gpu=8, limit=3, labels={"app": "guarded"})

    world.wait(2)

    assert world.evicted == ["guarded"]


def test_a_gang_that_a_new_budget_leaves_half_evicted_goes_whole():
    world = preempting()
    world.gang("g", 2, shapes=[{"labels": {"app": name}} for name in "ab"], gpu=4)
    world.run()
    world.writes.fates["eviction"] = "drop"
    world.pod("urgent", gpu=8, priority=9)
    world.plan()
    world.budget(0, app="b")
    world.writes.heal()
    world.wait(1)
    assert len(world.evicted) == 1

    world.wait(15)
    world.wait(1)
    world.settle()

    assert (world.victims(), world.runs("urgent")) == ({"g": 2}, 1)


def test_nothing_is_held_twice_when_later_work_goes_ahead():
    world = World()
    world.rack("r1", 2), world.rack("r2", 2)
    for name, hours, priority in (("one", 1.5, 0), ("two", 10, 0), ("three", 5, 0), ("four", 5, 9)):
        world.gang(name, 12, gpu=1, within=[RACK], limit=hours * HOUR, priority=priority)
        world.run()

    starts = [
        (world.status(name)["estimated_start"] - world.now) / HOUR for name in ("four", "three")
    ]

    assert starts == [1.5, 6.5]
    world.check_what_is_held()


def test_the_younger_of_two_gangs_that_split_a_resource_quota_yields():
    world = World()
    world.node("n")
    world.gang("older", 8, count=5, gpu=1, **owner("Job", "older"))
    world.gang("younger", 8, count=3, gpu=1, **owner("Job", "younger"))
    world.planner.put_resource_quota("q", ResourceQuota("ns", "gpus", {GPU: 0}))
    world.plan()
    assert f"ResourceQuota 'gpus' allows no more {GPU}" in world.reason("older")

    world.wait(3)

    assert [(each.cause, each.owner.name) for each in world.removals] == [
        (Cause.YIELDED, "younger")
    ]
    assert world.planner.has_incomplete_gang("ns", world.now)


def test_nobody_yields_to_a_gang_that_the_resource_quota_could_never_hold():
    world = World()
    world.gang("huge", 99, count=5, gpu=1, **owner("Job", "huge"))
    world.gang("younger", 8, count=3, gpu=1, **owner("Job", "younger"))
    world.planner.put_resource_quota("q", ResourceQuota("ns", "gpus", {GPU: 0}))

    world.wait(HOUR)

    assert world.removals == []


def test_only_the_resources_that_are_short_decide_who_borrows():
    policies = {"reclaim_within_cohort": "any", "borrow_within_cohort": LOWER}
    both = {"any": {"gpu": 8, "cpu": 100}}
    teams = [build.queue(name, both, cohort_name="all", preemption=policies) for name in "ab"]
    world = sharing(*teams, sharer("idle", 16))
    world.several("low", 4, gpu=8, cpu=2, queue="a", priority=10)
    world.run()

    world.gang("high", 2, gpu=8, cpu=2, queue="b", priority=90)
    world.settle()

    assert (world.runs("high"), world.victims()) == (2, {"low": 2})


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("matches", ["renamed", None], ids=["renamed", "removed"])
def test_work_whose_queue_is_gone_still_borrows_and_can_be_reclaimed(matches, restarts):
    lender = sharer("lender", 16, reclaim="any")
    world = sharing(sharer("a", 16), lender)
    world.several("theirs", 4, gpu=8, queue="a")
    world.run()

    world.configure(cohort(lender, sharer(matches or "unrelated", 16)))
    world.change("theirs", queue=matches)
    if restarts:
        world.restart()
    world.pod("mine", gpu=8, queue="lender")
    world.settle()

    assert (world.runs("mine"), world.victims()) == (1, {"theirs": 1})
    assert sum(world.usage().values()) == 32


def test_a_pod_goes_after_those_that_it_owns():
    world = sharing(sharer("lender", 8, reclaim="any"), sharer("b", 0), nodes=1)
    for name in ("first", "second"):
        start(world, f"{name}driver", gpu=1, queue="b")
        parent = OwnerRef("v1", "Pod", f"{name}driver", world.named(f"{name}driver")[0].uid)
        world.several(f"{name}executor", 3, gpu=1, queue="b", parent=parent)
        world.run()
        world.wait(1)

    world.pod("mine", gpu=4, queue="lender")
    world.settle()

    assert world.victims() == {"secondexecutor": 3, "firstexecutor": 1}


@pytest.mark.parametrize(("has_begun", "left"), [(True, 0), (False, 3)])
def test_after_a_kill_a_gang_goes_whole_even_with_no_preemptor_left(has_begun, left):
    world = preempting()
    world.gang("g", 3, gpu=1)
    world.run()
    first, _, last = world.named("g")
    world.change(last.name, eviction=EvictionRecord("Preempted", whole=True))
    if has_begun:
        world.delete(first.name)

    world.restart()
    world.settle()

    assert world.runs("g") == left


def test_a_workload_that_kube_scheduler_refuses_wastes_one_round_of_victims_in_all():
    world = World(one_queue(preemption=build.PREEMPTS))
    for rack in "abcde":
        world.rack(rack, 2)
        world.gang(f"low{rack}", 2, gpu=8, within=[RACK])
    world.run()
    world.gang("doomed", 2, gpu=8, within=[RACK], priority=9)
    world.change("doomed", refusal="something that Berth cannot foresee")

    for _ in range(30):
        world.plan()
        for victim in world.reap():
            world.replace(victim)
        world.wait(5)
        for name in (pod.uid for pod in world.pods.values() if pod.name.startswith("low")):
            if world.state.pods[name].assumed:
                world.offer(name)
        world.plan()
        for uid in world.binding():
            world.bind(uid)

    assert len(world.evicted) == 2
    assert "has stopped preempting" in world.reason("doomed")


def zones():
    world = preempting(nodes=0)
    for name, zone in (("n1", "z1"), ("n2", "z2"), ("n3", "z2")):
        world.node(name, labels={build.ZONE: zone})
        start(world, f"low{name}", gpu=8, labels={"on": name}, **on(name))
    return world


def spread(**more):
    selector = {"matchLabels": {"app": "db"}}
    rule = {"topologyKey": build.ZONE, "maxSkew": 1, "labelSelector": selector, **more}
    return {"topologySpreadConstraints": [rule | {"whenUnsatisfiable": "DoNotSchedule"}]}


@pytest.mark.parametrize(
    ("neighbour_on", "its_rules", "rules", "victims"),
    [
        (
            "n2",
            {},
            {"affinity": build.affinity("podAntiAffinity", {"app": "db"}, build.ZONE)},
            ["lown1"],
        ),
        (
            "n1",
            {},
            {"affinity": build.affinity("podAffinity", {"app": "db"}, build.ZONE)},
            ["lown1"],
        ),
        ("n2", {}, spread(), ["lown1"]),
        (
            "n2",
            {"affinity": build.affinity("podAntiAffinity", {"app": "db"}, build.ZONE)},
            {},
            ["lown1"],
        ),
        ("n1", {}, {"affinity": build.affinity("podAffinity", {"app": "none"})}, []),
        ("n1", {}, {"affinity": build.affinity("podAntiAffinity", {"on": "n3"})}, ["lown3"]),
    ],
    ids=[
        "anti-affinity",
        "affinity",
        "spread",
        "another's anti-affinity",
        "no node",
        "to the victim",
    ],
)
def test_victims_are_chosen_only_where_the_preemptor_may_go(
    neighbour_on, its_rules, rules, victims
):
    world = zones()
    world.pod("db", on=neighbour_on, labels={"app": "db"}, **its_rules)

    world.pod("urgent", gpu=8, priority=9, labels={"app": "db"}, **rules)
    world.plan()

    assert world.evicted == victims


def test_a_pod_that_its_own_rules_bar_does_not_keep_a_like_one_from_preempting():
    world = zones()

    world.pod("barred", gpu=8, priority=9, affinity=build.affinity("podAffinity", {"app": "none"}))
    world.pod("urgent", gpu=8, priority=9)
    world.plan()

    assert len(world.evicted) == 1


def test_a_gang_whose_pods_repel_each_other_is_given_a_node_for_each():
    world = zones()

    world.gang(
        "urgent",
        2,
        gpu=4,
        priority=9,
        labels={"g": "g"},
        affinity=build.affinity("podAntiAffinity", {"g": "g"}),
    )
    world.plan()

    assert len(world.evicted) == 2


def test_a_gang_of_too_many_kinds_of_pod_waits_and_says_so():
    world = World()
    world.rack("r", 40)

    world.gang("most", 16, shapes=[{"cpu": n + 1} for n in range(16)])
    world.gang("more", 17, shapes=[{"cpu": n + 1} for n in range(17)])
    world.run()

    assert (world.runs("most"), world.status("more")["reason_code"]) == (16, "TooManyShapes")


@pytest.mark.parametrize(
    ("own_flavor", "charged_to"),
    [("renamed", ("a", "renamed", "gpu")), ("elsewhere", ("(orphans of all)", "renamed", "gpu"))],
)
def test_work_whose_flavor_is_gone_is_charged_to_the_flavor_of_its_node(own_flavor, charged_to):
    world = sharing(sharer("a", 8), nodes=1)
    start(world, "old", gpu=8, queue="a")
    flavors = [build.flavor("renamed"), build.flavor("elsewhere", {"pool": "none"})]
    quotas = {"a": own_flavor, "b": "renamed"}
    queues = [
        build.queue(name, {each: {"gpu": 8}}, cohort_name="all") for name, each in quotas.items()
    ]

    world.configure(build.config(flavors, queues))

    assert world.usage() == {charged_to: 8}
