"""The operators' kinds, with the objects that each would create: start, preemption and return."""

import json

import pytest

from berth.api import checked_tolerations
from berth.sandbox.nodes import RACK
from extender.kube.client import ApiError
from profiles import keys
from tests.support import build, operators, users
from tests.support.build import PREEMPTS, one_queue, pod, ray_group
from tests.support.cluster import until
from tests.support.observer import notes_of
from tests.workloads.manifests import annotate, documents

LATER = {
    "sparkapplication": operators.executors_of,
    "trainjob": operators.dependent_jobs_of,
}


@pytest.fixture(autouse=True)
async def kinds(cluster):
    """All at once, since the API server holds back each new kind's first objects for a while."""
    if not await cluster.client.find("/apis/example.com/v1"):
        await operators.install(cluster, *operators.KINDS)
        await operators.install(cluster, "Fleet", of="example.com/v1")


async def check(cluster, *manifests):
    stdin = "\n---\n".join(map(json.dumps, manifests)).encode()
    ran = await cluster.berth(
        "check", "-f", "-", "-n", cluster.namespace, "-o", "json", stdin=stdin
    )
    assert ran.status == 0, ran.err
    return json.loads(ran.out)


async def submit(cluster, name, change=None):
    *others, manifest = documents(name)
    if change:
        change(manifest)
    for each in others:
        await operators.submit(cluster, each)
    return await operators.submit(cluster, manifest)


def racks_of_workers(cluster, name):
    workers = (p for p in cluster.bound(name) if build.GPU in str(p["spec"]["containers"]))
    nodes = (cluster.observer.nodes[each["spec"]["nodeName"]] for each in workers)
    return [node["metadata"]["labels"][RACK] for node in nodes]


async def runs_whole(cluster, name, created):
    """Each of these examples has three workers of four GPUs, in one rack."""
    own = created["metadata"]["name"]
    if name in LATER:
        await cluster.becomes(own, state="running")
        await LATER[name](cluster, created)
    await until(lambda: len(racks_of_workers(cluster, own)) == 3, cluster.tail)
    assert len(set(racks_of_workers(cluster, own))) == 1


async def scattered_nodes(cluster):
    """Only one rack holds three workers, and the tightest nodes are in the others."""
    await cluster.add_nodes("small", racks=2, nodes=1, gpus=4)
    await cluster.add_nodes("large", nodes=2, gpus=8, labels={RACK: "wide"})


@pytest.mark.parametrize("name", ["sparkapplication", "trainjob", "mpijob", "tfjob", "rayservice"])
async def test_a_victims_outermost_owner_is_suspended_and_returns_whole(cluster, name):
    await scattered_nodes(cluster)
    await cluster.configure(one_queue(gpu=12, preemption=PREEMPTS))
    created = await submit(cluster, name)
    await runs_whole(cluster, name, created)

    await cluster.create(pod("urgent", gpu=4, priority=900))
    await operators.suspension(cluster, created)
    await cluster.running("urgent")
    resumed = await operators.resumption(cluster, created)
    await cluster.waits(f"{created['metadata']['name']}{'-ray' * (name == 'rayservice')}", "quota")

    assert not cluster.bound(created["metadata"]["name"])
    await cluster.finish("urgent")
    await runs_whole(cluster, name, resumed)


async def test_check_reads_each_kind_and_a_train_jobs_runtime_from_the_cluster(cluster):
    await scattered_nodes(cluster)
    await cluster.configure(one_queue(gpu=11))
    names = "sparkapplication", "daskcluster", "mpijob", "tfjob", "rayservice", "volcano-job"
    runtime, train_job = documents("trainjob")
    await operators.submit(cluster, runtime)
    other = {"apiVersion": "example.com/v1", "kind": "Monitor", "metadata": {"name": "m"}}

    answer = await check(cluster, train_job, other, *(documents(name)[0] for name in names))

    assert [each["outcome"] for each in answer["workloads"]] == ["wait"] * 7
    assert all("needs 12 gpu" in each["reason"] for each in answer["workloads"]), answer


async def test_check_refuses_kubernetes_own_gangs_whose_fields_this_api_server_drops(cluster):
    named = pod("p", schedulingGroup={"podGroupName": "g"})
    group = {"apiVersion": "scheduling.k8s.io/v1alpha2", "kind": "PodGroup"}

    answer = await check(cluster, group | {"metadata": {"name": "g"}}, named)

    assert (answer["verdict"], answer["reason"].split()[0]) == ("refuse", "spec.schedulingGroup")


async def test_a_train_job_whose_pods_would_be_refused_is_warned_of(cluster):
    rules = [build.rule("main", {"team": "other"})]
    await cluster.configure(one_queue() | {"scheduling_rules": rules})
    runtime, train_job = documents("trainjob")
    await operators.submit(cluster, runtime)

    arguments = "create", "-n", cluster.namespace, "-f", "-", "--dry-run=server"
    told = await cluster.kubectl(*arguments, stdin=json.dumps(train_job))

    assert "Berth would refuse this TrainJob's pods: no scheduling rule matches" in told.err


async def test_of_two_spark_applications_one_runs_whole(cluster):
    await scattered_nodes(cluster)
    await cluster.configure(one_queue(gpu=16))
    first = await submit(cluster, "sparkapplication", lambda m: m["metadata"].pop("annotations"))
    await cluster.running("etl-driver")

    await submit(cluster, "sparkapplication", lambda m: m["metadata"].update(name="second"))
    await cluster.waits("second", f"held for {cluster.namespace}/etl")
    await operators.executors_of(cluster, first)

    await cluster.running("etl", 4)
    assert not cluster.ever_bound("second")


async def test_a_launcher_that_waits_for_its_workers_has_its_quota_kept(cluster):
    await scattered_nodes(cluster)
    await cluster.configure(one_queue(cpu=1))
    policy = {"launcherCreationPolicy": "WaitForWorkersReady"}
    job = await submit(cluster, "mpijob", lambda m: m["spec"].update(policy))
    await cluster.running("solve-worker", 3)
    await cluster.create(pod("rival", cpu=1))
    await cluster.waits("rival", f"held for {cluster.namespace}/solve")

    await operators.launcher_of(cluster, job)

    await cluster.running("solve-launcher")


async def test_a_dask_cluster_is_one_gang_and_shrinks_with_its_worker_group(cluster):
    await scattered_nodes(cluster)
    await cluster.configure(one_queue(gpu=12))
    created = await submit(cluster, "daskcluster")
    await runs_whole(cluster, "daskcluster", created)
    await cluster.becomes("frames", state="running", size=4, bound=4)

    root = f"/apis/{created['apiVersion']}/namespaces/{cluster.namespace}"
    fewer = {"spec": {"worker": {"replicas": 2}}}
    await cluster.client.patch(f"{root}/daskworkergroups/frames-default", fewer)
    deployments = f"/apis/apps/v1/namespaces/{cluster.namespace}/deployments"
    names = sorted(each["metadata"]["name"] for each in await cluster.client.items(deployments))
    await cluster.client.delete(f"{deployments}/{names[0]}", {"propagationPolicy": "Background"})
    await cluster.create(pod("next", gpu=4))

    await cluster.running("next")
    await cluster.becomes("frames", state="running", size=3, bound=3)


async def test_a_dask_job_starts_with_its_runner(cluster):
    await scattered_nodes(cluster)

    def as_a_job(manifest):
        spec = {"cluster": {"spec": manifest["spec"]}, "job": {"spec": pod("x")["spec"]}}
        manifest |= {"kind": "DaskJob", "spec": spec}

    await submit(cluster, "daskcluster", as_a_job)

    await cluster.becomes("frames", state="running", size=5, bound=5)


async def test_a_size_on_an_unknown_owner_makes_one_gang_of_its_deployments(cluster):
    await scattered_nodes(cluster)
    notes = {keys.GANG_SIZE: "3", keys.TOPOLOGY_STRATEGY: json.dumps(build.ONE_RACK)}
    fleet = {"apiVersion": "example.com/v1", "kind": "Fleet"}
    [fleet] = await cluster.create(fleet | {"metadata": {"name": "fleet", "annotations": notes}})
    pods = build.template(pod("x", gpu=4, restartPolicy="Always"))
    parts = [operators.one_pod_deployment(fleet, f"fleet-{i}", pods, {"i": i}) for i in "abc"]

    await cluster.create(*parts[:2])
    await cluster.waits("fleet", "has 2 of its 3")
    await cluster.create(parts[2])

    await cluster.running("fleet", 3)
    assert cluster.domains_of("fleet") == {"wide"}


async def test_a_volcano_job_gets_its_pods_and_its_dependent_task_has_room_kept(cluster):
    await scattered_nodes(cluster)
    await cluster.configure(one_queue(cpu=1, profiles=[{"schedulerName": "volcano"}]))

    def as_for_volcano(manifest):
        del manifest["spec"]["schedulerName"]
        manifest["spec"]["tasks"][0]["dependsOn"] = {"name": ["worker"]}

    job = await submit(cluster, "volcano-job", as_for_volcano)
    await runs_whole(cluster, "volcano-job", job)
    await cluster.create(pod("rival", cpu=1))
    await cluster.waits("rival", f"held for {cluster.namespace}/fold")
    await operators.volcano_tasks_of(cluster, job)

    async def runs():
        groups = f"/apis/scheduling.volcano.sh/v1beta1/namespaces/{cluster.namespace}/podgroups"
        [group] = await cluster.client.items(groups)
        return (group["status"]["phase"], group["status"].get("running")) == ("Running", 4)

    await until(runs)


async def test_a_volcano_job_that_is_out_of_time_is_aborted(cluster):
    await scattered_nodes(cluster)
    brief = {keys.MAX_RUNTIME: "1s"}
    job = await submit(cluster, "volcano-job", lambda m: m["metadata"].update(annotations=brief))

    commands = f"/apis/bus.volcano.sh/v1alpha1/namespaces/{cluster.namespace}/commands"
    [command, *_] = await until(lambda: cluster.client.items(commands))

    assert (command["action"], command["target"]["uid"]) == ("AbortJob", job["metadata"]["uid"])


async def test_check_gives_the_tolerations_of_extended_resources_only_where_a_dry_run_does(cluster):
    await cluster.add_nodes(gpus=8)
    [node] = cluster.observer.nodes
    await cluster.patch_node(
        node, {"spec": {"taints": [{"key": build.GPU, "effect": "NoSchedule"}]}}
    )
    await cluster.configure(build.cohort(build.sharer("a", 8)))
    job = build.job("j", pod("x", gpu=1, labels={"team": "a"}), 1)
    probe = {"apiVersion": "v1", "kind": "Pod"} | checked_tolerations.probe([job])

    assert not checked_tolerations.is_on(await cluster.dry_run(probe))
    assert (await check(cluster, job))["verdict"] == "wait"
    assert (await check(cluster, job | {checked_tolerations.MARK: True}))["verdict"] == "start"


async def test_kueues_topology_holds_all_the_jobs_of_a_job_set_in_one_rack(cluster):
    await scattered_nodes(cluster)

    def as_for_kueue(manifest):
        del manifest["metadata"]["annotations"]
        pods = manifest["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]
        pods["spec"]["containers"] = [build.container(gpu=2)]
        annotate(pods, {keys.KUEUE_REQUIRED: RACK})

    await submit(cluster, "jobset", as_for_kueue)

    await cluster.becomes("pretrain-slice", state="running", size=4, bound=4)
    await cluster.running("pretrain", 4)
    assert cluster.domains_of("pretrain") == {"wide"}


async def test_a_preempted_notebook_returns_and_one_out_of_time_stays_stopped(cluster):
    await cluster.add_nodes(gpus=1)
    await cluster.configure(one_queue(gpu=1, preemption=PREEMPTS))
    notebook = await submit(cluster, "notebook")
    await cluster.running("lab")

    await cluster.create(pod("urgent", gpu=1, priority=900))
    await operators.suspension(cluster, notebook)
    brief = {"metadata": {"annotations": {keys.MAX_RUNTIME: "1s"}}}
    await cluster.client.patch(operators.path_of(notebook), brief)
    await cluster.running("urgent")
    await operators.resumption(cluster, notebook)
    await cluster.finish("urgent")

    await operators.suspension(cluster, notebook)
    await until(lambda: not cluster.pods("lab"))
    told = await cluster.berth("explain", "notebook/lab", "-n", cluster.namespace)
    assert "Remove its annotation kubeflow-resource-stopped" in told.err
    assert operators.is_suspended(await cluster.client.get(operators.path_of(notebook)))


async def test_every_kind_that_kueue_creates_suspended_is_resumed(cluster):
    rules = [build.rule("main", resume_suspended=True)]
    await cluster.configure(one_queue() | {"scheduling_rules": rules})
    names = "raycluster", "sparkapplication", "trainjob", "mpijob", "tfjob", "rayservice"
    created = []
    for manifest in (documents(name)[-1] for name in names):
        spec, kind = manifest["spec"], manifest["kind"]
        manifest["metadata"]["labels"][keys.KUEUE_QUEUE] = "theirs"
        holder = spec.setdefault("runPolicy", {}) if kind in ("MPIJob", "TFJob") else spec
        spec.get("rayClusterConfig", holder)["suspend"] = True
        created.append(await operators.submit(cluster, manifest))
    service = created.pop()
    own = {"kind": "RayCluster", "metadata": service["metadata"] | {"name": "chat-ray"}}

    async def are_resumed():
        paths = map(operators.path_of, [*created, service | own])
        return not any([operators.is_suspended(await cluster.client.get(path)) for path in paths])

    await until(are_resumed)


async def test_a_finished_ray_job_keeps_nothing_for_the_workers_that_kuberay_deletes(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=8))
    job = await operators.submit(cluster, build.ray_job("job", ray_group("gpus", 2, gpu=4)))
    await cluster.running("job", 3)

    await cluster.client.patch(
        operators.path_of(job), {"status": {"jobDeploymentStatus": "Complete"}}
    )
    await cluster.delete("job-ray-gpus")
    await cluster.create(pod("next", gpu=8))

    await cluster.running("next")


async def test_a_tenant_can_copy_a_suspension_record_and_cannot_write_one_that_counts(cluster):
    may = {"apiGroups": ["example.com"], "resources": ["fleets"], "verbs": ["*"]}

    def record(uid):
        text = json.dumps({"version": 1, "cause": "x", "since": 0, "is_over": True, "uid": uid})
        return {"annotations": {keys.SUSPENDED: text}}

    async with users.tenant(cluster, "tenant", may) as tenant:
        fleet = {"apiVersion": "example.com/v1", "kind": "Fleet", "metadata": {"name": "fleet"}}
        for manifest in (fleet, build.job("job", pod("x"), 1, suspend=True)):
            manifest["metadata"] |= record("of-its-parent")
            created = await tenant.create(manifest)
            assert keys.SUSPENDED in notes_of(created)

            own = {"metadata": record(created["metadata"]["uid"])}
            with pytest.raises(ApiError, match="only Berth writes the annotation"):
                await tenant.patch(operators.path_of(created), own)
