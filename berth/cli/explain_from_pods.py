"""A fallback `explain` from the reasons on pods, for a user who may view only their namespace."""

from urllib.parse import quote as in_url

from berth.errors import BerthError
from extender.informers.owners import Owners
from extender.kube.client import Client
from profiles import keys
from profiles.keys import Json
from profiles.refusal import quote
from profiles.workloads.kinds import pod_groups
from profiles.workloads.naming import Name
from profiles.workloads.submission import OwnerRef

_GANG_LABELS = (keys.GANG, pod_groups.LABEL, "kueue.x-k8s.io/pod-group-name")


async def explain(client: Client, namespace: str, text: str) -> Json:
    name, owners = Name.read(text), Owners(client)
    pods = []
    for pod in await client.items(f"/api/v1/namespaces/{in_url(namespace, safe='')}/pods"):
        metadata = pod["metadata"]
        labels = metadata.get("labels") or {}
        names: list[tuple[str, str]] = [
            ("Pod", metadata["name"]),
            ("PodGroup", labels.get(pod_groups.LABEL, "")),
        ]
        names += [("gang", labels.get(key, "")) for key in _GANG_LABELS]
        for owner in await owners.chain(namespace, OwnerRef.of(metadata)):
            names += [(owner.ref.kind, owner.ref.name), ("gang", owner.ref.name)]
        if pod["status"]["phase"] in ("Pending", "Running") and any(name.fits(*n) for n in names):
            pods.append(pod)
    if not pods:
        where = f"{quote(name)} in namespace {quote(namespace)}"
        raise BerthError(f"there is no pod, gang or owner of pods named {where}")
    waiting = [pod for pod in pods if not pod["spec"].get("nodeName")]
    notes = [pod["metadata"].get("annotations") or {} for pod in waiting or pods]
    reason = next(filter(None, (each.get(keys.REASON) for each in notes)), "none is recorded yet")
    workload = {
        "namespace": namespace,
        "name": name.name,
        "queue": notes[0].get(keys.QUEUE),
        "verdict": "running"
        if not waiting
        else "never"
        if reason.startswith(keys.NEVER)
        else "not_now",
        "reason": reason if waiting else "",
        "pods": len(pods),
        "bound": len(pods) - len(waiting),
    }
    return {"workloads": [workload], "more": 0}
