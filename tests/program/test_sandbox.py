"""`berth sandbox` as a process: what it starts, and that none of that outlives it."""

import asyncio
import ipaddress
import json
import os
import re
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from berth.sandbox import binaries, sandbox
from berth.sandbox.nodes import NodeGroup
from extender.kube.client import ApiError, Client
from profiles import keys
from tests.support import build
from tests.support.cluster import until
from tests.support.commands import berth

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture
async def launch(tmp_path):
    await binaries.install()
    launched = []

    async def start(*arguments):
        command = sys.executable, "-m", "berth", "sandbox", *arguments
        env = os.environ | {"TMPDIR": str(tmp_path)}
        pipe = asyncio.subprocess.PIPE
        launched.append(
            await asyncio.create_subprocess_exec(*command, env=env, stdout=pipe, stderr=pipe)
        )
        return launched[-1]

    yield start
    for process in launched:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


def children(process):
    return psutil.Process(process.pid).children(recursive=True)


def alive(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE
        return False

    return [process for process in processes if is_alive(process)]


async def all_running(client, count):
    pods = await client.items(PODS)
    return [pod["status"]["phase"] for pod in pods] == ["Running"] * count and pods


async def test_it_serves_on_loopback_until_ctrl_c_and_then_leaves_nothing(launch, tmp_path):
    process = await launch("--nodes", "racks=2,nodes=3,gpus=4", "--nodes", "name=cpu,label:pool=a")
    printed = (await process.stdout.readuntil(b"Ctrl-C")).decode()
    started = children(process)

    async with await Client.connect(re.search("KUBECONFIG=(.*)", printed)[1]) as client:
        nodes = {node["metadata"]["name"]: node for node in await client.items("/api/v1/nodes")}
        for pod in build.gang("g", 2, gpu=4):
            await client.post(PODS, pod)
        pods = await until(lambda: all_running(client, 2))
    assert len(nodes) == 7
    assert nodes["cpu-1"]["metadata"]["labels"]["pool"] == "a"
    assert all(keys.ADMISSION in pod["metadata"]["annotations"] for pod in pods)
    sockets = [each for child in started for each in child.net_connections()]
    addresses = {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
    assert len(sockets) > 10
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses)

    process.send_signal(signal.SIGINT)

    assert await process.wait() == 0
    assert b"Traceback" not in await process.stderr.read()
    assert (alive(started), list(tmp_path.iterdir())) == ([], [])


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
async def test_a_signal_in_mid_start_leaves_nothing(launch, tmp_path, how):
    process = await launch()
    started = await until(lambda: len(found := children(process)) >= 3 and found)

    process.send_signal(how)

    await process.wait()
    await until(lambda: not alive(started) and not list(tmp_path.iterdir()))


async def test_a_failed_start_says_what_failed_and_leaves_nothing(launch, tmp_path):
    process = await launch()
    started = await until(lambda: len(found := children(process)) >= 3 and found)
    [api_server] = await until(lambda: [each for each in started if "apiserver" in each.name()])

    api_server.kill()

    assert await process.wait() == 1
    assert b"error: kube-apiserver ended with status -9" in await process.stderr.read()
    assert (alive(started), list(tmp_path.iterdir())) == ([], [])


async def test_an_unusable_cache_is_one_clear_error(tmp_path):
    (tmp_path / "file").touch()

    ran = await berth("demo", env={"BERTH_CACHE_DIR": str(tmp_path / "file")})

    assert ran.status == 1
    assert ran.err.endswith("Set BERTH_CACHE_DIR.\n")


async def test_as_the_only_scheduler_it_passes_unmanaged_pods_through():
    async with sandbox.start([NodeGroup(gpus=8)], single_scheduler=True) as box:
        await box.client.post(PODS, build.pod("unmanaged", gpu=1))
        for pod in build.gang("g", 2, gpu=1, schedulerName="berth"):
            await box.client.post(PODS, pod)

        pods = await until(lambda: all_running(box.client, 3))

        assert sandbox.DEFAULT_SCHEDULER not in box.processes.running
        assert [keys.ADMISSION in p["metadata"].get("annotations", {}) for p in pods] == [
            True,
            True,
            False,
        ]


async def test_a_watch_from_no_version_works_and_a_streaming_list_is_refused_at_once():
    async def first_event(client, **params):
        watch = {"watch": "true", **params}
        async with client.open("GET", "/api/v1/namespaces", params=watch) as response:
            return json.loads(await response.content.readline())

    async with sandbox.bare() as box:
        assert (await first_event(box.client))["type"] == "ADDED"

        with pytest.raises(ApiError, match="sendInitialEvents is forbidden") as refusal:
            await first_event(
                box.client, sendInitialEvents="true", resourceVersionMatch="NotOlderThan"
            )
        assert refusal.value.status == 422
