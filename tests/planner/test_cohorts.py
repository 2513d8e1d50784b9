import pytest

from tests.support.build import cohort, config, flavor, queue, sharer
from tests.support.world import World


def world_of(*queues, nodes=8):
    world = World(cohort(*queues))
    world.rack("r", nodes)
    return world


@pytest.mark.parametrize(
    ("ours", "theirs", "running"),
    [
        (sharer("a", 4), sharer("b", 6), 10),
        (sharer("a", 4, borrows=2), sharer("b", 6), 6),
        (sharer("a", 4, borrows=0), sharer("b", 6), 4),
        (sharer("a", 4), sharer("b", 6, lends=1), 5),
        (sharer("a", 4), sharer("b", 6, lends=0), 4),
        (sharer("a", 4, lends=0), sharer("b", 6), 10),
        (sharer("a", 0), sharer("b", 6), 6),
        (sharer("a", 4), sharer("b", None), 4),
        (sharer("a", 4), sharer("b", 6) | {"cohort_name": "other"}, 4),
    ],
)
def test_a_queue_borrows_what_both_limits_allow(ours, theirs, running):
    world = world_of(ours, theirs)

    world.several("job", 20, gpu=1, queue="a")
    world.run()

    assert world.runs("job") == running
    [status, _] = world.status()["queues"]
    nominal = status["quota"]["any"]["gpu"]
    assert status["borrowed"] == {"any": {"gpu": running - nominal}}


def test_what_a_queue_does_not_lend_is_there_when_it_asks():
    world = world_of(sharer("a", 2), sharer("b", 6, lends=2))
    world.several("borrower", 20, gpu=1, queue="a")
    world.run()

    world.several("owner", 6, gpu=1, queue="b")
    world.run()

    assert (world.runs("borrower"), world.runs("owner")) == (4, 4)


def test_lending_is_by_flavor():
    flavors = [flavor(name, {"pool": name}) for name in ("h100", "t4")]
    ours = queue("a", {"h100": {"gpu": 0}}, cohort_name="all")
    theirs = queue("b", {"h100": {"gpu": 2}, "t4": {"gpu": 8}}, cohort_name="all")
    world = World(config(flavors, [ours, theirs]))
    for name in ("h100", "t4"):
        world.node(name, labels={"pool": name})

    world.several("job", 8, gpu=1, queue="a")
    world.run()

    assert world.where("job") == {"h100": 2}


def test_with_nothing_to_borrow_a_zero_quota_waits_and_says_so():
    world = world_of(sharer("a", 0), sharer("b", 4))
    world.pod("owner", gpu=4, queue="b")
    world.pod("guest", gpu=1, queue="a")
    world.run()

    assert "has a quota of 0 and too little to borrow" in world.reason("guest")


def test_work_within_its_quota_goes_before_work_that_borrows_whatever_its_priority():
    world = world_of(sharer("a", 0), sharer("b", 8))
    world.pod("first", gpu=8, queue="b")
    world.run()
    world.pod("urgent", gpu=8, queue="a", priority=900)
    world.wait(1)
    world.pod("owner", gpu=8, queue="b")

    world.delete("first")
    world.run()

    assert (world.runs("owner"), world.runs("urgent")) == (1, 0)


def test_borrowers_of_equal_priority_end_with_equal_shares():
    world = world_of(sharer("a", 4), sharer("b", 0), sharer("lender", 12))
    world.several("early", 30, gpu=1, queue="a")
    world.now += 5
    world.several("late", 30, gpu=1, queue="b")

    world.run()

    assert (world.runs("early"), world.runs("late")) == (4 + 6, 6)


def test_priority_goes_before_share_among_borrowers():
    world = world_of(sharer("a", 0), sharer("b", 0), sharer("lender", 8))
    world.several("low", 8, gpu=1, queue="a")
    world.several("high", 6, gpu=1, queue="b", priority=1)

    world.run()

    assert (world.runs("low"), world.runs("high")) == (2, 6)


def test_the_share_is_that_of_the_resource_most_borrowed():
    def member(name, amount):
        return queue(name, {"any": {"gpu": amount, "cpu": amount * 10}}, cohort_name="all")

    world = world_of(member("a", 0), member("b", 0), member("lender", 4))
    world.pod("cpus", cpu=30, queue="a")
    world.pod("gpus", gpu=2, queue="b")
    world.run()
    world.pod("of-a", gpu=2, queue="a")
    world.now += 1
    world.pod("of-b", gpu=2, queue="b")

    world.run()

    assert (world.runs("of-a"), world.runs("of-b")) == (0, 1)
