"""`berth doctor`, on an installation that is broken in one way after another."""

import json
import signal
from contextlib import asynccontextmanager

import pytest

from berth import paths
from berth.config import apply, scheduler_file
from profiles.config.scheduler_config import SchedulerConfig
from tests.support import build, installation
from tests.support.build import one_queue, pod
from tests.support.cluster import until

PORTS = {"webhook": 10250, "extender": 7000, "http": 8443}
SCHEDULER = f"{paths.DEPLOYMENTS}/{paths.SCHEDULER}"


@pytest.fixture(scope="module")
async def cluster():
    async with installation.site() as site, installation.observed(site, "team") as cluster:
        absent = await cluster.berth("doctor")
        assert (absent.status, "Install the chart" in absent.out) == (1, True)
        server = {"replicas": 1, "drainSeconds": 0, "ports": PORTS}
        values = {"config": one_queue(), "server": server, "scheduler": {"replicas": 1}}
        await site.release("install", values)
        await cluster.add_namespace("team")
        yield cluster


async def findings(cluster, *flags):
    """By check, the message and the fix of each that is not ok."""
    ran = await cluster.berth("doctor", "-o", "json", *flags)
    checks = json.loads(ran.out)["checks"]
    assert ran.status == any(each["verdict"] == "failed" for each in checks)
    return {
        c["check"]: f"{c['verdict']}: {c['message']} {c['fix']}"
        for c in checks
        if c["verdict"] != "ok"
    }


@asynccontextmanager
async def firewall(cluster, *names):
    network = cluster.box.network
    network.closed_ports = {PORTS[name] for name in names}
    await network.hang_up()
    try:
        yield
    finally:
        network.closed_ports = set()


async def test_a_sound_installation_passes_and_no_pod_is_left(cluster):
    ran = await cluster.berth("doctor")

    assert (ran.status, {line.split()[0] for line in ran.out.splitlines()}) == (0, {"ok"}), ran.out
    assert len(await cluster.client.items(paths.PODS)) == 2


async def test_each_port_that_a_firewall_closes_is_named(cluster):
    async with firewall(cluster, *PORTS):
        found = await findings(cluster)

    assert "reach port 10250" in found["webhook"]
    assert "reach port 8443" in found["leader"]
    assert found["extender"].startswith("failed: kube-scheduler gets no answer from the extender")


async def test_flavors_with_no_nodes_and_versions_that_differ_are_named(cluster):
    config = one_queue()
    config["resource_flavors"].append(build.flavor("h100", {"instance-type": "typo"}))
    await cluster.configure(config)
    server, older = f"{paths.DEPLOYMENTS}/{paths.SERVER}", {"berth.dev/chart-version": "0.0.1"}
    notes = (await cluster.client.get(server))["metadata"]["annotations"]
    await cluster.client.patch(server, {"metadata": {"annotations": older}})

    found = await findings(cluster)

    await cluster.client.patch(server, {"metadata": {"annotations": notes}})
    await cluster.configure(one_queue())
    assert found.keys() == {"flavors", "versions"}
    assert "flavor 'h100' matches no node" in found["flavors"]
    assert "the chart is for Berth 0.0.1" in found["versions"]


async def test_a_file_that_kube_scheduler_rejects_leaves_the_running_one_up(cluster):
    await cluster.add_nodes()
    [running] = cluster.box.containers.of("scheduler")
    newer = {
        "schedulerName": "new",
        "plugins": {"filter": {"enabled": [{"name": "FromTheFuture"}]}},
    }
    text = json.dumps(one_queue(profiles=[newer])).encode()

    applied = await cluster.berth("config", "apply", "-f", "-", stdin=text)

    assert "does not know the plugin 'FromTheFuture'" in applied.err

    async def warnings():
        return (await cluster.status())["warnings"]

    assert "FromTheFuture" in (await until(warnings))[0]
    running.process.send_signal(signal.SIGKILL)
    await until(lambda: running.exits and running.is_ready)
    await cluster.create(pod("work"))
    await cluster.running("work")
    assert "FromTheFuture" in (await findings(cluster))["kube-scheduler"]
    config_map = await cluster.client.get(f"{paths.CONFIG_MAPS}/{paths.SCHEDULER}")
    assert "FromTheFuture" not in str(await scheduler_file.working_file(cluster.client, config_map))

    await apply.apply(cluster.client, SchedulerConfig.from_dict(one_queue()))
    await cluster.box.wait_for_scheduler()
    assert (await warnings(), cluster.box.containers.of("scheduler")) == ([], [running])


async def test_a_scheduler_that_skips_the_extender_is_absent_or_is_too_old_is_named(cluster):
    config_map = await cluster.client.get(f"{paths.CONFIG_MAPS}/{paths.SCHEDULER}")
    file = scheduler_file.without_berth(scheduler_file.file_in(config_map))
    await scheduler_file.publish(cluster.client, file)
    await cluster.box.wait_for_scheduler()
    assert "without calling the extender" in (await findings(cluster))["extender"]

    image = {"name": "kube-scheduler", "image": "kube-scheduler:v1.29.0"}
    patch = {"spec": {"replicas": 0, "template": {"spec": {"containers": [image]}}}}
    await cluster.client.request(
        "PATCH", SCHEDULER, patch, content_type="application/strategic-merge-patch+json"
    )
    await until(lambda: not cluster.box.containers.of("scheduler"))
    found = await findings(cluster, "--timeout", 1)

    assert "scheduler.replicas" in found["kube-scheduler"]
    assert "no kube-scheduler has looked" in found["extender"]
    assert "v1.29.0, does not suit Kubernetes" in found["versions"]
