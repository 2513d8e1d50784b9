"""Each built-in profile against the default one. docs/profiles.md quotes these outcomes."""

from collections import Counter

import pytest

from profiles import keys
from tests.support import build
from tests.support.build import HOSTNAME, ZONE, one_queue, pod


def deployment(profile, replicas, **more):
    return build.controller(
        "Deployment", "app", pod("x", labels={keys.PROFILE: profile}, **more), replicas=replicas
    )


@pytest.mark.parametrize(("profile", "nodes_used"), [("berth", 4), ("gpu-binpack", 1)])
async def test_gpu_binpack_uses_fewer_gpu_nodes(cluster, profile, nodes_used):
    await cluster.add_nodes(nodes=4, gpus=8)
    await cluster.configure(one_queue())

    await cluster.create(deployment(profile, 8, gpu=1, cpu=4))

    await cluster.running("app", 8)
    assert len(cluster.nodes_of("app")) == nodes_used


@pytest.mark.parametrize(("profile", "skews"), [("berth", range(3, 13)), ("zone-spread", [0])])
async def test_zone_spread_bounds_the_skew_between_zones(cluster, profile, skews):
    await cluster.add_nodes("a", nodes=10, labels={ZONE: "a"})
    for zone in "bc":
        await cluster.add_nodes(zone, cpu="16", labels={ZONE: zone})
    await cluster.configure(one_queue(cpu=None))

    await cluster.create(deployment(profile, 12, cpu=4))

    await cluster.running("app", 12)
    by_zone = Counter(node[0] for node in cluster.nodes_of("app").elements())
    assert max(by_zone.values()) - min(by_zone[zone] for zone in "abc") in skews


@pytest.mark.parametrize(
    ("profile", "node"), [("berth", "near-cpu-1"), ("memory-locality", "near-memory-1")]
)
async def test_memory_locality_takes_the_most_free_memory_beside_the_volume(cluster, profile, node):
    await cluster.add_nodes("far", memory="1Ti", labels={ZONE: "far"})
    for name in ("near-cpu", "near-memory"):
        await cluster.add_nodes(name, memory="256Gi", labels={ZONE: "near"})
    await cluster.create(
        *build.volume("data", ZONE, "near"),
        pod("busy-0", cpu=8, memory="128Gi", nodeSelector={HOSTNAME: "near-cpu-1"}),
        pod("busy-1", cpu=48, memory="16Gi", nodeSelector={HOSTNAME: "near-memory-1"}),
    )
    await cluster.running("busy", 2)
    await cluster.configure(one_queue(cpu=None))

    await cluster.create(deployment(profile, 1, cpu=2, memory="32Gi", volumes=build.mount("data")))

    await cluster.running("app")
    assert cluster.nodes_of("app") == {node: 1}
