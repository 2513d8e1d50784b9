"""Quota on a tree of cohorts. The numbered examples, with their answers, are from Kueue's tests."""

import pytest

from extender.planner.cache import quota
from extender.planner.slicing import at_once
from extender.planner.views import explain
from profiles.policy import QuotaKey
from profiles.resources import GPU_PARTS
from tests.support.build import branch, config, flavor, leaf, queue, tree
from tests.support.preempting import fill, organisation
from tests.support.world import World

ANY = {"reclaim": "any"}
ONE = [
    branch("c", gpus=10),
    leaf("A", "c", 10),
    leaf("B", "c", 10, borrows=2),
    leaf("C", "c", 10, lends=5),
]
TWO = [
    branch("L", "root", 10),
    branch("R", "root", 10),
    leaf("A", "L", 10),
    leaf("B", "R", 10, lends=0),
]
THREE = [branch("L", "root", 10, borrows=5), branch("R", "root", 10), leaf("A", "L", 10)]
THREE += [leaf("B", "L", 10, borrows=5), leaf("C", "R", 10)]
FOUR = [
    branch("L", "root", lends=5),
    leaf("A", "L", 10, lends=5),
    leaf("B", "L", 10),
    leaf("C", "root"),
]


@pytest.mark.parametrize(
    ("nodes", "used", "available"),
    [
        (ONE, {}, [35, 12, 40]),
        (ONE, {"A": 20, "B": 10, "C": 6}, [4, 2, 4]),
        (TWO, {"A": 10, "B": 5}, [20, 25]),
        (THREE, {}, [35, 15, 50]),
        (FOUR, {}, [20, 15, 5]),
    ],
    ids=["1 idle", "1", "2", "3", "4"],
)
def test_each_queue_can_start_what_kueue_makes_available(nodes, used, available):
    for name, wanted in zip("ABC", available, strict=False):
        world = organisation(*nodes, gpus=100)
        fill(world, **used)
        world.pod("too-much", gpu=wanted + 1, queue=name)
        world.pod("all", gpu=wanted, queue=name)
        world.run()

        assert (world.runs("too-much"), world.runs("all")) == (0, 1)


def share(world, name):
    tree = world.state.tree
    node = tree.queues.get(name) or tree.cohorts[name]
    return pytest.approx(1000 * quota.share(node, world.state.ledger.used))


@pytest.mark.parametrize(("weight", "wanted"), [(1, 200), (2, 100), (0.5, 400)])
def test_example_5_a_weight_divides_the_share(weight, wanted):
    world = organisation(leaf("A", "c", 5, weight=weight), leaf("B", "c", 5))
    fill(world, A=7)

    assert share(world, "A") == wanted


def test_example_6_each_level_has_its_own_share():
    world = organisation(branch("root", gpus=45), branch("c", "root", weight=2), leaf("A", "c", 5))
    fill(world, A=10)

    assert (share(world, "A"), share(world, "c")) == (100, 50)


def test_example_7_a_share_is_of_all_the_flavors_that_the_cohort_lends():
    a = queue("A", {"on-demand": {"gpu": 20}, "spot": {"gpu": 80}}, cohort_name="c")
    b = queue("B", {"third": {"gpu": 100}}, cohort_name="c")
    world = World(config(map(flavor, ("on-demand", "spot", "third")), [a, b], fair_sharing={}))
    used = (QuotaKey("A", "on-demand", "gpu"), 15 + 10), (QuotaKey("A", "spot", "gpu"), 5)
    world.state.ledger.add([(key, gpus * GPU_PARTS) for key, gpus in used])

    assert share(world, "A") == 25


@pytest.mark.parametrize("asker", ["C", "A"])
def test_example_8_the_highest_share_gives_way(asker):
    queues = [leaf(name, "c", 3, **ANY) for name in "ABC"]
    world = organisation(*queues, fair_sharing={"preemption": True})
    fill(world, A=3, B=5, C=1)

    world.pod("new", gpu=1, queue=asker)
    world.settle()

    assert (world.victims(), world.runs("new")) == ({"B": 1}, 1)


def departments(**more):
    research = [
        branch("research", "company", 8),
        leaf("vision", "research", **ANY),
        leaf("text", "research", **ANY),
    ]
    return organisation(
        *research, branch("product", "company", 8), leaf("ads", "product", **ANY), **more
    )


def test_a_department_gets_its_quota_back_from_outsiders_and_no_more():
    world = departments()
    fill(world, text=2, ads=14)

    world.several("vision", 8, gpu=1, queue="vision")
    world.settle()

    assert (world.runs("vision"), world.victims()) == (6, {"ads": 6})
    assert {each.policy for each in world.removals} == {"reclaim_within_cohort"}


def test_a_queue_that_borrows_within_its_department_is_safe_from_outsiders():
    world = departments()
    fill(world, text=8, ads=8)

    world.several("more", 4, gpu=1, queue="ads", priority=99)
    world.settle()

    assert (world.runs("more"), world.evicted) == (0, [])


@pytest.mark.parametrize("fair_sharing", [None, {}])
def test_idle_quota_goes_to_the_nearest_relatives_first(fair_sharing):
    world = departments(fair_sharing=fair_sharing)
    fill(world, text=8, ads=8)
    world.pod("outsider", gpu=1, queue="ads", priority=99)
    world.wait(5)
    world.pod("relative", gpu=1, queue="vision")
    world.run()

    world.delete("text-0")
    world.run()

    assert (world.runs("relative"), world.runs("outsider")) == (1, 0)


def test_explain_and_status_name_the_cohort_whose_limit_is_in_the_way():
    world = organisation(
        branch("root", gpus=16), branch("lab", "root", 2, borrows=2), leaf("a", "lab", 2, lends=1)
    )
    fill(world, a=7)

    found = at_once(explain.of(world.state, world.members("a-6")[0].workload, world.now))

    assert found["shortages"][0]["short"][0].endswith("cohort 'lab' has a borrowing_limit of 2")
    [lab] = [each for each in world.status()["cohorts"] if each["name"] == "lab"]
    tables = [lab[name]["any"]["gpu"] for name in ("usage", "quota", "borrowed", "limit")]
    assert (lab["parent"], tables) == ("root", [6, 4, 2, 6])


def test_moving_a_queue_in_the_tree_moves_what_it_uses():
    def nodes(home):
        return (
            branch("x", "root", 4, borrows=0),
            branch("y", "root", 4, borrows=0),
            leaf("a", home),
            leaf("b", "x"),
        )

    world = organisation(*nodes("x"))
    fill(world, a=4, b=4)
    assert world.runs("b") == 0

    world.configure(tree(*nodes("y")))
    world.run()

    assert (world.runs("a"), world.runs("b")) == (4, 4)
