"""What `apply` refuses of a reservation, and what it warns of, given the cluster's nodes."""

import pytest

from berth.config import reservations
from extender.informers import convert
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from tests.support.build import config, flavor, queue, reservation

NOW = 1_800_000_000
HOUR = 3600


def node(name, gpus=8, **spec):
    """Its pool is the first letter of its name."""
    metadata = {"name": name, "labels": {"pool": name[0]}}
    status = {"allocatable": {"nvidia.com/gpu": str(gpus)}}
    return convert.node({"metadata": metadata, "spec": spec, "status": status})


NODES = [node(f"{pool}{number}") for pool in "ab" for number in range(4)]


def at(name, hour=48, hours=4, **more):
    return reservation(name, NOW + hour * HOUR, hours * HOUR, **more)


def configured(*given, quota=64, pools="ab", **more):
    queues = [queue(name, {pool: {"gpu": quota} for pool in pools}, **more) for name in "qr"]
    flavors = [flavor(pool, {"pool": pool}) for pool in "ab"]
    return SchedulerConfig.from_dict(config(flavors, queues, reservations=list(given)))


def unmet(*new, active=(), nodes=NODES):
    before = configured(*active) if active else None
    kept = [each for each in active if each["name"] not in {other["name"] for other in new}]
    return reservations.unmet(Policy(configured(*kept, *new)), before, nodes, NOW)


def warnings(*given, nodes=NODES, **more):
    return reservations.warnings(Policy(configured(*given, **more)), nodes, NOW)


def test_what_can_be_met_passes_in_silence():
    given = at("work", on={"pool": "a"}), at("paper", flavor="b", nodes=4, queues=["q"])

    assert (unmet(*given), warnings(*given)) == ([], [])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (at("x", on={"pool": "c"}), "matches no node with pool in [c]. Check it"),
        (at("x", on={"pool": "a"}, flavor="b"), "matches no node of flavor 'b' with pool in [a]."),
        (at("x", flavor="a", nodes=5), "needs 5 nodes of flavor 'a', and the cluster has 4. Ask"),
        (at("x", -4, nodes=1), "ended at 2027-01-15T08:00:00Z. Give it a later start"),
    ],
)
def test_the_cause_and_the_fix_are_named(given, message):
    [found] = unmet(given)

    assert found.startswith(f"reservation 'x' {message}")


def test_a_booking_needs_healthy_nodes_and_maintenance_does_not():
    nodes = [node("a0"), node("a1", unschedulable=True)]

    assert unmet(at("x", nodes=2), nodes=nodes) == []
    [found] = unmet(at("x", nodes=2, queues=["q"]), nodes=nodes)
    assert "the cluster has 2, of which 1 cordoned or unhealthy" in found


def test_the_newer_of_two_that_overlap_is_refused_even_if_it_starts_first():
    old = at("old", flavor="a", nodes=3, queues=["q"])

    assert unmet(at("new", 45, flavor="a", nodes=2, queues=["r"]), active=[old]) == [
        "reservation 'new' needs 2 nodes of flavor 'a', and at that time 1 would be left by "
        "reservation 'old'. Ask for fewer, or move it to another time."
    ]
    assert unmet(at("new", 44, flavor="a", nodes=4, queues=["r"]), active=[old]) == []


def test_a_booking_that_any_nodes_would_suit_makes_way():
    broad = at("broad", nodes=4, queues=["q"])

    for pool in "ab":
        assert unmet(at("narrow", flavor=pool, nodes=4, queues=["r"]), active=[broad]) == []
    assert len(unmet(at("more", nodes=5, queues=["r"]), active=[broad])) == 1


def test_maintenance_may_cut_into_a_booking_and_a_booking_may_not_count_on_its_nodes():
    booking, work = at("paper", nodes=6, queues=["q"]), at("work", 50, on={"pool": "a"})

    assert unmet(work, active=[booking]) == []
    assert warnings(booking, work) == [
        "reservation 'paper' loses some of its nodes for a time to the maintenance of "
        "reservation 'work'"
    ]
    [found] = unmet(booking, active=[work])
    assert "needs 6 nodes, and at that time 4 would be left by reservation 'work'" in found


@pytest.mark.parametrize("old", [{"flavor": "a"}, {"flavor": "a", "nodes": 1}])
def test_a_booking_of_a_whole_flavor_may_not_take_what_another_needs(old):
    active = [at("old", queues=["q"], **old)]

    [found] = unmet(at("new", flavor="a", queues=["r"]), active=active)

    assert "takes nodes that are needed at that time by reservation 'old'" in found
    assert unmet(at("new", flavor="b", queues=["r"]), active=active) == []


@pytest.mark.parametrize("old", [at("x", -9, nodes=1), at("x", nodes=9), at("x", on={"a": "b"})])
def test_one_that_is_unchanged_is_only_warned_of(old):
    assert unmet(at("other", 100, nodes=1), active=[old]) == []
    assert len(warnings(old)) == 1


def test_ending_one_early_is_allowed_and_asking_for_more_is_checked():
    active = [at("x", -2, nodes=9)]

    assert unmet(at("x", -2, 1, nodes=9), active=active) == []
    assert len(unmet(at("x", -2, 5, nodes=9), active=active)) == 1


@pytest.mark.parametrize(
    ("hour", "more", "message"),
    [
        (-1, {}, "has started, so other work that is on its nodes is preempted at once"),
        (1, {"quota": 8}, "has 16 GPUs, and its queues have a nominal quota of 8 on those nodes"),
        (1, {"pools": "b"}, "is for queue 'q', which has no flavor with its nodes"),
        (1, {"state": "paused"}, "is for queue 'q', which is paused"),
        (1, {"nodes": [*NODES, node("a9", 0)]}, "nodes with different numbers of GPUs"),
    ],
)
def test_what_may_not_be_meant_is_warned_of(hour, more, message):
    [found] = warnings(at("x", hour, flavor="a", nodes=2, queues=["q"]), **more)

    assert message in found
