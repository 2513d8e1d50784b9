"""A server outside the cluster: it installs what the chart would, and it runs alone."""

import asyncio
from functools import partial

import aiohttp
from yarl import URL

from berth import lease, paths
from berth.errors import BerthError
from berth.lease import Holder
from berth.manifests import crds, policies, questions
from berth.server.election import Election
from berth.tls.certificates import LOOPBACK
from extender.kube.client import Client
from extender.kube.retry import backoff, retry
from profiles import keys
from profiles.keys import Json

_NAMESPACE: Json = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {"name": keys.OWN_NAMESPACE},
}
_COLLECTIONS = {
    "Namespace": "/api/v1/namespaces",
    "CustomResourceDefinition": paths.CRDS,
    "ClusterRole": f"{paths.RBAC}/clusterroles",
    "ClusterRoleBinding": f"{paths.RBAC}/clusterrolebindings",
    "ValidatingAdmissionPolicy": f"{paths.ADMISSION}/validatingadmissionpolicies",
    "ValidatingAdmissionPolicyBinding": f"{paths.ADMISSION}/validatingadmissionpolicybindings",
}


async def check_alone(client: Client, election: Election) -> None:
    """Raises if another Berth serves the cluster: the webhook has one URL, so only one can."""
    registration = await client.find(f"{paths.WEBHOOKS}/{paths.SERVER}") or {}
    if any("service" in hook["clientConfig"] for hook in registration.get("webhooks", ())):
        raise BerthError("Berth's chart is installed in this cluster. Uninstall it first.")
    other = Holder.of(await client.find(lease.PATH))
    if other is None or other.address == election.us.address:
        return
    # A server that neither answers nor is gone may be frozen, so its Lease has to run out.
    identity = await _who_answers(other.address)
    if identity == other.identity:
        raise BerthError(f"another Berth serves this cluster, at {other.address}. Stop it first.")
    if identity is not None:
        election.presume_dead(other)


async def install(client: Client) -> None:
    for each in (_NAMESPACE, *policies.OBJECTS, *questions.OBJECTS, crds.CONFIGURATION):
        create = partial(client.apply, _COLLECTIONS[each["kind"]], each)
        await retry(create, f"create the {each['kind']}", if_refused=False)
    for delay in backoff(first=0.02, longest=0.5):
        if await retry(partial(client.find, paths.CONFIGS), "read the configuration"):
            return
        await asyncio.sleep(delay)


async def _who_answers(address: str) -> str | None:
    """Returns the identity of the Berth there: empty if surely none, None if that is unknown."""
    try:
        if URL(address).host != LOOPBACK:
            return None
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=2)) as session,
            session.get(f"{address}/api/identity") as response,
        ):
            return str((await response.json())["identity"])
    except TimeoutError:
        return None
    except (aiohttp.ClientError, ValueError, KeyError, TypeError):
        return ""
