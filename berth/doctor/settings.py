"""Checks that the parts' versions agree, and that the configuration suits the cluster."""

import re

from berth import lease, paths
from berth.config import apply
from berth.doctor.findings import Finding, Verdict
from berth.doctor.scheduler import DEPLOYMENT
from berth.version import VERSION
from extender.informers import convert
from extender.kube.client import Client
from profiles import keys
from profiles.policy import Policy
from profiles.refusal import quote

_CHART_VERSION = "berth.dev/chart-version"
_FIRST = "0.1.0"
"""The one release whose server and chart do not give their version."""


async def versions(client: Client) -> Finding:
    cluster = (await client.get("/version"))["gitVersion"]
    if scheduler := await client.find(DEPLOYMENT):
        image = scheduler["spec"]["template"]["spec"]["containers"][0]["image"]
        own, api = _minor(image.partition("@")[0].rpartition(":")[2]), _minor(cluster)
        # Kubernetes lets kube-scheduler be one minor version behind the API server, and not ahead.
        if own is not None and api is not None and not 0 <= api - own <= 1:
            told = f"kube-scheduler's image, {image}, does not suit Kubernetes {cluster}"
            return Finding(
                Verdict.FAILED, told, "Unset scheduler.image.tag, and run `helm upgrade`."
            )
    server = (await (await lease.require_holder(client)).get("/api/identity")).get(
        "version", _FIRST
    )
    if deployment := await client.find(f"{paths.DEPLOYMENTS}/{paths.SERVER}"):
        chart = (deployment["metadata"].get("annotations") or {}).get(_CHART_VERSION, _FIRST)
        if chart != server:
            told = f"the chart is for Berth {chart}, and the leader runs {server}"
            return Finding(Verdict.FAILED, told, "Upgrade the chart together with the image.")
    if server != VERSION:
        told = f"this command is of Berth {VERSION}, and the leader runs {server}"
        return Finding(Verdict.WARNING, told, f"Install the command of {server}.")
    return Finding(Verdict.OK, f"Berth {server}, on Kubernetes {cluster}")


async def flavors(client: Client) -> Finding:
    status = (await client.find(paths.CONFIG) or {}).get("status", {})
    if status.get("phase") == "Failed":
        told = f"the latest configuration was refused: {status['message']}"
        return Finding(Verdict.FAILED, told, "Correct it, and apply it again.")
    if (active := await apply.active(client)) is None:
        fix = "Run `berth config apply -f FILE`."
        return Finding(Verdict.WARNING, "no configuration is active, so nothing is metered", fix)
    policy = Policy(active.config, single_scheduler=True)
    nodes = list(map(convert.node, await client.items("/api/v1/nodes")))
    fixed = (each for each in policy.flavors.values() if not (each.autoscaling or each.hands_off))
    empty = [flavor for flavor in fixed if not any(node.is_in(flavor) for node in nodes)]
    if not empty:
        return Finding(
            Verdict.OK, f"every flavor of version {active.version} has nodes, or can grow"
        )
    told = "; ".join(
        f"flavor {quote(each.name)} matches no node ({' and '.join(map(str, each.on_nodes))})"
        for each in empty
    )
    fix = (
        "Compare its selector with `kubectl get nodes --show-labels`. If its pool grows from "
        "zero, give it autoscaling."
    )
    return Finding(Verdict.FAILED, told, fix)


async def namespaces(client: Client) -> Finding:
    managed = await client.items("/api/v1/namespaces", {"labelSelector": f"{keys.MANAGED}=true"})
    if managed:
        return Finding(Verdict.OK, f"{len(managed)} managed")
    fix = f"Run `kubectl label namespace NAME {keys.MANAGED}=true`."
    return Finding(Verdict.WARNING, "no namespace is managed, so no quota applies to anyone", fix)


def _minor(version: str) -> int | None:
    return int(found[1]) if (found := re.match(r"v?1\.([0-9]+)", version)) else None
