"""Whose work a pod is, and what a tenant can do about that."""

import json

import pytest

from berth import paths
from extender.kube.client import ApiError
from profiles import keys
from tests.support import build, operators
from tests.support.build import config, controller, job, pod, queue, rule
from tests.support.cluster import until
from tests.support.observer import notes_of
from tests.support.users import tenant

FORGED = {keys.USER: "someone-else"}


async def user_of(cluster, name):
    [found] = await cluster.running(name)
    return (await until(lambda: cluster.workload(found["metadata"]["name"])))["user"]


def cron_job(name, **metadata):
    template = {"metadata": metadata, "spec": job("", pod("x"), 1)["spec"]}
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": template}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec}


async def test_the_user_is_whoever_created_the_outermost_owner_whatever_they_write(cluster):
    await cluster.add_nodes()
    await cluster.configure(build.one_queue())
    async with tenant(cluster, "ann") as ann, tenant(cluster, "eve") as eve:
        anns = await ann.create(job("job", pod("x", notes=FORGED), 1, notes=FORGED))
        await ann.create(controller("Deployment", "web", pod("x"), notes=FORGED))
        await ann.create(pod("bare", notes=FORGED))
        nightly = await ann.create(cron_job("nightly"))
        # As the CronJob controller would, whose rights the cluster's administrator has too.
        await cluster.create(
            operators.owned(nightly, "batch/v1", "Job", "cron", job("", pod("x"), 1))
        )
        theirs = {
            "name": "stowaway",
            "ownerReferences": [
                dict(
                    operators.owned(anns, "", "", "", {})["metadata"]["ownerReferences"][0],
                    controller=False,
                )
            ],
        }
        await eve.create(pod("x") | {"metadata": theirs})
        await eve.create(job("", pod("x"), 1) | {"metadata": theirs | {"name": "cuckoo"}})

        for name in ("job", "web", "bare", "cron"):
            assert await user_of(cluster, name) == ann.name
        for name in ("stowaway", "cuckoo"):
            assert await user_of(cluster, name) == eve.name
        for value in (None, eve.name):
            change = {"metadata": {"annotations": {keys.USER: value}}}
            assert notes_of(await eve.patch(operators.path_of(anns), change))[keys.USER] == ann.name
            with pytest.raises(ApiError, match="cannot be changed"):
                await eve.patch(f"/api/v1/namespaces/{cluster.namespace}/pods/bare", change)
        with pytest.raises(ApiError, match="Take it out of the Jobs' template"):
            await eve.create(cron_job("sly", annotations=FORGED))


async def test_while_berth_is_down_a_job_can_be_created_and_no_user_forged_or_shed(cluster):
    await cluster.add_nodes()
    await cluster.configure(build.one_queue())
    async with tenant(cluster, "ann") as ann:
        before = await ann.create(job("before", pod("x"), 1, suspend=True))
        await cluster.box.stop_berth()

        during = await ann.create(job("during", pod("x"), 1, suspend=True))
        with pytest.raises(ApiError, match="only Berth writes"):
            await ann.create(job("forged", pod("x"), 1, notes=FORGED))
        with pytest.raises(ApiError, match="only Berth writes"):
            await ann.patch(
                operators.path_of(before), {"metadata": {"annotations": {keys.USER: None}}}
            )

        await cluster.restart_berth()
        for each in (before, during):
            await ann.patch(operators.path_of(each), {"spec": {"suspend": False}})
        assert await user_of(cluster, "before") == ann.name
        assert await user_of(cluster, "during") == cluster.namespace


async def test_rules_select_on_the_user_and_check_and_explain_know_their_limit(cluster, tmp_path):
    await cluster.add_nodes(gpus=8)
    async with tenant(cluster, "ann") as ann, tenant(cluster, "eve") as eve:
        limited = queue("limited", {}, user_limits={"gpu": 2})
        rules = [rule("anns", {"user": ann.name}), rule("limited", user_label="example.com/person")]
        await cluster.configure(config([], [queue("anns", {}), limited], rules, fair_sharing={}))
        await ann.create(pod("ann", gpu=4))
        await eve.create(job("eve", pod("x", gpu=1, labels={"user": "ann"}), 3))
        await eve.create(pod("hub", gpu=2, labels={"example.com/person": "zoe"}))

        assert await user_of(cluster, "hub") == "zoe"
        await cluster.running("eve", 2)
        assert notes_of((await cluster.running("ann"))[0])[keys.QUEUE] == "anns"
        told = await cluster.berth("explain", "job/eve", "-n", cluster.namespace)
        assert f"{eve.name}, has 2 of 2 gpu" in told.out and "raise user_limits.gpu" in told.out
        (tmp_path / "f").write_text(
            json.dumps(pod("more", gpu=1, labels={"example.com/person": "zoe"}))
        )
        checked = await cluster.data("check", "-f", str(tmp_path / "f"), "-n", cluster.namespace)
        assert (checked["verdict"], checked["workloads"][0]["reason_code"]) == ("wait", "UserLimit")


async def test_a_version_from_before_there_were_users_still_selects_on_the_label(cluster, tmp_path):
    given = config(
        [], [queue("anns", {}), queue("rest", {})], [rule("anns", {"user": "ann"}), rule("rest")]
    )
    number = await cluster.configure(given)
    await cluster.box.stop_berth()
    stored = await cluster.client.get(path := f"{paths.CONFIG_MAPS}/berth-config-{number}")
    record = json.loads(stored["data"]["version.json"])
    del record["knows_users"], stored["metadata"]["resourceVersion"]
    await cluster.client.delete(path)
    await cluster.client.post(
        paths.CONFIG_MAPS, stored | {"data": {"version.json": json.dumps(record)}}
    )
    await cluster.restart_berth()

    assert notes_of(await cluster.dry_run(pod("p", labels={"user": "ann"})))[keys.QUEUE] == "anns"
    (tmp_path / "f").write_text(json.dumps(given))
    applied = await cluster.berth("config", "apply", "-f", str(tmp_path / "f"))
    assert "user_label: user" in applied.err
    assert notes_of(await cluster.dry_run(pod("p", labels={"user": "ann"})))[keys.QUEUE] == "rest"
