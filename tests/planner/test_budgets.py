"""Budgets of resource-hours, on a queue or a cohort."""

from datetime import datetime

import pytest

from extender.planner.slicing import at_once
from extender.planner.views import explain
from profiles.times import DAY, HOUR
from tests.support.build import branch, leaf, tree
from tests.support.preempting import organisation

TEN = {"gpu_hours": 10, "period": "day"}


def at(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


def budgeted(budget=TEN, on="a", **more):
    def of(name):
        return {"budget": budget} if name == on else {}

    return (
        branch("lab", gpus=16, **of("lab")),
        leaf("a", "lab", **of("a"), **more),
        leaf("b", "lab"),
    )


def spend(world, hours, queue="a"):
    world.pod("spender", gpu=1, queue=queue)
    world.run()
    world.wait(hours * HOUR)
    world.delete("spender")


def hours(world, name="a"):
    status = world.status()
    [found] = [each for each in status["queues"] + status["cohorts"] if each["name"] == name]
    return found["budget"]["hours"]["gpu"]


@pytest.mark.parametrize(
    ("period", "renews"),
    [
        ("day", "2028-02-17T00:00:00"),
        ("week", "2028-02-21T00:00:00"),
        ("month", "2028-03-01T00:00:00"),
    ],
)
def test_once_it_is_spent_new_work_waits_for_the_next_period_and_old_work_runs_on(period, renews):
    world = organisation(*budgeted({"gpu_hours": 10, "period": period}))
    world.now = at("2028-02-16T01:00:00")
    world.pod("old", gpu=4, queue="a")
    world.run()
    world.wait(3 * HOUR)

    world.pod("new", gpu=1, queue="a")
    world.pod("no-gpu", cpu=1, queue="a")
    world.pod("neighbour", gpu=1, queue="b")
    world.run()

    assert [world.runs(name) for name in ("old", "new", "no-gpu", "neighbour")] == [1, 0, 1, 1]
    wanted = f"queue 'a' has spent its budget of 10 gpu-hours a {period}. It renews at {renews}Z."
    assert world.reason("new") == wanted
    assert world.planner.next_alarm() <= at(renews)
    world.wait(at(renews) - world.now - 1)
    world.run()
    assert not world.runs("new")
    world.wait(1)
    world.run()
    assert world.runs("new")


def test_work_whose_limit_would_overspend_it_waits_until_other_work_ends_early():
    world = organisation(*budgeted())
    world.pod("first", gpu=2, queue="a", limit=4 * HOUR, grace=30)
    world.pod("second", gpu=1, queue="a", limit=3 * HOUR)
    world.pod("exact", gpu=1, queue="a", active_deadline=2 * HOUR, grace=30)
    world.pod("never", gpu=4, queue="a", limit=3 * HOUR)
    world.run()

    assert [world.runs(name) for name in ("first", "second", "exact")] == [1, 0, 1]
    codes = [world.status(name)["reason_code"] for name in ("second", "never")]
    assert codes == ["InsufficientBudget", "LargerThanBudget"]
    world.wait(HOUR)
    assert hours(world) == {"limit": 10, "spent": 3, "committed": 7}
    world.delete("first")
    world.run()
    assert world.runs("second")


def test_the_remedies_start_it():
    world = organisation(*budgeted())
    spend(world, 4)
    world.pod("p", gpu=2, queue="a", limit=4 * HOUR)
    world.run()

    found = at_once(explain.of(world.state, world.members("p")[0].workload, world.now))

    assert found["remedies"] == [
        "set berth.dev/max-runtime to 180m or less, to stay within the budget",
        "raise gpu_hours in the budget of queue 'a' to 12",
    ]
    world.configure(tree(*budgeted(TEN | {"gpu_hours": 12})))
    world.run()
    assert world.runs("p")


def test_a_cohorts_budget_counts_all_its_queues_and_what_they_used_before_it_was_set():
    world = organisation(*budgeted(None))
    spend(world, 6, "a")
    spend(world, 5, "b")
    world.restart()

    lab, a, _ = budgeted(on="lab")
    world.configure(tree(lab, a))
    world.pod("p", gpu=1, queue="a")
    world.run()

    assert hours(world, "lab")["spent"] == 11
    assert world.reason("p").startswith("cohort 'lab' has spent")


def test_a_spent_budget_keeps_no_gang_from_its_repair():
    world = organisation(*budgeted())
    world.gang("g", 4, gpu=1, queue="a")
    world.run()
    world.wait(5 * HOUR)
    lost = world.named("g")[0]

    world.delete(lost.name)
    world.replace(lost)
    world.run()

    assert world.runs("g") == 4


def test_work_over_budget_gives_up_what_is_held_for_it_and_preempts_nobody():
    world = organisation(*budgeted(own="lower_priority", min_runtime=DAY))
    world.pod("old", gpu=12, queue="a")
    world.run()
    world.gang("wide", 8, gpu=1, queue="a", priority=9)
    world.wait(601)
    assert world.status("wide")["hold"]

    world.wait(HOUR)
    world.pod("neighbour", gpu=4, queue="b")
    world.run()

    assert (world.status("wide")["hold"], world.runs("neighbour"), world.evicted) == (None, 1, [])
