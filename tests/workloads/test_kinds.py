"""What each kind's adapter reads: the gang, the pods that come later, and whom to suspend."""

import json

import pytest
from hypothesis import given, settings

from profiles import keys, node_keys, resources
from profiles.refusal import Refusal
from profiles.workloads.kinds import dask, ray
from profiles.workloads.submission import Owner, OwnerRef
from tests.support import build
from tests.support.build import job, pod, ray_group
from tests.support.fuzz import mangled
from tests.workloads.manifests import (
    example,
    gang_of,
    gangs_of,
    led_by_a_ready_leader,
    pods_of,
    under,
    with_live,
)

ALL = {keys.GANG_SIZE: "all"}
IN_A_RACK = json.dumps(build.ONE_RACK)
MIB = 2**20


def later_of(gang):
    return {role: size for role, size, _ in gang.spec.later}


def spec_of(later):
    return json.loads(later.spec)


@pytest.mark.parametrize(
    ("name", "gang_name", "size", "later", "suspended"),
    [
        ("sparkapplication", "etl", 1, {"executor": 3}, "SparkApplication"),
        ("daskcluster", "frames", 4, {}, None),
        ("trainjob", "distil-0", 2, {"launcher": 1}, "TrainJob"),
        ("mpijob", "solve", 4, {}, "MPIJob"),
        ("tfjob", "rank", 4, {}, "TFJob"),
        ("rayservice", "chat-0", 4, {}, "RayService"),
        ("volcano-job", "fold", 4, {}, None),
    ],
)
def test_each_example_is_one_gang_in_one_rack(name, gang_name, size, later, suspended):
    pods = pods_of(example(name))

    found = [gang_of(each) for each in pods]

    assert len(pods) == size
    assert {(g.name, g.owner, g.size) for g in found} == {(gang_name, found[0].owner, size)}
    assert {g.topology.domain_keys for g in found} == {(build.RACK,)}
    assert later_of(found[0]) == later
    assert {each.suspendable and each.suspendable.ref.kind for each in pods} == {suspended}


@pytest.mark.parametrize(
    "name", ["sparkapplication", "daskcluster", "mpijob", "tfjob", "volcano-job"]
)
def test_a_mangled_owner_gives_a_gang_or_a_refusal_and_nothing_else(name):
    manifest, outcomes = example(name), set()
    first = pods_of(manifest)[0]

    @settings(max_examples=60)
    @given(mangled(manifest["spec"]))
    def read(spec):
        try:
            gang = gang_of(with_live(first, manifest["kind"], manifest | {"spec": spec}))
        except Refusal:
            outcomes.add("refusal")
        else:
            assert gang.size > 0
            outcomes.add("gang")

    read()
    assert outcomes == {"gang", "refusal"}


@pytest.mark.parametrize(
    ("spec", "executors"),
    [
        ({"executor": {}}, 2),
        ({"executor": {}, "sparkConf": {"spark.executor.instances": "7"}}, 7),
        ({"dynamicAllocation": {"enabled": True, "minExecutors": 5, "initialExecutors": 4}}, 5),
        ({"executor": {}, "sparkConf": {"spark.dynamicAllocation.enabled": "true"}}, 1),
    ],
)
def test_a_spark_application_is_a_gang_unasked_with_room_for_its_first_executors(spec, executors):
    [gang] = gangs_of(example("sparkapplication", {}, **spec))

    assert (gang.size, later_of(gang)) == (1, {"executor": executors})


OFF_HEAP = {"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": "1g"}


@pytest.mark.parametrize(
    ("executor", "spec", "cpu", "mebibytes"),
    [
        ({}, {}, 1000, 1024 + 384),
        ({"cores": 4, "coreRequest": "3500m", "memory": "10g"}, {}, 3500, 10240 + 1024),
        ({"memory": "10g"}, {"type": "Python"}, 1000, 10240 + 4096),
        ({"memory": "512m", "memoryOverhead": "100"}, {}, 1000, 612),
        ({"memory": "10g"}, {"memoryOverheadFactor": "0.5"}, 1000, 15360),
        ({}, {"sparkConf": OFF_HEAP | {"spark.executor.cores": "2"}}, 2000, 2048 + 384),
        ({"sidecars": [build.container("log", cpu=1)]}, {}, 2000, 1024 + 384),
    ],
)
def test_an_executor_asks_for_its_heap_and_its_overhead(executor, spec, cpu, mebibytes):
    [gang] = gangs_of(example("sparkapplication", executor=executor, **spec))

    asks = dict(resources.pod_requests({"spec": spec_of(gang.spec.later[0])}))

    assert (asks["cpu"], asks["memory"]) == (cpu, mebibytes * MIB)


def test_an_executor_has_its_gpus_node_selector_and_tolerations():
    app = example("sparkapplication", nodeSelector={"pool": "a", "zone": "z"})
    app["spec"]["executor"] |= {"nodeSelector": {"pool": "b"}, "tolerations": [{"key": "gpu"}]}

    spec = spec_of(gangs_of(app)[0].spec.later[0])

    assert dict(resources.pod_requests({"spec": spec}))[build.GPU] == 4
    assert spec["nodeSelector"] == {"pool": "b", "zone": "z"}
    assert spec["tolerations"] == [{"key": "gpu"}]


def test_a_number_as_the_size_counts_the_pods_that_come_later():
    [gang] = gangs_of(example("sparkapplication", {keys.GANG_SIZE: "3"}))

    assert (gang.size, later_of(gang)) == (1, {"executor": 2})
    with pytest.raises(Refusal, match="runs only 4 at once"):
        gangs_of(example("sparkapplication", {keys.GANG_SIZE: "5"}))


def test_a_launcher_that_waits_for_its_workers_comes_later():
    found = gangs_of(example("mpijob", launcherCreationPolicy="WaitForWorkersReady"))

    assert [(g.size, later_of(g)) for g in found] == [(3, {"launcher": 1})] * 3


def test_min_available_makes_a_gang_that_has_its_parameter_server():
    policy = {"schedulingPolicy": {"minAvailable": 3}}

    [first, *_] = gangs_of(example("tfjob", {}, runPolicy=policy))

    assert (first.size, dict(first.spec.roles)) == (3, {"ps": 1, "": 2})
    assert gangs_of(example("tfjob", {})) == [None] * 4


@pytest.mark.parametrize(
    ("kind", "field"),
    [("XGBoostJob", "xgb"), ("PaddleJob", "paddle"), ("JAXJob", "jax"), ("PyTorchJob", "pytorch")],
)
def test_the_training_operators_other_kinds(kind, field):
    manifest = example("tfjob")
    spec = {f"{field}ReplicaSpecs": manifest["spec"]["tfReplicaSpecs"]}

    [first, *_] = pods_of(manifest | {"kind": kind, "spec": spec})

    assert (gang_of(first).size, first.suspendable.ref.kind) == (4, kind)


def test_an_app_wrapper_is_suspended_in_place_of_what_it_wraps():
    wrapped = [job("j", pod("x"), 2), {"apiVersion": "v1", "kind": "Service"}]
    kind = {"apiVersion": "workload.codeflare.dev/v1beta2", "kind": "AppWrapper"}
    spec = {"components": [{"template": each} for each in wrapped]}

    [first, _] = pods_of(kind | {"metadata": {"name": "w", "annotations": ALL}, "spec": spec})

    assert (gang_of(first).size, first.suspendable.ref.kind) == (2, "AppWrapper")


def test_a_volcano_job_keeps_each_tasks_minimum_and_leaves_a_dependent_task_for_later():
    manifest = example("volcano-job", minAvailable=3)
    master, workers = manifest["spec"]["tasks"]
    workers["minAvailable"] = 2
    assert dict(gangs_of(manifest)[0].spec.roles) == {"master": 1, "worker": 2}

    master["dependsOn"] = {"name": ["worker"]}
    [gang, *_] = gangs_of(manifest)
    assert (gang.size, gang.role, later_of(gang)) == (2, "worker", {"master": 1})


def test_a_job_of_another_group_is_not_taken_for_kubernetes_own():
    with pytest.raises(
        Refusal, match=r"'Job' is not a kind that Berth reads, in 'example\.com/v1'"
    ):
        pods_of(job("j", pod("x"), 2) | {"apiVersion": "example.com/v1"})


def test_a_dask_job_has_its_runner_in_the_gang():
    cluster = example("daskcluster")
    spec = {"cluster": {"spec": cluster["spec"]}, "job": {"spec": pod("x")["spec"]}}

    found = gangs_of(cluster | {"kind": "DaskJob", "spec": spec})

    assert [(g.name, g.size) for g in found] == [("frames", 5)] * 5
    assert [g.role for g in found] == ["scheduler", "worker", "worker", "worker", "job-runner"]


@pytest.mark.parametrize(("replicas", "size"), [(1, 2), (9, 4)])
def test_a_dask_cluster_shrinks_with_its_worker_group_and_does_not_grow(replicas, size):
    group = dask.WORKER_GROUP.owner_spec({"spec": {"worker": {"replicas": replicas}}})

    scheduler = pods_of(example("daskcluster"))[0]._replace(child=group)

    assert gang_of(scheduler).size == size


def of_deployment(replicas, notes=None):
    app = build.controller("Deployment", "app", pod("x"), replicas=replicas, notes=notes)
    metadata = {"annotations": {"deployment.kubernetes.io/desired-replicas": str(replicas)}}
    return with_live(pods_of(app)[0], "ReplicaSet", app | {"metadata": metadata})


SIX = {keys.GANG_SIZE: "6"}


@pytest.mark.parametrize(
    ("member", "name"),
    [
        (under(of_deployment(1), "Fleet", SIX), "outer"),
        (under(of_deployment(3), "Fleet", SIX), "outer"),
        (under(of_deployment(1, SIX), "Unreadable"), "outer"),
        (under(pods_of(job("j", pod("x"), 2))[0], "Fleet", SIX), "outer"),
        (under(of_deployment(6), "Fleet", SIX), "app-0"),
        (under(pods_of(job("j", pod("x"), 6))[0], "Pipeline", SIX), "j"),
    ],
)
def test_a_size_on_any_outer_owner_spans_the_owners_that_are_too_small_alone(member, name):
    gang = gang_of(member)

    assert (gang.name, gang.size) == (name, 6)
    assert name != "outer" or (gang.owner, gang.spec.remaining) == ("uid-outer", None)


@pytest.mark.parametrize(
    ("state", "suspended"),
    [("Running", "RayJob"), ("Initializing", "RayJob")]
    + [(state, "RayCluster") for state in ("Waiting", "Complete", "Failed")],
)
def test_a_ray_job_that_would_ignore_a_suspension_has_its_cluster_suspended(state, suspended):
    [head] = pods_of(build.ray_job("job") | {"status": {"jobDeploymentStatus": state}})

    assert head.suspendable.ref.kind == suspended


def test_a_ray_cluster_of_its_own_is_suspended_only_if_it_has_a_run_time_limit():
    limited = build.ray_cluster("ray", notes={keys.MAX_RUNTIME: "1h"})

    assert pods_of(limited)[0].suspendable.ref.kind == "RayCluster"
    assert pods_of(build.ray_cluster("ray"))[0].suspendable is None


def test_a_ray_job_has_the_size_of_its_live_cluster():
    head = pods_of(build.ray_job("job", ray_group("g", 4)))[0]

    live = build.ray_cluster("ray", ray_group("g", 4, suspend=True))

    assert (gang_of(head).size, gang_of(with_live(head, "RayCluster", live)).size) == (5, 1)


def test_rays_redis_clean_up_is_in_no_gang():
    copied = pod("x", labels={ray.NODE_TYPE: "redis-cleanup"}, notes={keys.GANG_SIZE: "5"})

    assert gangs_of(job("clean-up", copied, 1)) == [None]


def test_a_group_topology_is_refused_where_kuberay_has_not_labelled_the_replicas():
    notes = {keys.GROUP_TOPOLOGY_STRATEGY: IN_A_RACK}
    worker = pods_of(build.ray_cluster("ray", ray_group("g", 1, numOfHosts=2), notes=notes))[-1]
    assert gang_of(worker).group == "g-0"

    with pytest.raises(Refusal, match=r"Use KubeRay 1\.6"):
        gang_of(worker._replace(labels={"ray.io/group": "g"}))


def test_a_group_of_an_older_revision_keeps_its_size():
    member = pods_of(example("leaderworkerset"))[0]

    older = member._replace(annotations={"leaderworkerset.sigs.k8s.io/size": "4"})

    assert (gang_of(member).size, gang_of(older).size) == (2, 4)


@pytest.mark.parametrize("way", ["LeaderReady", "exclusive-topology"])
def test_workers_that_wait_for_their_leader_come_later_at_their_revisions_size(way):
    manifest = led_by_a_ready_leader()
    if way == "exclusive-topology":
        del manifest["spec"]["startupPolicy"]
        manifest["metadata"]["annotations"][f"leaderworkerset.sigs.k8s.io/{way}"] = "zone"
    first, worker, _ = pods_of(manifest)

    def later(size):
        gang = gang_of(first._replace(annotations={"leaderworkerset.sigs.k8s.io/size": size}))
        return gang.size, [each[:2] for each in gang.spec.later]

    assert gang_of(worker) == gang_of(first)._replace(role="worker")
    assert (gang_of(first).name, gang_of(first).topology.domain_keys) == ("llm-0", (build.RACK,))
    assert list(map(later, ("", "5", "1"))) == [(1, [("worker", 2)]), (1, [("worker", 4)]), (1, [])]


def test_a_size_that_counts_later_pods_stays_with_their_owner_under_another():
    [leader, *_] = pods_of(led_by_a_ready_leader({}))

    gang = gang_of(under(leader, "Fleet", {keys.GANG_SIZE: "3"}))

    assert (gang.name, gang.size, gang.spec.later[0].size) == ("llm-0", 1, 2)


def test_a_notebook_is_suspended_for_its_own_pod_and_not_for_those_that_it_starts():
    [own] = pods_of(example("notebook"))
    as_owner = Owner.read(OwnerRef("v1", "Pod", "lab-0", "uid"), {})

    assert own.suspendable.ref.kind == "Notebook"
    assert own._replace(owners=(as_owner, *own.owners)).suspendable is None


@pytest.mark.parametrize(
    ("api_version", "kind", "uid", "counts"),
    [
        ("batch/v1", "Job", "mine", True),
        ("batch/v1", "Job", None, True),
        ("batch/v1", "Job", "parents", False),
        ("kubeflow.org/v1", "TFJob", "mine", True),
        ("kubeflow.org/v1", "TFJob", None, False),
        ("ray.io/v1", "RayCluster", "parents", False),
    ],
)
def test_a_suspension_record_counts_only_where_a_policy_guards_it(api_version, kind, uid, counts):
    record = json.dumps({"since": 0} | ({"uid": uid} if uid else {}))
    raw = {"metadata": {"uid": "mine", "annotations": {keys.SUSPENDED: record}}}

    owner = Owner.read(OwnerRef(api_version, kind, "x", "mine"), raw)

    assert (keys.SUSPENDED in owner.annotations) == counts


@pytest.mark.parametrize(
    ("labels", "market"),
    [
        ({"cloud.google.com/gke-preemptible": "true"}, "SPOT"),
        ({"kubernetes.azure.com/priority": "spot"}, "SPOT"),
        ({"kubernetes.azure.com/priority": "regular"}, "ON_DEMAND"),
    ],
)
def test_the_market_type_of_preemptible_nodes(labels, market):
    assert node_keys.fixed_by(labels) == {"market-type": market}
