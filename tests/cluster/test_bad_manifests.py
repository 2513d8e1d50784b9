"""What the user of a workload is told when its pods would be refused."""

import json
import re

import pytest

from berth import paths
from berth.cli.checked_files import workloads_in
from profiles import keys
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
    plain, classed = job("plain", pod("x"), 1), job("classed", pod("x"), 1)
    classed["metadata"]["labels"] = {keys.PROFILE: "absent"}
    classed["spec"]["template"]["spec"]["priorityClassName"] = "unknown"
    for each in (plain, classed, job("empty", pod("x"), 0)):
        assert WARNING not in await create(cluster, each, "--dry-run=server")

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
