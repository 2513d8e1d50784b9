"""DRA's objects, each in one line."""

from berth.sandbox import nodes
from berth.sandbox.nodes import DRA, DRIVER

VERSION = DRA.removeprefix("/apis/")
MIG = "mig.nvidia.com"


def ask(count=1, *, of=DRIVER, where=None, **more):
    """One way to meet a request. A count of None is all of a node's."""
    amount = {"allocationMode": "All"} if count is None else {"count": count}
    selectors = {"selectors": [{"cel": {"expression": where}}]} if where else {}
    return {"deviceClassName": of, **amount, **selectors, **more}


def spec(*options):
    """A claim's spec with one request, which is `firstAvailable` if it has several options."""
    named = [{"name": f"option-{number}", **each} for number, each in enumerate(options)]
    request = {"firstAvailable": named} if options[1:] else {"exactly": options[0]}
    return {"devices": {"requests": [{"name": "gpus", **request}]}}


def claim(name, *options):
    head = {"apiVersion": VERSION, "kind": "ResourceClaim", "metadata": {"name": name}}
    return head | {"spec": spec(*options)}


def template(name, *options):
    return claim(name, *options) | {
        "kind": "ResourceClaimTemplate",
        "spec": {"spec": spec(*options)},
    }


def own(name):
    """The part of a pod's spec that gives it a claim of its own, from this template."""
    return {"resourceClaims": [{"name": "devices", "resourceClaimTemplateName": name}]}


def shared(name):
    return {"resourceClaims": [{"name": "devices", "resourceClaimName": name}]}


def device(name, device_type="gpu", memory="80Gi", **texts):
    attributes = {key: {"string": text} for key, text in {"type": device_type, **texts}.items()}
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}}


def mig(name, profile):
    return device(name, "mig", profile=profile)


async def add(cluster, node, devices, driver=DRIVER):
    made = nodes.resource_slice(cluster.observer.nodes[node], devices, driver)
    await cluster.create(made | {"apiVersion": VERSION, "kind": "ResourceSlice"})


async def allocated(cluster):
    """By the name of each claim that has devices, their nodes and names."""
    claims = await cluster.client.items(f"{DRA}/namespaces/{cluster.namespace}/resourceclaims")
    return {
        each["metadata"]["name"]: [(r["pool"], r["device"]) for r in found["devices"]["results"]]
        for each in claims
        if (found := each["status"].get("allocation"))
    }
