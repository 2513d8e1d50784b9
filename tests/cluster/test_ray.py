"""RayClusters and RayJobs, with the objects that KubeRay would create, and Ray's own scenarios."""

import pytest

from berth.sandbox.nodes import RACK
from berth.sandbox.sandbox import DEFAULT_SCHEDULER
from tests.support import build, operators
from tests.support.build import ONE_RACK, gang, member, one_queue, pod, ray_cluster, ray_group
from tests.support.cluster import until

PLUGINS = "scheduler-plugins-scheduler"


@pytest.fixture(params=["second", "only"])
async def either_scheduler(request, cluster):
    if request.param == "only":
        await cluster.box.processes.stop(DEFAULT_SCHEDULER)
        await cluster.restart_berth(single_scheduler=True)
    yield
    if request.param == "only":
        await cluster.restart_berth()
        await cluster.box.wait_for_scheduler()
        await cluster.box.start_default_scheduler()


@pytest.mark.usefixtures("either_scheduler")
async def test_kuberays_scheduler_plugins_integration_works_unchanged(cluster):
    await cluster.add_nodes(nodes=2, cpu="4")
    await cluster.configure({"profiles": [{"schedulerName": PLUGINS}]})
    await operators.install(cluster, "RayCluster")
    # Only the schedulerName brings these pods to Berth.
    namespace, groups = await cluster.other_namespace(), {}
    for name, workers in (("large", 100), ("small", 3)):
        manifest = ray_cluster(name, ray_group("workers", workers))
        [ray] = await cluster.create(manifest, namespace=namespace)
        group = build.pod_group(name, workers + 1, minResources={"cpu": workers + 1})
        pods = operators.ray_pods(ray, schedulerName=PLUGINS, labels={operators.POD_GROUP: name})
        groups[name], *_ = await cluster.create(group, *pods, namespace=namespace)

    async def phases():
        found = [await cluster.client.get(operators.path_of(each)) for each in groups.values()]
        return [each.get("status", {}).get("phase") for each in found] == ["Scheduling", "Running"]

    await cluster.running("small", 4)
    await until(phases)
    await cluster.waits("large", "cannot fit")
    assert not cluster.ever_bound("large")


async def test_scenario_3_multi_host_groups_count_every_host_and_suspended_ones_none(cluster):
    await cluster.add_nodes()
    await cluster.configure(one_queue(cpu=4))
    groups = ray_group("hosts", 2, numOfHosts=3), ray_group("off", 5, suspend=True)

    await operators.submit(cluster, ray_cluster("ray", *groups))
    await cluster.waits("ray", "needs 7 cpu")
    assert not cluster.ever_bound("ray")

    await cluster.configure(one_queue(cpu=7))
    await cluster.running("ray", 7)


async def test_with_autoscaling_the_minimum_is_the_gang_and_the_rest_join_one_by_one(cluster):
    await cluster.add_nodes()
    await cluster.configure(one_queue(cpu=5))
    groups = ray_group("many", 6, minReplicas=1), ray_group("few", 2, minReplicas=2)

    await operators.submit(cluster, ray_cluster("ray", *groups, enableInTreeAutoscaling=True))

    await cluster.becomes("ray", state="running", size=4, bound=5, pods=9)
    await cluster.running("ray-few", 2)


async def test_a_head_starts_outside_the_domain_of_workers_that_do_not_exist_yet(cluster):
    await cluster.add_nodes("cpu")
    notes = member("", "", 1, topology=ONE_RACK)["metadata"]["annotations"]
    del notes["berth.dev/gang-size"]
    workers = ray_group("gpus", 0, gpu=1)

    await operators.submit(
        cluster, ray_cluster("ray", workers, notes=notes, enableInTreeAutoscaling=True)
    )

    await cluster.running("ray-head")


async def test_a_ray_jobs_submitter_is_no_member_but_has_its_quota_kept(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(cpu=2.5))
    job = await operators.submit(cluster, build.ray_job("job", ray_group("gpus", 1, gpu=8)))
    await cluster.running("job-ray", 2)
    await cluster.create(pod("rival", cpu="500m", priority=900))
    await cluster.waits("rival", f"held for {cluster.namespace}/job")

    await operators.submitter_of(cluster, job)
    await cluster.running("job-submit")
    assert ((await cluster.workload("job"))["size"], cluster.bound("rival")) == (2, [])

    await cluster.finish("job-submit")
    await cluster.running("rival")


@pytest.mark.parametrize("ending", ["suspended", "cleaned-up", "kept"])
async def test_scenario_8_a_ray_job_is_charged_for_as_long_as_its_pods_are_there(cluster, ending):
    await cluster.add_nodes(nodes=2, gpus=8)
    await cluster.configure(one_queue(gpu=8))
    first = await operators.submit(cluster, build.ray_job("first", ray_group("gpus", 1, gpu=8)))
    await cluster.running("first", 2)
    await operators.submit(cluster, build.ray_job("second", ray_group("gpus", 1, gpu=8)))
    await cluster.waits("second", "quota")

    done = {"status": {"jobDeploymentStatus": "Complete"}}
    change = {"spec": {"suspend": True}} if ending == "suspended" else done
    await cluster.client.patch(operators.path_of(first), change)
    if ending == "kept":
        await cluster.becomes("first", state="running", hold=None)
        assert (await cluster.usage(), cluster.bound("second")) == ({"any": {"gpu": 8}}, [])
    else:
        await cluster.delete("first")
        await cluster.running("second", 2)


# The five scenarios of Ray's own tests for topology_strategy.


def bundles(count, strategy="PACK"):
    return gang("pg", count, cpu=1, topology=ONE_RACK | {"ray.io/node-id": strategy})


async def lose(cluster, count, pods):
    """Takes away nodes that the gang is on, and replaces the pods that were there."""
    for node in list(cluster.nodes_of("pg"))[:count]:
        await cluster.lose_node(node)
    left = {each["metadata"]["name"] for each in cluster.pods("pg")}
    await cluster.create(*(each for each in pods if each["metadata"]["name"] not in left))


async def test_a_partial_loss_stays_in_its_rack_and_a_total_loss_moves(cluster):
    await cluster.add_nodes("head", cpu="0")
    await cluster.add_nodes("one", nodes=4, cpu="1", labels={RACK: "rack-1"})
    await cluster.create(*bundles(4))
    await cluster.running("pg", 4)
    await cluster.add_nodes("two", nodes=4, cpu="1", labels={RACK: "rack-2"})

    await lose(cluster, 1, bundles(4))
    await cluster.waits("pg", "rack-1, where the rest of the gang is")
    await cluster.restart_berth()
    rack = [{"assignments": {RACK: "rack-1"}}]
    await cluster.becomes("pg", state="repairing", size=4, bound=3, topology_assignments=rack)

    await lose(cluster, 3, bundles(4))
    await cluster.running("pg", 4)
    assert cluster.domains_of("pg") == {"rack-2"}


@pytest.mark.parametrize(
    ("strategy", "nodes", "cpu", "used"), [("STRICT_PACK", 2, "4", 1), ("STRICT_SPREAD", 6, "1", 4)]
)
async def test_the_strategy_over_nodes_holds_within_the_rack(cluster, strategy, nodes, cpu, used):
    await cluster.add_nodes(racks=1, nodes=nodes, cpu=cpu)

    await cluster.create(*bundles(4, strategy))

    await cluster.running("pg", 4)
    assert len(cluster.nodes_of("pg")) == used


async def test_lost_bundles_return_to_spare_nodes_of_their_rack(cluster):
    await cluster.add_nodes(racks=1, nodes=6, cpu="1")
    await cluster.create(*bundles(4))
    await cluster.running("pg", 4)

    await lose(cluster, 2, bundles(4))

    await cluster.running("pg", 4)
    await cluster.becomes("pg", state="running")


async def test_with_no_spare_node_a_lost_bundle_waits(cluster):
    await cluster.add_nodes(racks=1, nodes=2, cpu="1")
    await cluster.create(*bundles(2))
    await cluster.running("pg", 2)

    await lose(cluster, 1, bundles(2))

    await cluster.waits("pg", "where the rest of the gang is")
    await cluster.becomes("pg", state="repairing", bound=1)
