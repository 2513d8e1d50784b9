"""Dask's real operator, with the CRDs of its own chart."""

import json
from pathlib import Path

import pytest
import yaml

from berth import paths
from berth.sandbox.nodes import RACK
from profiles import keys
from tests.e2e import clients
from tests.support.build import ONE_RACK, PREEMPTS, container, one_queue, pod
from tests.support.cluster import until

PROGRAM = Path(__file__).parent / "programs/dask_operator.py"
CRDS = "operator/deployment/helm/dask-kubernetes-operator/crds"
VERSION = "kubernetes.dask.org/v1"
OPERATOR = "dask-operator"
SCHEDULER, WORKERS = "frames-scheduler", "frames-default-worker"
CLUSTER = {
    "scheduler": {
        "spec": {"containers": [container(cpu=1)]},
        "service": {
            "type": "ClusterIP",
            "selector": {"dask.org/component": "scheduler"},
            "ports": [{"name": "tcp-comm", "port": 8786}],
        },
    },
    "worker": {"replicas": 3, "spec": {"containers": [container(gpu=4)]}},
}


def manifest(kind, spec):
    notes = {keys.GANG_SIZE: "all", keys.TOPOLOGY_STRATEGY: json.dumps(ONE_RACK)}
    metadata = {"name": "frames", "annotations": notes}
    return {"apiVersion": VERSION, "kind": kind, "metadata": metadata, "spec": spec}


@pytest.fixture(scope="module", autouse=True)
async def operator(box):
    files = sorted((clients.package("dask_kubernetes") / CRDS).iterdir())
    for file in files:
        await box.client.post(paths.CRDS, yaml.load(file.read_text(), yaml.CSafeLoader))

    async def are_served():
        found = await box.client.find(f"/apis/{VERSION}") or {"resources": []}
        return sum("/" not in each["name"] for each in found["resources"]) == len(files)

    await until(are_served)
    # Without POD_ID, kopf looks up the host's name.
    clients.start(box, OPERATOR, [clients.PYTHON, PROGRAM], POD_ID=OPERATOR)
    yield
    assert "kept from reaching" not in clients.log(box, OPERATOR)


@pytest.fixture(autouse=True)
def show_log(box):
    yield
    print(clients.log(box, OPERATOR))


async def test_a_cluster_starts_whole_in_one_rack_is_preempted_whole_and_returns(cluster):
    await cluster.add_nodes(racks=2, nodes=3, gpus=4)
    await cluster.configure(one_queue(preemption=PREEMPTS))
    for rack in ("r1", "r2"):
        await cluster.create(pod(rack, gpu=4, priority=9, nodeSelector={RACK: rack}))
        await cluster.running(rack)

    # Four nodes are free for three workers, but only two in each rack.
    await cluster.create(manifest("DaskCluster", CLUSTER))

    await until(lambda: len(cluster.pods("frames")) == 4)
    await cluster.waits("frames", RACK)
    assert not cluster.ever_bound("frames")
    await cluster.finish("r1")
    await cluster.running(SCHEDULER)
    await cluster.running(WORKERS, 3)
    assert cluster.domains_of(WORKERS) == {"r1"}
    first = cluster.ever_bound("frames")

    await cluster.create(pod("urgent", gpu=4, priority=5, nodeSelector={RACK: "r1"}))

    await cluster.running("urgent")
    await until(lambda: len(cluster.pods("frames")) == 4 and not cluster.bound("frames"))
    await cluster.waits("frames", RACK)
    assert cluster.ever_bound("frames") == first

    await cluster.finish("r2")

    await cluster.running(SCHEDULER)
    await cluster.running(WORKERS, 3)
    assert cluster.domains_of(WORKERS) == {"r2"}
    await cluster.uses({"any": {"gpu": 16}})
    clients.check_sockets(cluster.box, OPERATOR)


async def test_a_jobs_runner_starts_with_its_cluster_and_its_end_frees_the_quota(cluster):
    await cluster.add_nodes(racks=2, nodes=3, gpus=4)
    await cluster.configure(one_queue(gpu=12))
    await cluster.create(pod("before", gpu=1))
    await cluster.running("before")
    runner = {"spec": {"containers": [container(cpu=1)], "restartPolicy": "Never"}}

    await cluster.create(manifest("DaskJob", {"job": runner, "cluster": {"spec": CLUSTER}}))

    await until(lambda: len(cluster.pods("frames")) == 5)
    await cluster.waits("frames", "needs 12 gpu")
    assert not cluster.ever_bound("frames")
    await cluster.finish("before")
    await cluster.running("frames", 5)
    assert len(cluster.domains_of(WORKERS)) == 1
    await cluster.create(pod("after", gpu=4))
    await cluster.finish("frames-runner")
    await cluster.running("after")
    await until(lambda: not cluster.bound("frames"))
