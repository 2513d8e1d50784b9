"""A kind that the configuration declares, with and without the rights to follow it."""

import json
from types import SimpleNamespace

from berth import paths
from berth.server import webhook_app
from extender.informers.owners import Owners
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.workloads.submission import OwnerRef
from tests.cluster.test_kinds import check
from tests.support import build, operators, users
from tests.support.build import PREEMPTS, one_queue, pod
from tests.support.cluster import until

GROUP = "training.example.com"
DECLARED = {
    "group": GROUP,
    "kind": "Training",
    "pod_sets": [{"count_path": "spec.workers", "template_path": "spec.template"}],
    "suspend_path": "spec.run.paused",
}
PLAIN = one_queue(gpu=8, preemption=PREEMPTS)
CONFIG = PLAIN | {"workload_kinds": [DECLARED]}


def training(notes):
    kind = {"apiVersion": f"{GROUP}/v1", "kind": "Training"}
    spec = {"workers": 2, "template": build.template(pod("x", gpu=4))}
    return kind | {"metadata": {"name": "run", "annotations": notes}, "spec": spec}


def worker(owner, index):
    return operators.owned(owner, "v1", "Pod", f"run-{index}", owner["spec"]["template"])


async def is_paused(cluster, created, wanted):
    async def agrees():
        spec = (await cluster.client.get(operators.path_of(created)))["spec"]
        return spec.get("run", {}).get("paused") is wanted

    await until(agrees, cluster.tail)


async def test_a_declared_kind_is_sized_checked_and_suspended_with_no_restart(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(PLAIN)
    await operators.install(cluster, "Training", of=f"{GROUP}/v1")
    [created] = await cluster.create(manifest := training({keys.GANG_SIZE: "all"}))
    assert "workload_kinds" in await cluster.refusal(worker(created, 0))

    await cluster.configure(CONFIG)

    [checked] = (await check(cluster, manifest))["workloads"]
    assert (checked["outcome"], checked["pods"]) == ("start", 2)
    slip = f"{json.dumps(manifest | {'kind': 'training'})}\n---\n{json.dumps(pod('p'))}".encode()
    assert "Write Training." in (await cluster.berth("check", "-f", "-", stdin=slip)).err
    await cluster.create(worker(created, 0))
    await cluster.waits("run", "has 1 of its 2")
    await cluster.create(worker(created, 1))
    await cluster.running("run", 2)

    await cluster.create(pod("urgent", gpu=4, priority=900))
    await is_paused(cluster, created, True)
    await cluster.delete("run")
    await cluster.running("urgent")
    await is_paused(cluster, created, False)


async def test_the_webhook_of_a_replica_that_does_not_lead_reads_a_declared_kind(cluster):
    await operators.install(cluster, "Training", of=f"{GROUP}/v1")
    [created] = await cluster.create(training({keys.GANG_SIZE: "all"}))
    ref = OwnerRef.of(worker(created, 0)["metadata"])
    informer = SimpleNamespace(owners=Owners(cluster.client))
    replica = SimpleNamespace(leader=SimpleNamespace(engine=SimpleNamespace(informer=informer)))
    sizes = []

    for config in (PLAIN, CONFIG):
        replica.policy = Policy(SchedulerConfig.from_dict(config))
        [owner] = await webhook_app._Cluster(replica).owners(cluster.namespace, ref)
        sizes.append(owner.owner_spec and owner.owner_spec.gangs[""].size)

    assert sizes == [None, 2]


async def grant(cluster, name, who, groups):
    head = {"apiVersion": f"{users.RBAC}/v1", "metadata": {"name": f"{cluster.namespace}-{name}"}}
    ref = {"apiGroup": users.RBAC, "kind": "ClusterRole", "name": head["metadata"]["name"]}
    rules = [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]
    await cluster.create(
        head | {"kind": "ClusterRole", "rules": rules},
        head | {"kind": "ClusterRoleBinding", "roleRef": ref, "subjects": [who]},
    )


async def test_a_kind_that_berth_may_not_list_is_reported_and_stops_nothing(cluster):
    await cluster.add_nodes(gpus=8)
    await operators.install(cluster, "Training", of=f"{GROUP}/v1")
    await cluster.configure(CONFIG)
    groups = [each["name"] for each in (await cluster.client.get("/apis"))["groups"]]
    who = users.subject(cluster.namespace, "limited")
    kubeconfig = await users.kubeconfig_of(cluster.box, cluster.namespace, "limited")
    await grant(cluster, "most", who, ["", *(name for name in groups if name != GROUP)])
    [created] = await cluster.create(training({}))

    await cluster.restart_berth(kubeconfig=kubeconfig)
    try:
        await cluster.create(worker(created, 0), worker(created, 1))
        await cluster.running("run", 2)
        [line] = cluster.log("kind not followed")
        assert "Berth may not get, list, watch, patch it" in line["reason"]
        change = json.dumps({"spec": {"defaultProfile": "berth"}})
        name = paths.CONFIG.removeprefix(f"/apis/{keys.API_VERSION}/")
        told = await cluster.kubectl(
            "patch", name, "--type=merge", "--dry-run=server", "-p", change
        )
        assert "rbac.workloadKinds" in told.err

        await grant(cluster, "rest", who, [GROUP])

        async def is_followed():
            query = f"/api/explain?namespace={cluster.namespace}&name=training/idle"
            return "has no pods" in await cluster.read(query)

        await cluster.create(training({}) | {"metadata": {"name": "idle"}})
        await until(is_followed)
    finally:
        await cluster.box.stop_berth()
