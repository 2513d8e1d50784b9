"""Manifests that were written for Kueue, run unchanged under an imported configuration."""

import json

import yaml

from profiles import keys
from tests.config.test_kueue import SETUP
from tests.support import build, operators
from tests.support.build import job, pod
from tests.support.cluster import until
from tests.support.observer import notes_of, records_of

RESERVED = [{"key": "reserved", "operator": "Exists"}]


def kueue_job(name, count=2, suspend=True, tolerations=RESERVED, **labels):
    labels = {f"kueue.x-k8s.io/{key.replace('_', '-')}": text for key, text in labels.items()}
    example = pod("x", gpu=4, memory="1Gi", tolerations=tolerations)
    return job(
        name, example, count, labels={keys.KUEUE_QUEUE: "training", **labels}, suspend=suspend
    )


async def import_setup(cluster):
    await cluster.add_nodes(nodes=2, gpus=8, labels={"generation": "1.10"})
    text = SETUP.replace("team-a", cluster.namespace)
    imported = await cluster.berth("config", "import", "-f", "-", stdin=text.encode())
    await cluster.configure(yaml.safe_load(imported.out))


async def check(cluster, manifest):
    arguments = "check", "-f", "-", "-n", cluster.namespace, "-o", "json"
    return json.loads((await cluster.berth(*arguments, stdin=json.dumps(manifest).encode())).out)


async def test_a_suspended_job_is_resumed_once_and_admitted_whole_by_its_class(cluster):
    await import_setup(cluster)
    assert (await check(cluster, kueue_job("usual")))["verdict"] == "start"
    await cluster.create(kueue_job("usual"))
    await cluster.running("usual", 2)
    await cluster.becomes("usual", queue="vision", size=2, priority=0)

    urgent = kueue_job("urgent", priority_class="urgent", max_exec_time_seconds="7200")
    [created] = await cluster.create(urgent)

    running = await cluster.running("urgent", 2)
    assert {(p["spec"]["priority"], r["limit"]) for p, r in records_of(running)} == {(900, 7200)}
    await cluster.waits("usual", "gpu")
    await cluster.client.patch(operators.path_of(created), {"spec": {"suspend": True}})
    await cluster.running("usual", 2)
    await cluster.restart_berth()
    told = await cluster.berth("explain", "urgent", "-n", cluster.namespace)
    assert "is suspended, so it has no pods" in told.err


async def test_what_kueue_would_not_admit_is_refused_or_waits_with_the_reason(cluster):
    await import_setup(cluster)

    unknown = await check(cluster, kueue_job("a", priority_class="urgnet"))
    endless = await check(cluster, kueue_job("b", max_exec_time_seconds="0"))
    tainted = await check(cluster, kueue_job("c", tolerations=[]))
    large = await check(cluster, kueue_job("d", count=3))
    elastic = kueue_job("e", count=3)
    elastic["metadata"]["annotations"] = {"kueue.x-k8s.io/job-min-parallelism": "2"}

    assert (unknown["verdict"], endless["verdict"]) == ("refuse", "refuse")
    assert "'urgnet'" in unknown["reason"]
    assert keys.KUEUE_MAX_EXEC_TIME in endless["reason"]
    assert (tainted["verdict"], large["verdict"]) == ("wait", "wait")
    assert "reserved" in tainted["reason"]
    assert keys.NEVER in large["reason"]
    await cluster.create(elastic)
    await cluster.running("e", 2)


async def test_a_suspended_job_says_so_until_a_rule_resumes_it(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(plain := build.one_queue())
    manifest = kueue_job("train", priority_class="high")
    own = job("own", pod("x"), 1, suspend=True)

    checked = await check(cluster, manifest)
    _, kept = await cluster.create(manifest, own)

    assert checked["verdict"] == "wait"
    assert "Job 'train' is suspended" in checked["reason"]
    assert "resume_suspended" in checked["reason"]

    async def says_so():
        told = await cluster.berth("explain", "train", "-n", cluster.namespace)
        return "is suspended, so it has no pods" in told.err and "resume_suspended" in told.err

    await until(says_so)
    await cluster.configure(
        plain | {"scheduling_rules": [build.rule("main", resume_suspended=True)]}
    )
    await cluster.running("train", 2)
    assert (await cluster.client.get(operators.path_of(kept)))["spec"]["suspend"]


async def test_jobs_that_waited_for_kueue_start_when_their_namespace_is_managed(cluster):
    await import_setup(cluster)
    await cluster.label_namespace(cluster.namespace, "observe")
    await until(lambda: is_observed(cluster))
    [created] = await cluster.create(kueue_job("train"))
    await cluster.restart_berth()
    assert keys.SUSPENDED not in notes_of(await cluster.client.get(operators.path_of(created)))

    await cluster.label_namespace(cluster.namespace, "true")

    running = await cluster.running("train", 2)
    assert {notes_of(each)[keys.QUEUE] for each in running} == {"vision"}


async def is_observed(cluster):
    return keys.ASKED_PROFILE not in notes_of(await cluster.dry_run(pod("probe")))
