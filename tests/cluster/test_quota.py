import json

import pytest

from profiles import keys
from tests.support.build import config, container, flavor, one_queue, pod, queue, rule
from tests.support.cluster import until
from tests.support.observer import node_of, notes_of

SPOT = {"kubernetes.azure.com/scalesetpriority": "spot"}
SPOT_TAINT = {
    "key": "kubernetes.azure.com/scalesetpriority",
    "value": "spot",
    "effect": "NoSchedule",
}


async def test_a_team_is_held_to_its_priorities_and_to_64_on_demand_cpus(cluster):
    await cluster.add_nodes("spot", nodes=2, labels=SPOT)
    await cluster.add_nodes("regular", nodes=2)
    team, production = {"team": "a"}, {"team": "a", "tier": "production"}
    rules = [
        rule("team-a", production, priority_policy={"default": 100, "min": 50}),
        rule("team-a", team, priority_policy={"max": 49, "on_violation": "force_update"}),
    ]
    on_demand = flavor("on-demand", {"market-type": "ON_DEMAND"})
    await cluster.configure(
        config([on_demand], [queue("team-a", {"on-demand": {"cpu": 64}})], rules)
    )

    assert (await cluster.dry_run(pod("p", labels=production)))["spec"]["priority"] == 100
    assert "allows 50 to 1000" in await cluster.refusal(pod("p", labels=production, priority=49))
    assert (await cluster.dry_run(pod("p", labels=team, priority=900)))["spec"]["priority"] == 49
    assert "no scheduling rule matches" in await cluster.refusal(pod("p", labels={"team": "b"}))

    await cluster.create(*(pod(f"work-{i}", cpu=16, labels=team) for i in range(6)))
    await cluster.running("work", 4)
    await cluster.waits("work-5", "needs 16 cpu on flavor 'on-demand'")
    assert await cluster.usage("team-a") == {"on-demand": {"cpu": 64}}

    await cluster.finish("work-0")
    await cluster.running("work-4")
    assert len(cluster.bound("work")) == 4
    assert not node_of(cluster.pod("work-5"))
    assert not any(node_of(p).startswith("spot") for p in cluster.pods("work") if node_of(p))


async def test_one_release_admits_exactly_one(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=2))
    await cluster.create(*(pod(f"job-{i}", gpu=1) for i in range(4)))
    await cluster.running("job", 2)

    await cluster.finish("job-0")

    await cluster.running("job-2")
    await cluster.waits("job-3", "too little of it free")
    assert cluster.ever_bound("job") == {"job-0", "job-1", "job-2"}
    assert await cluster.usage() == {"any": {"gpu": 2}}


async def test_priority_goes_before_age(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=1))
    await cluster.create(pod("first", gpu=1))
    await cluster.running("first")
    await cluster.create(pod("older", gpu=1, priority=1), pod("urgent", gpu=1, priority=2))
    await cluster.waits("urgent", "quota")

    await cluster.finish("first")

    await cluster.running("urgent")
    assert not cluster.bound("older")


async def test_work_falls_back_to_the_next_flavor_for_want_of_quota_or_of_room(cluster):
    await cluster.add_nodes("small", cpu="4", labels={"pool": "small"})
    await cluster.add_nodes("spot", labels=SPOT)
    await cluster.patch_node("spot-1", {"spec": {"taints": [SPOT_TAINT]}})
    flavors = [flavor("small", {"pool": "small"}), flavor("spot", {"market-type": "SPOT"})]
    await cluster.configure(
        config(flavors, [queue("main", {"small": {"cpu": 6}, "spot": {"cpu": 8}})])
    )

    await cluster.create(pod("too-big", cpu=5), pod("fits", cpu=4), pod("over-quota", cpu=3))

    for name, wanted in {"too-big": "spot", "fits": "small", "over-quota": "spot"}.items():
        [started] = await cluster.running(name)
        assert (node_of(started), notes_of(started)[keys.FLAVOR]) == (f"{wanted}-1", wanted)
    assert await cluster.usage() == {"small": {"cpu": 4}, "spot": {"cpu": 8}}


async def test_the_admission_is_recorded_on_the_pod(cluster):
    await cluster.add_nodes(gpus=1)
    await cluster.configure(
        config([flavor("h100:v2")], [queue("team-a:v2", {"h100:v2": {"gpu": 1}})])
    )
    await cluster.create(pod("one", gpu=1))

    [started] = await cluster.running("one")

    notes = notes_of(started)
    assert (notes[keys.QUEUE], notes[keys.FLAVOR]) == ("team-a:v2", "h100:v2")
    record = json.loads(notes[keys.ADMISSION])
    assert (record["version"], record["queue"]) == (1, "team-a:v2")
    assert record["flavors"] == {"gpu": "h100:v2"}
    assert "schedulingGates" not in started["spec"]


@pytest.mark.parametrize(
    ("order", "overhead", "charge"), [(1, 0, 7), (-1, 0, 6), (1, 1, 8), (-1, 1, 7)]
)
async def test_sidecars_init_containers_and_overhead_are_charged_as_the_scheduler_counts(
    cluster, order, overhead, charge
):
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runc"}
    name = cluster.namespace
    fixed = {"podFixed": {"cpu": str(overhead)}}
    await cluster.create(kind | {"metadata": {"name": name}, "overhead": fixed})
    inits = [container("sidecar", cpu=2, restartPolicy="Always"), container("init", cpu=5)][::order]
    subject = pod("subject", cpu=4, initContainers=inits, runtimeClassName=name)
    # kube-scheduler binds it here only if it counts no more than Berth does.
    await cluster.add_nodes(cpu=str(charge))
    await cluster.configure(one_queue(cpu=charge - 1))
    await cluster.create(subject)
    await cluster.waits("subject", f"needs {charge} cpu")

    await cluster.configure(one_queue(cpu=charge))
    await cluster.running("subject")
    assert await cluster.usage() == {"any": {"cpu": charge}}

    # And it counts no less: the stock scheduler finds not one millicore left.
    await cluster.create(pod("crumb", cpu="1m"), namespace=await cluster.other_namespace())
    await until(lambda: "Insufficient cpu" in str(cluster.pod("crumb")["status"]))


async def test_a_pod_that_waits_for_quota_evicts_nobody_and_starts_when_the_quota_rises(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    await cluster.configure(one_queue(gpu=8))
    await cluster.create(pod("low", gpu=8, priority=1))
    await cluster.running("low")
    await cluster.create(pod("high", gpu=8, priority=900))
    await cluster.waits("high", "quota of 8")

    await cluster.configure(one_queue(gpu=16))

    await cluster.running("high")
    assert not any("deletionTimestamp" in state["metadata"] for state in cluster.observer.history)


async def test_a_quota_of_zero_waits_and_says_so(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=0))

    await cluster.create(pod("gpu", gpu=1), pod("cpu", cpu=1))

    assert "has a quota of 0" in await cluster.waits("gpu", "cannot fit even when idle")
    await cluster.running("cpu")


async def test_a_terminating_pod_keeps_its_quota_until_it_is_gone(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=1))
    await cluster.create(pod("slow", gpu=1, notes={"sandbox.berth.dev/stop-seconds": "3600"}))
    await cluster.running("slow")
    await cluster.delete("slow")

    await cluster.create(pod("next", gpu=1))
    await cluster.waits("next", "too little of it free")

    await cluster.kubectl("delete", "pod", "slow", "-n", cluster.namespace, "--force")
    await cluster.running("next")


async def test_pods_found_running_are_charged_to_the_queue_they_match(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=4))
    namespace = await cluster.other_namespace()
    await cluster.create(pod("old", gpu=3), namespace=namespace)
    await cluster.running("old")
    assert await cluster.usage() == {"any": {"gpu": 0}}

    await cluster.label_namespace(namespace, "true")

    await cluster.uses({"any": {"gpu": 3}})
    await cluster.create(pod("new", gpu=2))
    await cluster.waits("new", "too little of it free")


async def test_a_pod_with_another_gate_takes_no_quota_until_that_goes(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=1))
    await cluster.create(pod("gated", gpu=1, schedulingGates=[{"name": "example.com/data"}]))
    await cluster.waits("gated", "example.com/data")
    assert await cluster.usage() == {"any": {"gpu": 0}}

    await cluster.patch_pod("gated", {"spec": {"schedulingGates": [{"name": keys.GATE}]}})

    await cluster.running("gated")


async def test_a_pod_without_its_gate_is_still_held_to_the_quota(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=0))
    await cluster.create(pod("eager", gpu=1))
    await cluster.waits("eager", "quota of 0")

    await cluster.patch_pod("eager", {"spec": {"schedulingGates": None}})

    await until(lambda: "has a quota of 0" in str(cluster.pod("eager")["status"]))
    await cluster.configure(one_queue(gpu=1))
    await cluster.running("eager")
