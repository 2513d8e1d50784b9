"""One release, from install to uninstall. Each test goes on from where the last one ended."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from kubernetes_asyncio.config import incluster_config

from berth import paths
from berth.config import apply as configuring
from berth.manifests import crds
from extender.kube.client import Client
from profiles import keys
from tests.support import build, containers, installation, traffic, users
from tests.support.build import controller, gang, job, one_queue, pod
from tests.support.cluster import until
from tests.support.commands import berth, run
from tests.support.installation import CHECKOUT

OWN = "--namespace", keys.OWN_NAMESPACE
POD_GROUPS = f"{paths.CRDS}/{crds.POD_GROUP['metadata']['name']}"


def values(quota, **server):
    editors = [users.subject("default", "editor")]
    viewers = [users.subject("default", "viewer")]
    return {
        "config": one_queue(gpu=quota),
        "server": {"drainSeconds": 3, **server},
        "rbac": {"editors": editors, "viewers": viewers},
    }


async def run_section(site, heading):
    """Each block of commands under this heading of the docs."""
    text = (CHECKOUT / "docs/operations.md").read_text()
    section = text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    programs = Path(sys.executable).parent, site.kubectl.parent
    folders = (*programs, (await installation.helm_program()).parent, os.environ["PATH"])
    env = {"KUBECONFIG": str(site.kubeconfig), "PATH": os.pathsep.join(map(str, folders))}
    for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL):
        ran = await run("bash", "-ec", block, env=env | {"HOME": str(site.processes.folder)})
        assert ran.status == 0, block + ran.err
        yield


@pytest.fixture(scope="module")
async def cluster():
    async with installation.site() as site, installation.observed(site, "team") as cluster:
        await site.release("install", values(4))
        await cluster.add_namespace("team")
        await cluster.add_nodes(nodes=2, gpus=8)
        yield cluster


async def test_one_install_gives_a_working_system_with_its_first_configuration(cluster):
    labels = {keys.PRIORITY: "7"}
    await cluster.create(
        job("train", pod("x", gpu=2), 2, notes={keys.GANG_SIZE: "2"}),
        controller("Deployment", "web", pod("x"), labels=labels),
    )

    await cluster.running("train", 2)
    [web] = await cluster.running("web")
    assert web["spec"]["priority"] == 7
    assert await cluster.usage() == {"any": {"gpu": 4}}
    assert (await configuring.get(cluster.client)).version == 1
    assert (len(cluster.box.servers), cluster.refusals()) == (2, [])
    assert await cluster.client.find(POD_GROUPS)
    opted_in = pod("p", schedulerName="gpu-binpack")
    assert (await cluster.dry_run(opted_in, "default"))["spec"]["schedulingGates"]


async def test_the_charts_roles_are_enough_for_the_commands(cluster):
    async def as_user(name):
        kubeconfig = await users.kubeconfig_of(cluster.box, "default", name)
        return lambda *words, **more: berth(*words, "--kubeconfig", kubeconfig, **more)

    viewer, editor, nobody = [await as_user(name) for name in ("viewer", "editor", "nobody")]
    apply, text = ("config", "apply", "-f", "-"), json.dumps(one_queue(gpu=6)).encode()

    assert json.loads((await viewer("status", "-o", "json")).out)["queues"][0]["name"] == "main"
    manifest = json.dumps(pod("wish", gpu=1, priorityClassName=keys.priority_class(3))).encode()
    assert "quota" in (await viewer("check", "-n", "team", "-f", "-", stdin=manifest)).out
    assert "you may not list the pods of namespace" in (await nobody("status")).err
    await cluster.create(
        users.role_binding("ClusterRole", "view", users.subject("default", "nobody"))
    )

    async def is_answered():
        return "QUEUE" in (await nobody("status", "-n", "team")).out

    await until(is_answered)
    assert "forbidden" in (await viewer(*apply, stdin=text)).err
    assert "(version 2)" in (await editor(*apply, stdin=text)).out
    cluster.observer.quotas["main", "any", "gpu"] = 6


async def test_upgrade_rotation_restart_and_rollback_fail_no_call_and_lose_nothing(cluster):
    site, active = cluster.box, await configuring.get(cluster.client)
    await cluster.configure(active.config.to_dict())
    await cluster.create(*gang("older", 2, gpu=2))
    # Age is kept to the second, so that is how far apart these must be to have an order.
    [older, _] = cluster.pods("older")

    async def is_later():
        stamps = [
            each["metadata"]["creationTimestamp"]
            for each in (await cluster.dry_run(pod("p")), older)
        ]
        return stamps[0] > stamps[1]

    await until(is_later)
    await cluster.create(*gang("newer", 2, gpu=2))
    running = {each["metadata"]["uid"] for each in cluster.bound("train")}
    first_servers, schedulers = site.servers, site.containers.of("scheduler")

    async with traffic.steady(cluster) as calls:
        await site.release("upgrade", values(1, podAnnotations={"release": "2"}))
        assert set(site.servers).isdisjoint(first_servers)

        mounted = schedulers[0].files["tls"]
        assert (await cluster.berth("certs", "rotate")).status == 0
        await until(lambda: all(each.files["tls"] != mounted for each in schedulers))
        await calls.shake_hands()

        leader = await site.leader()
        await cluster.client.delete(f"{containers.PODS}/{leader.name}")
        await until(lambda: leader not in site.servers)
        await site.helm("rollback", "berth", "1", *OWN)
        await site.settled()

    assert [each.exits for each in (*first_servers, leader)] == [[0]] * 3
    assert [(each.exits, each.is_ready) for each in schedulers] == [([], True)] * 2
    assert (await configuring.get(cluster.client)).config == active.config
    assert {each["metadata"]["uid"] for each in cluster.bound("train")} == running
    await cluster.finish("train")
    await cluster.running("older", 2)
    await cluster.waits("newer", "quota")


async def test_the_servers_role_is_enough_to_suspend_evict_and_report(cluster):
    await cluster.delete("newer")
    await cluster.configure(
        one_queue(gpu=8, preemption={"within_resource_queue": "lower_priority"})
    )
    await cluster.create(job("low", pod("x", gpu=4), 1))
    await cluster.running("low")
    in_group = {"scheduling.x-k8s.io/pod-group": "urgent"}

    await cluster.create(
        build.pod_group("urgent", 1), pod("urgent-0", gpu=8, priority=9, labels=in_group)
    )

    async def is_reported():
        path = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/team/podgroups/urgent"
        return (await cluster.client.get(path)).get("status", {}).get("phase") == "Running"

    await until(is_reported)
    await until(cluster.events)
    await until(lambda: cluster.log("requeued"))
    assert (cluster.pods("older"), cluster.refusals()) == ([], [])


async def test_a_server_outside_the_cluster_does_not_take_over_from_the_chart(cluster):
    ports = (f"--{name}-port=0" for name in ("webhook", "extender", "http"))

    ran = await cluster.berth("serve", "--standalone", *ports)

    assert ran == (
        1,
        "",
        "error: Berth's chart is installed in this cluster. Uninstall it first.\n",
    )


async def test_a_pods_client_reads_its_service_accounts_files(cluster, monkeypatch, tmp_path):
    control_plane = cluster.box.control_plane
    (tmp_path / "token").write_text(await users.token_of(cluster.client, "default", "mounted"))
    (tmp_path / "ca.crt").write_bytes(control_plane.identity.authority)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(tmp_path / "ca.crt"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(control_plane.port))
    monkeypatch.delenv("KUBECONFIG", raising=False)

    async with await Client.connect() as client:
        review = await client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})

    assert review["status"]["userInfo"]["username"] == "system:serviceaccount:default:mounted"


async def test_uninstalling_by_the_docs_leaves_no_pod_gated_and_then_nothing_at_all(cluster):
    await cluster.create(*gang("short", 3, count=2), pod("over-quota", gpu=4))
    await cluster.waits("over-quota", "quota")
    assert cluster.refusals() == []
    steps = run_section(cluster.box, "Uninstall")

    await anext(steps)
    await until(lambda: len(cluster.bound("short", "over-quota")) == 3)
    await anext(steps)

    await until(lambda: not cluster.box.servers)
    [later] = await cluster.create(pod("later"))
    assert later["spec"]["schedulerName"] == keys.DEFAULT_SCHEDULER
    assert not any(each["spec"].get("schedulingGates") for each in cluster.observer.pods.values())
    assert (await configuring.get(cluster.client)).version > 1
    # Its rights went before its pods did.
    cluster.forget_refusals()

    await anext(steps)

    kinds = "crd,ns,priorityclass,clusterrole,clusterrolebinding,mutatingwebhookconfiguration"
    kinds += ",validatingadmissionpolicy,validatingadmissionpolicybinding"
    assert "berth" not in (await cluster.kubectl("get", kinds, "-o", "name")).out
