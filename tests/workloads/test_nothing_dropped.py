"""A required topology or a gang size, in any scheduler's words, is kept or refused."""

import copy
import json

import pytest

from profiles import keys
from profiles.refusal import Refusal
from profiles.workloads.gang_topologies import UNGROUPED
from profiles.workloads.kinds import pod_groups
from profiles.workloads.submission import Owner, OwnerRef
from tests.support import build
from tests.support.build import RACK, ZONE, job, pod, ray_cluster, ray_group
from tests.workloads.manifests import annotate, example, gang_of, gangs_of, pods_of, under

REQUIRED = {keys.KUEUE_REQUIRED: RACK}
IN_A_RACK = {keys.TOPOLOGY_STRATEGY: json.dumps(build.ONE_RACK)}
SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
HARD = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
YUNIKORN = "yunikorn.apache.org"


def job_set(*notes):
    """A replicated Job of two Jobs of two pods, for each set of annotations."""
    manifest = example("jobset", {})
    [first] = manifest["spec"]["replicatedJobs"]
    jobs = [copy.deepcopy(first) | {"name": name} for name, _ in zip("ab", notes, strict=False)]
    for each, own in zip(jobs, notes, strict=True):
        annotate(each["template"]["spec"]["template"], own)
    return manifest | {"spec": {"replicatedJobs": jobs}}


def summary(found):
    return sorted({(g.name, g.size, g.topology.domain_keys) for g in found if g})


def test_kueues_topology_binds_all_the_jobs_of_a_replicated_job():
    assert summary(gangs_of(job_set(REQUIRED, {keys.KUEUE_REQUIRED: ZONE}))) == [
        ("pretrain-a", 4, (RACK,)),
        ("pretrain-b", 4, (ZONE,)),
    ]
    assert gangs_of(job_set(REQUIRED, {}))[4:] == [None] * 4


def test_a_pod_set_group_is_one_gang():
    together = REQUIRED | {keys.KUEUE_POD_SET_GROUP: "both"}

    assert summary(gangs_of(job_set(together, together))) == [("pretrain-both", 8, (RACK,))]


@pytest.mark.parametrize("key", [keys.KUEUE_REQUIRED, keys.KAI_REQUIRED])
@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("tfjob", ("tfReplicaSpecs", "Worker", "template")),
        ("mpijob", ("mpiReplicaSpecs", "Worker", "template")),
        ("daskcluster", ("worker",)),
        ("volcano-job", ("tasks", 1, "template")),
        ("rayservice", ("rayClusterConfig", "workerGroupSpecs", 0, "template")),
    ],
)
def test_a_topology_on_the_workers_template_makes_a_gang_and_binds_only_them(name, path, key):
    manifest = example(name, {})
    manifest["metadata"]["labels"], template = {}, manifest["spec"]
    for step in path:
        template = template[step]
    annotate(template, {key: RACK})

    first, *workers = gangs_of(manifest)

    assert (first.size, first.abstains) == (4, True)
    assert summary(workers) == [(first.name, 4, (RACK,))]
    assert not any(each.abstains for each in workers)


def test_each_of_several_pod_sets_has_a_domain_of_its_own():
    groups = ray_group("a", 2), ray_group("b", 2)
    for group in groups:
        annotate(group["template"], REQUIRED)

    _, *workers = gangs_of(ray_cluster("ray", *groups, enabled=False))

    assert [(g.group, g.within_groups.domain_keys) for g in workers] == [
        (name, (RACK,)) for name in "aabb"
    ]
    assert {g.topology.domain_keys for g in workers} == {()}


def test_slices_become_groups():
    sliced = pod("x", notes={keys.KUEUE_SLICE: RACK, SLICE_SIZE: "2", keys.KUEUE_REQUIRED: ZONE})

    found = gangs_of(job("j", sliced, 4, completionMode="Indexed"))

    assert [g.group for g in found] == ["/0", "/0", "/1", "/1"]
    assert {(g.topology.domain_keys, g.within_groups.domain_keys) for g in found} == {
        ((ZONE,), (RACK,))
    }
    by_job = gangs_of(job_set({keys.KUEUE_SLICE: RACK}))
    assert [g.group for g in by_job] == ["a-0", "a-0", "a-1", "a-1"]


def test_berths_own_strategy_does_not_displace_what_kueue_requires():
    notes = {keys.GANG_SIZE: "all", keys.STRATEGY: "SPREAD"}

    [gang, _] = gangs_of(job("j", pod("x", notes=REQUIRED), 2, notes=notes))

    assert (gang.topology.over_nodes, gang.topology.domain_keys) == ("SPREAD", (RACK,))


@pytest.mark.parametrize(
    ("notes", "size", "domain"),
    [
        (IN_A_RACK, 3, (RACK,)),
        ({keys.KAI_REQUIRED: RACK}, 3, (RACK,)),
        ({keys.KAI_SIZE: "2"}, 2, ()),
    ],
)
def test_a_required_topology_or_kais_size_on_a_job_makes_it_a_gang(notes, size, domain):
    assert summary(gangs_of(job("j", pod("x"), 3, notes=notes))) == [("j", size, domain)]


@pytest.mark.parametrize("name", ["job", "leaderworkerset", "tfjob", "sparkapplication"])
def test_a_group_topology_on_an_owner_with_no_groups_holds_its_pods_as_one(name):
    found = gangs_of(example(name, {keys.GROUP_TOPOLOGY_STRATEGY: json.dumps(build.ONE_RACK)}))

    assert {(g.group, g.within_groups.domain_keys) for g in found} == {(UNGROUPED, (RACK,))}


def test_a_preference_refuses_nothing():
    near = pod("x", notes={keys.KUEUE_PREFERRED: RACK})

    assert gangs_of(build.controller("StatefulSet", "s", near, replicas=2)) == [None] * 2


def test_scheduler_plugins_older_labels():
    prefix = "pod-group.scheduling.sigs.k8s.io"
    labelled = pod("p", labels={f"{prefix}/name": "g", f"{prefix}/min-available": "3"})

    assert summary(gangs_of(labelled)) == [("g", 3, ())]


def in_pod_group(kind, notes, **spec):
    [member] = pods_of(pod("p", notes=notes))
    return gang_of(member, pod_group=kind.owner_spec({"spec": spec}))


def test_kais_pod_group_gives_a_size_and_a_topology():
    levels = {"requiredTopologyLevel": ZONE, "preferredTopologyLevel": RACK}

    gang = in_pod_group(
        pod_groups.KAI_POD_GROUP, {"pod-group-name": "g"}, minMember=5, topologyConstraint=levels
    )

    assert (gang.size, dict(gang.topology.over_labels)) == (5, {ZONE: "STRICT_PACK", RACK: "PACK"})


def test_volcanos_pod_group_keeps_its_tasks_and_reads_a_resource_quotas_names():
    notes = {"scheduling.k8s.io/group-name": "g", "volcano.sh/task-spec": "ps"}
    amounts = {"count/pods": "3", "requests.cpu": "2", "limits.cpu": "9", "limits.memory": "1Gi"}
    amounts |= {f"requests.{build.GPU}": "4", build.GPU: "4"}
    spec = {"minMember": 3, "minTaskMember": {"ps": 1, "worker": 2}, "minResources": amounts}

    gang = in_pod_group(pod_groups.VOLCANO_POD_GROUP, notes, **spec)

    assert (gang.role, dict(gang.spec.roles)) == ("ps", {"ps": 1, "worker": 2})
    assert dict(gang.spec.min_resources) == {"cpu": 2000, build.GPU: 4}
    with pytest.raises(Refusal, match="Volcano's networkTopology requires"):
        in_pod_group(pod_groups.VOLCANO_POD_GROUP, notes, **spec, **HARD)


def task_groups(own, **sizes):
    groups = [{"name": n, "minMember": m, "minResource": {"cpu": "2"}} for n, m in sizes.items()]
    return {f"{YUNIKORN}/task-group-name": own, f"{YUNIKORN}/task-groups": json.dumps(groups)}


def test_yunikorns_task_groups_are_a_gang():
    member = pod("x", labels={"applicationId": "app"}, notes=task_groups("b", a=1, b=2))

    [gang] = gangs_of(member)

    assert (gang.name, gang.size, gang.role) == ("app", 3, "b")


def test_under_yunikorns_words_a_drivers_executors_come_later():
    labels, notes = {"spark-app-selector": "app"}, task_groups("d", d=1, e=3)
    made = pod("x", labels=labels | {"spark-role": "driver"}, notes=notes)
    own = {f"{YUNIKORN}/task-group-name": "e"}
    [executor] = pods_of(pod("y", labels=labels | {"spark-role": "executor"}, notes=own))
    executor = executor._replace(owners=(Owner.read(OwnerRef("v1", "Pod", "x", "uid"), made),))

    [first], second = gangs_of(made), gang_of(executor)

    assert (first.size, [each[:2] for each in first.spec.later]) == (1, [("e", 3)])
    assert second == first._replace(role="e")


def on_workers(notes):
    manifest = example("tfjob", {})
    annotate(manifest["spec"]["tfReplicaSpecs"]["Worker"]["template"], notes)
    return manifest


@pytest.mark.parametrize(
    ("manifest", "told"),
    [
        (example("volcano-job", {}, **HARD), "Volcano's networkTopology requires"),
        (build.controller("StatefulSet", "s", pod("x", notes=REQUIRED), replicas=2), "Parallel"),
        (on_workers(IN_A_RACK), "Put berth.dev/gang-size on TFJob 'rank'"),
        (job("j", pod("x", notes={keys.KUEUE_SLICE: RACK}), 2), "needs a size"),
        (job("j", pod("x", notes={keys.KUEUE_SLICE: RACK, SLICE_SIZE: "2"}), 4), "which slice"),
        (
            job("j", pod("x", notes=REQUIRED | {f"{keys.KUEUE_SLICE}-constraints": "[]"}), 2),
            "constraints requires a topology that Berth cannot read",
        ),
        (pod("p", notes={"scheduling.volcano.sh/group-min-member": "2"}), "needs a gang"),
        (pod("p", notes={f"{YUNIKORN}/task-group-name": "a"}), "has no size"),
        (pod("p", notes=task_groups("a", a=2)), "needs an application"),
        (pod("p", labels={"applicationId": "x"}, notes=task_groups("b", a=2)), "is not in"),
        (pod("p", labels={"applicationId": "x"}, notes=task_groups("a", a="2")), "cannot be read"),
    ],
)
def test_what_cannot_be_kept_is_refused_with_the_reason(manifest, told):
    with pytest.raises(Refusal, match=told):
        gangs_of(manifest)


def test_a_required_topology_on_an_unknown_kind_asks_for_a_size():
    with pytest.raises(Refusal, match="cannot read a size from Fleet 'outer'"):
        gang_of(under(pods_of(pod("p"))[0], "Fleet", IN_A_RACK))


def test_berths_topology_takes_the_place_of_volcanos():
    assert summary(gangs_of(example("volcano-job", **HARD))) == [("fold", 4, (RACK,))]
