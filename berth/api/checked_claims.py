"""The ResourceClaims that the pods of a checked manifest would have."""

import itertools
from collections.abc import Iterable
from urllib.parse import quote as in_url

from berth.api.asking import BadQuestion
from extender.informers.devices.informer import Devices
from extender.informers.devices.objects import Claim, ClaimRef, TemplateRef
from extender.kube.client import Client
from profiles.keys import Json
from profiles.refusal import quote

KINDS = ("ResourceClaim", "ResourceClaimTemplate")


async def make(
    client: Client,
    devices: Devices,
    namespace: str,
    manifests: list[Json],
    pods: list[Json],
    later: Iterable[TemplateRef],
) -> dict[ClaimRef, Claim]:
    """Returns the claims that do not exist yet, and names them in the pods.

    Their names have brackets, which no real claim's has. A template that is neither among the
    manifests nor in the cluster makes no claim, so its pods wait for it. `later` are the
    templates of the pods that come later, which each get one claim, for `template_in` to find.
    """
    made: dict[ClaimRef, Claim] = {}
    numbers = itertools.count()
    try:
        specs = {(m["kind"], m["metadata"]["name"]): m for m in manifests if m.get("kind") in KINDS}
        for ref in later:
            found = specs.get((ref.kind, ref.name))
            found = found or await _template(client, devices, namespace, ref.name)
            if raw := found.get("spec"):
                made[_claim_of(ref)] = Claim.read({"metadata": {}} | raw)
        for pod in pods:
            for each in pod["spec"].get("resourceClaims") or ():
                if name := each.get("resourceClaimTemplateName"):
                    key = "ResourceClaimTemplate", name
                    if key not in specs:
                        specs[key] = await _template(client, devices, namespace, name)
                    raw, name = specs[key].get("spec"), f"({next(numbers)})"
                else:
                    raw = specs.get(("ResourceClaim", each["resourceClaimName"]))
                    name = f"({each['resourceClaimName']})"
                if raw:
                    each["resourceClaimName"] = name
                    made[ClaimRef(namespace, name)] = Claim.read({"metadata": {}} | raw)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else quote(error)
        raise BadQuestion(f"a ResourceClaim or its template is not valid: {why}") from None
    return made


def template_in(made: dict[ClaimRef, Claim], ref: TemplateRef) -> Claim | None:
    return made.get(_claim_of(ref))


def _claim_of(ref: TemplateRef) -> ClaimRef:
    return ClaimRef(ref.namespace, f"(from {ref.name})")


async def _template(client: Client, devices: Devices, namespace: str, name: str) -> Json:
    where = f"namespaces/{in_url(namespace, safe='')}/resourceclaimtemplates"
    path = f"{devices.root}/{where}/{in_url(name, safe='')}"
    return (await client.find(path) if devices.root and name.strip(".") else None) or {}
