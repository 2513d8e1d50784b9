"""Two replicas, of which one or both fail."""

import itertools
import signal

import aiohttp
import pytest
from playwright.async_api import expect

from berth import lease, paths
from profiles import keys
from tests.support import browser, build, installation
from tests.support.build import gang, one_queue, pod
from tests.support.cluster import until
from tests.support.observer import notes_of

LEASE_SECONDS = 5
_numbers = itertools.count(1)


@pytest.fixture(scope="module")
async def site():
    async with installation.site() as started:
        server = {"leaseSeconds": LEASE_SECONDS, "drainSeconds": 1}
        await started.release("install", {"server": server, "scheduler": {"replicas": 1}})
        yield started


@pytest.fixture
async def cluster(site):
    async with installation.observed(site, f"test-{next(_numbers)}") as cluster:
        await cluster.add_namespace(cluster.namespace)
        await cluster.add_nodes(nodes=2, gpus=8)
        await cluster.configure(one_queue(gpu=8))
        yield cluster
        site.network.pinned = None
        for server in site.servers:
            server.stays_down = False
            server.process.send_signal(signal.SIGCONT)
        await site.settled()
        await cluster.clean_up()


async def ask(server, path, *, source="127.0.0.1", headers=None, body=None):
    connector = aiohttp.TCPConnector(local_addr=(source, 0))
    async with (
        aiohttp.ClientSession(connector=connector) as session,
        session.request(
            "POST" if body else "GET", server.url("http") + path, headers=headers, json=body
        ) as response,
    ):
        return response.status, await response.text()


async def send_calls_to(site, server):
    site.network.pinned = server.twin
    await site.network.hang_up()


async def half_bound(cluster):
    """Leaves the leader trying a Binding again and again, with a bind call open."""
    ban = await cluster.forbid("no-binding", "pods/binding", "CREATE", "request.name == 'g-1'")
    await cluster.create(*gang("g", 2, gpu=4))
    await cluster.running("g", 1)
    await cluster.create(pod("rival", gpu=4, priority=900))
    return ban


async def scale(cluster, replicas):
    await cluster.client.patch(f"{paths.DEPLOYMENTS}/berth", {"spec": {"replicas": replicas}})
    await cluster.box.rolled_out(paths.SERVER, "server")


async def test_a_standby_serves_the_webhook_and_passes_the_rest_on(cluster):
    standby = await cluster.box.standby()
    await send_calls_to(cluster.box, standby)
    rules = [build.rule("new", priority_policy={"default": 33})]

    await cluster.configure(build.config(queues=[build.queue("new", {})], rules=rules))
    await cluster.create(*gang("g", 3, gpu=4))

    for each in await cluster.running("g", 3):
        assert (notes_of(each)[keys.QUEUE], each["spec"]["priority"]) == ("new", 33)
    assert '"leads":false' in (await ask(standby, "/api/identity"))[1]
    assert '"state":"running"' in (await ask(standby, "/api/status"))[1]
    question = {"namespace": cluster.namespace, "manifests": [pod("wish")]}
    assert '"wish"' in (await ask(standby, "/api/check", body=question))[1]


async def test_the_page_on_a_standby_goes_on_through_a_change_of_leader(cluster):
    site = cluster.box
    leader, standby = await site.leader(), await site.standby()
    await cluster.create(pod("before", gpu=9))

    async with (
        browser.chromium() as chromium,
        browser.visit(chromium, standby.url("http") + "/") as page,
    ):
        rows = page.locator("#workloads tbody")
        await expect(rows).to_contain_text("before")
        leader.stays_down = True
        leader.process.send_signal(signal.SIGTERM)
        assert await site.leader(other_than=leader) is standby
        await until(lambda: len(site.network.endpoints()) == 1)
        await cluster.create(pod("after", gpu=9))

        await expect(rows).to_contain_text("after")
        await expect(rows).to_contain_text("before")
        await expect(page.locator("#trouble")).to_be_hidden()


async def test_the_http_port_shows_other_pods_only_its_health(cluster):
    stranger = cluster.box.network.stranger

    for server in cluster.box.servers:
        assert (await ask(server, "/healthz", source=stranger))[0] == 200
        for headers in ({}, {lease.KEY_HEADER: "guess"}, {"Berth-Forwarded": "1"}):
            status, text = await ask(server, "/api/status", source=stranger, headers=headers)
            assert (status, "port-forward" in text) == (403, True)


async def test_the_standby_completes_what_a_killed_leader_left_half_done(cluster):
    leader, ban = await cluster.box.leader(), await half_bound(cluster)

    leader.stays_down = True
    leader.process.send_signal(signal.SIGKILL)
    await cluster.client.delete(ban)

    await cluster.running("g", 2)
    await cluster.waits("rival", "quota")
    assert await cluster.box.leader() is not leader


async def test_a_leader_that_is_stopped_hands_over_its_lease_and_its_open_calls(cluster):
    leader = await cluster.box.leader()
    await send_calls_to(cluster.box, await cluster.box.standby())
    ban = await half_bound(cluster)
    watch = {"watch": "true", "fieldSelector": f"metadata.name={paths.SERVER}"}

    async with cluster.client.open("GET", paths.LEASES, params=watch) as states:
        leader.process.send_signal(signal.SIGTERM)
        while b'holderIdentity":"' in await states.content.readline():
            pass

    await cluster.box.leader(other_than=leader)
    await cluster.client.delete(ban)
    await cluster.running("g", 2)
    assert "SchedulerError" not in str(cluster.observer.history)
    assert await until(lambda: leader.exits[-1:] == [0])


async def test_a_frozen_leader_that_wakes_after_its_successor_took_over_writes_nothing(cluster):
    site, frozen = cluster.box, await cluster.box.leader()
    await send_calls_to(site, await site.standby())
    ban = await cluster.forbid("no-binding", "pods/binding", "CREATE", "request.name == 'late'")
    await cluster.create(pod("late", gpu=8, nodeSelector={build.HOSTNAME: "node-1"}))
    await until(lambda: cluster.log("bind failed"))
    await cluster.create(pod("heir", gpu=8))

    frozen.process.send_signal(signal.SIGSTOP)
    # So the quota that the frozen one is about to use goes to another pod.
    await cluster.patch_node("node-1", {"spec": {"unschedulable": True}})
    await cluster.running("heir")
    await cluster.client.delete(ban)
    probe = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "probe-no-binding"}}

    async def is_lifted():
        return not await cluster.refusal(probe)

    await until(is_lifted)
    frozen.process.send_signal(signal.SIGCONT)

    await until(lambda: cluster.log("no longer leading"))
    await send_calls_to(site, frozen)
    await cluster.create(pod("small"))
    await cluster.running("small")
    assert not cluster.bound("late")
    assert frozen.process.poll() is None


async def test_with_no_replica_only_managed_pods_are_refused_and_it_comes_back_alone(cluster):
    plain = await cluster.other_namespace()

    await scale(cluster, 0)

    await cluster.create(pod("system"), namespace="kube-system")
    await cluster.create(pod("unrelated"), namespace=plain)
    await until(lambda: len(cluster.bound("system", "unrelated")) == 2)
    assert "failed calling webhook" in await cluster.refusal(pod("managed"))
    await scale(cluster, 2)
    await cluster.box.settled()
    await cluster.create(pod("managed"))
    await cluster.running("managed")


async def test_a_bypass_needs_no_server_and_outlasts_its_return(cluster):
    await cluster.create(pod("over", gpu=8), pod("quota", gpu=4), *gang("short", 3, count=2))
    await cluster.waits("quota", "quota")
    await scale(cluster, 0)

    switched = await cluster.berth("bypass", "on")

    assert switched == (
        0,
        "Bypass is on: no quota, priority or gang holds. Pods released: 3.\n",
        "",
    )
    await cluster.create(pod("meanwhile", gpu=2, schedulerName="berth"))
    await until(lambda: len(cluster.bound("quota", "short", "meanwhile")) == 4)
    await scale(cluster, 2)
    assert "Berth is bypassed" in (await cluster.berth("status")).err
    assert "schedulingGates" not in (await cluster.dry_run(pod("still")))["spec"]

    assert (await cluster.berth("bypass", "off")).status == 0

    await cluster.create(pod("after", gpu=1))
    await cluster.waits("after", "quota")
    assert await cluster.usage() == {"any": {"gpu": 14}}


async def test_a_container_that_ends_is_started_again_and_does_not_fail_the_site(cluster):
    """kube-scheduler does end, whenever the API server is away for longer than its Lease."""
    [scheduler] = cluster.box.containers.of("scheduler")

    # With no await, so that the check comes before the kubelet has seen the end.
    scheduler.process.kill()
    scheduler.process.wait()
    cluster.box.processes.check()

    await cluster.create(pod("p", gpu=1))
    await cluster.running("p")


# Last, as the controller manager's watches may take a minute to come back.
async def test_after_an_api_server_restart_that_outlasts_the_lease_work_goes_on(cluster):
    site = cluster.box
    await cluster.create(*gang("first", 2, gpu=4), *gang("second", 2, gpu=4))
    await cluster.running("first", 2)
    processes = [each.process for each in site.servers]

    await site.processes.stop("kube-apiserver")
    await until(lambda: cluster.log("no longer leading"))
    await site.control_plane.start_api_server()

    await cluster.waits("second", "quota")
    await cluster.finish("first")
    await cluster.running("second", 2)
    assert [each.poll() for each in processes] == [None, None]
    # For a moment after its start, the API server knows of no role.
    cluster.forget_refusals()
