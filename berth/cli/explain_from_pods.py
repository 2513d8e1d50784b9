"""A fallback `explain` from the reasons on pods, for a user who may view only their namespace."""

from berth import live_work
from berth.errors import BerthError
from extender.kube.client import Client
from profiles import keys
from profiles.keys import Json
from profiles.refusal import quote
from profiles.workloads.naming import Name


async def explain(client: Client, namespace: str, text: str) -> Json:
    name = Name.read(text)
    pods = [pod.raw for pod in live_work.named(await live_work.pods_in(client, namespace), name)]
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
