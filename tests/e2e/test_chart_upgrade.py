"""Upgrading the chart from the last release, and going back, with work running and waiting."""

from profiles import keys
from tests.support import installation
from tests.support.build import job, one_queue, pod
from tests.support.commands import run
from tests.support.containers import CHECKOUT

RELEASE, ITS_IMAGE = "21079bd", "berth:0.1.0"


async def test_work_goes_on_through_an_upgrade_from_the_last_release_and_a_rollback(tmp_path):
    archive = tmp_path / "release.tar"
    packed = await run("git", "-C", CHECKOUT, "archive", "--output", archive, RELEASE)
    assert packed.status == 0, f"this test needs the repository's history: {packed.err}"
    await run("tar", "-xf", archive, "-C", tmp_path)
    whole = {keys.GANG_SIZE: "all"}

    async with installation.site() as site, installation.observed(site, "team") as cluster:
        site.containers.checkouts[ITS_IMAGE] = tmp_path
        values = {"config": one_queue(gpu=8), "server": {"drainSeconds": 1}}
        await site.release("install", values, tmp_path / "helm")
        await cluster.add_namespace("team")
        await cluster.add_nodes(gpus=8)
        assert "cohorts" not in await cluster.status()
        await cluster.create(job("runs", pod("x", gpu=4), 2, notes=whole))
        running = {each["metadata"]["uid"] for each in await cluster.running("runs", 2)}
        for name, priority in (("first", 2), ("second", 1)):
            await cluster.create(job(name, pod("x", gpu=4, priority=priority), 2, notes=whole))
            await cluster.waits(name, "gpu")
        waiting = {each["metadata"]["uid"] for each in cluster.pods("second")}

        await site.release("upgrade", {})

        doctor = await cluster.berth("doctor")
        assert doctor.status == 0, doctor.out
        assert {each["metadata"]["uid"] for each in cluster.bound("runs")} == running
        assert await cluster.usage() == {"any": {"gpu": 8}}
        assert (await cluster.berth("priority", "second", 9, "-n", "team")).status == 0
        await cluster.becomes("second", position=1)
        await cluster.finish("runs")
        assert {each["metadata"]["uid"] for each in await cluster.running("second", 2)} == waiting
        assert cluster.refusals() == []

        await site.helm("rollback", "berth", "1", "--namespace", keys.OWN_NAMESPACE)
        await site.settled()

        # The role narrows while the newer replicas are still stopping.
        cluster.forget_refusals()
        assert "cohorts" not in await cluster.status()
        await cluster.waits("first", "gpu")
        await cluster.finish("second")
        await cluster.running("first", 2)
