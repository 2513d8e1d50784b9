"""The webhook, as the real API server calls it."""

import json

import pytest

from berth import paths
from profiles import keys
from tests.support import build
from tests.support.build import config, gang, member, one_queue, pod, priority_class, queue, rule
from tests.support.cluster import until
from tests.support.observer import notes_of

GATE = [{"name": keys.GATE}]


def with_policy(**policy):
    return config(queues=[queue("main", {})], rules=[rule("main", priority_policy=policy or None)])


def is_untouched(created):
    return not notes_of(created) and "schedulingGates" not in created["spec"]


async def test_with_no_configuration_pods_pass_through_and_gangs_still_hold(cluster):
    [lone] = await cluster.create(pod("lone", cpu=1))
    await cluster.create(*gang("g", 3, cpu=40))

    assert "schedulingGates" not in lone["spec"]
    # So an autoscaler sees it, as it would without Berth.
    await until(lambda: "Unschedulable" in str(cluster.pod("lone")["status"]))
    await cluster.add_nodes(nodes=2)
    await cluster.running("lone")
    await cluster.waits("g", "no room")
    assert await cluster.refusal(pod("pinned", nodeName="node-1")) is None


async def test_a_pod_gets_its_queue_profile_priority_and_gate(cluster):
    await cluster.configure(with_policy(default=20))
    example = pod("unnamed")
    example["metadata"] = {"generateName": "trial-"}

    routed = await cluster.dry_run(example)

    assert routed["metadata"]["name"].startswith("trial-")
    assert notes_of(routed)[keys.QUEUE] == "main"
    spec = routed["spec"]
    assert (spec["schedulerName"], spec["priority"], spec["schedulingGates"]) == ("berth", 20, GATE)
    assert (await cluster.status())["workloads"] == []
    assert await cluster.client.items("/api/v1/pods") == []


async def test_routing_a_routed_pod_changes_nothing(cluster):
    rules = [
        rule("asked", {"profile": "zone-spread"}),
        rule(
            "main",
            profile="zone-spread",
            priority_policy={"max": 49, "on_violation": "force_update"},
        ),
    ]
    await cluster.configure(config(queues=[queue("asked", {}), queue("main", {})], rules=rules))
    once = await cluster.dry_run(member("g", 0, 2, priority=900))

    twice = await cluster.dry_run(once)

    assert (twice["spec"], notes_of(twice)) == (once["spec"], notes_of(once))
    assert (notes_of(twice)[keys.QUEUE], twice["spec"]["priority"]) == ("main", 49)


async def test_what_a_copied_manifest_says_of_its_admission_is_dropped(cluster):
    await cluster.configure(one_queue())
    stale = {keys.QUEUE: "rich", keys.FLAVOR: "h100", keys.ADMISSION: "{}", keys.USER: "ann"}

    routed = await cluster.dry_run(pod("copy", notes=stale | {"own": "kept"}))

    fresh = {keys.QUEUE: "main", keys.ASKED_PROFILE: "", keys.USER: "sandbox-admin"}
    assert notes_of(routed) == fresh | {"own": "kept"}


async def test_priority_comes_from_the_label_then_the_pods_own_class_then_the_rule(cluster):
    await cluster.create(
        priority_class("patient", 30, preemptionPolicy="Never"),
        priority_class("huge", 50_000),
        priority_class("everyone", 700, globalDefault=True),
    )
    unmanaged = await cluster.other_namespace()

    async def priority(namespace=None, **settings):
        return (await cluster.dry_run(pod("p", **settings), namespace))["spec"]["priority"]

    async def has_default():
        return await priority(unmanaged) == 700

    await until(has_default)
    await cluster.configure(with_policy(default=20, min=10, max=60, on_violation="force_update"))
    assert await priority(priority=55, priorityClassName="patient") == 55
    assert await priority(priorityClassName="patient") == 30
    assert await priority(priorityClassName="huge") == 60
    assert await priority(priority=0) == 10
    assert await priority() == 20

    await cluster.configure(with_policy(min=10))
    assert await priority() == 10
    assert "PriorityClass 'huge'" in await cluster.refusal(pod("p", priorityClassName="huge"))

    await cluster.configure(with_policy())
    assert await priority(priorityClassName="huge") == 50_000
    assert await priority(priority=1000) == 1000
    assert await priority() == 0


async def test_every_priority_has_its_class_and_a_deleted_one_comes_back(cluster):
    classes = await cluster.client.items(paths.PRIORITY_CLASSES)
    assert {each["value"] for each in classes} >= set(range(1001))

    await cluster.client.delete(f"{paths.PRIORITY_CLASSES}/berth-priority-7")

    await until(lambda: cluster.client.find(f"{paths.PRIORITY_CLASSES}/berth-priority-7"))


async def test_the_profile_comes_from_the_label_the_name_the_rule_then_the_default(cluster):
    profiles = [{"schedulerName": name} for name in ("labelled", "Named", "ruled", "usual")]
    rules = [rule("main", {"ruled": "yes"}, profile="ruled"), rule("main")]
    await cluster.configure(
        config(queues=[queue("main", {})], rules=rules, profiles=profiles, default_profile="usual")
    )
    ruled = {"ruled": "yes"}

    async def profile(**settings):
        return (await cluster.dry_run(pod("p", **settings)))["spec"]["schedulerName"]

    labelled = ruled | {keys.PROFILE: "labelled"}
    assert await profile(labels=labelled, schedulerName="Named") == "labelled"
    assert await profile(labels=ruled, schedulerName="Named") == "Named"
    assert await profile(labels=ruled, schedulerName="default-scheduler") == "ruled"
    assert await profile() == "usual"
    refusal = await cluster.refusal(pod("p", labels={keys.PROFILE: "nmaed"}))
    assert (
        "Named, berth, gpu-binpack, labelled, memory-locality, ruled, usual, zone-spread" in refusal
    )


async def test_outside_managed_namespaces_only_pods_that_ask_are_managed(cluster):
    await cluster.configure(one_queue(profiles=[{"schedulerName": "training"}]))
    plain, observed = await cluster.other_namespace(), await cluster.other_namespace("observe")
    asking = [pod("p", labels={keys.PROFILE: "training"}), pod("p", schedulerName="training")]

    for each in asking:
        assert (await cluster.dry_run(each, plain))["spec"]["schedulingGates"] == GATE
        for namespace in (observed, "kube-system", keys.OWN_NAMESPACE):
            assert is_untouched(await cluster.dry_run(each, namespace))
    assert is_untouched(await cluster.dry_run(pod("p"), plain))
    assert is_untouched(await cluster.dry_run(pod("p", schedulerName="volcano"), plain))


async def test_a_daemon_sets_pods_are_untouched_and_a_pod_that_poses_as_one_is_not(cluster):
    await cluster.add_nodes(gpus=1)
    await cluster.configure(one_queue(cpu=0))
    [daemons] = await cluster.create(build.controller("DaemonSet", "agent", pod("x", cpu=1)))
    [agent] = await cluster.running("agent")
    poser = pod("poser", cpu=1)
    poser["metadata"]["ownerReferences"] = agent["metadata"]["ownerReferences"]

    assert is_untouched(agent)
    assert agent["metadata"]["ownerReferences"][0]["uid"] == daemons["metadata"]["uid"]
    assert await cluster.usage() == {"any": {"cpu": 0}}
    assert (await cluster.dry_run(poser))["spec"]["schedulingGates"] == GATE


async def test_a_kubelets_mirror_pod_is_untouched_and_anyone_elses_is_refused(cluster):
    await cluster.configure(one_queue())
    mirror = json.dumps(pod("static", nodeName="n", notes={"kubernetes.io/config.mirror": "1"}))
    create = ["create", "-n", cluster.namespace, "--dry-run=server", "-o=json", "-f", "-"]
    kubelet = ["--as=system:node:n", "--as-group=system:nodes", "--validate=false"]
    mirror = mirror.replace('"spec": {', '"spec": {"automountServiceAccountToken": false, ')

    by_kubelet = await cluster.kubectl(*create, *kubelet, stdin=mirror)
    by_user = await cluster.kubectl(*create, stdin=mirror)

    assert keys.QUEUE not in notes_of(json.loads(by_kubelet.out))
    assert "nodeName 'n' would take this pod past Berth's quotas" in by_user.err


async def test_rules_and_settings_see_a_pods_owners(cluster):
    await cluster.add_nodes()
    rules = [
        rule("serving", {"team": "a", "workload-kind": "Deployment", "workload-type": "service"}),
        rule("batch", {"team": "a", "workload-type": "job"}),
    ]
    await cluster.configure(config(queues=[queue("serving", {}), queue("batch", {})], rules=rules))
    labels = {"team": "a", keys.PRIORITY: "7"}

    await cluster.create(
        build.controller("Deployment", "web", pod("x"), labels=labels),
        build.job("train", pod("x", cpu=40), 2, labels=labels, notes={keys.GANG_SIZE: "2"}),
    )

    [web] = await cluster.running("web")
    assert (notes_of(web)[keys.QUEUE], web["spec"]["priority"]) == ("serving", 7)
    await cluster.waits("train", "no room for 2 x (40 cpu)")
    assert (await cluster.workload("train"))["queue"] == "batch"
    forged = pod("p", labels={"team": "a", "workload-type": "job"})
    assert "workload-type in [job] (it is 'workspace')" in await cluster.refusal(forged)


@pytest.mark.parametrize(
    ("example", "advice"),
    [
        (pod("p", nodeName="node-1"), "select the node with the nodeSelector"),
        (pod("p", schedulerName="volcano"), "Remove it, or name a profile: berth, gpu-binpack"),
        (pod("p", priority="high"), "Use a whole number from 0 to 1000"),
        (pod("p", labels={keys.GANG: "g"}), "Add the annotation berth.dev/gang-size"),
        (member("g", 0, "0"), "berth.dev/gang-size is '0'. Use a whole number from 1 to"),
        (member("g", 0, 2, strategy="pack"), "Did you mean 'PACK'?"),
        (member("g", 0, 2, strategy="PACK", topology={}), "are both set"),
    ],
)
async def test_a_refusal_says_what_to_change(cluster, example, advice):
    await cluster.configure(one_queue())

    assert advice in await cluster.refusal(example)


async def test_while_berth_is_down_only_new_managed_pods_are_refused(cluster):
    await cluster.add_nodes()
    await cluster.configure(one_queue())
    plain = await cluster.other_namespace()
    await cluster.create(pod("running"))
    await cluster.running("running")

    assert await cluster.box.stop_berth() == 0

    assert "failed calling webhook" in await cluster.refusal(pod("p"))
    assert await cluster.refusal(pod("p"), plain) is None
    assert await cluster.refusal(pod("p", schedulerName="berth"), "kube-system") is None
    await cluster.create(build.controller("DaemonSet", "agent", pod("x")))
    await cluster.running("agent")
    await cluster.delete("running")
    await until(lambda: not cluster.pods("running"))

    await cluster.restart_berth()
    assert await cluster.refusal(pod("p")) is None
