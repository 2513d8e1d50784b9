"""Advance reservations: maintenance windows, and nodes that are booked for a queue."""

import pytest

from berth.sandbox.nodes import RACK
from extender.planner.model.actions import Cause, Rebooked
from extender.planner.model.objects import Scope
from extender.planner.slicing import at_once
from extender.planner.views import dry_run, node_map
from extender.planner.views.status import status
from profiles import times
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from tests.support.build import PREEMPTS, config, flavor, queue, reservation
from tests.support.scenes import crowd
from tests.support.slices import calls_by_slice
from tests.support.world import World, owner

LEAD, START, END = 2000, 12_000, 15_000


def window(name="work", start=START, end=END, lead=START - LEAD, **more):
    return reservation(name, start, end - start, lead=lead, **more)


def booking(nodes=2, name="paper", queues=("team",), **more):
    return window(name, nodes=nodes, queues=list(queues), **more)


def planned(*reservations, **more):
    queues = [queue(name, {"any": {"gpu": None}}, preemption=PREEMPTS) for name in ("main", "team")]
    return config([flavor("any")], queues, reservations=list(reservations)) | more


def cluster(*reservations, at=1000, more=None, **racks):
    world = World(planned(*reservations, **more or {}))
    for name, size in (racks or {"a": 1}).items():
        world.rack(name, size)
    go_to(world, at)
    return world


def go_to(world, time):
    """Wakes the planner only when it has asked to be, as the engine does."""
    world.run()
    while (alarm := world.planner.next_alarm()) is not None and alarm <= time:
        assert alarm > world.now
        world.now = alarm
        world.run()
    world.now = time


def nodes_of(world, name="paper"):
    return row(world, name)["nodes"]


def row(world, name):
    return next(each for each in world.status()["reservations"] if each["name"] == name)


def on(rack):
    return {"nodeSelector": {RACK: rack}}


# Maintenance.


@pytest.mark.parametrize("more", [{}, {"fair_sharing": {}}])
def test_from_the_lead_only_work_that_ends_in_time_starts_and_at_the_end_the_rest(more):
    world = cluster(window(), at=LEAD, more=more)
    left = START - LEAD

    world.pod("endless", gpu=1)
    world.pod("long", gpu=1, limit=left - 10, grace=30)
    world.pod("short", gpu=1, limit=left - 40, grace=30)
    world.pod("deadline", gpu=1, active_deadline=60)
    world.run()

    assert [world.runs(name) for name in ("endless", "long", "short", "deadline")] == [0, 0, 1, 1]
    assert world.reason("long") == (
        "the nodes that it needs are set aside by reservation 'work', "
        "from 1970-01-01T03:20:00Z to 1970-01-01T04:10:00Z"
    )
    go_to(world, END - 1)
    world.reap()
    assert not world.runs("endless")
    go_to(world, END)
    assert (world.runs("endless"), world.runs("long")) == (1, 1)


def test_at_the_start_what_is_left_is_preempted_and_only_that():
    world = cluster(window(on={RACK: "a"}), a=2, b=2)
    world.gang("across", 2, shapes=[on("a"), on("b")], gpu=1, **owner("Job", "across"))
    world.gang("elastic", 2, shapes=[on("b"), on("b"), on("a")], gpu=1)
    world.pod("guarded", gpu=1, labels={"app": "x"}, priority=1000, **on("a"))
    world.pod("elsewhere", gpu=1, **on("b"))
    world.pod("unqueued", on="a-1", scope=Scope.PASSTHROUGH, queue=None)
    world.pod("daemon", on="a-1", scope=Scope.UNMANAGED)
    world.pod("found", on="a-1")
    world.budget(0, app="x")
    go_to(world, START - 1)
    told = {each["name"]: each["is_preempted"] for each in row(world, "work")["in_the_way"]}
    assert told == dict.fromkeys(["across", "elastic", "guarded", "unqueued"], True) | {
        "found": False
    }
    assert world.explain("across")["stopped_by"] == {
        "reservation": "work",
        "at": times.rfc_3339(START),
    }
    assert (world.explain("elsewhere")["stopped_by"], world.evicted) == (None, [])

    go_to(world, START)

    assert world.victims() == {"across": 2, "elastic": 1, "guarded": 1, "unqueued": 1}
    assert {each.cause for each in world.removals} == {Cause.RESERVED}
    assert [each.owner.name for each in world.removals if each.owner] == ["across"]


def test_a_start_that_passed_while_berth_was_down_is_acted_on():
    world = cluster(window())
    world.pod("p", gpu=1)
    world.run()

    world.now = START + 1
    world.restart()
    world.run()

    assert world.evicted == ["p"]


def test_a_window_that_is_removed_or_moved_opens_its_nodes():
    for instead in ([], [window(start=END * 9, end=END * 10)], [window(on={RACK: "b"})]):
        world = cluster(window(), at=START)
        world.pod("p", gpu=1)
        world.run()

        world.configure(planned(*instead))
        world.pod("unqueued", on="a-1", scope=Scope.PASSTHROUGH, queue=None)
        world.run()

        assert (world.runs("p"), world.evicted) == (1, [])


def test_a_node_that_joins_or_is_relabelled_follows_the_selector():
    world = cluster(window(on={RACK: "a"}), at=START)
    world.pod("p", gpu=1)

    world.node("new", rack="a")
    world.run()
    assert (nodes_of(world, "work"), world.runs("p")) == (["a-1", "new"], 0)
    world.node("new", rack="b")
    world.run()
    assert world.where("p") == {"new": 1}
    world.node("new", rack="a")
    world.run()
    assert world.evicted == ["p"]


@pytest.mark.parametrize("limit", [None, START - LEAD - 5])
def test_an_admission_that_the_clock_overtakes_is_not_bound(limit):
    world = cluster(window(), at=LEAD - 1)
    world.pod("p", gpu=1, limit=limit)
    world.plan()
    assert world.where("p")

    world.wait(10)
    world.run()

    assert world.status("p")["reason_code"] == "NodesReserved"


def test_kube_scheduler_is_offered_no_closed_node():
    world = cluster(window(on={RACK: "a"}), at=LEAD, a=1, b=1)
    world.pod("long", gpu=8)
    world.pod("short", gpu=8, limit=60)
    world.pod("unqueued", scope=Scope.PASSTHROUGH, queue=None)
    world.plan()

    def verdict(name, *offered):
        return world.planner.filter(world.named(name)[0], list(offered), None, world.now)

    assert verdict("long", "a-1", "b-1").passed == ["b-1"]
    assert verdict("short", "a-1", "b-1").passed == ["a-1"], "a trade would put `long` there"
    assert verdict("unqueued", "a-1", "b-1").passed == ["b-1"]
    assert "reservation 'work'" in str(verdict("unqueued", "a-1"))


def test_kube_scheduler_preempts_nobody_on_a_node_that_the_pod_may_not_use():
    world = cluster(window(on={RACK: "a"}), at=LEAD, a=1, b=1)
    unqueued = {"gpu": 8, "scope": Scope.PASSTHROUGH, "queue": None}
    for name in world.nodes:
        world.pod(name, on=name, **unqueued)
    world.pod("urgent", **unqueued)
    victims = {name: [world.named(name)[0].uid] for name in world.nodes}

    pod = world.named("urgent")[0]
    assert world.planner.preempt(pod, victims, world.now, is_system=False) == ["b-1"]


@pytest.mark.parametrize(
    ("limit", "grace", "preempts"), [(None, 0, False), (9000, 30, True), (9000, 1200, False)]
)
def test_work_preempts_in_the_lead_only_if_it_ends_in_time_after_its_victims(
    limit, grace, preempts
):
    world = cluster(window())
    world.pod("victim", gpu=8, grace=grace)
    go_to(world, LEAD)

    world.pod("urgent", gpu=8, priority=1, limit=limit)
    go_to(world, LEAD + grace)
    world.settle()

    assert (len(world.evicted), world.runs("urgent")) == (preempts, preempts)


def test_victims_are_not_taken_where_the_lead_begins_before_they_are_gone():
    world = cluster(window(on={RACK: "a"}), a=1, b=1)
    world.pod("near", gpu=8, grace=60, **on("a"))
    world.pod("far", gpu=8, grace=60, priority=1, **on("b"))
    go_to(world, LEAD - 30)

    world.pod("urgent", gpu=8, priority=2)
    world.run()

    assert world.evicted == ["far"]


@pytest.mark.parametrize(("busy_for", "start"), [(600, LEAD + 600), (9500, END)])
def test_capacity_is_held_in_the_lead_only_for_a_start_that_leaves_time(busy_for, start):
    world = cluster(window(), at=LEAD)
    world.pod("busy", gpu=4, limit=busy_for)
    world.run()

    world.pod("big", gpu=8, limit=1000)
    world.pod("small", gpu=1, limit=9900)
    world.run()

    assert world.runs("small") == (start == END)
    assert world.explain("big")["estimated_start"] == start


def test_no_start_is_promised_within_a_window_whose_lead_is_yet_to_come():
    world = cluster(window())
    world.pod("busy", gpu=8, limit=START - 1500)
    world.run()

    world.pod("next", gpu=8)
    world.run()

    assert (world.status("next")["hold"], world.explain("next")["estimated_start"]) == (None, END)


def test_following_the_advice_starts_it():
    world = cluster(window(), at=LEAD)
    world.pod("p", gpu=8, grace=30)
    world.run()

    told = world.explain("p")

    assert (told["verdict"], told["estimated_start"]) == ("not_now", END)
    assert told["remedies"] == [
        "set berth.dev/max-runtime to 165m or less, to run before reservation 'work'",
        "remove reservation 'work'",
    ]
    world.change("p", max_runtime=165 * 60)
    world.run()
    assert world.runs("p")


def test_no_autoscaler_is_asked_for_nodes_that_would_be_closed():
    grows = {"resource_flavors": [flavor("any", autoscaling={})]}
    for given, code in ((window(), "NodesReserved"), (window(on={RACK: "a"}), "ScalingUp")):
        world = cluster(given, at=START, more=grows)

        world.pod("p", gpu=8)
        world.run()

        assert world.status("p")["reason_code"] == code


# Bookings.


@pytest.mark.parametrize(
    ("size", "racks"), [(2, "bb"), (3, "ccc"), (5, "dddd"), (7, "cccdddd")], ids=str
)
def test_a_booking_takes_the_fewest_and_tightest_racks(size, racks):
    world = cluster(booking(size), a=1, b=2, c=3, d=4)

    found = "".join(name[0] for name in nodes_of(world))

    assert (len(found), racks in found) == (size, True)


def test_a_booking_takes_the_nodes_where_it_stops_the_least():
    world = cluster(a=2, b=3)
    world.pod("endless", gpu=8, **on("a"))
    world.pod("over", gpu=8, limit=60, **on("b"))
    world.pod("own", gpu=8, queue="team", **on("b"))
    world.pod("small", gpu=1, **on("b"))
    world.run()

    world.configure(planned(booking()))
    world.run()

    assert set(nodes_of(world)) == {*world.where("over"), *world.where("own")}


@pytest.mark.parametrize("more", [{}, {"fair_sharing": {}}])
def test_the_booked_queue_gets_its_nodes_and_others_get_them_back(more):
    world = cluster(booking(), more=more, a=3, b=2)
    world.several("other", 5, gpu=8)
    go_to(world, LEAD)
    world.pod("later", gpu=8)
    world.gang("g", 2, gpu=8, queue="team", within=[RACK])
    world.run()
    assert world.explain("g")["estimated_start"] == START

    go_to(world, START)
    world.settle()

    assert (world.racks("g"), world.runs("g"), world.runs("other")) == ({"b"}, 2, 3)
    world.delete("g")
    go_to(world, END - 1)
    assert not world.runs("later")
    world.pod("stays", gpu=8, queue="team")
    go_to(world, END)
    assert (world.runs("later"), world.runs("stays"), row(world, "paper")["state"]) == (
        1,
        1,
        "ended",
    )


def test_the_booked_queue_fills_its_nodes_before_it_takes_others():
    world = cluster(booking(), at=START, a=3, b=2)

    for number in range(3):
        world.pod(f"p-{number}", gpu=8, queue="team")
        world.plan()
        world.offer(world.named(f"p-{number}")[0].uid, choose=min)
        world.run()

    assert [pod.node_name for pod in world.named("p")] == ["b-1", "b-2", "a-1"]


def test_a_sample_that_misses_the_booked_nodes_has_one_nominated():
    world = cluster(booking(), at=START, a=100, b=2)
    world.pod("p", gpu=8, queue="team")
    world.plan()
    [pod], sample = world.named("p"), [name for name in world.nodes if name[0] == "a"]

    assert world.offer(pod.uid, sample) is None
    assert world.planner.desired(pod.uid).nominated_node == "b-1"
    # Once kube-scheduler has refused that node, any other will do.
    assert world.planner.filter(pod, sample, "b-1", world.now).passed == sample


@pytest.mark.parametrize(
    ("fail", "wait"),
    [
        (lambda world, name: world.remove_node(name), 0),
        (lambda world, name: world.node(name, rack="b", unschedulable=True), 60),
    ],
    ids=["gone", "cordoned"],
)
def test_a_node_that_fails_is_replaced_by_the_nearest(fail, wait):
    world, told = cluster(booking(), at=START, a=4, b=3), []
    world.listen = lambda action: isinstance(action, Rebooked) and told.append(action)
    world.pod("neighbour", gpu=1, **on("b"))
    world.run()
    assert nodes_of(world) == ["b-1", "b-2"]

    fail(world, "b-1")
    if wait:
        go_to(world, START + wait - 1)
        assert (told, row(world, "paper")["missing"]) == ([], 1)
    go_to(world, START + wait)

    assert (told, world.evicted) == ([Rebooked("paper", ("b-2", "b-3"))], ["neighbour"])
    world.node("b-1", rack="b")
    world.run()
    assert nodes_of(world) == ["b-2", "b-3"]


@pytest.mark.parametrize("seconds", [10, 600])
@pytest.mark.parametrize("restarts", [False, True])
def test_an_outage_of_every_node_moves_no_booking(seconds, restarts):
    world = cluster(booking(), at=START, a=3, b=2)
    world.several("other", 3, gpu=8)
    world.run()
    down = [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]

    for taints, pause in (down, seconds), ([], 600):
        for name in list(world.nodes)[:: -1 if taints else 1]:
            world.node(name, rack=name[0], taints=taints)
            if restarts:
                world.restart()
            go_to(world, world.now + 5)
        go_to(world, world.now + pause)

    assert (nodes_of(world), world.evicted) == (["b-1", "b-2"], [])


def test_a_booking_that_is_short_says_so_and_takes_the_next_node():
    world = cluster(booking(), at=LEAD)
    assert row(world, "paper")["missing"] == 1

    world.node("new")
    world.run()

    assert (nodes_of(world), row(world, "paper")["missing"]) == (["a-1", "new"], 0)


def test_its_nodes_stay_through_a_restart_a_dry_run_an_error_and_a_change(planner_errors):
    world = cluster(booking(), at=LEAD, b=3)
    world.rack("a", 2)
    world.run()
    before = nodes_of(world)
    assert before == ["b-1", "b-2"]

    world.restart()
    world.run()
    assert nodes_of(world) == before
    copy = at_once(dry_run.of(world.state, world.now))
    at_once(dry_run.come_to_rest(copy, world.now))
    assert copy.booked_nodes() == {"paper": before}
    world.planner.put_node(None, world.now)
    planner_errors.clear()
    world.run()
    assert nodes_of(world) == before
    world.configure(planned(booking(3, end=END + 60)))
    assert world.planner.booked_nodes() == {"paper": before}
    world.run()
    assert nodes_of(world) == [*before, "b-3"]


def test_bookings_share_no_node_at_one_time_and_may_at_different_times():
    after = booking(4, "after", ["main"], start=END, end=END + 60)
    world = cluster(booking(), booking(2, "rival", ["main"]), after, a=2, b=2)

    assert [nodes_of(world, name) for name in ("paper", "rival", "after")] == [
        ["a-1", "a-2"],
        ["b-1", "b-2"],
        ["a-1", "a-2", "b-1", "b-2"],
    ]


def test_a_booking_makes_way_for_one_that_no_other_nodes_would_suit():
    world = cluster(booking(), at=LEAD, a=2, b=2)

    world.configure(planned(booking(), booking(2, "narrow", ["main"], on={RACK: "a"})))
    world.run()

    assert world.planner.booked_nodes() == {"paper": ["b-1", "b-2"], "narrow": ["a-1", "a-2"]}


def test_a_booking_avoids_maintenance_or_else_loses_only_those_hours():
    work = window(start=START + 1000, end=START + 2000, lead=0, on={RACK: "a"})
    assert nodes_of(cluster(booking(), work, a=2, b=3)) == ["b-1", "b-2"]

    world = cluster(booking(), work, at=START, a=2)
    world.pod("own", gpu=8, queue="team")
    world.pod("other", gpu=8)
    go_to(world, START + 1000)
    world.replace(*world.reap())
    go_to(world, START + 2000)

    assert (world.evicted, world.runs("own"), world.runs("other")) == (["own"], 1, 0)


def test_a_booking_that_has_started_moves_only_when_the_maintenance_does():
    world = cluster(booking(), at=START, a=2, b=2)
    world.several("other", 2, gpu=8)
    world.run()

    world.configure(planned(booking(), window(start=END - 600, on={RACK: "a"})))
    go_to(world, END - 601)
    assert (nodes_of(world), world.evicted) == (["a-1", "a-2"], [])
    go_to(world, END - 600)
    assert (nodes_of(world), world.victims()) == (["b-1", "b-2"], {"other": 2})


def test_status_and_the_map_show_each_stage():
    world, seen = cluster(booking(1)), []

    for time in (LEAD - 1, LEAD, START, END):
        go_to(world, time)
        shown = node_map.node_row(world.state, world.state.nodes.by_name["a-1"])
        seen.append((row(world, "paper")["state"], shown.get("reserved_by")))

    assert seen == [
        *((state, ["paper"]) for state in ("planned", "lead", "active")),
        ("ended", None),
    ]
    assert world.planner.next_alarm() is None


@pytest.mark.parametrize(("start", "victims"), [(START, []), (1000, ["p"])])
def test_a_dry_run_names_the_work_that_a_new_reservation_would_stop(start, victims):
    world = cluster()
    world.pod("p", gpu=1)
    world.run()

    copy = at_once(dry_run.of(world.state, world.now))
    copy.set_policy(Policy(SchedulerConfig.from_dict(planned(window(start=start)))), world.now)
    assert copy.next_alarm() == world.now
    evictions = at_once(dry_run.come_to_rest(copy, world.now))

    [shown] = status(copy.state, world.now)["reservations"]
    assert [each["name"] for each in shown["in_the_way"]] == ["p"]
    assert [pod.name for each in evictions for pod in each.pods] == victims
    assert (world.status()["reservations"], world.runs("p")) == ([], 1)


def test_no_step_does_more_than_a_small_part_of_choosing_and_clearing_many_nodes():
    planner = crowd(nodes=2000, running=2000, waiting=0, now=START)
    given = [window(on={"zone": "z0"}), booking(500, queues=["team-0"])]
    changed = SchedulerConfig.from_dict(planner.policy.config.dump() | {"reservations": given})
    planner.set_policy(Policy(changed), START)

    calls = calls_by_slice(iter(lambda: planner.step(START), False))

    assert len(planner.booked_nodes()["paper"]) == 500
    assert max(calls) < sum(calls) / 25


@pytest.mark.parametrize("steps", range(1, 26, 4))
@pytest.mark.parametrize("is_reconfigured", [False, True])
def test_a_change_while_nodes_are_being_chosen_is_not_missed(steps, is_reconfigured):
    world = cluster(a=2, b=300)
    world.configure(planned(booking()))
    for _ in range(steps):
        world.planner.step(world.now)

    if is_reconfigured:
        world.configure(planned(booking(on={RACK: "b"})))
    else:
        world.remove_node("a-1")
    world.run()

    assert nodes_of(world) == ["b-1", "b-10"]
