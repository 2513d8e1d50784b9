"""These tests share a sandbox. Each gets a namespace, and leaves no pod, node or configuration."""

import asyncio
import copy
import itertools

import pytest

from berth.sandbox import sandbox
from extender.kube.runtime import Tasks
from tests.support import relays
from tests.support.cluster import KUBERNETES, Cluster
from tests.support.observer import Observer

_numbers = itertools.count(1)


@pytest.fixture(scope="package")
async def box():
    async with sandbox.start(kubernetes=KUBERNETES) as started:
        yield started


@pytest.fixture
async def cluster(box):
    observer, tasks = Observer(box.client), Tasks()
    for watch in observer.watches:
        tasks.start(watch.run())
    await asyncio.gather(*(watch.listed.wait() for watch in observer.watches))
    cluster = Cluster(box, observer, f"test-{next(_numbers)}")
    await cluster.add_namespace(cluster.namespace)
    try:
        yield cluster
        if sandbox.BERTH not in box.processes.running:
            await cluster.restart_berth()
        await cluster.clean_up()
    finally:
        await tasks.cancel()
    box.processes.check()
    assert observer.violations == []
    cluster.check_log()


@pytest.fixture
async def tap(cluster):
    """Call `await tap.connect()` once the configuration is final. It restarts kube-scheduler."""
    box = cluster.box
    async with relays.tap(box.url("extender")) as relay:

        async def connect(*, whole_nodes=False):
            file = copy.deepcopy(box.scheduler_file)
            for extender in file["extenders"]:
                extender |= {"urlPrefix": relay.url, "nodeCacheCapable": not whole_nodes}
            await box.control_plane.start_scheduler(sandbox.BERTH_SCHEDULER, file)

        relay.connect = connect
        yield relay
        await box.control_plane.start_scheduler(sandbox.BERTH_SCHEDULER, box.scheduler_file)


@pytest.fixture
async def api_relay(cluster):
    async with relays.api_relay(cluster.box.control_plane) as relay:
        yield relay
        await cluster.box.stop_berth()
