"""Real spark-submit and real Spark drivers. The tests themselves play Spark's operator."""

import json

import pytest

from berth.sandbox.nodes import RACK
from profiles import keys
from profiles.workloads.kinds.spark import pod_template
from tests.e2e.spark import Spark
from tests.support import build, operators
from tests.support.build import ONE_RACK, PREEMPTS, one_queue, pod
from tests.support.cluster import until
from tests.support.observer import requests_of

IN_ONE_RACK = {keys.TOPOLOGY_STRATEGY: json.dumps(ONE_RACK)}
THREE_EXECUTORS = {
    "spark.executor.instances": "3",
    "spark.executor.memory": "2g",
    "spark.executor.resource.gpu.amount": "4",
    "spark.executor.resource.gpu.vendor": "nvidia.com",
    "spark.executor.resource.gpu.discoveryScript": "/opt/find-gpus",
    "spark.task.resource.gpu.amount": "4",
}
"""With a core each, as the driver has."""


@pytest.fixture
async def spark(cluster, tmp_path):
    spark = Spark(cluster, tmp_path)
    yield spark
    await spark.close()


def marks(role, kind, values):
    return {f"spark.kubernetes.{role}.{kind}.{key}": value for key, value in values.items()}


async def test_a_gang_of_executors_starts_in_one_rack_is_preempted_whole_and_returns(
    cluster, spark
):
    await cluster.add_nodes(racks=2, nodes=3, gpus=4)
    await cluster.configure(one_queue(preemption=PREEMPTS))
    for rack in ("r1", "r2"):
        await cluster.create(pod(rack, gpu=4, priority=9, nodeSelector={RACK: rack}))
        await cluster.running(rack)
    gang = marks("executor", "label", {keys.GANG: "executors"})
    gang |= marks("executor", "annotation", {keys.GANG_SIZE: 3, **IN_ONE_RACK})

    # Four nodes are free for three executors, but only two in each rack.
    await spark.submit("etl", THREE_EXECUTORS | gang)
    await spark.run_driver("etl")

    await until(lambda: len(cluster.pods("etl-exec")) == 3)
    await cluster.waits("executors", RACK)
    assert not cluster.ever_bound("etl-exec")
    await cluster.finish("r1")
    await cluster.running("etl-exec", 3)
    assert cluster.domains_of("etl-exec") == {"r1"}
    first = cluster.ever_bound("etl-exec")

    await cluster.create(pod("urgent", gpu=4, priority=5, nodeSelector={RACK: "r1"}))

    await cluster.running("urgent")
    await until(lambda: len(cluster.pods("etl-exec")) == 3 and not cluster.bound("etl-exec"))
    await cluster.waits("executors", RACK)
    assert cluster.ever_bound("etl-exec") == first

    await cluster.finish("r2")

    await cluster.running("etl-exec", 3)
    assert cluster.domains_of("etl-exec") == {"r2"}
    assert cluster.bound("etl-driver")
    spark.check_sockets("etl")


async def test_min_resources_keep_a_second_driver_from_starving_the_first(cluster, spark):
    await cluster.add_nodes(nodes=3, gpus=4)
    await cluster.configure(one_queue(cpu=4))
    for name in ("first", "second"):
        await cluster.create(build.pod_group(name, 1, minResources={"cpu": "4"}))
        group = {operators.POD_GROUP: name}
        labels = marks("driver", "label", group) | marks("executor", "label", group)
        await spark.submit(name, THREE_EXECUTORS | labels)
    await cluster.running("first-driver")
    await cluster.waits("second", "needs 4 cpu")

    await spark.run_driver("first")

    await cluster.running("first", 4)
    assert not cluster.ever_bound("second")
    await spark.delete_driver("first")
    await cluster.running("second-driver")


async def test_an_application_keeps_room_for_its_executors_is_suspended_and_returns(cluster, spark):
    await operators.install(cluster, "SparkApplication")
    await cluster.add_nodes(racks=2, nodes=3, gpus=4)
    await cluster.configure(one_queue(gpu=12, preemption=PREEMPTS))
    head = {"apiVersion": "sparkoperator.k8s.io/v1beta2", "kind": "SparkApplication"}
    spec = {"type": "Python", "mode": "cluster", "sparkConf": THREE_EXECUTORS}
    [application] = await cluster.create(
        head | {"metadata": {"name": "etl", "annotations": IN_ONE_RACK}, "spec": spec}
    )
    path = f"{await cluster.collection(application)}/etl"
    owner = head | {"name": "etl", "uid": application["metadata"]["uid"]}

    async def submit():
        driver, executor = ({"ownerReferences": [owner | {"controller": c}]} for c in (True, False))
        await spark.submit("etl", THREE_EXECUTORS, driver=driver, executor=executor)

    async def is_suspended(wanted=True):
        return bool((await cluster.client.get(path))["spec"].get("suspend")) == wanted

    await submit()
    await cluster.running("etl-driver")
    await cluster.create(pod("rival", gpu=4))
    await cluster.waits("rival", f"held for {cluster.namespace}/etl")
    await spark.run_driver("etl")

    await cluster.running("etl", 4)
    assert len(cluster.domains_of("etl-exec")) == 1
    assert not cluster.bound("rival")
    for role, name in (("driver", "etl-driver"), ("executor", "etl-exec-1")):
        assert requests_of(pod_template(spec, role)) == requests_of(cluster.pod(name))
    await cluster.delete("rival")

    await cluster.create(pod("urgent", gpu=4, priority=5))

    await until(is_suspended)
    await spark.delete_driver("etl")
    await cluster.running("urgent")
    await until(lambda: not cluster.pods("etl"))
    await until(lambda: is_suspended(False))
    await submit()
    await cluster.waits("etl", "needs 12 gpu")

    await cluster.finish("urgent")

    await spark.run_driver("etl")
    await cluster.running("etl", 4)
    assert len(cluster.domains_of("etl-exec")) == 1
    spark.check_sockets("etl")
