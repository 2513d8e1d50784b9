"""The readings behind the status page and the metrics, which are taken in slices."""

import itertools

import pytest

from extender.planner.slicing import at_once
from extender.planner.views import explain, node_map, status, summary
from tests.support import build, scenes
from tests.support.build import one_queue
from tests.support.slices import calls_by_slice
from tests.support.world import World


def test_no_slice_grows_with_the_number_of_workloads():
    def longest(scale):
        state = scenes.crowd(nodes=60, running=80 * scale, waiting=600 * scale, now=0.5).state
        return max(calls_by_slice(summary.listing_of(state, 1)))

    assert longest(5) < 1.5 * longest(1)


def test_the_roll_has_the_order_of_the_line():
    state = scenes.crowd(nodes=10, running=10, waiting=1200, now=0.5).state

    roll = at_once(summary.listing_of(state, 1))

    assert roll.by_position[:1200] == [request.workload for request in state.queue]
    assert roll.by_name == [workload for _, workload in sorted(state.workloads.items())]
    assert sorted(roll.positions.values()) == sorted([*range(1, 121)] * 10)


@pytest.mark.parametrize(
    "change",
    [
        lambda world: world.delete("next"),
        lambda world: world.delete("first"),
        lambda world: world.remove_node("r-1"),
        lambda world: world.configure(one_queue(gpu=8)),
    ],
    ids=["a waiting gang goes", "running pods go", "a node goes", "the quotas change"],
)
def test_the_books_may_change_between_any_two_slices(change):
    def read(state, now):
        roll = yield from summary.listing_of(state, now)
        plan = yield from node_map.draw(state)
        for room in itertools.chain(*plan.racks.values()):
            node_map.node_row(state, room)
        return [status.workload_row(state, roll, workload) for workload in roll.by_position]

    for taken in itertools.count():
        world = World(one_queue(gpu=16))
        world.rack("r", 2)
        world.several("first", 2, gpu=8, limit=60)
        world.run()
        world.gang("next", 2, gpu=8, limit=60)
        world.pod("last", gpu=8)
        world.run()
        work = read(world.state, world.now)
        if len(list(itertools.islice(work, taken))) < taken:
            break
        change(world)
        world.run()

        rows = at_once(work)

        assert "last" in [row["name"] for row in rows if row]
    assert taken > 20


def test_a_change_to_one_node_costs_the_same_in_a_cluster_of_any_size():
    def calls_after_a_relabelling(nodes):
        world = World(build.one_queue())
        world.rack("r", nodes, gpus=1)
        for kind in range(30):
            world.pod(f"p{kind}", gpu=2, tolerations=[{"key": f"k{kind}", "operator": "Exists"}])
        world.plan()

        def relabel():
            world.node("r-1", gpus=1, rack="elsewhere")
            while world.planner.step(world.now):
                yield

        return sum(calls_by_slice(relabel()))

    assert calls_after_a_relabelling(400) < 1.1 * calls_after_a_relabelling(20)


def test_an_explanation_pauses_and_outlasts_its_workload():
    world = World(build.one_queue(preemption=build.PREEMPTS))
    world.rack("r", 100)
    world.several("busy", 100, gpu=8, priority=5)
    world.run()
    world.gang("big", 100, gpu=8)
    world.plan()
    workload = world.members("big")[0].workload

    calls = calls_by_slice(explain.of(world.state, workload, world.now))
    assert max(calls) < sum(calls) / 5

    for pauses in range(0, len(calls), len(calls) // 6):
        work = explain.of(world.state, world.members("big")[0].workload, world.now)
        list(itertools.islice(work, pauses))
        world.delete("big")
        assert at_once(work)["pods"] == 0
        world.gang("big", 100, gpu=8)
        world.plan()
