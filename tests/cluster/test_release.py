"""The write that releases a pod changes what Berth means to change, and nothing else."""

from extender.kube.client import pod_path
from profiles import keys
from tests.support.build import config, flavor, pod, queue, rule
from tests.support.cluster import until
from tests.support.observer import notes_of

OWN = {"key": "own", "operator": "Exists"}
OF_FLAVOR = {"key": "gpu", "operator": "Exists"}
TEXT = 'ünï \U0001f680 \u2028 "<&>" \\ \x01'


async def set_up(cluster, api_relay):
    await cluster.add_nodes(gpus=8)
    extras = {"metadata": {"labels": {"of": "flavor"}}, "spec": {"tolerations": [OF_FLAVOR]}}
    marked = flavor("any", advanced_instance_config=extras)
    await cluster.configure(config([marked], [queue("main", {"any": {"gpu": 8}})], [rule("main")]))
    await cluster.restart_berth(kubeconfig=api_relay.kubeconfig)
    return pod_path(cluster.namespace, "p")


def managers_of_containers(pod):
    entries = pod["metadata"]["managedFields"]
    return [e["manager"] for e in entries if "f:containers" in e["fieldsV1"].get("f:spec", ())]


async def test_one_patch_releases_a_new_pod(cluster, api_relay):
    path = await set_up(cluster, api_relay)
    example = pod("p", gpu=1, labels={"empty": ""}, notes={"text": TEXT}, tolerations=[OWN])

    [created] = await cluster.create(example)

    [released] = await cluster.running("p")
    assert [method for method, where, _ in api_relay.requests if where == path] == ["PATCH"]
    before, after = created["metadata"], released["metadata"]
    assert after["labels"] == {"empty": "", "of": "flavor"}
    assert after["annotations"].keys() - before["annotations"] == {keys.ADMISSION, keys.FLAVOR}
    assert after["annotations"].items() > before["annotations"].items() > {("text", TEXT)}
    spec = created["spec"] | {"nodeName": released["spec"]["nodeName"]}
    spec["tolerations"].append(OF_FLAVOR)
    del spec["schedulingGates"]
    assert released["spec"] == spec
    assert managers_of_containers(released) == managers_of_containers(created) != []


async def test_a_nomination_leaves_the_rest_of_the_status_as_it_was(cluster, api_relay):
    path = await set_up(cluster, api_relay)
    api_relay.stall(path)

    [created] = await cluster.create(
        pod("p", gpu=1, labels={keys.GANG: "g"}, notes={keys.GANG_SIZE: "1"})
    )

    await until(lambda: "nominatedNodeName" in cluster.pod("p")["status"])
    assert cluster.pod("p")["status"] == created["status"] | {"nominatedNodeName": "node-1"}
    assert [method for method, to, _ in api_relay.requests if to == f"{path}/status"] == ["PATCH"]


async def test_a_change_made_while_the_release_is_on_its_way_is_kept(cluster, api_relay):
    path = await set_up(cluster, api_relay)
    arrives = api_relay.stall(path)
    await cluster.create(pod("p", gpu=1))
    await until(lambda: api_relay.writes(path))
    await cluster.patch_pod("p", {"metadata": {"annotations": {"late": "yes"}}})

    arrives.set()

    [released] = await cluster.running("p")
    assert notes_of(released).keys() > {"late", keys.ADMISSION}
