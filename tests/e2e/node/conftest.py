"""One real node for all the tests here, and one release of the chart on it."""

import itertools

import pytest

from berth.sandbox.sandbox import BERTH
from profiles.config.scheduler_config import SchedulerConfig
from tests.e2e.node import host, images, site
from tests.support import cluster as clusters
from tests.support import installation
from tests.support.build import PREEMPTS, gang_profile, one_queue
from tests.support.cluster import until

CONFIG = one_queue(
    gpu=site.GPUS, preemption=PREEMPTS, profiles=[gang_profile(readyTimeoutSeconds=5)]
)
_VALUES = {
    "config": CONFIG,
    "image": {"repository": images.BERTH},
    # One emulated processor is too small for the chart's requests, and too slow for its leases.
    "server": {"leaseSeconds": 120, "resources": {"requests": {"cpu": "300m"}}},
    "scheduler": {
        "replicas": 1,
        "image": {"repository": images.SCHEDULER},
        "extraArgs": ["--leader-elect-lease-duration=120s", "--leader-elect-renew-deadline=90s"],
    },
}
_SLOWDOWN = 6
"""How much longer than elsewhere a test waits for each outcome, as the processor is emulated."""
_numbers = itertools.count(1)


@pytest.fixture(scope="package")
async def node():
    host.check()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clusters, "PATIENCE", clusters.PATIENCE * _SLOWDOWN)
        async with site.start() as started:
            yield started


@pytest.fixture(scope="package")
async def release(node):
    await node.install(_VALUES)
    return node


@pytest.fixture
async def cluster(release):
    """A managed namespace. Afterwards the invariants must have held, and the logs be clean."""
    release.processes.log(BERTH).write_text("")
    async with installation.observed(release, f"test-{next(_numbers)}") as cluster:
        cluster.observer.expect(SchedulerConfig.from_dict(CONFIG))
        await cluster.add_namespace(cluster.namespace)
        yield cluster
        cluster.observer.is_cleaning_up = True
        await cluster.client.delete(path := f"/api/v1/namespaces/{cluster.namespace}")

        async def is_empty():
            pods = await cluster.client.items(f"{path}/pods")
            return not pods and not (await cluster.status())["workloads"]

        await until(is_empty)
        await release.collect_logs()
