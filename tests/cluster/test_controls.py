"""Pausing, reprioritising and moving live work, and pausing and draining queues."""

import json

import pytest

from extender.kube.client import ApiError
from profiles import keys
from profiles.workloads.controls import Change, Control
from tests.support import build, operators
from tests.support.build import PREEMPTS, config, controller, flavor, job, pod, queue, rule
from tests.support.cluster import until
from tests.support.observer import notes_of
from tests.support.users import tenant

WHOLE = {keys.GANG_SIZE: "all"}


def two_queues(on_violation="reject", **gpus):
    """The label `team` names a pod's queue. Priorities go up to 60 in `a`, and to 30 in `b`."""
    queues = [
        queue(name, {"any": {"gpu": gpus.get(name, 8)}}, preemption=PREEMPTS) for name in "abc"
    ]
    rules = [
        rule(name, {"team": name}, priority_policy={"default": 20, "max": most})
        for name, most in (("a", 60), ("b", 30))
    ]
    rules[0]["priority_policy"]["on_violation"] = on_violation
    return config([flavor("any")], queues, rules)


def gang_job(name, team="a", **more):
    return job(name, pod("x", gpu=4, **more), 2, labels={"team": team}, notes=WHOLE)


def labelled(**labels):
    return {"metadata": {"labels": {f"berth.dev/{key}": value for key, value in labels.items()}}}


def uids(cluster, name):
    return {each["metadata"]["uid"] for each in cluster.pods(name)}


async def as_user(cluster, user, *arguments):
    return await cluster.berth(*arguments, "-n", cluster.namespace, "--kubeconfig", user.kubeconfig)


async def changes(cluster, *arguments):
    found = (await cluster.data("history", "-n", cluster.namespace, *arguments))["changes"]
    return [(each["name"], each["setting"], each["value"], each["author"]) for each in found]


async def explained(cluster, name):
    [workload] = (await cluster.data("explain", name, "-n", cluster.namespace))["workloads"]
    return workload


async def test_a_raised_priority_preempts_with_the_same_pods_and_outlasts_a_kill(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(two_queues())
    async with tenant(cluster, "ann") as ann:
        await ann.create(gang_job("first"))
        await cluster.running("first", 2)
        second = await ann.create(gang_job("second", priority=10))
        await cluster.waits("second", "gpu")
        before = uids(cluster, "second")

        with pytest.raises(ApiError, match=r"priority 61.* rule 1 \(queue 'a'\) allows 0 to 60"):
            await ann.patch(operators.path_of(second), labelled(priority="61"))
        refused = await as_user(cluster, ann, "priority", "second", 61)
        assert (refused.status, refused.err[:18]) == (1, "error: priority 61")
        await ann.patch(operators.path_of(second), labelled(priority="60"))

        await cluster.running("second", 2)
        assert uids(cluster, "second") == before
        await cluster.waits("first", "gpu")
        await cluster.restart_berth()
        found = await explained(cluster, "second")
        assert (found["priority"], found["priority_origin"]) == (60, f"the label {keys.PRIORITY}")
        assert await changes(cluster, "second") == [("Job/second", "priority", "60", ann.name)]

        lowered = await as_user(cluster, ann, "priority", "job/second", 5)
        assert lowered.out == "Set the priority of Job/second.\n"
        await cluster.running("first", 2)
        assert "failed" not in (await ann.get(operators.path_of(second)))["status"]


async def test_a_priority_past_the_range_is_clamped_with_a_warning_and_can_be_taken_off(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(two_queues("force_update", a=0))
    [web] = await cluster.create(
        controller("Deployment", "web", pod("x", gpu=1, labels={"team": "a"}))
    )
    [name] = [each["metadata"]["name"] for each in await until(lambda: cluster.pods("web"))]

    ran = await cluster.berth("priority", "web", 900, "-n", cluster.namespace)

    assert ran.err == "warning: priority 900 became 60: rule 1 (queue 'a') allows 0 to 60\n"
    await cluster.becomes(name, priority=60)
    assert "is 900, brought into the range" in (await explained(cluster, "web"))["priority_origin"]
    await cluster.client.patch(operators.path_of(web), labelled(priority=None))
    await cluster.becomes(name, priority=20)
    assert [each[:3] for each in await changes(cluster, "web")] == [
        ("Deployment/web", "priority", None),
        ("Deployment/web", "priority", "900"),
    ]


async def test_paused_work_is_passed_over_and_keeps_its_place(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(two_queues())
    team = {"team": "a"}
    async with tenant(cluster, "ann") as ann:
        await ann.create(pod("first", gpu=8, labels=team))
        await cluster.running("first")
        for each in build.gang("early", 2, gpu=4, labels=team):
            await ann.create(each)
        await cluster.waits("early", "gpu")
        since = (await cluster.workload("early"))["waiting_since"]
        await ann.create(gang_job("middle"))
        await ann.create(gang_job("later"))
        await cluster.waits("later", "gpu")

        paused = await as_user(cluster, ann, "pause", "early-0")
        assert paused.out.startswith("Paused Pod/early-0 and 1 more.")
        await cluster.waits("early", "paused")
        await cluster.finish("first")
        await until(lambda: cluster.bound("middle", "later"))
        await cluster.restart_berth()
        await cluster.waits("early", "paused")
        assert (await as_user(cluster, ann, "resume", "early")).status == 0
        await cluster.becomes("early", position=1, waiting_since=since)

        await cluster.finish(*{p["metadata"]["name"] for p in cluster.bound("middle", "later")})
        await cluster.running("early", 2)
        assert await changes(cluster, "early") == [
            ("gang/early", "paused", value, ann.name) for value in ("false", "true")
        ]


async def test_work_can_be_created_paused_even_with_no_rules_and_a_bad_value_is_refused(cluster):
    await cluster.add_nodes()
    [held] = await cluster.create(job("held", pod("x", labels={keys.PAUSED: "true"}), 1))
    [waiting] = await until(lambda: cluster.pods("held"))
    await cluster.waits(waiting["metadata"]["name"], "paused")

    assert 'Use "true" or "false"' in await cluster.refusal(pod("p", labels={keys.PAUSED: "yes"}))
    with pytest.raises(ApiError, match='Use "true" or "false"'):
        await cluster.client.patch(operators.path_of(held), labelled(paused="yes"))
    assert (await cluster.berth("resume", "held", "-n", cluster.namespace)).status == 0

    await cluster.running("held")


async def test_a_waiting_job_that_is_relabelled_goes_to_the_queue_of_its_new_rule(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(two_queues(a=0))
    [created, _] = await cluster.create(
        gang_job("train"), pod("bare", gpu=16, priority=50, labels={"team": "a"})
    )
    await cluster.waits("train", "queue 'a'")
    to_b = {"metadata": {"labels": {"team": "b"}}}

    await cluster.client.patch(operators.path_of(created), to_b)
    await cluster.patch_pod("bare", to_b)

    running = await cluster.running("train", 2)
    assert {notes_of(each)[keys.QUEUE] for each in running} == {"b"}
    await cluster.becomes("bare", queue="b", priority=30)


async def test_only_an_operator_moves_work_and_the_move_holds_for_later_pods(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(two_queues(a=0))
    here = "-n", cluster.namespace
    async with tenant(cluster, "eve") as eve:
        created = await eve.create(gang_job("train", priority=50))
        path, uid = operators.path_of(created), created["metadata"]["uid"]
        await cluster.waits("train", "queue 'a'")
        before = uids(cluster, "train")
        forged = {Control.QUEUE.annotation: Change("b", "admin", 1).encode(uid)}
        with pytest.raises(ApiError, match="only someone who may change Berth's configuration"):
            await eve.patch(path, {"metadata": {"annotations": forged}})
        unknown = await cluster.berth("move", "train", "d", *here)
        assert (unknown.status, "there is no queue 'd'" in unknown.err) == (1, True)

        tried = await cluster.berth("move", "train", "b", "--dry-run", *here)
        assert tried.out.startswith(f"{cluster.namespace}/train would start now.")
        await cluster.becomes("train", queue="a", state="waiting")
        assert (await cluster.berth("move", "train", "b", *here)).status == 0

        await cluster.running("train", 2)
        assert uids(cluster, "train") == before
        await cluster.becomes("train", queue="b", priority=30)
        [(*what, author)] = await changes(cluster, "--queue", "b", "train")
        assert what == ["Job/train", "queue", "b"]
        assert (await explained(cluster, "train"))["moved_by"] == author != eve.name
        assert "only waiting work" in (await cluster.berth("move", "train", "c", *here)).err

        undone = {"metadata": {"annotations": {Control.QUEUE.annotation: None}}}
        record = notes_of(await eve.patch(path, undone))[Control.QUEUE.annotation]
        copy = gang_job("copy")
        copy["metadata"]["annotations"] = WHOLE | {Control.QUEUE.annotation: record}
        await eve.create(copy)
        await cluster.waits("copy", "queue 'a'")
        await cluster.restart_berth()
        await cluster.delete(cluster.pods("train")[0]["metadata"]["name"])
        await until(lambda: len(uids(cluster, "train") - before) == 1)
        assert {notes_of(each)[keys.QUEUE] for each in await cluster.running("train", 2)} == {"b"}


async def test_a_tenant_cannot_put_a_change_in_another_s_name(cluster):
    await cluster.configure(two_queues())
    async with tenant(cluster, "eve") as eve:
        created = await eve.create(gang_job("train"))
        uid, key = created["metadata"]["uid"], Control.PAUSED.annotation
        patch = labelled(paused="true")
        patch["metadata"]["annotations"] = {key: Change("true", "ann", 1).encode(uid)}

        stored = await eve.patch(operators.path_of(created), patch)

        assert Change.decode(notes_of(stored)[key], uid).author == eve.name


async def test_a_command_says_when_there_is_nothing_for_it_to_change(cluster):
    elsewhere = await cluster.other_namespace()
    await cluster.create(pod("free"), namespace=elsewhere)
    await cluster.create(job("later", pod("x"), 1, suspend=True))

    missing = await cluster.berth("pause", "nothing", "-n", cluster.namespace)
    unmanaged = await cluster.berth("pause", "free", "-n", elsewhere)
    podless = await cluster.data("priority", "later", 7, "-n", cluster.namespace)

    assert "there is no pod, gang or owner of pods named 'nothing'" in missing.err
    assert "Berth does not manage 'free'" in unmanaged.err
    assert keys.PAUSED not in cluster.pod("free")["metadata"].get("labels", {})
    assert podless["objects"] == ["Job/later"]


async def test_a_paused_queue_keeps_its_work_and_a_drained_one_requeues_it(cluster):
    await cluster.add_nodes(nodes=3, gpus=8)
    sharing = build.cohort(*(build.sharer(name, 12, reclaim="any") for name in "ab"))
    await cluster.configure(sharing)
    [created] = await cluster.create(gang_job("train"))
    await cluster.running("train", 2)
    before = uids(cluster, "train")

    paused = await cluster.berth("queue", "pause", "a")
    await cluster.create(*(pod(team, gpu=1, labels={"team": team}) for team in "ab"))

    assert paused.out.startswith("Queue 'a' is paused (version ")
    await cluster.running("b")
    await cluster.waits("a", "queue 'a' is paused")
    assert "a (paused)" in (await cluster.berth("status")).out
    assert 'berth_queue_closed{queue="a",state="paused"} 1' in await cluster.read("/metrics")
    assert "already" in (await cluster.berth("queue", "pause", "a")).out
    assert "there is no queue 'z'" in (await cluster.berth("queue", "pause", "z")).err
    tried = await cluster.berth("queue", "drain", "a", "--dry-run")
    assert f"Would preempt {cluster.namespace}/train: 2 pods, by suspending" in tried.out
    assert {each["metadata"]["uid"] for each in cluster.bound("train")} == before

    await cluster.berth("queue", "drain", "a")
    await cluster.waits("train", "queue 'a' is draining")
    await cluster.becomes("train", position=1)
    text = json.dumps(sharing).encode()
    reopens = await cluster.berth("config", "apply", "-f", "-", "--dry-run", stdin=text)
    assert "queue 'a' is draining, and this resumes it" in reopens.err
    await cluster.berth("queue", "resume", "a")

    await cluster.running("train", 2)
    assert "failed" not in (await cluster.client.get(operators.path_of(created)))["status"]
    told = await changes(cluster, "queue/a")
    assert [value for _, _, value, _ in told[:3]] == ["open", "draining", "paused"]
    assert told[0][3] == (await cluster.data("config", "get"))["creator_id"]
    runs = (await cluster.data("history", "train", "-n", cluster.namespace))["runs"]
    assert [run["outcome"] for run in runs] == ["running", "drained"]
