"""Reading the cluster's objects page by page."""

import pytest

from tests.support.build import one_queue, pod
from tests.support.cluster import until


@pytest.mark.parametrize("size", [1, 2, 500])
async def test_a_list_in_pages_is_the_same_as_the_list_in_one(cluster, size):
    await cluster.add_nodes(nodes=5)

    for path in ("/api/v1/nodes", "/apis/rbac.authorization.k8s.io/v1/clusterroles"):
        whole = (await cluster.client.get(path))["items"]
        paged = await cluster.client.items(path, {"limit": size})

        assert len(whole) >= 5
        assert [each["metadata"]["uid"] for each in paged] == [
            each["metadata"]["uid"] for each in whole
        ]


async def test_a_list_that_ends_halfway_is_read_again_before_any_admission(cluster, api_relay):
    names = [f"p-{n}" for n in range(6)]
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=6))
    await cluster.create(*(pod(name, gpu=1) for name in names))
    await until(lambda: len(cluster.bound(*names)) == 6)
    await cluster.create(pod("late", gpu=1))
    api_relay.halved.add("/api/v1/pods")

    await cluster.restart_berth(kubeconfig=api_relay.kubeconfig)

    await cluster.waits("late", "quota")
    assert api_relay.lists("/api/v1/pods") == 2
    assert not cluster.bound("late")
