"""A Job's gang is pinned to its nodes in the write that releases it."""

import signal

import pytest

from berth import bypass
from berth.sandbox.nodes import RACK
from berth.sandbox.sandbox import BERTH_SCHEDULER
from extender.informers import job_pods
from profiles import keys
from tests.support import build, operators
from tests.support.build import HOSTNAME, expression, job, pod
from tests.support.cluster import PATIENCE, until
from tests.support.observer import node_of

ONE_RACK = {keys.GANG_SIZE: "all", keys.TOPOLOGY_STRATEGY: f"{RACK}: STRICT_PACK"}


def train(**spec):
    """A single failure would end it."""
    return job("train", pod("x", gpu=8, **spec), 2, notes=ONE_RACK, backoffLimit=0)


def pins(cluster):
    return sorted(filter(None, (job_pods.split(each)[0] for each in cluster.pods("train"))))


def uids(cluster):
    return {each["metadata"]["uid"] for each in cluster.pods("train")}


async def failures(cluster, created):
    status = (await cluster.client.get(operators.path_of(created)))["status"]
    return status.get("failed", 0) + len(status["uncountedTerminatedPods"].get("failed", ()))


async def pinned_with_no_scheduler(cluster):
    await cluster.add_nodes(racks=2, nodes=2, gpus=8)
    await cluster.box.processes.stop(BERTH_SCHEDULER)
    [created] = await cluster.create(train())
    await until(lambda: pins(cluster) == ["r1-1", "r1-2"])
    return created


async def start_scheduler(cluster):
    await cluster.box.control_plane.start_scheduler(BERTH_SCHEDULER, cluster.box.scheduler_file)


OWN_TERMS = [{"matchExpressions": [expression(RACK, "In", rack)]} for rack in ("r9", "r2")]


@pytest.mark.parametrize(
    ("spec", "rack"), [({}, "r1"), ({"affinity": build.node_affinity(*OWN_TERMS)}, "r2")]
)
async def test_each_pod_is_written_once_and_offered_its_own_node_alone(cluster, tap, spec, rack):
    await cluster.add_nodes(racks=2, nodes=2, gpus=8)
    await tap.connect()

    await cluster.create(train(**spec))

    running = await cluster.running("train", 2)
    assert pins(cluster) == sorted(map(node_of, running)) == [f"{rack}-1", f"{rack}-2"]
    assert not any("nominatedNodeName" in state["status"] for state in cluster.observer.history)
    assert sorted(call.request["NodeNames"] for call in tap.calls("filter")) == [
        [node] for node in pins(cluster)
    ]


async def test_after_a_kill_the_same_pods_start_on_their_pins(cluster):
    await pinned_with_no_scheduler(cluster)
    before = uids(cluster)

    await cluster.restart_berth()
    await start_scheduler(cluster)

    await cluster.running("train", 2)
    assert (uids(cluster), cluster.domains_of("train")) == (before, {"r1"})


async def test_a_gang_whose_node_is_cordoned_moves_and_spends_no_retry(cluster):
    created = await pinned_with_no_scheduler(cluster)

    await cluster.patch_node("r1-2", {"spec": {"unschedulable": True}})
    await until(lambda: cluster.events("PinGivenUp"))
    await start_scheduler(cluster)

    await cluster.running("train", 2)
    assert (cluster.domains_of("train"), pins(cluster)) == ({"r2"}, [])
    assert await failures(cluster, created) == 0


async def test_a_gang_that_kube_scheduler_refuses_on_its_pins_starts_elsewhere(cluster):
    await cluster.add_nodes(racks=1, nodes=3, gpus=8)
    shy = build.affinity("podAntiAffinity", {"job-name": "train"})
    await cluster.create(pod("shy", nodeSelector={HOSTNAME: "r1-1"}, affinity=shy))
    await cluster.running("shy")

    [created] = await cluster.create(train())

    await cluster.running("train", 2)
    assert cluster.nodes_of("train") == {"r1-2": 1, "r1-3": 1}
    assert len(cluster.log("evicting")) == 1
    assert await failures(cluster, created) == 0


async def test_a_bypass_leaves_no_pod_pinned(cluster):
    created = await pinned_with_no_scheduler(cluster)
    before = uids(cluster)
    await cluster.box.stop_berth(signal.SIGKILL)

    await bypass.turn_on(cluster.client, PATIENCE)
    await cluster.running("train", 2)

    assert (pins(cluster), before & uids(cluster)) == ([], set())
    assert await failures(cluster, created) == 0
    await cluster.restart_berth()
    await bypass.turn_off(cluster.client, PATIENCE)


async def test_where_pins_are_forbidden_the_same_pods_get_hints(cluster):
    await cluster.add_nodes(racks=2, nodes=2, gpus=8)
    await cluster.forbid(
        "no-pins", "pods", "UPDATE", "has(object.spec) && has(object.spec.affinity)"
    )

    await cluster.create(train())

    running = await cluster.running("train", 2)
    assert all(each["status"]["nominatedNodeName"] == node_of(each) for each in running)
    assert (pins(cluster), cluster.log("withdrawn")) == ([], [])
