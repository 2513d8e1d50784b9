"""Checks that Berth is installed, and that the commands and the API server can reach it."""

import time
from datetime import datetime

from yarl import URL

from berth import bypass, lease, paths
from berth.doctor.findings import Finding, Verdict
from berth.errors import BerthError
from berth.manifests import webhooks
from extender.kube.client import ApiError, Client
from profiles import keys
from profiles.keys import Json

REGISTRATION = f"{paths.WEBHOOKS}/{paths.SERVER}"
_LOOK = f"Look at `kubectl -n {keys.OWN_NAMESPACE} get pods`, and at their logs."
_CLOCKS_DIFFER = 60
"""Seconds."""


async def installation(client: Client) -> Finding:
    name = "installation"
    if (registration := await client.find(REGISTRATION)) is None:
        fix = "Install the chart, or check that this is the right cluster."
        return Finding(Verdict.FAILED, f"Berth is not installed at {client.server}", fix, name)
    if bypass.is_on(registration):
        told = "Berth is bypassed, so no quota, priority or gang holds"
        return Finding(Verdict.FAILED, told, "Run `berth bypass off`.", name)
    return Finding(Verdict.OK, f"Berth is installed at {client.server}", check=name)


async def leader(client: Client) -> Finding:
    raw = await client.find(lease.PATH)
    if raw is None or (holder := lease.Holder.of(raw)) is None or _has_lapsed(raw["spec"]):
        return Finding(Verdict.FAILED, "no replica holds the Lease, so nothing is admitted", _LOOK)
    try:
        await lease.Leader(client, holder).get("/api/identity", timeout=10)
    except BerthError as error:
        if "pods/proxy" in str(error):
            return Finding(Verdict.SKIPPED, str(error))
        fix = _open(URL(holder.address).port, "server.ports.http") if holder.pod else _LOOK
        return Finding(Verdict.FAILED, f"the commands cannot reach the leader: {error}", fix)
    return Finding(Verdict.OK, f"the commands reach the leader, {holder.pod or holder.address}")


async def webhook(client: Client) -> Finding:
    if not (marker := webhooks.probe_marker(await client.get(REGISTRATION))):
        return Finding(Verdict.FAILED, "no leader has completed the webhook's registration", _LOOK)
    try:
        if await webhooks.is_answered(client, marker):
            return Finding(Verdict.OK, "the API server reaches the webhook")
    except ApiError as error:
        if "failed calling webhook" not in str(error):
            raise
        why = str(error).rpartition("failed to call webhook: ")[2]
        told = f"the API server cannot reach the webhook, so new managed pods are refused: {why}"
        return Finding(Verdict.FAILED, told, await _mend_webhook(client, why))
    fix = "Check that nothing else edits the MutatingWebhookConfiguration berth."
    return Finding(Verdict.FAILED, "the API server does not call the webhook", fix)


async def _mend_webhook(client: Client, why: str) -> str:
    if "x509" in why or "tls:" in why:
        return (
            "Check that nothing else writes the webhook's caBundle, and any supplied certificate."
        )
    deployment = await client.find(f"{paths.DEPLOYMENTS}/{paths.SERVER}")
    if deployment is None or not deployment["status"].get("readyReplicas"):
        return _LOOK
    if "no endpoints" in why or "not found" in why:
        return "Restore the Service berth with `helm upgrade`."
    ports = deployment["spec"]["template"]["spec"]["containers"][0]["ports"]
    port = next(each["containerPort"] for each in ports if each["name"] == "webhook")
    return _open(port, "server.ports.webhook")


def _open(port: int | None, value: str) -> str:
    return (
        f"Let the control plane reach port {port} of Berth's pods, in the firewall and in any "
        f"NetworkPolicy, or set the chart's {value} to a port that is open. Where it has no route "
        "to pods, set server.hostNetwork."
    )


def _has_lapsed(spec: Json) -> bool:
    renewed = datetime.fromisoformat(spec["renewTime"]).timestamp() if spec.get("renewTime") else 0
    return bool(time.time() > renewed + spec.get("leaseDurationSeconds", 0) + _CLOCKS_DIFFER)
