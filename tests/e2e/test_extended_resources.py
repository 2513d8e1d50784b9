"""Pods that ask for plain `nvidia.com/gpu` on nodes where DRA serves it."""

import json

import pytest

from berth.sandbox.nodes import DRA, GPU, RACK
from berth.sandbox.sandbox import BERTH_SCHEDULER
from profiles import keys
from tests.support import build, devices
from tests.support.build import ONE_RACK, PREEMPTS, gang, job, one_queue, pod
from tests.support.cluster import until
from tests.support.devices import ask, own, template


@pytest.fixture(scope="module")
def feature_gates():
    return {"DRAExtendedResource": True}


@pytest.fixture(autouse=True)
async def devices_instead_of_allocatable(cluster):
    """The observer knows only a node's allocatable, which lists none of these GPUs."""
    yield
    violations = cluster.observer.violations
    violations[:] = [each for each in violations if not each.endswith(f"too little {GPU}")]
    await cluster.client.delete(f"{DRA}/resourceslices")


async def holds(cluster, amount):
    """Until so many devices are allocated, and the queue is charged for just those."""

    async def are_allocated():
        return sum(map(len, (await devices.allocated(cluster)).values())) == amount

    await until(are_allocated)
    await cluster.uses({"any": {"gpu": amount}})


async def test_they_run_and_count_once_also_after_a_kill(cluster):
    await cluster.add_nodes(nodes=2, dra_gpus=4)
    await cluster.configure(one_queue(gpu=5))

    await cluster.create(pod("first", gpu=3), pod("second", gpu=2))

    await cluster.running("first")
    await cluster.running("second")
    await holds(cluster, 5)
    await cluster.create(pod("third", gpu=1))
    await cluster.waits("third", "needs 1 gpu")
    await cluster.restart_berth()
    await holds(cluster, 5)
    await cluster.delete("first")
    await cluster.running("third")
    await holds(cluster, 3)


async def test_they_share_a_nodes_devices_with_claims(cluster):
    await cluster.add_nodes(dra_gpus=4)
    await cluster.configure(one_queue())
    await cluster.create(template("two", ask(2)))

    await cluster.create(pod("plain", gpu=2), pod("claims", **own("two")))

    await cluster.running("plain")
    await cluster.running("claims")
    await holds(cluster, 4)
    await cluster.create(pod("next-claims", priority=2, **own("two")), pod("next-plain", gpu=2))
    await cluster.waits("next-claims", "no room for")
    await cluster.waits("next-plain", "no room for")
    await cluster.delete("plain")
    await cluster.running("next-claims")
    await cluster.waits("next-plain", "no room for")
    await cluster.finish("claims")
    await cluster.running("next-plain")
    await holds(cluster, 4)


async def test_a_gang_preempts_both_kinds_in_one_rack_and_is_preempted_for_a_claim(cluster):
    await cluster.add_nodes(racks=2, nodes=2, dra_gpus=4)
    await cluster.configure(one_queue(preemption=PREEMPTS))
    await cluster.create(template("three", ask(3)))
    await cluster.create(
        pod("low-plain", gpu=3, priority=1, nodeSelector={RACK: "r1"}),
        pod("low-claims", priority=1, nodeSelector={RACK: "r1"}, **own("three")),
        pod("kept", gpu=1, priority=9, nodeSelector={RACK: "r2"}),
    )
    await cluster.running("low", 2)
    await cluster.running("kept")
    notes = {keys.GANG_SIZE: "all", keys.TOPOLOGY_STRATEGY: json.dumps(ONE_RACK)}

    await cluster.create(job("train", pod("x", gpu=4, priority=5), 2, notes=notes))

    await cluster.running("train", 2)
    assert cluster.domains_of("train") == {"r1"}
    assert not cluster.bound("low")
    await holds(cluster, 9)

    await cluster.create(pod("urgent", priority=8, nodeSelector={RACK: "r1"}, **own("three")))

    await cluster.running("urgent")
    await holds(cluster, 4)
    await cluster.finish("urgent")
    await cluster.running("train", 2)
    await holds(cluster, 9)


@pytest.mark.parametrize("forgets", [False, True], ids=["scheduler runs on", "scheduler restarts"])
async def test_a_gang_whose_start_failed_gives_its_devices_back_and_starts_later(cluster, forgets):
    await cluster.add_nodes(dra_gpus=4)
    await cluster.configure(one_queue())
    await cluster.create(*gang("apart", 2, gpu=2, affinity=build.apart("apart")))
    await until(lambda: devices.allocated(cluster))
    if forgets:
        await cluster.box.control_plane.start_scheduler(BERTH_SCHEDULER, cluster.box.scheduler_file)
    await cluster.waits("apart", "will be tried again")

    await cluster.create(pod("whole", gpu=4, priority=9))
    await cluster.running("whole")
    await holds(cluster, 4)
    await cluster.add_nodes("more", nodes=2, dra_gpus=2)

    await cluster.running("apart", 2)
    await holds(cluster, 8)
