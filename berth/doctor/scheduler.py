"""Checks that a kube-scheduler runs with Berth's profiles, and calls the extender."""

import asyncio
from contextlib import suppress

from berth import lease, paths
from berth.config import apply, scheduler_file
from berth.doctor.findings import Finding, Verdict
from extender import verbs
from extender.informers.convert import REFUSAL_MARK
from extender.kube.client import Client
from extender.kube.retry import backoff
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json
from profiles.policy import Policy

DEPLOYMENT = f"{paths.DEPLOYMENTS}/{paths.SCHEDULER}"
_OWN_FILE = f"the file in the ConfigMap {keys.OWN_NAMESPACE}/{paths.SCHEDULER}"


async def pods(client: Client) -> Finding:
    if (deployment := await client.find(DEPLOYMENT)) is None:
        return Finding(Verdict.SKIPPED, "the chart does not run it here")
    found = await client.items(paths.PODS, scheduler_file.PODS)
    ready, wanted = deployment["status"].get("readyReplicas", 0), deployment["spec"]["replicas"]
    if why := scheduler_file.why_rejected(found):
        goes_on = "Its old pods go on with the last file. " * bool(ready)
        fix = f"{goes_on}Correct the profiles and apply them, or run `berth config rollback`."
        return Finding(Verdict.FAILED, f"kube-scheduler exits as it starts: {why}", fix)
    if not wanted:
        told = "the Deployment berth-scheduler has no replicas, so no managed pod is scheduled"
        return Finding(Verdict.FAILED, told, "Set the chart's scheduler.replicas.")
    states = (
        c.get("state", {}) for pod in found for c in pod["status"].get("containerStatuses", ())
    )
    reasons = {state["waiting"].get("reason", "") for state in states if "waiting" in state}
    fix = f"Look at `kubectl -n {keys.OWN_NAMESPACE} describe pods`."
    if any("Image" in reason for reason in reasons):
        fix = "Set the chart's scheduler.image to one that the nodes can pull."
    verdict = Verdict.OK if ready >= wanted else Verdict.WARNING if ready else Verdict.FAILED
    told = f"{ready} of {wanted} pods are ready" + "".join(f", {each}" for each in sorted(reasons))
    return Finding(verdict, told, "" if verdict is Verdict.OK else fix)


async def calls_the_extender(client: Client, timeout: float) -> Finding:
    """Creates a pod that the extender refuses with a known text, and reads what became of it."""
    single = (await lease.require_holder(client)).single_scheduler
    active = await apply.active(client)
    policy = Policy(active.config if active else SchedulerConfig(), single_scheduler=single)
    pod = await client.post(paths.PODS, _probe(policy.default_profile))
    path, said = f"{paths.PODS}/{pod['metadata']['name']}", ""
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                for delay in backoff(0.05, 0.5):
                    pod = await client.get(path)
                    said = _scheduler_message(pod)
                    # Any other text of Berth's is about its start, and kube-scheduler tries again.
                    is_final = verbs.PROBE_ANSWER in said or (said and REFUSAL_MARK not in said)
                    if is_final or pod["spec"].get("nodeName"):
                        break
                    await asyncio.sleep(delay)
    finally:
        await client.delete(path, {"gracePeriodSeconds": 0})
    return _judge(pod, said, policy.default_profile)


def _judge(pod: Json, said: str, profile: str) -> Finding:
    if verbs.PROBE_ANSWER in said:
        return Finding(Verdict.OK, "kube-scheduler calls the extender")
    if pod["spec"].get("nodeName"):
        told = "kube-scheduler binds pods without calling the extender, so no gang or flavor holds"
        return Finding(Verdict.FAILED, told, f"Restart it on {_OWN_FILE}.")
    if not said:
        told = f"no kube-scheduler has looked at a pod of the profile {profile}"
        return Finding(Verdict.FAILED, told, f"Start one on {_OWN_FILE}, or look at its log.")
    if "nodes are available" in said or "no nodes available" in said:
        return Finding(Verdict.SKIPPED, f"kube-scheduler has no node to ask about: {said}")
    fix = (
        "Let it reach the extender's port of the Service berth, in any NetworkPolicy too. If the "
        f"error is about TLS, give it the Secret {paths.SCHEDULER_TLS} and restart it."
    )
    return Finding(Verdict.FAILED, f"kube-scheduler gets no answer from the extender: {said}", fix)


def _scheduler_message(pod: Json) -> str:
    conditions = pod["status"].get("conditions") or ()
    return next((c.get("message", "") for c in conditions if c["type"] == "PodScheduled"), "")


def _probe(profile: str) -> Json:
    """Returns a pod that asks for nothing, and that could not start even if it were bound."""
    restricted = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "none", "image": "none.invalid/none", "imagePullPolicy": "Never"}
    return {
        "metadata": {"generateName": "doctor-", "labels": {verbs.PROBE: "probe"}},
        "spec": {
            "schedulerName": profile,
            "automountServiceAccountToken": False,
            "restartPolicy": "Never",
            "tolerations": [{"operator": "Exists"}],
            "containers": [container | {"securityContext": restricted}],
        },
    }
