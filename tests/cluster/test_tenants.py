"""Sick jobs and awkward tenants, on the real control plane."""

import json

import pytest

from berth import paths
from berth.sandbox import kubelet
from berth.sandbox.nodes import GPU
from extender.informers.job_pods import JOB_TRACKING
from extender.kube.client import pod_path
from profiles import keys
from tests.support import build, relays
from tests.support.build import PREEMPTS, cohort, gang, gang_profile, job, one_queue, pod, sharer
from tests.support.cluster import until
from tests.support.observer import node_of, notes_of

ALL, YEAR = {keys.GANG_SIZE: "all"}, 365 * 86_400


def is_ending(cluster, name):
    return ["deletionTimestamp" in each["metadata"] for each in cluster.pods(name)]


async def job_status(cluster, name):
    path = f"/apis/batch/v1/namespaces/{cluster.namespace}/jobs/{name}"
    return (await cluster.client.get(path))["status"]


async def test_a_gang_with_a_bad_image_is_named_and_gives_way_at_its_ready_timeout(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=8, profiles=[gang_profile(readyTimeoutSeconds=2)]))
    good, bad = gang("sick", 2, gpu=4)
    bad["spec"]["containers"][0]["image"] = kubelet.BAD_IMAGE
    await cluster.create(good, bad)
    await cluster.waits("sick", f"pod sick-1 cannot start: its image '{kubelet.BAD_IMAGE}'")
    told = await cluster.berth("explain", "sick", "-n", cluster.namespace)
    assert "cannot start its containers" in told.out and kubelet.BAD_IMAGE in told.out

    await cluster.create(pod("other", gpu=8))

    [other] = await cluster.running("other")
    assert other["status"]["podIP"]
    assert (await until(lambda: cluster.events("ReadyTimedOut"))).keys() <= {"sick-0", "sick-1"}


async def test_a_replacement_keeps_off_the_node_whose_kubelet_refused_its_predecessor(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue())
    refusal = {"metadata": {"annotations": {kubelet.REFUSES: "UnexpectedAdmissionError"}}}
    await cluster.patch_node("node-1", refusal)
    await cluster.create(job("j", pod("x", gpu=1), 1, notes=ALL))
    await cluster.waits("j", "1 whose kubelet refused its predecessor")

    await cluster.add_nodes("good", gpus=8)

    assert {node_of(each) for each in await cluster.running("j")} == {"good-1"}


async def test_a_pod_on_an_unreachable_node_keeps_no_quota_from_its_replacement(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    await cluster.configure(one_queue(gpu=8))
    example = pod("x", gpu=8, terminationGracePeriodSeconds=1)
    await cluster.create(build.controller("Deployment", "web", example))
    [old] = await cluster.running("web")
    silent = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    await cluster.patch_node(node_of(old), silent)
    await until(lambda: node_of(old) in cluster.box.kubelet.unreachable)

    await cluster.delete(old["metadata"]["name"])

    await until(lambda: len(cluster.nodes_of("web")) == 2)
    assert await cluster.usage() == {"any": {"gpu": 8}}


async def test_a_member_that_exits_cleanly_when_deleted_gets_its_node_back(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    await cluster.configure(one_queue())
    example = pod("x", gpu=8, notes={kubelet.EXIT_CODE: "0", kubelet.STOP_SECONDS: "0.2"})
    parallel = {"replicas": 2, "podManagementPolicy": "Parallel"}
    await cluster.create(build.controller("StatefulSet", "set", example, notes=ALL, **parallel))
    before = {each["metadata"]["uid"] for each in await cluster.running("set", 2)}
    await cluster.create(pod("rival", gpu=8, priority=9))
    await cluster.waits("rival", "no room")

    await cluster.delete("set-0")

    await until(
        lambda: len({each["metadata"]["uid"] for each in cluster.bound("set")} - before) == 1
    )
    assert "Succeeded" in {each["status"]["phase"] for each in cluster.observer.history}
    assert not cluster.bound("rival")


@pytest.mark.parametrize("how", ["lingers", "was deleted and lingers", "has a budget"])
async def test_a_borrower_keeps_its_lender_waiting_only_so_long(cluster, how):
    await cluster.add_nodes(gpus=8)
    lender = sharer("lender", 8, reclaim="any")
    lender["preemption"]["max_grace_seconds"] = 1
    await cluster.configure(cohort(lender, sharer("b", 0)))
    stays = {"terminationGracePeriodSeconds": YEAR, "notes": {kubelet.STOP_SECONDS: str(YEAR)}}
    await cluster.create(pod("theirs", gpu=8, labels={"team": "b"}, **stays))
    await cluster.running("theirs")
    if how == "has a budget":
        await cluster.create(build.budget("guard", {"team": "b"}, minAvailable=1))
    elif how == "was deleted and lingers":
        await cluster.delete("theirs")

    await cluster.create(pod("mine", gpu=8, labels={"team": "lender"}))

    await cluster.running("mine")


async def test_a_run_time_limit_is_enforced_whatever_a_budget_says(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue())
    await cluster.create(build.budget("guard", {"app": "p"}, minAvailable=1))

    await cluster.create(pod("p", gpu=1, labels={"app": "p"}, notes={keys.MAX_RUNTIME: "1s"}))

    await until(
        lambda: any(each["status"]["phase"] == "Running" for each in cluster.observer.history)
    )
    await until(lambda: not cluster.pods("p"))


async def test_gangs_that_split_a_resource_quota_run_one_after_the_other(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue())
    limit = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpus"}}
    await cluster.create(limit | {"spec": {"hard": {f"requests.{GPU}": "4"}}})

    async def is_enforced():
        path = f"/api/v1/namespaces/{cluster.namespace}/resourcequotas/gpus"
        return (await cluster.client.get(path)).get("status", {}).get("hard")

    await until(is_enforced)
    await cluster.create(pod("filler", gpu=2))
    example = pod("x", gpu=1, notes={kubelet.RUN_SECONDS: "1"})
    await cluster.create(job("older", example, 4, notes=ALL, backoffLimit=0))
    await cluster.waits(
        "older",
        f"has 2 of its 4 members, and the namespace's ResourceQuota 'gpus' allows no more {GPU}",
    )
    # The younger takes what the filler frees, while the older's controller is in its backoff.
    await cluster.delete("filler")
    await cluster.create(job("younger", example, 4, notes=ALL, backoffLimit=0))

    async def have_succeeded():
        return [
            (await job_status(cluster, name)).get("succeeded") for name in ("older", "younger")
        ] == [4, 4]

    await until(have_succeeded)
    bound = [each["metadata"]["name"] for each in cluster.observer.history if node_of(each)]
    assert bound[-1].startswith("younger")


async def test_nobody_is_evicted_for_a_missing_claim_and_later_only_where_its_volume_is(cluster):
    await cluster.add_nodes(nodes=3, gpus=8)
    await cluster.configure(one_queue(preemption=PREEMPTS))
    for number in (1, 2, 3):
        await cluster.create(
            pod(f"low-{number}", gpu=8, nodeSelector={build.HOSTNAME: f"node-{number}"})
        )
        await cluster.running(f"low-{number}")

    await cluster.create(pod("urgent", gpu=8, priority=9, volumes=build.mount("data")))
    await cluster.waits("urgent", "its PersistentVolumeClaim 'data' does not exist")
    assert cluster.log("evicting") == []
    await cluster.create(*build.volume("data", build.HOSTNAME, "node-1"))

    await cluster.running("urgent")
    assert cluster.nodes_of("low") == {"node-2": 1, "node-3": 1}


async def test_a_gang_goes_whole_though_berth_is_killed_and_its_preemptor_has_gone(
    cluster, api_relay
):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(preemption=PREEMPTS))
    await cluster.create(*gang("g", 3, gpu=2))
    await cluster.running("g", 3)
    await cluster.restart_berth(kubeconfig=api_relay.kubeconfig)
    for name in ("g-1", "g-2"):
        api_relay.stall(f"{pod_path(cluster.namespace, name)}/eviction")
    await cluster.create(pod("urgent", gpu=4, priority=9))
    await until(lambda: len(cluster.pods("g")) == 2)
    await cluster.delete("urgent")

    await cluster.restart_berth()

    await until(lambda: not cluster.pods("g"))


async def test_a_job_counts_a_pod_whose_eviction_was_cut_short_and_then_called_off(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue())
    await cluster.create(job("j", pod("x", gpu=1), 1))
    [running] = await cluster.running("j")
    await cluster.box.stop_berth()
    name, record = running["metadata"]["name"], {"version": 1, "cause": "Preempted", "whole": False}
    begun = {
        "finalizers": [],
        "annotations": {keys.EVICTING: json.dumps(record | {"untracked": True})},
    }
    await cluster.patch_pod(name, {"metadata": begun})

    await cluster.restart_berth()
    await until(lambda: cluster.pod(name)["metadata"].get("finalizers") == [JOB_TRACKING])
    await cluster.finish("j")

    async def is_counted():
        return (await job_status(cluster, "j")).get("succeeded")

    await until(is_counted)
    assert keys.EVICTING not in notes_of(cluster.pod(name))


async def test_an_owner_is_resumed_only_once_its_deleted_pods_have_left_the_api(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(preemption=PREEMPTS))
    example = pod("x", gpu=8)
    example["metadata"]["finalizers"] = ["example.com/agent"]
    await cluster.create(job("low", example, 1), pod("later", gpu=99))
    [victim] = await cluster.running("low")
    await cluster.create(pod("urgent", gpu=8, priority=9))
    await cluster.running("urgent")
    # This reason is written a second later, by when a wrong resumption would have been.
    await cluster.create(pod("witness", gpu=99))
    await until(lambda: keys.REASON in notes_of(cluster.pod("witness")))
    assert cluster.log("requeued") == []

    await cluster.patch_pod(victim["metadata"]["name"], {"metadata": {"finalizers": []}})

    await until(lambda: cluster.log("requeued"))
    await cluster.client.delete(
        f"/apis/batch/v1/namespaces/{cluster.namespace}/jobs/low", {"propagationPolicy": "Orphan"}
    )
    for each in await cluster.client.items(f"/api/v1/namespaces/{cluster.namespace}/pods"):
        await cluster.patch_pod(each["metadata"]["name"], {"metadata": {"finalizers": []}})


async def test_a_pod_past_a_limit_is_refused_and_a_long_limit_spoils_no_explanation(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue())
    terms = ({"matchExpressions": [build.expression(f"k{n}", "Exists")]} for n in range(10_000))
    for example, told in [
        (pod("p", affinity=build.node_affinity(*terms)), "Berth's limit is 100"),
        (pod("p", cpu="1e2001"), "past Berth's limit"),
        (pod("p", terminationGracePeriodSeconds=2**63 - 1), "ten years"),
        (pod("p", notes={keys.MAX_RUNTIME: "9999999d"}), "ten years"),
    ]:
        assert told in await cluster.refusal(example)

    unmanaged = await cluster.other_namespace()
    await cluster.create(
        pod("stranger", gpu=8, terminationGracePeriodSeconds=2**40), namespace=unmanaged
    )
    await cluster.running("stranger")
    await cluster.client.patch(
        pod_path(unmanaged, "stranger"), {"spec": {"activeDeadlineSeconds": 2**31 - 1}}
    )
    await cluster.create(pod("behind", gpu=8))
    await cluster.waits("behind", "no room")
    assert (await cluster.berth("explain", "behind", "-n", cluster.namespace)).status == 0


async def test_a_pod_is_judged_with_the_label_that_a_later_webhook_adds(cluster):
    rules = [
        build.rule("main", {"team": "research"}, priority_policy={"default": 20, "max": 60}),
        build.rule("main", priority_policy={"default": 5, "max": 10}),
    ]
    await cluster.configure(one_queue() | {"scheduling_rules": rules})

    async with relays.labelling_webhook(cluster, {"team": "research"}):
        stored = [await cluster.dry_run(pod("p", priority=asks)) for asks in (None, 40)]
        too_high = await cluster.refusal(pod("p", priority=70))
    elsewhere = await cluster.refusal(pod("p", priority=40))

    assert [(each["spec"]["priority"], each["spec"]["priorityClassName"]) for each in stored] == [
        (20, "berth-priority-20"),
        (40, "berth-priority-40"),
    ]
    assert not any(keys.RECHECK in notes_of(each) for each in stored)
    assert "0 to 60" in too_high and "0 to 10" in elsewhere


@pytest.mark.parametrize("flags", [(), ("--server-side", "--force-conflicts")])
async def test_a_resource_in_git_in_snake_case_still_applies_after_the_command(cluster, flags):
    head = {"apiVersion": keys.API_VERSION, "kind": keys.CONFIG_KIND, "metadata": {"name": "berth"}}
    in_git = json.dumps(head | {"spec": one_queue(gpu=1)})
    assert (await cluster.kubectl("apply", *flags, "-f", "-", stdin=in_git)).status == 0
    await cluster.configure(one_queue(gpu=2))

    synced = await cluster.kubectl("apply", *flags, "-f", "-", stdin=in_git)

    assert synced.status == 0, synced.err
    stored = (await cluster.client.get(paths.CONFIG))["spec"]
    assert stored.keys() >= {"resource_flavors", "resource_queues", "scheduling_rules"}

    async def is_back():
        return (await cluster.status())["queues"][0]["quota"] == {"any": {"gpu": 1}}

    await until(is_back)
