"""Gangs from Kubernetes' own controllers, from the examples, and from other schedulers' marks."""

from pathlib import Path

import pytest
import yaml

from berth.sandbox.kubelet import RUN_SECONDS
from berth.sandbox.nodes import RACK
from profiles import keys
from tests.cluster.test_kinds import check
from tests.support import build, operators
from tests.support.build import job, one_queue, pod, pod_group
from tests.support.cluster import until
from tests.workloads.manifests import led_by_a_ready_leader

EXAMPLES = Path(__file__).parents[2] / "examples"
ALL = {keys.GANG_SIZE: "all"}
GANGS = {
    "job": {"train": 12},
    "statefulset": {"shards": 3},
    "pod-group": {"solvers": 4},
    "raycluster": {"serve": 5},
    "rayjob": {"tune": 3},
    "jobset": {"pretrain": 4},
    "leaderworkerset": {"llm-0": 2, "llm-1": 2},
    "pytorchjob": {"finetune": 4},
    "kueue-pod-group": {"pair": 2},
    "volcano-group": {"sweep": 3},
}


def example(name):
    return list(yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text()))


def test_every_example_is_run():
    configurations = "config", "sharing", "organisation"
    of_kinds = "daskcluster mpijob notebook rayservice sparkapplication tfjob trainjob volcano-job"
    elsewhere = *of_kinds.split(), "dra", "jobs"
    assert {path.stem for path in EXAMPLES.iterdir()} == {*GANGS, *configurations, *elsewhere}


@pytest.mark.parametrize(("name", "gangs"), GANGS.items(), ids=GANGS)
async def test_each_example_runs_as_the_gangs_that_it_says(cluster, name, gangs):
    await cluster.add_nodes(racks=2, nodes=2, gpus=8)
    await cluster.configure(*example("config"))

    for manifest in example(name):
        await operators.submit(cluster, manifest)

    for gang, size in gangs.items():
        await cluster.becomes(gang, state="running", size=size, bound=size, queue="research")
    racks = {
        "raycluster": ["serve-model-0", "serve-model-1"],
        "jobset": ["pretrain-slice-0", "pretrain-slice-1"],
        "rayjob": ["tune-ray-trials"],
        "pytorchjob": ["finetune"],
        "kueue-pod-group": ["pair"],
    }.get(name, [])
    await until(lambda: len(cluster.bound(*racks)) == len(cluster.pods(*racks)))
    assert (
        sorted(tuple(cluster.domains_of(each)) for each in racks)
        == [("r1",), ("r2",)][: len(racks)]
    )


async def test_a_jobs_last_wave_is_no_larger_than_its_remaining_completions(cluster):
    await cluster.add_nodes(gpus=8)
    quick = pod("x", gpu=2, notes={RUN_SECONDS: "0"})

    [created] = await cluster.create(job("waves", quick, 4, notes=ALL, completions=6))

    async def succeeded():
        return (await cluster.client.get(operators.path_of(created)))["status"].get(
            "succeeded"
        ) == 6

    await until(succeeded)


async def test_a_job_that_does_not_fit_whole_starts_when_it_is_scaled_down(cluster):
    await cluster.add_nodes(gpus=8)
    [created] = await cluster.create(job("wide", pod("x", gpu=2), 5, notes=ALL))
    await cluster.waits("wide", "cannot fit")
    assert not cluster.ever_bound("wide")

    await cluster.client.patch(operators.path_of(created), {"spec": {"parallelism": 4}})

    await cluster.running("wide", 4)


@pytest.mark.parametrize(
    ("manifest", "told"),
    [
        (build.controller("StatefulSet", "w", pod("x"), replicas=3, notes=ALL), "Parallel"),
        (job("w", pod("x"), 2, notes={keys.GANG_SIZE: "3"}), "runs only 2 at once"),
    ],
    ids=["ordered", "too-large"],
)
async def test_a_gang_whose_pods_would_never_all_exist_is_refused(cluster, manifest, told):
    await cluster.create(manifest)

    async def is_told():
        events = await cluster.client.items(f"/api/v1/namespaces/{cluster.namespace}/events")
        return any(told in event["message"] for event in events)

    await until(is_told)
    assert cluster.pods("w") == []


async def test_a_deployments_rolling_update_does_not_deadlock(cluster):
    await cluster.add_nodes(gpus=8)
    app = build.controller("Deployment", "app", pod("x", gpu=1), replicas=4, notes=ALL)
    [created] = await cluster.create(app)
    await cluster.becomes("app", state="running", size=4)

    new = {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}
    await cluster.client.patch(operators.path_of(created), new)

    await until(
        lambda: [p["metadata"]["labels"].get("version") for p in cluster.bound("app")] == ["2"] * 4
    )


async def test_a_leader_that_starts_first_takes_a_rack_with_room_for_its_workers(cluster):
    await cluster.add_nodes("small", gpus=6, labels={RACK: "tight"})
    await cluster.add_nodes("large", nodes=3, gpus=8, labels={RACK: "wide"})
    lws = led_by_a_ready_leader()
    [checked] = (await check(cluster, lws))["workloads"]

    await operators.submit(cluster, lws)

    await cluster.running("llm", 3)
    assert cluster.domains_of("llm") == {"wide"}
    assert (checked["outcome"], checked["domain"]) == ("start", {RACK: "wide"})


async def test_a_lost_worker_returns_to_the_others_where_its_leader_was_placed_alone(cluster):
    await cluster.add_nodes("small", nodes=2, gpus=6, labels={RACK: "tight"})
    lws = led_by_a_ready_leader()
    notes = lws["metadata"].pop("annotations")
    await operators.install(cluster, "LeaderWorkerSet")
    [created] = await cluster.create(lws)
    leader = await operators.leader_of(cluster, created, 0)
    await cluster.running("llm")
    await cluster.add_nodes("large", nodes=2, gpus=8, labels={RACK: "wide"})
    await cluster.client.patch(operators.path_of(created), {"metadata": {"annotations": notes}})
    await cluster.becomes("llm-0", state="running")
    await operators.workers_of(cluster, created, leader)
    await cluster.running("llm", 3)

    await cluster.restart_berth()
    lost = cluster.pod("llm-0-1")["metadata"]["uid"]
    await cluster.client.delete(f"/api/v1/namespaces/{cluster.namespace}/pods/llm-0-1")

    await until(lambda: {p["metadata"]["uid"] for p in cluster.bound("llm-0-1")} - {lost})
    assert (cluster.domains_of("llm-lead0"), cluster.domains_of("llm-0")) == ({"tight"}, {"wide"})


async def test_a_job_set_gangs_only_the_jobs_that_exist_together(cluster):
    await cluster.add_nodes(racks=2, nodes=2, gpus=8)
    [job_set] = example("jobset")
    [first] = jobs = job_set["spec"]["replicatedJobs"]
    jobs.append(first | {"name": "later", "dependsOn": [{"name": "slice", "status": "Ready"}]})

    await operators.submit(cluster, job_set)

    await cluster.becomes("pretrain-slice", state="running", size=4)


async def test_a_kind_that_is_installed_later_is_picked_up(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(profiles=[{"schedulerName": "volcano"}]))
    marks = {"notes": {"scheduling.k8s.io/group-name": "late"}, "schedulerName": "volcano"}
    await cluster.create(*(pod(f"late-{index}", gpu=1, **marks) for index in range(2)))
    await cluster.waits("late", "there is no PodGroup 'late' of scheduling.volcano.sh")

    await operators.install(cluster, "PodGroup")
    [group] = await cluster.create(pod_group("late", 3, "scheduling.volcano.sh/v1beta1"))
    await cluster.waits("late", "has 2 of its 3")
    await cluster.client.patch(operators.path_of(group), {"spec": {"minMember": 2}})
    await cluster.running("late", 2)

    await cluster.client.delete(operators.path_of(group))
    await cluster.restart_berth()
    await cluster.becomes("late", state="running", size=2)


async def test_a_kueue_pod_with_no_topology_is_outside_that_of_its_group(cluster):
    await cluster.add_nodes("cpu", cpu="8")
    await cluster.add_nodes(racks=2, nodes=2, cpu="4")
    group = {"labels": {"kueue.x-k8s.io/pod-group-name": "k"}}
    size = {"kueue.x-k8s.io/pod-group-total-count": "4"}
    near = size | {"kueue.x-k8s.io/podset-preferred-topology": RACK}

    workers = (pod(f"k-worker-{index}", cpu=4, notes=near, **group) for index in range(3))
    await cluster.create(pod("k-driver", cpu=8, notes=size, **group), *workers)

    await cluster.running("k", 4)
    assert (await cluster.workload("k"))["topology_strategy"] == [{"entries": {RACK: "PACK"}}]


async def test_a_pod_groups_status_follows_its_pods(cluster):
    [created] = await cluster.create(pod_group("pg", 2, minResources={"cpu": "100"}))
    joins = pod("x", cpu=1, labels={operators.POD_GROUP: "pg"})

    async def says(**status):
        async def does():
            now = (await cluster.client.get(operators.path_of(created))).get("status", {})
            return status.items() <= now.items()

        await until(does, lambda: f"the PodGroup says {status}")

    await says(phase="Pending")
    await cluster.add_nodes("a")
    await cluster.create(job("work", joins, 2))
    await says(phase="Scheduling", occupiedBy=f"{cluster.namespace}/work")
    await cluster.waits("pg", "minResources asks for 100 cpu")
    await cluster.add_nodes("b")
    await says(phase="Running", running=2)
    first, second = (each["metadata"]["name"] for each in await cluster.running("work", 2))
    await cluster.finish(first)
    await says(phase="Running", running=1, succeeded=1)
    await cluster.finish(second)
    await says(phase="Finished", succeeded=2)


async def test_a_pod_group_with_a_failed_pod_has_failed_for_good(cluster):
    await cluster.add_nodes()
    [created] = await cluster.create(pod_group("pg", 2))
    await cluster.create(*(pod(f"p-{i}", labels={operators.POD_GROUP: "pg"}) for i in range(2)))
    await cluster.running("p", 2)

    await cluster.finish("p-0", phase="Failed")

    async def status():
        now = (await cluster.client.get(operators.path_of(created))).get("status", {})
        return now.get("phase") == "Failed" and now

    assert (await until(status)).items() >= {"failed": 1, "running": 1}.items()
