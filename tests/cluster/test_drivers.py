"""Drivers that make their workers later, and declare them by a PodGroup's minResources."""

from berth.sandbox.nodes import GPU
from tests.support import build, operators
from tests.support.build import pod
from tests.support.cluster import until


async def test_one_application_runs_whole_where_its_quota_could_be_filled_with_drivers(cluster):
    await cluster.add_nodes(gpus=16)
    await cluster.configure(build.one_queue(gpu=4))

    def member(application, name):
        return pod(f"{application}-{name}", gpu=1, labels={operators.POD_GROUP: application})

    for name in "abcd":
        await cluster.create(
            build.pod_group(name, 1, minResources={GPU: "4"}), member(name, "driver")
        )
        await cluster.running("a")
    for name in "bcd":
        await cluster.waits(name, "needs 4 gpu")
    await cluster.restart_berth()
    await cluster.create(*(member("a", number) for number in range(3)))

    await cluster.running("a", 4)
    assert not cluster.bound("b", "c", "d")
    await cluster.finish("a")
    await until(lambda: cluster.bound("b", "c", "d"))
    await cluster.uses({"any": {"gpu": 1}})
