"""The chart's own pods, in Berth's image and under the real kubelet."""

import json
import sys

import pytest

from berth import lease, paths
from extender.kube.client import pod_path
from profiles import keys
from tests.e2e.node import images
from tests.e2e.node.site import is_ready
from tests.support import build
from tests.support.cluster import until
from tests.support.commands import run

pytestmark = pytest.mark.timeout(3600)

_LOOK_AROUND = """
import importlib.metadata, json, os, sys
import berth.cli, berth.server.server
caches = [getattr(each.__spec__, "cached", None) for each in list(sys.modules.values())
          if hasattr(each, "__spec__")]
print(json.dumps({
    "user": os.getuid(),
    "uncompiled": [path for path in caches if path and not os.path.exists(path)],
    "packages": [each.name for each in importlib.metadata.distributions()],
}))
"""


async def leader(cluster):
    holder = lease.Holder.of(await cluster.client.find(lease.PATH))
    return holder and holder.pod


async def test_every_pod_is_ready_at_its_first_start_and_the_commands_reach_the_leader(cluster):
    pods = [*await cluster.box.own_pods("server"), *await cluster.box.own_pods("scheduler")]
    await until(lambda: all(is_ready(cluster.pod(pod["metadata"]["name"])) for pod in pods))

    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods] == [0, 0, 0]
    # `cluster.berth` forks from a process that may be outside the network namespace.
    env = {"KUBECONFIG": str(cluster.box.kubeconfig)}
    ran = await run(sys.executable, "-m", "berth", "status", "-o", "json", env=env)
    assert ran.status == 0, ran.err
    assert [queue["name"] for queue in json.loads(ran.out)["queues"]] == ["main"]


async def test_the_image_is_not_root_has_no_installer_and_compiles_nothing_at_its_start(cluster):
    [server, _] = await cluster.box.own_pods("server")
    pod = build.pod("look")
    pod["spec"]["containers"][0] |= {
        "image": server["spec"]["containers"][0]["image"],
        "command": ["python", "-B", "-c", _LOOK_AROUND],
    }
    [pod] = await cluster.create(pod)
    await until(lambda: cluster.pod("look")["status"]["phase"] in ("Succeeded", "Failed"))

    seen = json.loads(await cluster.box.output(pod))
    assert seen["user"] == 65532
    assert seen["uncompiled"] == []
    assert "berth" in seen["packages"]
    assert {"pip", "setuptools", "py-rattler"}.isdisjoint(seen["packages"])


async def test_a_deleted_leader_exits_cleanly_and_the_other_replica_binds(cluster):
    old = await until(lambda: leader(cluster))
    [standby] = {pod["metadata"]["name"] for pod in await cluster.box.own_pods("server")} - {old}

    await cluster.client.delete(pod_path(keys.OWN_NAMESPACE, old))

    await until(lambda: not cluster.pods(old))
    last = [pod for pod in cluster.observer.history if pod["metadata"]["name"] == old][-1]
    assert last["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 0
    await cluster.box.rolled_out(paths.SERVER)
    pod = build.pod("after", gpu=1)
    pod["spec"]["containers"][0]["image"] = images.PAUSE
    await cluster.create(pod)
    await cluster.running("after")
    assert await leader(cluster) == standby
