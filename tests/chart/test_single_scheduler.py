"""`helm template`, applied as Argo CD would, for a cluster whose own scheduler calls Berth.

Each test goes on from where the last one ended.
"""

import aiohttp
import pytest

from berth import paths
from berth.config import scheduler_file
from berth.manifests import crds
from berth.sandbox.sandbox import BERTH, DEFAULT_SCHEDULER
from berth.tls import keyring
from profiles import keys
from tests.support import installation
from tests.support.build import gang, one_queue, pod
from tests.support.cluster import until
from tests.support.containers import write_at_once
from tests.support.observer import notes_of

THEIR_POD_GROUPS = {**crds.POD_GROUP, "metadata": {"name": crds.POD_GROUP["metadata"]["name"]}}


@pytest.fixture(scope="module")
async def cluster():
    async with installation.site() as site, installation.observed(site, "team") as cluster:
        await site.client.post(paths.CRDS, THEIR_POD_GROUPS)
        yield cluster


async def manifests(cluster, config):
    values = {
        "mode": "single-scheduler",
        "singleScheduler": {"tlsDir": str(cluster.box.processes.folder / "pki")},
        "config": config,
        "server": {"replicas": 1, "drainSeconds": 2},
        "networkPolicy": {"enabled": True},
    }
    return await cluster.box.helm("template", "berth", installation.CHART, values=values)


async def sync(cluster, text):
    ran = await cluster.kubectl("apply", "--server-side", "-f", "-", stdin=text)
    assert (ran.status, ran.err) == (0, "")


async def test_a_task_that_dies_fails_healthz_and_an_invalid_first_configuration_says_why(cluster):
    await sync(cluster, await manifests(cluster, "scheduling_rules: [{resource_queue: nowhere}]"))
    [server] = await until(lambda: cluster.box.servers)

    async def unhealthy():
        try:
            async with (
                aiohttp.ClientSession() as session,
                session.get(f"{server.url('http')}/healthz") as response,
            ):
                return response.status == 503 and await response.text()
        except aiohttp.ClientError:
            return False

    assert "a background task died" in await until(unhealthy)
    server.stays_down = True
    assert await until(lambda: server.exits) == [1]
    assert "there is no queue 'nowhere'" in cluster.log("a background task died")[0]["error"]
    assert await cluster.client.find(paths.CONFIG) is None
    cluster.box.processes.log(BERTH).write_text("")


async def test_the_clusters_own_scheduler_runs_on_what_berth_gives_it(cluster):
    site = cluster.box
    await sync(cluster, await manifests(cluster, one_queue(gpu=4)))
    [server] = await until(lambda: site.servers)
    await until(lambda: b"main" in server.files.get("initial-config", {}).get("config.yaml", b""))
    server.stays_down = False
    await site.settled()

    file = scheduler_file.file_in(
        await cluster.client.get(f"{paths.CONFIG_MAPS}/{paths.SCHEDULER}")
    )
    secret = await cluster.client.get(f"{paths.SECRETS}/{paths.SCHEDULER_TLS}")
    write_at_once(site.processes.folder / "pki", keyring.files_in(secret))
    await site.control_plane.start_scheduler(DEFAULT_SCHEDULER, file, site.network.proxy_variables)
    await cluster.add_namespace("team")
    await cluster.add_nodes(gpus=8)
    await cluster.create(pod("unmanaged", gpu=2), namespace="default")
    await cluster.create(*gang("g", 2, gpu=2), pod("over", gpu=1))

    [unmanaged] = await cluster.running("unmanaged")
    await cluster.running("g", 2)
    await cluster.waits("over", "quota")
    assert keys.ADMISSION not in notes_of(unmanaged)
    assert site.containers.of("scheduler") == []
    theirs = await cluster.client.get(f"{paths.CRDS}/{THEIR_POD_GROUPS['metadata']['name']}")
    assert "labels" not in theirs["metadata"]


async def test_once_berth_has_written_its_part_a_sync_finds_nothing_to_change(cluster):
    text = await manifests(cluster, one_queue(gpu=4))

    ran = await cluster.kubectl("diff", "--server-side", "-f", "-", stdin=text)

    assert ran == (0, "", "")


async def test_under_a_bypass_a_scheduler_that_still_calls_berth_places_every_pod(cluster):
    await cluster.create(pod("held", gpu=1))

    ran = await cluster.berth("bypass", "on")

    assert "restart it on the file in the ConfigMap berth-system/berth-scheduler" in ran.err
    await cluster.running("held")
    await until(lambda: cluster.log("bypass on"))
    config_map = await cluster.client.get(f"{paths.CONFIG_MAPS}/{paths.SCHEDULER}")
    assert "extenders" not in scheduler_file.file_in(config_map)
