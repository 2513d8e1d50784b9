"""What the user of a workload is told when its pods would be refused."""

import json
import re
import time

import pytest

from berth import paths
from berth.cli.checked_files import workloads_in
from berth.sandbox.nodes import GPU
from profiles import times
from profiles.config.problems import ConfigError
from tests.support import build
from tests.support.build import controller, job, pod
from tests.support.cluster import RACK, until

WARNING = "Warning: Berth would refuse this"


def only_for(key, value):
    selector = [{"key": key, "operator": "in", "values": [value]}]
    rule = {"resource_queue": "main", "selector": selector}
    return build.one_queue() | {"scheduling_rules": [rule]}


async def create(cluster, manifest, *options):
    """Returns what kubectl warns of."""
    arguments = ("create", "-n", cluster.namespace, "-f", "-", *options)
    told = await cluster.kubectl(*arguments, stdin=json.dumps(manifest))
    assert "created" in told.out, told.err
    return told.err


async def test_an_owner_whose_pods_are_refused_is_created_with_a_warning_and_explained(cluster):
    await cluster.configure(only_for("team", "vision"))
    refusal = "no scheduling rule matches this pod: rule 1"
    cluster.remove_later(f"/apis/batch/v1/namespaces/{cluster.namespace}/jobs/lost")

    assert f"{WARNING} Job's pods: {refusal}" in await create(cluster, job("lost", pod("x"), 2))
    web = controller("Deployment", "web", pod("x"))
    assert WARNING in await create(cluster, web, "--dry-run=server")

    async def is_explained():
        told = await cluster.read(f"/api/explain?namespace={cluster.namespace}&name=job/lost")
        return "has no pods" in told and refusal in told

    await until(is_explained)


async def test_there_is_no_warning_where_the_pods_may_be_accepted(cluster):
    user = (await cluster.client.post(paths.WHO_AM_I, {}))["status"]["userInfo"]["username"]
    await cluster.configure(only_for("user", user))
    plain = job("plain", pod("x"), 1)
    for each in (plain, job("empty", pod("x"), 0)):
        assert "Warning" not in await create(cluster, each, "--dry-run=server")

    await cluster.configure(only_for("batch.kubernetes.io/job-name", "plain"))
    assert WARNING not in await create(cluster, plain, "--dry-run=server")


async def test_check_wants_quotes_on_exactly_the_values_that_kubectl_does(cluster, tmp_path):
    typed = "4 -4 +4 1.10 .5 5. 1e3 1E-3 010 089 0x1F 0o17 0b11 1_000 true FALSE yes No on Off y N"
    texts = "1.2.3 1:30 2027-01-10 90m 1e 0x v1 _1 tRue yEs . inf '4' \"true\" null"
    values = [*typed.split(), *texts.split()]
    pods = "".join(
        f"---\n{{apiVersion: v1, kind: Pod, spec: {{containers: [{{name: a, image: a}}]}},\n"
        f" metadata: {{name: p{number}, annotations: {{note: {value} }}}}}}\n"
        for number, value in enumerate(values)
    )
    (file := tmp_path / "pods.yaml").write_text(pods)

    told = await cluster.kubectl("create", "-n", cluster.namespace, "--dry-run=server", "-f", file)
    with pytest.raises(ConfigError) as found:
        workloads_in([str(file)])

    accepted = {int(number) for number in re.findall(r"pod/p(\d+) created", told.out)}
    assert [value for n, value in enumerate(values) if n not in accepted] == typed.split()
    assert [values[each.line // 3 - 1] for each in found.value.problems] == typed.split()


async def test_the_warning_reads_the_value_of_a_priority_class(cluster):
    policy = {"max": 60, "on_violation": "reject"}
    rules = [build.rule("main", priority_policy=policy)]
    await cluster.configure(build.one_queue() | {"scheduling_rules": rules})
    await cluster.create(build.priority_class("mild", 60), build.priority_class("steep", 61))

    async def warning(name):
        classed = job("classed", pod("x", priorityClassName=name), 1)
        return await create(cluster, classed, "--dry-run=server")

    assert await warning("mild") == ""
    assert f"{WARNING} Job's pods: priority 61, from PriorityClass 'steep'" in await warning(
        "steep"
    )
    assert "this Job's pods: there is no PriorityClass 'absent'" in await warning("absent")


async def add_quota(cluster, hard):
    kind = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "cap"}}
    await cluster.create(kind | {"spec": {"hard": hard}})
    path = f"/api/v1/namespaces/{cluster.namespace}/resourcequotas"

    async def is_counted():
        listed = await cluster.client.items(path, {"resourceVersion": "0"})
        return listed and listed[0]["status"].get("used")

    await until(is_counted)
    return f"{path}/cap"


async def test_a_resource_quota_is_warned_of_where_the_api_server_refuses_the_pod(cluster):
    await add_quota(cluster, {"limits.cpu": "4", f"requests.{GPU}": "2", GPU: "0"})

    async def verdicts(example):
        warning = await create(cluster, job("j", example, 1), "--dry-run=server")
        return warning.partition(" pods: ")[2].strip(), bool(await cluster.refusal(example))

    assert await verdicts(pod("x", cpu=4, gpu=2)) == ("", False)
    assert await verdicts(pod("x", cpu=4, gpu=3)) == (
        f"ResourceQuota 'cap' allows 2 of requests.{GPU}, with 0 in use, and one pod needs 3 {GPU}",
        True,
    )
    assert await verdicts(pod("x", cpu="4100m")) == (
        "ResourceQuota 'cap' allows 4 of limits.cpu, with 0 in use, and one pod needs 4.1 cpu",
        True,
    )
    assert await verdicts(pod("x")) == (
        "ResourceQuota 'cap' needs resources.limits.cpu on every container, and 'main' has none",
        True,
    )
    defaults = {"limits": [{"type": "Container", "default": {"cpu": "1"}}]}
    kind = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}}
    await cluster.create(kind | {"spec": defaults})
    assert "Warning" not in await create(cluster, job("j", pod("x"), 1), "--dry-run=server")


async def explained(cluster, name, *words):
    """Until the leader's answer has these words."""

    async def has_them():
        told = await cluster.read(f"/api/explain?namespace={cluster.namespace}&name={name}")
        return all(each in told for each in words) and told

    return await until(has_them)


async def test_explain_shows_what_pod_security_refused_an_owner_or_one_below_it(cluster):
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    path, rash = f"/api/v1/namespaces/{cluster.namespace}", pod("x", hostPID=True)
    await cluster.client.patch(path, {"metadata": {"labels": labels}})
    await until(lambda: cluster.refusal(rash))
    cluster.remove_later(f"/apis/batch/v1/namespaces/{cluster.namespace}/jobs/rash")

    assert "would violate PodSecurity" in await create(cluster, job("rash", rash, 1))
    await cluster.create(controller("Deployment", "web", rash), job("idle", pod("x"), 0))

    for name in ("job/rash", "deploy/web"):
        await explained(cluster, name, "has no pods, and one was refused at", "hostPID=true")
    assert "refused" not in await explained(cluster, "job/idle", "has no pods")


async def test_explain_shows_the_refusal_of_some_pods_until_they_are_made(cluster):
    await cluster.add_nodes()
    await cluster.configure(build.one_queue())
    quota = await add_quota(cluster, {"pods": "1"})
    await cluster.create(job("pair", pod("x"), 2))
    await cluster.running("pair")

    told = json.loads(await explained(cluster, "job/pair", "exceeded quota: cap"))
    ran = await cluster.berth("explain", "job/pair", "-n", cluster.namespace)

    assert re.search(r"\n  Refused: +a pod of job/pair, at \S+: pods \S+ is forbidden", ran.out)
    await until(lambda: time.time() > times.moment(told["refused"]["at"]) + 1)
    await cluster.client.delete(quota)
    await cluster.running("pair", 2)
    await explained(cluster, "job/pair", '"refused":null')


async def test_apply_warns_of_resource_groups_that_share_no_node(cluster, tmp_path):
    await cluster.add_nodes(racks=2)
    nodes = await cluster.client.items("/api/v1/nodes")
    racks = sorted({each["metadata"]["labels"][RACK] for each in nodes})
    flavors = [
        {"name": rack, "selector": [{"key": RACK, "operator": "in", "values": [rack]}]}
        for rack in racks
    ]
    groups = [
        {"covered_resources": [resource], "flavors": [{"name": rack}]}
        for resource, rack in zip(("gpu", "cpu"), racks, strict=True)
    ]
    queues = [{"name": "main", "resource_groups": groups}]
    file = tmp_path / "config.json"
    file.write_text(json.dumps({"resource_flavors": flavors, "resource_queues": queues}))

    told = await cluster.berth("config", "apply", "--dry-run", "-f", str(file))

    assert "share no node" in told.err
