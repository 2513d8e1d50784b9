import pytest

from berth.sandbox.nodes import RACK
from extender.planner.model.objects import Scope
from extender.planner.model.records import Admission
from tests.support.build import config, flavor, one_queue, queue
from tests.support.world import World


def two_pools(**quotas):
    flavors = [flavor(name, {"pool": name}) for name in quotas]
    world = World(config(flavors, [queue("main", {n: {"gpu": q} for n, q in quotas.items()})]))
    for name in quotas:
        world.rack(name, 2, labels={"pool": name})
    return world


def test_later_work_passes_a_workload_that_is_blocked():
    world = World(one_queue(gpu=4))
    world.node("n")
    world.pod("running", gpu=2)
    world.run()

    world.pod("big", gpu=4, priority=9)
    world.pod("small", gpu=2)
    world.run()

    assert (world.where("big"), world.where("small")) == ({}, {"n": 1})


def test_all_members_of_a_shape_share_a_flavor():
    world = two_pools(first=8, second=16)

    world.gang("g", 12, gpu=1)
    world.plan()

    assert world.flavors("g") == {"second": 12}


def test_the_quota_counts_all_of_a_gangs_shapes_together():
    world = two_pools(first=5, second=2)

    world.gang("g", 3, shapes=[{"gpu": 2}, {"gpu": 2}, {"gpu": 2, "cpu": 1}])
    world.plan()

    assert world.flavors("g") == {"first": 2, "second": 1}


def test_a_gang_of_many_shapes_falls_back_whole_to_keep_to_one_rack():
    world = two_pools(first=1, second=16)

    world.gang("g", 10, shapes=[{"gpu": 1, "cpu": cpu} for cpu in range(10)], within=[RACK])
    world.plan()

    assert world.flavors("g") == {"second": 10}


def test_each_group_has_its_own_flavor_and_the_node_is_in_both():
    flavors = [flavor(name, {name: "yes"}) for name in ("cheap", "dear", "h100")]
    groups = [
        queue("", {"cheap": {"cpu": 9}, "dear": {"cpu": 9}})["resource_groups"][0],
        queue("", {"h100": {"gpu": 9}})["resource_groups"][0],
    ]
    world = World(config(flavors, [{"name": "main", "resource_groups": groups}]))
    world.node("cheap", labels={"cheap": "yes"})
    world.node("dear", labels={"dear": "yes", "h100": "yes"})

    world.pod("both", cpu=1, gpu=1)
    world.pod("cpu", cpu=1)
    world.plan()

    assert (world.flavors("both"), world.where("both")) == ({"dear": 1, "h100": 1}, {"dear": 1})
    assert world.flavors("cpu") == {"cheap": 1}


def test_a_flavor_may_be_for_one_type_of_workload():
    world = World(
        config([flavor("f", {"workload-type": "job"})], [queue("main", {"f": {"gpu": 9}})])
    )
    world.node("n")
    world.pod("notebook", gpu=1)
    world.pod("batch", gpu=1)
    world.change("batch", workload_type="job")

    world.plan()

    assert world.where("batch") == {"n": 1}
    assert "flavor 'f' is only for workload-type in [job]" in world.reason("notebook")


def test_a_replacement_stays_on_its_peers_flavor_and_goes_before_new_work():
    world = two_pools(first=2, second=16)
    world.gang("g", 2, gpu=1)
    world.run()
    world.pod("rival", gpu=1, priority=9, nodeSelector={"pool": "first"})
    lost = world.named("g")[0]
    world.change(lost.name, ending=True)
    world.pod("g-again", gpu=1, gang=lost.gang)
    world.plan()
    assert not world.where("g-again")

    world.delete(lost.name)
    world.plan()

    assert (world.flavors("g"), world.where("rival")) == ({"first": 2}, {})
    assert world.evicted == []


def test_members_that_succeeded_count_towards_the_size_of_their_run():
    world = World()
    world.node("n")
    world.gang("g", 3, gpu=1)
    world.run()
    for pod in world.named("g")[:2]:
        world.change(pod.name, succeeded=True)

    world.pod("g-next", gpu=1, gang=pod.gang)
    world.restart()
    world.run()

    assert world.where("g-next") == {"n": 1}


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (lambda pod: {"queue": "other"}, "disagree on queue: other for odd; main for g-"),
        (
            lambda pod: {"gang": pod.gang._replace(spec=pod.gang.spec._replace(size=4))},
            "gang-size: 4 for odd; 3 for g-",
        ),
    ],
)
def test_members_that_disagree_wait_and_are_named(change, told):
    world = World()
    world.node("n")
    world.gang("g", 3, count=2, gpu=1)
    world.pod("odd", gpu=1, gang=world.named("g")[0].gang)
    world.change("odd", **change(world.named("odd")[0]))

    world.plan()

    assert told in world.reason("g")


def test_a_shrunk_quota_evicts_nothing_and_admits_nothing_until_use_is_under_it():
    world = World(one_queue(gpu=4))
    world.node("n")
    for name in "abcd":
        world.pod(name, gpu=1)
    world.run()
    world.configure(one_queue(gpu=2))
    world.pod("next", gpu=1)

    for name in "abc":
        world.run()
        assert not world.where("next")
        world.delete(name)
    world.run()

    assert (world.where("next"), world.evicted) == ({"n": 1}, [])


def test_running_pods_are_charged_for_a_resource_that_is_covered_later():
    world = World(one_queue(gpu=8))
    world.node("n")
    world.pod("old", gpu=1, cpu=3)
    world.run()

    world.configure(one_queue(gpu=8, cpu=4))

    assert world.ledger == {("main", "any", "gpu"): 1, ("main", "any", "cpu"): 3000}


@pytest.mark.parametrize("kinds", [1, 3])
def test_one_freed_pod_costs_one_step_for_each_kind_of_waiting_work(kinds):
    def steps_after_one_ends(waiting):
        world = World(one_queue(gpu=1))
        world.node("n")
        for index in range(waiting):
            world.pod(f"p{index}", gpu=1, cpu=index % kinds)
        world.run()
        world.delete("p0")
        steps = sum(1 for _ in iter(lambda: world.planner.step(world.now), False))
        assert world.where("p1") == {"n": 1}
        return steps

    # One forgets the pod that ended, one admits its successor, and one tries each kind.
    assert steps_after_one_ends(300) == steps_after_one_ends(10) == 2 + kinds


def test_a_blocked_workload_starts_with_no_time_passing():
    world = World()
    world.node("n", gpus=1)
    world.pod("stranger", gpu=1, on="n", scope=Scope.UNMANAGED)
    world.pod("waiting", gpu=1)
    world.plan()

    world.delete("stranger")
    world.plan()

    assert world.where("waiting") == {"n": 1}


def test_a_record_in_the_first_format_is_read_whole():
    stored = (
        '{"version":1,"queue":"team-a:v2","flavors":{"cpu":"h100","gpu":"h100"},'
        '"domain":{"example.com/rack":"r1"},"start":"19b-2","run":"19b-1","at":1798193105.25}'
    )
    flavors, domain = (("cpu", "h100"), ("gpu", "h100")), ((RACK, "r1"),)

    record = Admission.decode(stored)

    assert record == Admission("team-a:v2", flavors, domain, "19b-2", "19b-1", 1798193105.25)
    assert Admission.decode(record.encode()) == record


@pytest.mark.parametrize(
    "fault",
    [('"version":1', '"version":2'), ('"q"', "[]"), ("{}", "[]"), ('"run"', '"x"'), ("{", "")],
)
def test_a_record_that_berth_did_not_write_is_no_record(fault):
    sound = Admission("q", (), (), "s", "r", 1).encode()

    assert Admission.decode(sound.replace(*fault)) is None
