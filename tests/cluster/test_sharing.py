"""Borrowing, each kind of preemption, run-time limits, backfill and scale-ups."""

import json
from pathlib import Path

import pytest
import yaml

from berth.sandbox.kubelet import STOP_SECONDS
from profiles import keys
from tests.support import build, operators
from tests.support.build import PREEMPTS, cohort, config, flavor, gang, job, one_queue, pod, sharer
from tests.support.cluster import scheduled_condition, until
from tests.support.observer import notes_of

EXAMPLES = Path(__file__).parents[2] / "examples"
LOWER = "lower_priority"
ALL = {keys.GANG_SIZE: "all"}
LINGERS = {STOP_SECONDS: "3600"}


def team(name):
    return {"labels": {"team": name}}


async def let_go(cluster, name):
    """Ends a pod that lingers."""
    path = f"/api/v1/namespaces/{cluster.namespace}/pods/{name}"
    await cluster.client.delete(path, {"gracePeriodSeconds": 0})


def is_ending(cluster, name):
    return ["deletionTimestamp" in each["metadata"] for each in cluster.pods(name)]


@pytest.mark.parametrize(
    ("policy", "ours", "victims_team"),
    [
        ("within_resource_queue", sharer("a", 0, own=LOWER), "a"),
        ("reclaim_within_cohort", sharer("a", 8, reclaim="any"), "b"),
        ("borrow_within_cohort", sharer("a", 0, reclaim=LOWER, to_borrow=LOWER), "b"),
    ],
)
async def test_each_kind_of_preemption_takes_a_gang_whole_and_says_why(
    cluster, policy, ours, victims_team
):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(cohort(ours, sharer("b", 0), sharer("lender", 8)))
    await cluster.create(*gang("low", 4, gpu=2, **team(victims_team)))
    await cluster.running("low", 4)

    await cluster.create(pod("urgent", gpu=1, priority=9, **team("a")))

    await cluster.running("urgent")
    await until(lambda: not cluster.pods("low"))
    told = f"preempted by {cluster.namespace}/urgent (queue a, priority 9) under {policy}"
    events = await until(lambda: cluster.events("Preempted"))
    assert events == {"low-0": [f"{told} (with 3 more of its gang)"]}
    assert keys.CLAIM not in notes_of(cluster.pod("urgent"))


async def test_a_class_that_never_preempts_holds_even_when_a_rule_replaces_it(cluster):
    await cluster.add_nodes(gpus=8)
    capped = build.rule("main", priority_policy={"max": 50, "on_violation": "force_update"})
    await cluster.configure(one_queue(preemption=PREEMPTS) | {"scheduling_rules": [capped]})
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    for name, value in (("kept", 40), ("replaced", 90)):
        never = {"metadata": {"name": name}, "value": value, "preemptionPolicy": "Never"}
        await cluster.create(kind | never)
    await cluster.create(pod("low", gpu=8))
    await cluster.running("low")

    await cluster.create(*(pod(n, gpu=8, priorityClassName=n) for n in ("kept", "replaced")))

    await cluster.waits("kept", "its preemptionPolicy is Never")
    await cluster.waits("replaced", "its preemptionPolicy is Never")
    assert cluster.pod("replaced")["spec"]["priority"] == 50
    assert is_ending(cluster, "low") == [False]


@pytest.mark.parametrize(("notes", "taken"), [(ALL, 4), ({keys.GANG_SIZE: "1"}, 1), ({}, 1)])
async def test_a_job_with_no_retries_survives_preemption_and_runs_later(cluster, notes, taken):
    await cluster.add_nodes(gpus=4)
    await cluster.configure(one_queue(preemption=PREEMPTS))
    [created] = await cluster.create(job("low", pod("x", gpu=1), 4, notes=notes, backoffLimit=0))
    first = {each["metadata"]["uid"] for each in await cluster.running("low", 4)}

    await cluster.create(pod("urgent", gpu=1, priority=9))
    await cluster.running("urgent")
    await until(lambda: len(cluster.observer.pods.keys() - first) == taken + 1)
    await cluster.delete("urgent")
    last = await cluster.running("low", 4)
    await cluster.finish("low")

    async def status():
        now = (await cluster.client.get(operators.path_of(created)))["status"]
        return now.get("succeeded") == 4 and now

    assert "failed" not in await until(status)
    assert len({each["metadata"]["uid"] for each in last} - first) == taken


async def test_a_suspended_job_is_queued_again_at_its_age_also_across_a_restart(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(preemption=PREEMPTS))
    [created] = await cluster.create(job("old", pod("x", gpu=8, notes=LINGERS), 1, backoffLimit=0))
    [victim] = await cluster.running("old")
    await cluster.create(pod("newer", gpu=8), pod("urgent", gpu=8, priority=9))
    await until(lambda: is_ending(cluster, "old") == [True])
    await cluster.box.stop_berth()
    await let_go(cluster, victim["metadata"]["name"])

    await cluster.restart_berth()

    await cluster.running("urgent")
    [again] = await until(lambda: [p for p in cluster.pods("old") if "nodeName" not in p["spec"]])
    await cluster.becomes(again["metadata"]["name"], position=1)
    await cluster.delete("urgent")
    await cluster.running("old")
    note = notes_of(await cluster.client.get(operators.path_of(created)))[keys.SUSPENDED]
    assert json.loads(note).items() >= {"version": 1, "cause": "Preempted", "is_over": True}.items()


async def test_a_ray_job_is_suspended_and_resumed_once_its_operator_has_cleared_it(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(preemption=PREEMPTS))
    ray = await operators.submit(cluster, build.ray_job("ray", build.ray_group("w", 2, gpu=4)))
    await cluster.running("ray", 3)

    async def is_suspended(wanted):
        return (await cluster.client.get(operators.path_of(ray)))["spec"].get("suspend") is wanted

    await cluster.create(pod("urgent", gpu=1, priority=9))
    await until(lambda: is_suspended(True))
    assert is_ending(cluster, "ray") == [False] * 3
    await cluster.delete("ray")

    await cluster.running("urgent")
    await until(lambda: is_suspended(False))


async def test_scenario_10_freed_room_stays_with_the_preemptor_across_a_kill(cluster):
    await cluster.add_nodes(gpus=8)
    ours = sharer("a", 0, reclaim=LOWER, to_borrow=LOWER)
    await cluster.configure(cohort(ours, sharer("b", 0), sharer("lender", 8)))
    await cluster.create(*(pod(f"low-{i}", gpu=4, notes=LINGERS, **team("b")) for i in range(2)))
    await cluster.running("low", 2)
    await cluster.create(pod("urgent", gpu=8, priority=9, **team("a")))
    await until(lambda: is_ending(cluster, "low") == [True, True])
    await let_go(cluster, "low-0")
    await cluster.create(pod("owner", gpu=4, priority=100, **team("lender")))

    await cluster.restart_berth()
    await cluster.waits("owner", f"held for {cluster.namespace}/urgent")
    await let_go(cluster, "low-1")

    await cluster.running("urgent")


async def test_a_disruption_budget_steers_the_choice_so_no_gang_is_half_evicted(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    await cluster.configure(one_queue(preemption=PREEMPTS))
    await cluster.create(*gang("guarded", 4, gpu=2), pod("free", gpu=8, priority=1))
    await cluster.running("guarded", 4), await cluster.running("free")
    [budget] = await cluster.create(build.budget("b", {keys.GANG: "guarded"}, minAvailable=1))

    async def allows():
        return (await cluster.client.get(operators.path_of(budget)))["status"]["disruptionsAllowed"]

    await until(allows)
    await cluster.create(pod("urgent-0", gpu=8, priority=9), pod("urgent-1", gpu=8, priority=9))
    await cluster.running("urgent")
    await cluster.waits("urgent-1", "PodDisruptionBudget")
    assert is_ending(cluster, "guarded") == [False] * 4

    await cluster.client.delete(operators.path_of(budget))
    await cluster.running("urgent", 2)


async def test_max_runtime_suspends_a_job_until_a_person_resumes_it_and_evicts_a_pod(cluster):
    await cluster.add_nodes()
    limit = {keys.MAX_RUNTIME: "1s"}
    created, _ = await cluster.create(
        job("timed", pod("x"), 2, notes=limit, backoffLimit=0), pod("bare", notes=limit)
    )
    path = operators.path_of(created)

    await until(lambda: len(cluster.ever_bound("timed")) == 2 and not cluster.pods("timed", "bare"))
    await cluster.restart_berth()
    assert (await cluster.client.get(path))["spec"]["suspend"] is True
    assert "Resume Job timed" in (await cluster.events("MaxRuntimeExceeded"))["timed"][0]
    told = await cluster.berth("explain", "job/timed", "-n", cluster.namespace)
    assert "Set its `suspend` field to false" in told.err

    await cluster.client.patch(path, {"spec": {"suspend": False}})
    await until(lambda: len(cluster.ever_bound("timed")) == 4)


async def test_scenario_4_only_work_that_ends_in_time_passes_a_large_gang(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    await cluster.configure(one_queue())
    await cluster.create(pod("running", gpu=1, notes={keys.MAX_RUNTIME: "1h"}))
    await cluster.running("running")
    await cluster.create(*gang("large", 2, gpu=8))
    await cluster.becomes("large", hold="known_start", position=1)

    await cluster.create(
        pod("endless", gpu=1),
        pod("long", gpu=1, notes={keys.MAX_RUNTIME: "61m"}),
        pod("short", gpu=1, activeDeadlineSeconds=600),
    )
    await cluster.running("short")
    for name in ("endless", "long"):
        await cluster.waits(name, f"held for {cluster.namespace}/large")
    assert (await cluster.workload("large"))["estimated_start"]

    await cluster.finish("running", "short")
    await cluster.running("large", 2)


async def test_scenario_18_a_gang_within_quota_shows_its_whole_demand_from_zero_nodes(cluster):
    await cluster.configure(yaml.safe_load((EXAMPLES / "sharing.yaml").read_text()))

    await cluster.create(*gang("within", 2, gpu=8), *gang("over", 2, gpu=8))

    def asks(name):
        pods = cluster.pods(name)
        return [(scheduled_condition(p).get("reason"), p["spec"].get("nodeSelector")) for p in pods]

    await until(lambda: asks("within") == [("Unschedulable", {"agentpool": "burst"})] * 2)
    await cluster.restart_berth()
    await cluster.add_nodes("first", gpus=8, labels={"agentpool": "burst"})
    await until(
        lambda: all(
            "autoscaler" in scheduled_condition(p)["message"] for p in cluster.pods("within")
        )
    )
    assert not cluster.ever_bound("within")

    await cluster.add_nodes("second", gpus=8, labels={"agentpool": "burst"})
    await cluster.running("within", 2)
    assert asks("over") == [("SchedulingGated", None)] * 2


async def test_when_no_nodes_come_a_job_moves_to_the_next_flavor_and_spends_no_retry(cluster):
    await cluster.add_nodes(gpus=8, labels={"agentpool": "t4"})
    autoscaling = {"node_selector": {"agentpool": "h100"}, "timeout_seconds": 1}
    flavors = [
        flavor("h100", {"agentpool": "h100"}, autoscaling=autoscaling),
        flavor("t4", {"agentpool": "t4"}),
    ]
    await cluster.configure(
        config(flavors, [build.queue("main", {"h100": {"gpu": 8}, "t4": {"gpu": 8}})])
    )

    await cluster.create(job("train", pod("x", gpu=1), 2, notes=ALL, backoffLimit=0))

    assert [notes_of(each)[keys.FLAVOR] for each in await cluster.running("train", 2)] == ["t4"] * 2
