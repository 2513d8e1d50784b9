"""Gangs that lose members, with the real controllers replacing them."""

import json

from berth.sandbox.nodes import RACK
from profiles import keys
from tests.support import build
from tests.support.build import ONE_RACK, gang, gang_profile, one_queue, pod
from tests.support.cluster import until
from tests.support.observer import node_of

IN_ONE_RACK = {keys.GANG_SIZE: "all", keys.TOPOLOGY_STRATEGY: json.dumps(ONE_RACK)}
TAINTED = {"spec": {"taints": [{"key": "bad", "effect": "NoSchedule"}]}}


def shards(gpus=4):
    spec = {"replicas": 4, "podManagementPolicy": "Parallel", "notes": IN_ONE_RACK}
    return build.controller("StatefulSet", "shards", pod("x", gpu=gpus), **spec)


def uids(cluster):
    return {each["metadata"]["uid"] for each in cluster.bound("shards")}


async def test_scenario_14_a_replacement_goes_to_the_spare_node_and_the_survivors_stay(cluster):
    await cluster.add_nodes(racks=1, nodes=3, gpus=8)
    await cluster.configure(one_queue(gpu=16))
    await cluster.create(shards())
    await cluster.running("shards", 4)
    await cluster.create(pod("rival", gpu=4, priority=900))
    before, bad = uids(cluster), node_of(cluster.pod("shards-0"))
    for ready in ("False", "True"):
        await cluster.patch_node(
            bad, {"status": {"conditions": [{"type": "Ready", "status": ready}]}}
        )
    await cluster.patch_node(bad, TAINTED)

    await cluster.delete("shards-0")

    await until(lambda: len(uids(cluster) - before) == 1)
    assert (len(uids(cluster) & before), cluster.nodes_of("shards")[bad]) == (3, 1)
    assert (await cluster.usage(), cluster.bound("rival")) == ({"any": {"gpu": 16}}, [])


async def test_scenarios_14_and_15_with_no_spare_it_restarts_whole_under_the_same_names(cluster):
    await cluster.add_nodes(racks=2, nodes=2, gpus=8)
    await cluster.configure(one_queue(profiles=[gang_profile(repairTimeoutSeconds=1)]))
    await cluster.create(shards())
    await cluster.running("shards", 4)
    before, [rack] = uids(cluster), cluster.domains_of("shards")
    await cluster.patch_node(node_of(cluster.pod("shards-0")), TAINTED)

    await cluster.delete("shards-0")

    await until(lambda: len(uids(cluster) - before) == 4)
    assert cluster.domains_of("shards", RACK) == {"r1", "r2"} - {rack}
    await until(lambda: cluster.events("RepairTimedOut"))
    await cluster.becomes("shards", state="running", bound=4)


async def test_scenario_15_a_gang_that_is_short_of_members_is_deleted_with_berth_down(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.create(*gang("short", 4, count=3, gpu=1))
    await cluster.waits("short", "3 of its 4")
    await cluster.box.stop_berth()

    await cluster.delete("short")

    await until(lambda: not cluster.pods("short"))
