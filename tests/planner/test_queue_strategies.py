"""Kueue's settings: strict FIFO, trying the next flavor before borrowing, and a flavor's taints."""

import pytest

from extender.planner.model.reasons import Code
from tests.support.build import cohort, config, flavor, queue, sharer
from tests.support.world import World

STRICT = {"queueing_strategy": "strict_fifo"}
NEXT_FLAVOR = {"flavor_fungibility": {"when_can_borrow": "try_next_flavor"}}
TAINT = {"key": "example.com/spot", "value": "true", "effect": "NoSchedule"}


@pytest.fixture(params=[{}, {"fair_sharing": {}}], ids=["by age", "by share"])
def blocked(request):
    """Half of the one node is free. In a strict queue, `big` needs it all and `small` is behind."""

    def make(limit=None, **more):
        world = World(cohort(sharer("a", 8, **STRICT, **more), sharer("b", 8)) | request.param)
        world.node("n")
        world.pod("busy", gpu=4, queue="a", limit=limit, user="ann")
        world.run()
        for name, gpus, user in (("big", 8, "ann"), ("small", 1, "bob")):
            world.wait(5)
            world.pod(name, gpu=gpus, queue="a", limit=60, user=user)
        world.run()
        return world

    return make


def test_nothing_in_a_strict_queue_passes_the_first(blocked):
    world = blocked()
    world.pod("other", gpu=1, queue="b")
    world.run()
    world.restart()
    world.run()

    assert (world.runs("other"), world.status("small")["reason_code"]) == (1, "StrictFIFO")
    assert (world.status("small")["position"], world.explain("small")["ahead"]) == (2, ["ns/big"])
    world.delete("busy")
    world.delete("other")
    world.run()
    assert (world.runs("big"), world.runs("small")) == (1, 0)
    world.delete("big")
    world.run()
    assert world.runs("small")


@pytest.mark.parametrize(
    "change",
    [
        lambda world: world.delete("big"),
        lambda world: world.change("big", obstacle=Code.PAUSED.reason()),
        lambda world: world.change("big", queue="b"),
        lambda world: world.change("small", priority=1),
        lambda world: world.configure(cohort(sharer("a", 8), sharer("b", 8))),
    ],
    ids=["deleted", "paused", "moved", "passed by priority", "no longer strict"],
)
def test_the_next_starts_once_the_first_is_out_of_the_way(blocked, change):
    world = blocked()

    change(world)
    world.run()

    assert world.runs("small")


def test_work_over_its_users_limit_blocks_nobody(blocked):
    world = blocked(user_limits={"gpu": 8})

    assert (world.status("big")["reason_code"], world.runs("small")) == ("UserLimit", 1)


def test_no_estimate_in_a_strict_queue_is_before_that_of_the_work_ahead(blocked):
    world = blocked(limit=600)
    assert [world.explain(name)["estimated_start"] for name in ("big", "small")] == [1600, 1660]

    world = blocked()
    world.pod("other", gpu=1, queue="b", limit=60)
    world.run()
    told = world.explain("small")
    assert (told["estimated_start"], told["no_estimate"]) == (
        None,
        "its queue is strict, and work that is ahead has no estimate",
    )


def two_flavors(first=None, second=None, **more):
    """Queue `a` has 4 GPUs of its own on each, and can borrow 4 more."""
    quotas = {"x": {"gpu": 4}, "y": {"gpu": 4}}
    queues = [queue("a", quotas, cohort_name="all", **more), queue("b", quotas, cohort_name="all")]
    flavors = [
        flavor("x", {"pool": "x"}, **first or {}),
        flavor("y", {"pool": "y"}, **second or {}),
    ]
    world = World(config(flavors, queues))
    for pool in "xy":
        world.node(pool, labels={"pool": pool})
    return world


@pytest.mark.parametrize(("more", "expected"), [({}, "xxyy"), (NEXT_FLAVOR, "xyxy")])
def test_the_next_flavor_is_tried_before_borrowing_only_if_the_queue_says_so(more, expected):
    world = two_flavors(**more)

    for number in range(4):
        world.pod(f"p{number}", gpu=4, queue="a")
        world.run()

    assert "".join(pod.node_name for pod in world.pods.values()) == expected


def test_trying_the_next_flavor_counts_on_an_autoscaler_as_any_search_does():
    world = two_flavors(second={"autoscaling": {}}, **NEXT_FLAVOR)
    world.remove_node("y")

    world.several("p", 2, gpu=4, queue="a")
    world.run()

    assert (world.runs("p-0"), world.status("p-1")["reason_code"]) == (1, "ScalingUp")


@pytest.mark.parametrize(
    ("first", "tolerations", "expected"),
    [
        ({"node_taints": [TAINT]}, [], "y"),
        ({"node_taints": [TAINT]}, [TAINT], "x"),
        ({"node_taints": [TAINT]}, [TAINT | {"value": "false"}], "y"),
        ({"node_taints": [TAINT | {"effect": "PreferNoSchedule"}]}, [], "x"),
        (
            {
                "node_taints": [TAINT],
                "advanced_instance_config": {"spec": {"tolerations": [TAINT]}},
            },
            [],
            "x",
        ),
    ],
)
def test_a_flavor_is_only_for_pods_that_tolerate_its_taints(first, tolerations, expected):
    world = two_flavors(first)

    world.pod("p", gpu=1, queue="a", tolerations=tolerations)
    world.run()

    assert world.flavors("p") == {expected: 1}


def test_a_pod_that_tolerates_no_flavor_is_told_so():
    world = two_flavors({"node_taints": [TAINT]}, {"node_taints": [TAINT]})

    world.pod("p", gpu=1, queue="a")
    world.run()

    why = "flavor 'x' is only for pods that tolerate example.com/spot"
    told = world.explain("p")
    assert (told["verdict"], why in told["reason"]) == ("never", True)
    assert why in told["shortages"][0]["short"]


def test_a_late_member_follows_its_gang_to_a_flavor_unless_only_they_tolerate_it():
    world = two_flavors()
    world.gang("old", 1, gpu=1, queue="a")
    world.run()
    world.configure(two_flavors({"node_taints": [TAINT]}).config)
    world.gang("new", 1, gpu=1, queue="a", tolerations=[TAINT])
    world.run()

    for name in ("old", "new"):
        world.gang(name, 1, gpu=1, queue="a")
    world.run()

    assert (world.flavors("old"), world.flavors("new")) == ({"x": 2}, {"x": 1, "y": 1})
