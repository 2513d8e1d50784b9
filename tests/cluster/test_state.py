"""Berth's picture of the cluster, through restarts and broken watches."""

import signal

import aiohttp
import pytest

from berth.sandbox.sandbox import BERTH_SCHEDULER
from profiles import keys
from tests.support import build
from tests.support.build import expression, gang, node_affinity, one_queue, pod
from tests.support.cluster import until
from tests.support.observer import node_of, notes_of

PODS, NODES = "/api/v1/pods", "/api/v1/nodes"


async def http_status(cluster, path):
    async with aiohttp.ClientSession() as session, session.get(cluster.box.url("http") + path) as r:
        return r.status


@pytest.mark.parametrize(("early", "late"), [(NODES, PODS), (PODS, NODES)])
async def test_nothing_is_decided_until_every_first_list_is_in(cluster, api_relay, early, late):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=8))
    await cluster.create(*gang("full", 2, gpu=4))
    await cluster.running("full", 2)
    await cluster.create(pod("waiting", gpu=4))
    reason = await cluster.waits("waiting", "quota")

    await cluster.box.stop_berth(signal.SIGKILL)
    deliver = api_relay.stall(late)
    cluster.box.launch_berth(api_relay.kubeconfig)
    await until(lambda: ("GET", early, True) in api_relay.requests)
    # This one would fit whatever else runs.
    await cluster.create(pod("tiny", cpu=1))

    assert (await http_status(cluster, "/healthz"), await http_status(cluster, "/readyz")) == (
        200,
        503,
    )
    waiting = cluster.pod("waiting")
    _, filtered = await cluster.call("filter", {"Pod": waiting, "NodeNames": ["node-1"]})
    _, bound = await cluster.call("bind", build.bind_call(waiting, "node-1"))
    victims = {"node-1": {"Pods": [{"UID": cluster.pod("full-0")["metadata"]["uid"]}]}}
    _, preempted = await cluster.call("preempt", {"Pod": waiting, "NodeNameToMetaVictims": victims})
    assert "still loading" in filtered["Error"]
    assert "still loading" in bound["Error"]
    assert preempted == {"NodeNameToMetaVictims": {}}
    assert api_relay.writes("/pods/") == []

    deliver.set()
    await cluster.box.wait_for_berth()
    await cluster.running("tiny")
    assert await cluster.usage() == {"any": {"gpu": 8}}
    await cluster.waits("waiting", reason)
    assert not cluster.bound("waiting")


async def test_work_that_was_admitted_before_a_kill_keeps_its_place(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=8))
    await cluster.box.processes.stop(BERTH_SCHEDULER)
    await cluster.create(*gang("admitted", 2, gpu=4))
    await until(lambda: all(keys.ADMISSION in notes_of(p) for p in cluster.pods("admitted")))
    await cluster.create(pod("urgent", gpu=8, priority=900))

    await cluster.restart_berth()
    await cluster.box.control_plane.start_scheduler(BERTH_SCHEDULER, cluster.box.scheduler_file)

    await cluster.running("admitted", 2)
    await cluster.waits("urgent", "quota")


async def test_a_dropped_stream_resumes_and_an_expired_one_lists_again(cluster, api_relay):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=1))
    await cluster.restart_berth(kubeconfig=api_relay.kubeconfig)
    await cluster.create(*(pod(f"job-{i}", gpu=1) for i in range(3)))
    await cluster.running("job-0")

    async def miss_the_deletion_of(name):
        resume = api_relay.stall(PODS)
        api_relay.cut_watches()
        await cluster.delete(name)
        await until(lambda: not cluster.pods(name))
        resume.set()

    await miss_the_deletion_of("job-0")
    await cluster.running("job-1")
    assert api_relay.lists(PODS) == 1

    api_relay.aged.add(PODS)
    await miss_the_deletion_of("job-1")
    await cluster.running("job-2")
    assert (api_relay.expired, api_relay.lists(PODS)) == (1, 2)
    assert await cluster.usage() == {"any": {"gpu": 1}}


async def test_an_unmanaged_pod_takes_room_and_no_quota(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=8))
    await cluster.create(pod("squatter", gpu=5), namespace=await cluster.other_namespace())
    await cluster.running("squatter")

    await cluster.create(pod("ours", gpu=4))

    await cluster.waits("ours", "no room")
    assert await cluster.usage() == {"any": {"gpu": 0}}
    await cluster.finish("squatter", phase="Failed")
    await cluster.running("ours")


async def test_the_planner_agrees_with_kube_scheduler_on_selectors_and_affinity(cluster):
    await cluster.add_nodes("a", labels={"disk": "ssd", "generation": "3"})
    await cluster.add_nodes("b", labels={"disk": "hdd", "generation": "12"})
    await cluster.add_nodes("c")

    def where(*expressions, fields=()):
        return {"matchExpressions": list(expressions), "matchFields": list(fields)}

    wanted = {
        "selector": ("b-1", {"nodeSelector": {"disk": "hdd"}}),
        "not-in": ("c-1", [where(expression("disk", "NotIn", "ssd", "hdd"))]),
        "absent": ("c-1", [where(expression("disk", "DoesNotExist"))]),
        "greater": ("b-1", [where(expression("generation", "Gt", "4"))]),
        "less": ("a-1", [where(expression("generation", "Lt", "4"))]),
        "field": ("b-1", [where(fields=[expression("metadata.name", "In", "b-1")])]),
        "either": ("b-1", [where(), where(expression("disk", "In", "hdd"))]),
    }
    for name, (_, needs) in wanted.items():
        spec = needs if isinstance(needs, dict) else {"affinity": node_affinity(*needs)}
        await cluster.create(*gang(name, 1, strategy="STRICT_PACK", **spec))
    await cluster.create(*gang("nowhere", 1, nodeSelector={"disk": "tape"}))

    for name, (node, _) in wanted.items():
        assert [node_of(each) for each in await cluster.running(name)] == [node]
    await cluster.waits("nowhere", "3 outside the pod's node selector or affinity")
    assert cluster.log("withdrawn") == []


async def test_the_planner_counts_pod_slots_and_host_ports(cluster):
    await cluster.add_nodes(nodes=2, pods=2)

    def listens(protocol):
        port = {"containerPort": 80, "hostPort": 8080, "protocol": protocol}
        return {"containers": [build.container(ports=[port])]}

    await cluster.create(*gang("tcp", 2, **listens("TCP")))
    await cluster.running("tcp", 2)
    await cluster.create(*gang("clash", 1, **listens("TCP")), *gang("udp", 2, **listens("UDP")))
    await cluster.running("udp", 2)
    await cluster.create(*gang("fifth", 1))

    await cluster.waits("clash", "host port 8080")
    await cluster.waits("fifth", "no room for 1 x (a pod slot)")
    assert cluster.log("withdrawn") == []


async def test_a_resized_pod_is_charged_for_what_it_holds(cluster):
    await cluster.add_nodes()
    await cluster.configure(one_queue(cpu=8))
    await cluster.create(pod("elastic", cpu=6))
    await cluster.running("elastic")
    [status] = cluster.pod("elastic")["status"]["containerStatuses"]

    async def report(cpu):
        held = {"resources": {"requests": {"cpu": cpu}}, "allocatedResources": {"cpu": cpu}}
        await cluster.patch_pod(
            "elastic", {"status": {"containerStatuses": [status | held]}}, "/status"
        )

    await report("6")
    await cluster.patch_pod(
        "elastic", {"spec": {"containers": [build.container(cpu=2)]}}, "/resize"
    )
    await cluster.create(pod("next", cpu=4))
    await cluster.waits("next", "quota")

    await report("2")
    await cluster.running("next")
    assert await cluster.usage() == {"any": {"cpu": 6}}


async def test_a_gang_is_planned_again_when_the_default_scheduler_takes_its_node(cluster, tap):
    await cluster.add_nodes(nodes=3, gpus=8)
    await tap.connect()
    let_through = tap.stall_bind("g-1")
    await cluster.create(*gang("g", 2, gpu=8))
    await until(lambda: tap.held() == {"g-0"})

    thief = pod("thief", gpu=1, nodeSelector={build.HOSTNAME: "node-1"})
    await cluster.create(thief, namespace=await cluster.other_namespace())
    await cluster.running("thief")
    let_through.set()

    await cluster.running("g", 2)
    assert cluster.nodes_of("g") == {"node-2": 1, "node-3": 1}
