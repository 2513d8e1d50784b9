"""On 1,000 nodes, where kube-scheduler offers filter only a sample."""

import random

from tests.support import build
from tests.support.build import ONE_RACK, apart, config, flavor, gang, pod, queue
from tests.support.cluster import scheduled_condition, until

RARE = {"pool": "rare"}


async def test_gangs_and_lone_pods_find_the_few_nodes_that_a_sample_misses(cluster, tap):
    await cluster.add_nodes("common", racks=50, nodes=20, gpus=8)
    await cluster.add_nodes("rare", racks=2, nodes=2, gpus=8, labels=RARE)
    # Nothing on the pods tells kube-scheduler of the flavor, so all 1,004 nodes suit them.
    only_rare = config([flavor("rare", RARE)], [queue("main", {"rare": {"gpu": 200}})])
    # 0 asks for kube-scheduler's default. The other test here has Berth's smaller sample.
    await cluster.configure(only_rare | {"percentageOfNodesToScore": 0})
    await tap.connect()
    await cluster.create(*gang("huge", 101, gpu=1, priority=900))
    await cluster.waits("huge", "cannot fit even when idle")

    await cluster.create(
        *build.interleaved(*(gang(n, 12, gpu=1, topology=ONE_RACK) for n in "abc"))
    )
    await cluster.running("a", 12)
    await cluster.running("b", 12)
    await cluster.waits("c", "no room")
    assert (cluster.domains_of("a"), cluster.domains_of("b")) == ({"rare-r1"}, {"rare-r2"})
    assert not cluster.ever_bound("c")
    await cluster.finish("b")
    await cluster.running("c", 12)
    assert cluster.domains_of("c") == {"rare-r2"}
    await cluster.finish("a", "c")

    await cluster.create(*(pod(f"lone-{i}", gpu=1) for i in range(12)))
    await cluster.running("lone", 12)
    assert cluster.domains_of("lone", "pool") == {"rare"}
    offers = [call.request["NodeNames"] for call in tap.calls("filter")]
    assert 400 < max(map(len, offers)) < 500
    assert any(len(names) > 1 and not any("rare" in n for n in names) for names in offers)
    await cluster.finish("lone")

    await cluster.create(*gang("shy", 3, gpu=1, topology=ONE_RACK, affinity=apart("shy")))
    await cluster.waits("shy", "rule out each node that has room")
    await cluster.create(*gang("filler", 4, gpu=8))
    await cluster.running("filler", 4)
    await cluster.finish("filler")
    assert not cluster.ever_bound("shy")
    await cluster.add_nodes("late", gpus=8, labels=RARE | {build.RACK: "rare-r2"})
    await cluster.running("shy", 3)
    assert cluster.domains_of("shy") == {"rare-r2"}
    assert not cluster.ever_bound("huge")


async def test_a_refused_pod_does_not_spin_when_each_sample_changes_its_message(cluster, tap):
    # kube-scheduler's message counts the nodes passed over, and these fall unevenly in samples.
    chance = random.Random(1)
    for number in range(60):
        short = chance.choice([{"gpus": 0}, {"cpu": "1"}, {"memory": "1Mi"}, {"pods": 0}])
        await cluster.add_nodes(f"n{number}-fit", nodes=5, gpus=8)
        await cluster.add_nodes(
            f"n{number}-short", nodes=chance.randint(1, 6), **{"gpus": 8} | short
        )
    await cluster.configure(build.one_queue(gpu=0))
    await tap.connect()
    await cluster.create(pod("eager", gpu=1, cpu=2, memory="1Gi"))

    await cluster.patch_pod("eager", {"spec": {"schedulingGates": None}})

    await until(lambda: scheduled_condition(cluster.pod("eager"))["reason"] == "SchedulerError")
    assert len(tap.calls("filter")) < 20
    assert "has a quota of 0" in scheduled_condition(cluster.pod("eager"))["message"]
    await cluster.configure(build.one_queue(gpu=1))
    await cluster.running("eager")
