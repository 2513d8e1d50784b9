"""Importing Kueue's objects from a cluster, and what `apply` asks and warns of."""

import asyncio
import json
import os
import pty
import sys

import pytest
import yaml

import berth
from berth.config import apply
from profiles import keys
from profiles.kueue import api, inventory
from tests.config.test_kueue import CONVERTED, SETUP, controller
from tests.support.build import one_queue, pod
from tests.support.cluster import until
from tests.support.observer import notes_of


def crd(kind, plural, version):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{api.GROUP}"},
        "spec": {
            "group": api.GROUP,
            "names": {"kind": kind, "plural": plural},
            "scope": "Namespaced" if kind == "LocalQueue" else "Cluster",
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


async def test_import_reads_each_kind_in_the_version_that_the_cluster_serves(cluster):
    without = await cluster.berth("config", "import")
    assert (without.status, without.out) == (1, "")
    assert "does not have Kueue" in without.err

    versions = dict.fromkeys(inventory.PLURALS, "v1beta2") | {"ClusterQueue": "v1beta1"}
    del versions["Topology"]
    await cluster.create(*(crd(kind, inventory.PLURALS[kind], v) for kind, v in versions.items()))

    async def are_served():
        roots = [await cluster.client.find(f"/apis/{api.GROUP}/{v}") for v in api.VERSIONS]
        return sum(len(root["resources"]) for root in roots if root) == len(versions)

    await until(are_served)
    text = SETUP.replace("team-a", cluster.namespace).replace("cohortName", "cohort")
    *objects, namespace = yaml.safe_load_all(text)
    await cluster.client.patch(f"/api/v1/namespaces/{cluster.namespace}", namespace)
    for each in objects:
        await cluster.create(each | {"apiVersion": f"{api.GROUP}/{versions[each['kind']]}"})
    wanted = json.loads(json.dumps(CONVERTED).replace("team-a", cluster.namespace))

    ran = await cluster.berth("config", "import")

    assert yaml.safe_load(ran.out) == wanted
    assert "cannot read Kueue's settings" in ran.err
    assert "namespaceSelector" not in ran.err

    settings = {inventory.CONFIG_MAP_KEY: yaml.safe_dump(controller(fairSharing={}))}
    config_map = {"metadata": {"name": "kueue-manager-config"}, "data": settings}
    await cluster.add_namespace("kueue-system", managed=None)
    await cluster.create(
        {"apiVersion": "v1", "kind": "ConfigMap"} | config_map, namespace="kueue-system"
    )
    ran = await cluster.berth("config", "import")
    assert yaml.safe_load(ran.out)["fair_sharing"] == {"half_life": "0s", "preemption": True}

    applied = await cluster.berth("config", "apply", "-f", "-", stdin=ran.out.encode())
    assert applied.status == 0, applied.err
    labelled = pod("p")
    labelled["metadata"]["labels"] = {keys.KUEUE_QUEUE: "training"}
    assert notes_of(await cluster.dry_run(labelled))[keys.QUEUE] == "vision"
    assert notes_of(await cluster.dry_run(pod("p")))[keys.QUEUE] == "unqueued"


async def on_a_terminal(cluster, typed, *arguments):
    """Returns the command's exit status, and what it wrote to the terminal as errors."""
    ours, its = pty.openpty()
    try:
        os.write(ours, typed.encode())
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "berth", "config", *map(str, arguments)),
            f"--kubeconfig={cluster.box.kubeconfig}",
            stdin=its,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=its,
        )
        status = await process.wait()
        os.write(its, b"<end>")
        shown = b""
        while not shown.endswith(b"<end>"):
            shown += os.read(ours, 4096)
        return status, shown.decode()
    finally:
        os.close(ours)
        os.close(its)


@pytest.mark.parametrize(
    ("typed", "flags", "is_applied"), [("\n", [], False), ("y\n", [], True), ("", ["--yes"], True)]
)
async def test_a_person_is_asked_before_every_queue_is_removed(cluster, typed, flags, is_applied):
    empty = await cluster.configure({})
    await cluster.configure(one_queue(gpu=1))

    status, shown = await on_a_terminal(cluster, typed, "rollback", "--version", empty, *flags)

    assert ("This removes every queue (1 now)" in shown) == (not flags)
    assert (status == 0) == is_applied
    assert (not (await apply.get(cluster.client)).config.resource_queues) == is_applied


async def test_a_script_is_not_asked_and_can_roll_back(cluster):
    number = await cluster.configure(one_queue(gpu=1))

    ran = await cluster.berth("scheduler", "config", "apply", "-f", "-", stdin=b"{}")

    assert ran.out.endswith(f"Applied scheduler config (version {number + 1}).\n")
    scheduler = berth.Client(cluster.box.kubeconfig).scheduler
    assert scheduler.rollback_config(number) == number + 2
    assert scheduler.get_config().config == scheduler.get_config(number).config


async def test_apply_warns_of_guarantees_beyond_the_nodes(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)

    text = yaml.safe_dump(one_queue(gpu=17))
    ran = await cluster.berth("config", "apply", "-f", "-", stdin=text.encode())

    assert ran.status == 0
    assert "warning: flavor 'any': nominal quotas add up to 17 gpu, more than the 16" in ran.err


async def test_kubectl_reads_the_text_in_a_merged_resource_as_text(cluster):
    selector = [{"key": "k", "operator": "in", "values": ["y", "1e3", "0o17", "08", "1.10", "no"]}]
    config = {"resource_flavors": [{"name": "a", "selector": selector}]}

    merged = await cluster.berth("config", "merge", "-f", "-", stdin=json.dumps(config).encode())
    stored = await cluster.kubectl("create", "-f-", "--dry-run=server", "-ojson", stdin=merged.out)

    assert json.loads(stored.out)["spec"]["resourceFlavors"] == config["resource_flavors"]
