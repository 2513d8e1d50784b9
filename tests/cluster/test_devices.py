"""Devices that pods claim through DRA, and GPUs that are split or shared."""

import json
from pathlib import Path

import pytest
import yaml

from berth.sandbox import nodes
from berth.sandbox.nodes import DRA, DRIVER, GPU, RACK
from profiles import keys
from tests.support import build, devices, operators
from tests.support.build import ONE_RACK, PREEMPTS, gang, job, one_queue, pod
from tests.support.cluster import until
from tests.support.devices import MIG, ask, own, shared, template
from tests.workloads.manifests import led_by_a_ready_leader

EXAMPLE = Path(__file__).parents[2] / "examples/dra.yaml"
LARGE = f"device.capacity['{DRIVER}'].memory.compareTo(quantity('64Gi')) >= 0"


@pytest.fixture(autouse=True)
async def no_devices_are_left(cluster):
    yield
    for plural in ("resourceslices", "deviceclasses"):
        await cluster.client.delete(f"{DRA}/{plural}")


async def gpus(cluster, amount):
    await cluster.uses({"any": {"gpu": amount}})


async def checked(cluster, *manifests):
    text = "\n---\n".join(map(json.dumps, manifests)).encode()
    ran = await cluster.berth("check", "-f", "-", "-n", cluster.namespace, "-o", "json", stdin=text)
    return json.loads(ran.out)


async def test_claims_count_against_quota_in_every_form_and_after_a_kill(cluster):
    await cluster.add_nodes(nodes=4, dra_gpus=4)
    await cluster.configure(one_queue(gpu=11))
    await cluster.create(
        template("two", ask(2)),
        template("all", ask(None)),
        template("either", ask(3, where="false"), ask(1)),
        devices.claim("common", ask(2)),
    )

    await cluster.create(pod("whole", **own("all")))
    await cluster.running("whole")
    await cluster.create(pod("first", **own("either")))
    await cluster.running("first")
    await gpus(cluster, 5)
    await cluster.create(
        pod("pair", **own("two")), *(pod(f"s-{n}", **shared("common")) for n in "abc")
    )
    await cluster.running("s", 3)
    await cluster.running("pair")
    await gpus(cluster, 9)
    await cluster.create(pod("second", **own("either")))
    await cluster.waits("second", "needs 3 gpu")

    await cluster.restart_berth()
    await gpus(cluster, 9)
    await cluster.finish("s-a", "s-b")
    await cluster.waits("second", "needs 3 gpu")
    await gpus(cluster, 9)
    await cluster.finish("s-c")
    await cluster.running("second")
    await gpus(cluster, 8)
    assert sum(map(len, (await devices.allocated(cluster)).values())) == 8


async def test_a_pod_cannot_get_devices_by_sharing_a_claim_with_one_that_waits(cluster):
    await cluster.add_nodes(dra_gpus=4)
    await cluster.configure(one_queue(gpu=0))
    await cluster.create(devices.claim("common", ask(2)))

    await cluster.create(
        pod("payer", priority=9, **shared("common")), pod("rider", **shared("common"))
    )

    await cluster.waits("payer", "needs 2 gpu")
    await cluster.waits("rider", "is shared with pod payer")
    await cluster.delete("payer")
    await cluster.waits("rider", "needs 2 gpu")
    assert await devices.allocated(cluster) == {}


async def test_a_gang_keeps_to_a_rack_with_devices_and_preempts_for_them(cluster):
    await cluster.add_nodes(racks=2, nodes=2, dra_gpus=4)
    await cluster.configure(one_queue(preemption=PREEMPTS))
    await cluster.create(template("four", ask(4)), template("one", ask()))
    for rack, priority in (("r1", 1), ("r2", 9)):
        await cluster.create(pod(rack, priority=priority, nodeSelector={RACK: rack}, **own("one")))
        await cluster.running(rack)
    notes = {keys.GANG_SIZE: "all", keys.TOPOLOGY_STRATEGY: json.dumps(ONE_RACK)}
    train = job("train", pod("x", priority=5, **own("four")), 2, notes=notes)

    foreseen = await checked(cluster, train)
    await cluster.create(train)

    assert [victim["name"] for victim in foreseen["victims"]] == ["r1"]
    await cluster.running("train", 2)
    assert cluster.domains_of("train") == {"r1"}
    assert (len(cluster.bound("r1")), len(cluster.bound("r2"))) == (0, 1)
    drawn = json.loads(await cluster.read("/api/map"))
    rows = [node for rack in drawn["racks"] for node in rack["nodes"]]
    assert {(row["resource"], row["capacity"]) for row in rows} == {("gpu", 4)}
    assert sorted(sum(n for _, n in row["used"]) for row in rows) == [0, 1, 4, 4]


async def test_a_leader_is_admitted_only_with_the_devices_that_its_workers_will_claim(cluster):
    await cluster.add_nodes("small", nodes=2, dra_gpus=2, gpu_memory="24Gi", labels={RACK: "small"})
    await cluster.add_nodes("large", nodes=3, dra_gpus=2, labels={RACK: "large"})
    await cluster.configure(one_queue(gpu=4))
    lws, large = led_by_a_ready_leader(), template("large", ask(2, where=LARGE))
    lws["metadata"]["annotations"][keys.TOPOLOGY_MEMBERS] = "all"
    for role, claims in (("leader", {}), ("worker", own("large"))):
        pods = build.template(pod("x", restartPolicy="Always", **claims))
        lws["spec"]["leaderWorkerTemplate"][f"{role}Template"] = pods
    [foreseen] = (await checked(cluster, large, lws))["workloads"]
    await operators.install(cluster, "LeaderWorkerSet")
    [created] = await cluster.create(lws)
    leader = await operators.leader_of(cluster, created, 0)
    await cluster.waits("llm-0", "from template 'large', for the worker pods, cannot be made")

    await cluster.create(large)
    await cluster.running("llm")
    await cluster.create(pod("rival", **own("large")))
    await cluster.waits("rival", f"held for {cluster.namespace}/llm-0")
    await operators.workers_of(cluster, created, leader)

    await cluster.running("llm", 3)
    assert (cluster.domains_of("llm"), foreseen["domain"]) == ({"large"}, {RACK: "large"})


async def test_selectors_choose_nodes_and_one_that_berth_cannot_evaluate_is_still_charged(cluster):
    await cluster.add_nodes("small", dra_gpus=2, gpu_memory="24Gi")
    await cluster.add_nodes("large", dra_gpus=2)
    await cluster.configure(one_queue(gpu=4, preemption=PREEMPTS))
    opaque = f"[0, 1].exists(i, device.attributes['{DRIVER}'].index == i) && !({LARGE})"
    await cluster.create(
        template("large", ask(2, where=LARGE)), template("opaque", ask(2, where=opaque))
    )

    await cluster.create(
        pod("low", priority=2, **own("large")), pod("lower", priority=1, **own("opaque"))
    )
    await cluster.running("low")
    await cluster.running("lower")
    await gpus(cluster, 4)
    await cluster.create(pod("high", priority=5, **own("large")))

    await cluster.running("high")
    assert (cluster.nodes_of("high"), cluster.nodes_of("lower")) == ({"large-1": 1}, {"small-1": 1})
    none = template("none", ask(where="device.driver == 'other'"))
    found = await checked(cluster, none, pod("p", **own("none")))
    assert found["workloads"][0]["verdict"] == "never"


async def test_mig_slices_count_in_sevenths_and_a_channel_is_no_gpu(cluster):
    channels = "compute-domain.nvidia.com"
    await cluster.add_nodes()
    await cluster.create(
        nodes.device_class(MIG, "mig"), nodes.device_class("link", "channel", channels)
    )
    profiles = ["3g.40gb", "1g.10gb", "1g.10gb", "2g.20gb"]
    await devices.add(cluster, "node-1", [devices.mig(f"m{n}", p) for n, p in enumerate(profiles)])
    await devices.add(cluster, "node-1", [devices.device("channel-0", "channel")], channels)
    await cluster.configure(one_queue(gpu=0.75))
    for size in ("1g.10gb", "3g.40gb", "2g.20gb"):
        where = f"device.attributes['{DRIVER}'].profile == '{size}'"
        await cluster.create(template(size[:2], ask(of=MIG, where=where)))
    await cluster.create(template("link", ask(of="link")))

    await cluster.create(
        *(pod(f"a-{n}", **own(t)) for n, t in enumerate(("1g", "1g", "3g", "link")))
    )
    await cluster.running("a", 4)
    await gpus(cluster, 0.714)
    await cluster.create(pod("more", **own("2g")))
    await cluster.waits("more", "needs 0.286 gpu")
    await cluster.configure(one_queue(gpu=2))
    await cluster.running("more")
    await cluster.finish("a-2")
    await cluster.create(pod("third", **own("1g")))
    await cluster.waits("third", "no room for")


async def test_a_failed_start_gives_its_devices_back(cluster):
    await cluster.add_nodes(dra_gpus=4)
    await cluster.configure(one_queue())
    await cluster.create(template("two", ask(2)))
    await cluster.create(*gang("apart", 2, affinity=build.apart("apart"), **own("two")))
    await until(lambda: devices.allocated(cluster))
    await cluster.waits("apart", "will be tried again")

    await cluster.create(template("four", ask(4)), pod("next", priority=9, **own("four")))

    await cluster.running("next")
    assert [name[:4] for name in await devices.allocated(cluster)] == ["next"]


async def test_devices_come_back_though_kube_scheduler_has_forgotten_them(cluster):
    await cluster.add_nodes(dra_gpus=2)
    await cluster.configure(one_queue(gpu=0))
    [made, waiting] = await cluster.create(devices.claim("c", ask()), pod("p", **shared("c")))
    await cluster.waits("p", "needs 1 gpu")
    path = f"{DRA}/namespaces/{cluster.namespace}/resourceclaims/{made['metadata']['name']}"
    result = {"request": "gpus", "driver": DRIVER, "pool": "node-1", "device": "gpu-0"}
    status = {
        "allocation": {"devices": {"results": [result]}},
        "reservedFor": [{"resource": "pods", "name": "p", "uid": waiting["metadata"]["uid"]}],
    }

    finalizers = ["resource.kubernetes.io/delete-protection"]
    await cluster.client.patch(path, {"metadata": {"finalizers": finalizers}})
    await cluster.client.patch(f"{path}/status", {"status": status})

    await until(lambda: cluster.log("devices given back"))
    assert await devices.allocated(cluster) == {}
    await cluster.configure(one_queue(gpu=1))
    await cluster.running("p")


async def test_a_pod_says_which_claim_template_or_class_it_waits_for(cluster):
    await cluster.add_nodes(dra_gpus=1)
    await cluster.configure(one_queue())
    await cluster.create(pod("a", **own("late")), pod("b", **shared("none")))
    await cluster.waits("a", "template 'late'")
    await cluster.waits("b", "ResourceClaim 'none' does not exist")

    await cluster.create(template("late", ask()), devices.claim("none", ask(of="absent")))

    await cluster.running("a")
    await cluster.waits("b", "DeviceClass 'absent', which does not exist")


async def test_split_and_shared_gpus_count_as_configured_and_apply_names_the_rest(cluster):
    await cluster.add_nodes(dra_gpus=1)
    half, slice_ = f"{GPU}.shared", "nvidia.com/mig-3g.40gb"
    await cluster.patch_node("node-1", {"status": {"allocatable": {half: "8", slice_: "2"}}})

    def asking(name, resource):
        amounts = {"requests": {resource: "1"}, "limits": {resource: "1"}}
        return pod(name, containers=[build.container() | {"resources": amounts}])

    async def warnings(config):
        text = json.dumps(config).encode()
        ran = await cluster.berth("config", "apply", "-f", "-", "--dry-run", stdin=text)
        return [line.split()[4].rstrip(",") for line in ran.err.splitlines() if "not count" in line]

    assert await warnings(one_queue(cpu=0)) == [f"deviceclass/{DRIVER}", half, slice_]
    assert await warnings(one_queue(gpu=0)) == [half]
    counts_as = {"counts_as": {half: {"gpu": 0.25}}}
    assert await warnings(one_queue(gpu=0) | counts_as) == []

    await cluster.configure(one_queue(gpu=0) | counts_as)
    await cluster.create(asking("shared", half), asking("slice", slice_))
    await cluster.waits("shared", "needs 0.25 gpu")
    await cluster.waits("slice", "needs 0.429 gpu")
    await cluster.configure(one_queue(**{"gpu": 0.25, slice_: 1}) | counts_as)
    await cluster.running("shared")
    await cluster.running("slice")
    await cluster.uses({"any": {"gpu": 0.25, slice_: 1}})


async def test_a_resource_that_the_profile_ignores_needs_no_room_and_is_charged(cluster):
    await cluster.add_nodes()
    ignoring = {"name": "NodeResourcesFit", "args": {"ignoredResourceGroups": ["nvidia.com"]}}
    profile = {"schedulerName": "berth", "pluginConfig": [ignoring]}
    await cluster.configure(one_queue(gpu=2, profiles=[profile]))

    await cluster.create(*gang("both", 2, gpu=1), pod("third", gpu=1))

    await cluster.running("both", 2)
    await cluster.waits("third", "needs 1 gpu")
    overfull = [f"both-{number}: its node has too little {GPU}" for number in range(2)]
    assert sorted(cluster.observer.violations) == overfull
    cluster.observer.violations.clear()


async def test_the_example_runs_in_one_rack(cluster):
    await cluster.add_nodes(racks=2, nodes=2, dra_gpus=4)
    await cluster.configure(one_queue(gpu=8))

    await cluster.create(*yaml.safe_load_all(EXAMPLE.read_text()))

    await cluster.running("claims", 2)
    assert len(cluster.domains_of("claims")) == 1
    await gpus(cluster, 8)
