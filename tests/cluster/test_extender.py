"""Each verb at work under the real kube-scheduler, in both forms of the protocol."""

import pytest

from profiles import keys
from tests.support import build
from tests.support.build import config, flavor, gang, one_queue, pod, queue
from tests.support.cluster import until
from tests.support.observer import node_of, notes_of

both_forms = pytest.mark.parametrize("whole_nodes", [False, True], ids=["names", "whole-nodes"])
PREEMPTS = {"within_resource_queue": "lower_priority"}
AVOIDS_NOISE = build.affinity("podAntiAffinity", {"noisy": "yes"})


def passed(call):
    if "NodeNames" in call.answer:
        return set(call.answer["NodeNames"])
    return {node["metadata"]["name"] for node in call.answer["Nodes"]["items"]}


def noisy(name, node, **more):
    return pod(name, labels={"noisy": "yes"}, nodeSelector={build.HOSTNAME: node}, **more)


@both_forms
async def test_filter_keeps_a_pod_on_its_flavor_and_bind_binds_it(cluster, tap, whole_nodes):
    await cluster.add_nodes("ours", nodes=2, cpu="2", labels={"pool": "ours"})
    await cluster.add_nodes("roomy", nodes=2)
    await cluster.configure(
        config([flavor("f", {"pool": "ours"})], [queue("main", {"f": {"cpu": 9}})])
    )
    await tap.connect(whole_nodes=whole_nodes)

    await cluster.create(pod("one", cpu=1))

    [started] = await cluster.running("one")
    [filtered] = tap.calls("filter")
    assert (filtered.request["Nodes"] is not None) == whole_nodes
    assert passed(filtered) == {"ours-1", "ours-2"}
    assert filtered.answer["FailedAndUnresolvableNodes"].keys() == {"roomy-1", "roomy-2"}
    [bound] = await until(lambda: tap.calls("bind"))
    assert (bound.request["Node"], bound.answer) == (node_of(started), {"Error": ""})


@both_forms
@pytest.mark.parametrize(("strategy", "nodes_used"), [("PACK", 1), ("SPREAD", 3)])
async def test_prioritize_keeps_to_the_strategy_when_the_planned_node_is_ruled_out(
    cluster, tap, whole_nodes, strategy, nodes_used
):
    await cluster.add_nodes(nodes=4, gpus=8, cpu="8")
    await cluster.create(noisy("noise", "node-1"))
    await cluster.running("noise")
    await tap.connect(whole_nodes=whole_nodes)
    # Left to itself, each of these profiles would do the opposite.
    profile = "berth" if strategy == "PACK" else "gpu-binpack"

    await cluster.create(
        *gang("g", 3, gpu=2, cpu=2, strategy=strategy, affinity=AVOIDS_NOISE, schedulerName=profile)
    )

    await cluster.running("g", 3)
    assert len(cluster.nodes_of("g")) == nodes_used
    assert "node-1" not in cluster.nodes_of("g")
    assert len(tap.calls("prioritize")) == 3
    for call in tap.calls("prioritize"):
        best = max(call.answer, key=lambda entry: entry["Score"])
        assert best == {"Host": node_of(cluster.pod(call.pod)), "Score": 10}


async def test_a_lone_pods_node_is_the_profiles_choice_and_the_slot_follows(cluster):
    await cluster.add_nodes(nodes=3, gpus=1)
    await cluster.configure(one_queue())
    last = {"matchExpressions": [build.expression(build.HOSTNAME, "In", "node-3")]}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 9, "preference": last}]
    }

    await cluster.create(pod("choosy", gpu=1, affinity={"nodeAffinity": preferred}))
    await cluster.running("choosy")
    await cluster.create(*gang("rest", 2, gpu=1))

    await cluster.running("rest", 2)
    assert cluster.nodes_of("choosy") == {"node-3": 1}


@both_forms
async def test_preempt_leaves_only_the_victims_that_the_queue_allows(cluster, tap, whole_nodes):
    await cluster.add_nodes(nodes=4, gpus=8)
    queues = [queue(name, {"any": {"gpu": 32}}, preemption=PREEMPTS) for name in ("main", "other")]
    rules = [build.rule("other", {"team": "other"}), build.rule("main")]
    await cluster.configure(config([flavor("any")], queues, rules))
    await tap.connect(whole_nodes=whole_nodes)
    others = noisy("others", "node-2", gpu=1)
    others["metadata"]["labels"]["team"] = "other"
    await cluster.create(noisy("unmanaged", "node-1"), namespace=await cluster.other_namespace())
    await cluster.create(
        others,
        build.member("g", 0, 2, labels={"noisy": "yes"}, nodeSelector={build.HOSTNAME: "node-3"}),
        build.member("g", 1, 2),
        # kube-scheduler alone would take any other: this one has the highest priority.
        noisy("own", "node-4", gpu=1, priority=5),
    )
    for name, count in {"unmanaged": 1, "others": 1, "g": 2, "own": 1}.items():
        await cluster.running(name, count)

    await cluster.create(pod("quiet", gpu=1, priority=10, affinity=AVOIDS_NOISE))

    [started] = await cluster.running("quiet")
    assert node_of(started) == "node-4"
    call = tap.calls("preempt")[0]
    assert len(call.request["NodeNameToVictims" if whole_nodes else "NodeNameToMetaVictims"]) == 4
    assert call.answer["NodeNameToMetaVictims"].keys() == {"node-4"}
    assert (len(cluster.bound("unmanaged", "others", "g")), cluster.pods("own")) == (4, [])


async def test_a_queue_with_no_preemption_policy_loses_nobody(cluster, tap):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue())
    await tap.connect()
    await cluster.create(noisy("own", "node-1", gpu=1))
    await cluster.running("own")

    await cluster.create(pod("quiet", gpu=1, priority=10, affinity=AVOIDS_NOISE))

    await cluster.waits("quiet", "anti-affinity")
    assert [call.answer for call in tap.calls("preempt")][:1] == [{"NodeNameToMetaVictims": {}}]
    assert cluster.bound("own")


async def test_a_pod_over_its_quota_preempts_nobody_even_without_its_gate(cluster, tap):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(
        config([flavor("any")], [queue("main", {"any": {"gpu": 8}}, preemption=PREEMPTS)])
    )
    await tap.connect()
    await cluster.create(pod("low", gpu=8, cpu=1))
    await cluster.running("low")
    await cluster.configure(one_queue(gpu=4, preemption=PREEMPTS))
    await cluster.create(pod("high", gpu=8, priority=900))

    await cluster.patch_pod("high", {"spec": {"schedulingGates": None}})

    [call, *_] = await until(lambda: tap.calls("preempt", "high"))
    assert call.answer == {"NodeNameToMetaVictims": {}}


async def test_a_system_pod_is_not_obstructed_even_by_a_gang(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.create(*gang("g", 2, gpu=4))
    await cluster.running("g", 2)

    critical = pod("agent", gpu=4, priorityClassName="system-node-critical", schedulerName="berth")
    await cluster.create(critical, namespace="kube-system")

    await cluster.running("agent")
    await cluster.waits("g", "has 1 of its 2 members")


@pytest.mark.parametrize(
    ("verb", "body", "fault"),
    [
        ("filter", b"{", "not JSON"),
        ("filter", b"[]", "must be a JSON object"),
        ("filter", lambda p: {"NodeNames": []}, "Pod must be"),
        ("filter", lambda p: {"Pod": p}, "NodeNames or Nodes is required"),
        ("filter", lambda p: {"Pod": p, "NodeNames": ["node-1", 7]}, "each of NodeNames"),
        ("prioritize", lambda p: {"Pod": p, "Nodes": {"items": [{}]}}, "metadata must be"),
        ("prioritize", lambda p: {"Pod": {"metadata": {}}, "NodeNames": []}, "Pod.metadata.uid"),
        ("preempt", lambda p: {"Pod": p}, "NodeNameToMetaVictims or NodeNameToVictims"),
        ("preempt", lambda p: {"Pod": p, "NodeNameToMetaVictims": {"n": None}}, "[n] must be"),
        ("preempt", lambda p: {"Pod": p, "NodeNameToVictims": {"n": {"Pods": [{}]}}}, "metadata"),
        ("bind", b"", "not JSON"),
        ("bind", lambda p: {"PodName": "waiting", "Node": "node-1"}, "PodUID must be"),
    ],
)
async def test_a_malformed_request_gets_a_clear_400_and_changes_nothing(cluster, verb, body, fault):
    await cluster.create(*gang("waiting", 1, gpu=1))
    await until(lambda: "no node" in notes_of(cluster.pod("waiting-0")).get(keys.REASON, ""))
    before = await cluster.status(), cluster.pod("waiting-0")

    status, answer = await cluster.call(verb, body(before[1]) if callable(body) else body)

    assert status == 400
    assert fault in answer["Error"]
    assert (await cluster.status(), cluster.pod("waiting-0")) == before


async def test_bind_refuses_a_pod_with_no_admission_and_a_node_outside_its_flavor(cluster, tap):
    await cluster.add_nodes("ours", gpus=8, labels={"pool": "ours"})
    await cluster.add_nodes("theirs", gpus=8)
    await cluster.configure(
        config([flavor("f", {"pool": "ours"})], [queue("main", {"f": {"gpu": 1}})])
    )
    await tap.connect()
    tap.stall_bind("admitted")
    await cluster.create(pod("admitted", gpu=1), pod("waiting", gpu=1))
    await until(lambda: keys.ADMISSION in cluster.pod("admitted")["metadata"]["annotations"])

    _, unadmitted = await cluster.call("bind", build.bind_call(cluster.pod("waiting"), "ours-1"))
    _, astray = await cluster.call("bind", build.bind_call(cluster.pod("admitted"), "theirs-1"))

    assert "not admitted: needs 1 gpu" in unadmitted["Error"]
    assert "outside the pod's flavor" in astray["Error"]
    assert not cluster.bound("admitted", "waiting")
