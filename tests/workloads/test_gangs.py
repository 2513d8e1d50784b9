"""What the adapters and the annotations make of a manifest."""

import itertools

import pytest
from hypothesis import given, settings

from profiles import keys
from profiles.refusal import Refusal
from profiles.topology import Strategy, Topology
from profiles.workloads import expand, gangs
from profiles.workloads import settings as annotations
from profiles.workloads.submission import Submission
from tests.cluster.test_workloads import example
from tests.support import build
from tests.support.build import job, member, pod, ray_cluster, ray_group
from tests.support.fuzz import mangled

ALL = {keys.GANG_SIZE: "all"}
KUEUE = "kueue.x-k8s.io"


def submissions(manifest, managed=True):
    made = expand.pods_of(manifest, map(str, itertools.count()))
    return [
        Submission.read("ns", p)._replace(owners=o, in_managed_namespace=managed) for p, o in made
    ]


def gangs_of(manifest, **more):
    return [gangs.gang_of(each, Topology()) for each in submissions(manifest, **more)]


def changed(name, change):
    [manifest] = example(name)
    change(manifest)
    return manifest


@pytest.mark.parametrize(
    ("spec", "status", "size", "remaining"),
    [
        ({"completions": 2}, {}, 2, 2),
        ({"completions": 10}, {"succeeded": 7}, 4, 3),
        ({"completions": 10}, {"succeeded": 2, "failedIndexes": "1,3-5"}, 4, 4),
        ({"completions": None}, {}, 4, None),
        ({"completions": None}, {"succeeded": 1}, 4, 0),
    ],
)
def test_a_job_is_no_larger_than_its_remaining_completions(spec, status, size, remaining):
    [gang, *_] = gangs_of(job("j", pod("x"), 4, notes=ALL, **spec) | {"status": status})

    assert (gang.name, gang.size, gang.spec.remaining) == ("j", size, remaining)


@pytest.mark.parametrize(
    ("group", "spec", "size"),
    [
        (ray_group("g", 2, numOfHosts=3), {}, 7),
        (ray_group("g", 9, maxReplicas=4), {}, 5),
        (ray_group("g", 0, minReplicas=2), {}, 3),
        (ray_group("g", 5, minReplicas=2, suspend=True), {}, 1),
        (ray_group("g", 5, minReplicas=2, numOfHosts=2), {"enableInTreeAutoscaling": True}, 5),
    ],
)
def test_a_ray_clusters_size(group, spec, size):
    assert {gang.size for gang in gangs_of(ray_cluster("ray", group, **spec))} == {size}


def test_ray_is_a_gang_only_when_it_asks_and_only_in_a_managed_namespace():
    off = ray_cluster("ray")
    off["metadata"]["labels"] = {"ray.io/gang-scheduling-enabled": "false"}

    assert gangs_of(ray_cluster("ray", enabled=False)) == gangs_of(off) == [None]
    assert gangs_of(ray_cluster("ray"), managed=False) == [None]


@pytest.mark.parametrize(
    ("spec", "has_submitter", "can_suspend"),
    [
        ({}, True, True),
        ({"submissionMode": "SidecarMode"}, False, True),
        ({"shutdownAfterJobFinishes": False}, True, False),
    ],
)
def test_a_ray_job(spec, has_submitter, can_suspend):
    [head] = submissions(build.ray_job("job", **spec))

    gang = gangs.gang_of(head, Topology())

    assert (gang.name, bool(gang.spec.submitter), bool(head.suspendable)) == (
        "job",
        has_submitter,
        can_suspend,
    )


def test_a_pytorch_jobs_minimum_always_has_its_master():
    policy = {"runPolicy": {"schedulingPolicy": {"minAvailable": 2}}}

    [master, *_] = gangs_of(changed("pytorchjob", lambda m: m["spec"].update(policy)))

    assert (master.size, master.role, dict(master.spec.roles)) == (
        2,
        "master",
        {"master": 1, "": 1},
    )


def test_each_job_of_a_cron_job_is_a_gang_of_its_own():
    template = {"spec": job("", pod("x"), 2)["spec"]}
    metadata = {"name": "nightly", "annotations": ALL}
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata}

    [gang, _] = gangs_of(cron | {"spec": {"jobTemplate": template}})

    assert (gang.name, gang.size) == ("nightly-0", 2)


def test_a_job_with_kueues_topology_is_a_gang_as_it_is_under_kueue():
    near = pod("x", notes={f"{KUEUE}/podset-required-topology": "zone"})

    [gang, *_] = gangs_of(job("j", near, 3))

    assert (gang.size, gang.topology.over_labels) == (3, (("zone", Strategy.STRICT_PACK),))


EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "zone"}
ORDERED = build.controller("StatefulSet", "s", member("g", 0, 3), replicas=3)


@pytest.mark.parametrize(
    ("manifest", "told"),
    [
        *(
            (member("g", 0, size), "berth.dev/gang-size is")
            for size in (0, -1, "1.5", "", "x", 10_001, "٣")
        ),
        (member("g", 0, "all"), "is all, and the pod has no owner"),
        (member("g", 0, 2, strategy="pack"), "berth.dev/strategy: 'pack' is not a strategy"),
        (member("g", 0, 2, strategy="PACK", topology={}), "are both set"),
        (
            member("g", 0, 2, topology=[{"zone": "PACK"}]),
            "berth.dev/topology-strategy: expected a map",
        ),
        (member("g", 0, 2, topology={"": "PACK"}), "is not a node label's key"),
        (member("g", 0, 2, topology=dict.fromkeys("abcde", "PACK")), "over the limit of 4"),
        (
            member("g", 0, 2, notes={keys.GROUP_TOPOLOGY_STRATEGY: "{a: b}"}),
            "group-topology-strategy",
        ),
        (pod("p", labels={f"{KUEUE}/pod-group-name": "g"}), "pod-group-total-count"),
        (
            pod("p", notes={"scheduling.volcano.sh/group-min-member": "0"}),
            "group-min-member is '0'",
        ),
        (ORDERED, "podManagementPolicy: Parallel"),
        (
            changed("jobset", lambda m: m["metadata"]["annotations"].update(EXCLUSIVE)),
            "no follower",
        ),
        (
            ray_cluster(
                "ray",
                ray_group("g", 0, minReplicas="2", suspend=False),
                enableInTreeAutoscaling=True,
            ),
            "minReplicas must be",
        ),
    ],
)
def test_bad_input_is_refused_by_the_name_of_its_key(manifest, told):
    with pytest.raises(Refusal) as refusal:
        gangs_of(manifest)

    assert told in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90m", 5400), ("1h30m", 5400), (" 7d ", 604_800), ("1.5h", 5400), ("45s", 45)]
    + [(bad, None) for bad in ("90", "", "0s", "-1h", "1w", "m", "1e9s", "0.5s")],
)
def test_max_runtime(text, seconds):
    [submission] = submissions(pod("p", notes={keys.MAX_RUNTIME: text}))

    if seconds:
        assert annotations.max_runtime(submission) == seconds
    else:
        with pytest.raises(Refusal, match="max-runtime is"):
            annotations.max_runtime(submission)


@pytest.mark.parametrize(
    "name", ["job", "rayjob", "raycluster", "jobset", "leaderworkerset", "pytorchjob"]
)
def test_a_mangled_owner_gives_a_gang_or_a_refusal_and_nothing_else(name):
    [manifest] = example(name)
    [submission, *_] = submissions(manifest)
    *inner, top = submission.owners
    outcomes = set()

    @settings(max_examples=100)
    @given(mangled(manifest["spec"]))
    def read(spec):
        owner = type(top).read(top.ref, manifest | {"spec": spec})
        try:
            gang = gangs.gang_of(submission._replace(owners=(*inner, owner)), Topology())
        except Refusal:
            outcomes.add("refusal")
        else:
            assert gang is None or gang.size > 0
            outcomes.add("gang")

    read()
    assert outcomes == {"gang", "refusal"}
