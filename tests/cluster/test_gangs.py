import pytest

from berth.sandbox.nodes import RACK
from profiles import keys
from tests.support import build
from tests.support.build import ONE_RACK, apart, config, flavor, gang, member, one_queue, pod, queue
from tests.support.cluster import until
from tests.support.observer import node_of, notes_of

TAINT = {"key": "example.com/maintenance", "effect": "NoSchedule"}


async def test_of_three_interleaved_gangs_two_run_each_in_one_rack(cluster):
    await cluster.add_nodes(racks=2, nodes=2, gpus=8)
    await cluster.configure(one_queue(gpu=64))

    await cluster.create(
        *build.interleaved(*(gang(n, 12, gpu=1, topology=ONE_RACK) for n in "abc"))
    )

    await cluster.running("a", 12)
    await cluster.running("b", 12)
    await cluster.waits("c", f"no room for 12 x (1 nvidia.com/gpu) of flavor 'any' in one {RACK}")
    assert (cluster.domains_of("a"), cluster.domains_of("b")) == ({"r1"}, {"r2"})
    assert not cluster.ever_bound("c")
    status = await cluster.workload("b")
    assert status["topology_strategy"] == [{"entries": ONE_RACK}]
    assert status["topology_assignments"] == [{"assignments": {RACK: "r2"}}]

    await cluster.finish("b")
    await cluster.running("c", 12)
    assert cluster.domains_of("c") == {"r2"}


async def test_interleaved_gangs_take_turns_and_one_that_never_fits_delays_neither(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    await cluster.configure(one_queue())
    await cluster.create(*gang("huge", 17, gpu=1, priority=900))

    await cluster.create(*build.interleaved(gang("a", 12, gpu=1), gang("b", 12, gpu=1)))

    await cluster.running("a", 12)
    await cluster.waits("b", "no room")
    assert not cluster.ever_bound("b")
    await cluster.finish("a")
    await cluster.running("b", 12)
    assert not cluster.ever_bound("huge")


async def test_a_gang_of_101_that_can_never_fit_holds_nothing(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    await cluster.configure(one_queue(gpu=200))
    await cluster.create(*gang("huge", 101, gpu=1, priority=900))
    await cluster.waits("huge", "cannot fit even when idle: no room for 101 x")
    assert await cluster.usage() == {"any": {"gpu": 0}}

    await cluster.create(*gang("whole", 16, gpu=1))

    await cluster.running("whole", 16)
    assert all(p["spec"]["schedulingGates"] == [{"name": keys.GATE}] for p in cluster.pods("huge"))


async def test_a_gang_that_anti_affinity_rules_out_gives_its_room_back_until_a_node_joins(cluster):
    await cluster.add_nodes(nodes=3, gpus=8)
    await cluster.configure(one_queue(gpu=24))

    await cluster.create(*gang("shy", 4, gpu=1, priority=100, affinity=apart("shy")))

    await cluster.waits("shy", "anti-affinity")
    await cluster.create(*gang("filler", 3, gpu=8))
    await cluster.running("filler", 3)
    await cluster.finish("filler")
    assert not cluster.ever_bound("shy")

    await cluster.add_nodes("late", gpus=8)
    await cluster.running("shy", 4)
    assert len(cluster.nodes_of("shy")) == 4


async def test_a_gang_moves_on_from_a_rack_that_anti_affinity_rules_out(cluster):
    await cluster.add_nodes("tight", racks=2, nodes=2, gpus=8)
    await cluster.add_nodes("wide", racks=1, nodes=3, gpus=8)

    await cluster.create(*gang("shy", 3, gpu=1, topology=ONE_RACK, affinity=apart("shy")))

    await cluster.running("shy", 3)
    assert cluster.domains_of("shy") == {"wide-r1"}


@pytest.mark.parametrize(
    ("strategy", "size", "spread"),
    [
        (None, 6, [4, 2]),
        ("PACK", 4, [4]),
        ("SPREAD", 5, [2, 2, 1]),
        ("STRICT_PACK", 4, [4]),
        ("STRICT_SPREAD", 3, [1, 1, 1]),
    ],
)
async def test_node_strategies(cluster, strategy, size, spread):
    await cluster.add_nodes(nodes=3, gpus=4)

    await cluster.create(*gang("g", size, gpu=1, strategy=strategy))

    await cluster.running("g", size)
    assert sorted(cluster.nodes_of("g").values(), reverse=True) == spread


async def test_a_strict_strategy_waits_where_a_soft_one_would_start(cluster):
    await cluster.add_nodes(nodes=3, gpus=4)

    await cluster.create(*gang("packed", 5, gpu=1, strategy="STRICT_PACK"))
    await cluster.create(*gang("spread", 4, gpu=1, strategy="STRICT_SPREAD"))

    await cluster.waits("packed", "all on one node")
    await cluster.waits("spread", "each on its own node")
    await cluster.add_nodes("big", gpus=6)
    await cluster.running("packed", 5)
    await cluster.running("spread", 4)


async def test_a_head_and_its_workers_start_together_on_different_flavors(cluster):
    await cluster.add_nodes("cpu", labels={"pool": "cpu"})
    await cluster.add_nodes("gpu", racks=2, nodes=2, gpus=4, labels={"pool": "gpu"})
    flavors = [flavor(name, {"pool": name}) for name in ("cpu", "gpu")]
    quotas = {"cpu": {"cpu": 0, "gpu": 0}, "gpu": {"cpu": 0, "gpu": 8}}
    await cluster.configure(config(flavors, [queue("main", quotas)]))
    domain = {"ray.io/gpu-domain": "STRICT_PACK"}
    await cluster.create(
        member("ray", "head", 4, cpu=8, topology=domain),
        member("ray", "worker-big", 4, gpu=4, topology=domain),
        *(member("ray", f"worker-{i}", 4, gpu=2, topology=domain) for i in range(2)),
    )
    await cluster.waits("ray", "needs 8 cpu on flavor 'cpu'")
    assert not cluster.ever_bound("ray")

    quotas["cpu"]["cpu"] = 8
    await cluster.configure(config(flavors, [queue("main", quotas)]))

    await cluster.running("ray", 4)
    assert node_of(cluster.pod("ray-head")) == "cpu-1"
    assert cluster.domains_of("ray-worker") == {"gpu-r1"}
    assert await cluster.usage() == {"cpu": {"cpu": 8, "gpu": 0}, "gpu": {"cpu": 0, "gpu": 8}}


async def test_a_gang_short_of_members_holds_nothing_and_later_members_join_its_rack(cluster):
    await cluster.add_nodes(racks=2, gpus=4)
    await cluster.configure(one_queue())
    pods = gang("g", 3, count=5, gpu=1, topology=ONE_RACK)
    await cluster.create(*pods[:2])
    await cluster.waits("g", "has 2 of its 3 members")
    assert await cluster.usage() == {"any": {"gpu": 0}}

    await cluster.create(*pods[2:])

    await cluster.running("g", 4)
    await cluster.waits("g", f"in {RACK}=r1, where the rest of the gang is")
    assert cluster.domains_of("g") == {"r1"}


async def test_a_gang_under_a_finished_gangs_name_starts_whole(cluster):
    await cluster.add_nodes(gpus=4)
    await cluster.create(*gang("g", 2, gpu=1))
    await cluster.running("g", 2)
    await cluster.finish("g")

    await cluster.create(member("g", "again-0", 2, gpu=1))

    await cluster.waits("g", "has 1 of its 2 members")


async def test_a_profile_gives_its_gangs_their_topology(cluster):
    await cluster.add_nodes(racks=2, gpus=4)
    await cluster.configure(
        {"profiles": [build.gang_profile("training", topologyStrategy=ONE_RACK)]}
    )

    await cluster.create(*gang("racked", 6, gpu=1, schedulerName="training"))
    await cluster.waits("racked", f"in one {RACK}")
    await cluster.create(*gang("free", 6, gpu=1, schedulerName="training", topology={}))

    await cluster.running("free", 6)


UNUSABLE = {
    "tainted": {"spec": {"taints": [TAINT]}},
    "cordoned": {"spec": {"unschedulable": True}},
    "not ready": {"status": {"conditions": [{"type": "Ready", "status": "False"}]}},
    "unreachable": {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}},
}


@pytest.mark.parametrize("fault", UNUSABLE)
async def test_a_rack_with_an_unusable_node_is_passed_over(cluster, fault):
    await cluster.add_nodes(racks=2, nodes=2, gpus=8)
    await cluster.patch_node("r1-1", UNUSABLE[fault])
    await cluster.configure(one_queue())

    await cluster.create(*gang("a", 2, gpu=8, topology=ONE_RACK))
    await cluster.create(*gang("b", 2, gpu=8, topology=ONE_RACK))

    await cluster.running("a", 2)
    await cluster.waits("b", "no room")
    assert cluster.domains_of("a") == {"r2"}
    assert cluster.log("withdrawn") == []


async def test_a_flavors_toleration_makes_a_tainted_rack_usable(cluster):
    await cluster.add_nodes(racks=2, nodes=2, gpus=8)
    await cluster.patch_node("r1-1", UNUSABLE["tainted"])
    tolerant = {"spec": {"tolerations": [{"key": TAINT["key"], "operator": "Exists"}]}}
    flavors = [flavor("any", advanced_instance_config=tolerant)]
    await cluster.configure(config(flavors, [queue("main", {"any": {"gpu": 32}})]))

    await cluster.create(*gang("a", 2, gpu=8, topology=ONE_RACK))
    await cluster.create(*gang("b", 2, gpu=8, topology=ONE_RACK))

    await cluster.running("a", 2)
    await cluster.running("b", 2)
    assert cluster.domains_of("a") | cluster.domains_of("b") == {"r1", "r2"}
    assert cluster.log("withdrawn") == []


async def test_members_find_the_nodes_that_have_their_volumes(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    # Crosswise to the order in which the planner hands out slots.
    for index, node in enumerate(("node-2", "node-1")):
        await cluster.create(*build.volume(f"data-{index}", build.HOSTNAME, node))

    await cluster.create(
        *(member("g", i, 2, gpu=8, volumes=build.mount(f"data-{i}")) for i in range(2))
    )

    await cluster.running("g", 2)
    assert [node_of(cluster.pod(f"g-{i}")) for i in range(2)] == ["node-2", "node-1"]


async def test_a_gang_whose_volume_is_missing_starts_when_that_appears(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue())
    await cluster.create(
        member("g", 0, 2, gpu=1), member("g", 1, 2, gpu=1, volumes=build.mount("late"))
    )
    await cluster.waits("g", "pod g-1: its PersistentVolumeClaim 'late' does not exist")
    await until(lambda: not any(keys.ADMISSION in notes_of(p) for p in cluster.pods("g")))
    assert not cluster.ever_bound("g")

    await cluster.create(*build.volume("late", build.HOSTNAME, "node-1"))

    await cluster.running("g", 2)


async def test_a_lone_pod_falls_back_to_the_flavor_that_reaches_its_volume(cluster):
    for name in ("first", "second"):
        await cluster.add_nodes(name, gpus=1, labels={"pool": name})
    flavors = [flavor(name, {"pool": name}) for name in ("first", "second")]
    await cluster.configure(
        config(flavors, [queue("main", {"first": {"gpu": 1}, "second": {"gpu": 1}})])
    )
    await cluster.create(*build.volume("data", "pool", "second"))

    await cluster.create(pod("reader", gpu=1, volumes=build.mount("data")))

    await cluster.running("reader")
    assert await cluster.usage() == {"first": {"gpu": 0}, "second": {"gpu": 1}}
