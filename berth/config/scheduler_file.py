"""kube-scheduler's file in its ConfigMap, and the restart of Berth's kube-scheduler for it.

Each of the chart's pods reads a copy that is named in its template and never changes. So if
kube-scheduler rejects a new file, the rollout stops and the old pods go on, even after a restart.
"""

import hashlib
from collections.abc import Iterable
from functools import partial

import yaml

from berth import paths
from extender.kube.client import ApiError, Client
from extender.kube.retry import retry
from profiles.keys import Json

PODS = {"labelSelector": "app.kubernetes.io/name=berth,app.kubernetes.io/component=scheduler"}
_DIGEST = "berth.dev/config-digest"
_SUFFIX = "berth.dev/config-suffix"
"""The chart puts this annotation's value into the name of the file that a pod reads."""
_MAX_TOLD = 500
# Each write is retried by itself: where many writes fail, two in a row seldom succeed.
_write = partial(retry, what="publish kube-scheduler's file", if_refused=False)


def file_in(config_map: Json, name: str = paths.SCHEDULER_FILE) -> Json:
    file: Json = yaml.safe_load(config_map["data"][name])
    return file


async def working_file(client: Client, config_map: Json) -> Json:
    """Returns the newest file, or the one that still runs if kube-scheduler has rejected that."""
    pods = await client.items(paths.PODS, PODS)
    running = (_name_for(pod) for pod in pods if _is_ready(pod) and why_rejected(pods))
    name = next((each for each in running if each in config_map["data"]), paths.SCHEDULER_FILE)
    return file_in(config_map, name)


def without_berth(file: Json) -> Json:
    return {key: value for key, value in file.items() if key != "extenders"}


def why_rejected(pods: Iterable[Json]) -> str | None:
    """Returns kube-scheduler's last words, if it exits on a file with which no pod is ready."""
    live = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    working = {_name_for(pod) for pod in live if _is_ready(pod)}
    for pod in (each for each in live if _name_for(each) not in working):
        for container in pod["status"].get("containerStatuses") or ():
            states = (container.get(key) or {} for key in ("state", "lastState"))
            ended: Json = next(filter(None, (each.get("terminated") for each in states)), {})
            words = (ended.get("message") or "").strip().rpartition("\n")[2]
            # The kubelet may not have the new copy yet.
            if ended.get("exitCode") == 1 and f"{_name_for(pod)}: no such file" not in words:
                return words.rpartition('err="')[2].removesuffix('"')[:_MAX_TOLD] or "see its log"
    return None


async def publish(client: Client, file: Json, lineage: str = "", *, rolls: bool = True) -> bool:
    """Writes the file and rolls kube-scheduler. Returns False if its operator must restart it."""
    text = yaml.safe_dump(file)
    # kube-scheduler reads its file and its authorities once. Only a new digest rolls it.
    digest = hashlib.sha256((text + lineage if "extenders" in file else text).encode()).hexdigest()
    notes = {_DIGEST: digest, _SUFFIX: f"-{digest[:12]}"}
    template = {"metadata": {"annotations": notes}}
    data = {paths.SCHEDULER_FILE: text}
    if rolls:
        data |= await _write(partial(_copies_in_use, client)) | {_name_for(template): text}
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": paths.SCHEDULER}}
    await _write(partial(client.apply, paths.CONFIG_MAPS, config_map | {"data": data}))
    if not rolls:
        return False
    restart = {"spec": {"template": template}}
    try:
        await _write(partial(client.patch, f"{paths.DEPLOYMENTS}/{paths.SCHEDULER}", restart))
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    return True


async def _copies_in_use(client: Client) -> dict[str, str]:
    names = set(map(_name_for, await client.items(paths.PODS, PODS))) - {paths.SCHEDULER_FILE}
    stored = await client.find(f"{paths.CONFIG_MAPS}/{paths.SCHEDULER}") if names else None
    return {name: text for name, text in (stored or {}).get("data", {}).items() if name in names}


def _name_for(pod: Json) -> str:
    suffix = (pod["metadata"].get("annotations") or {}).get(_SUFFIX, "")
    return paths.SCHEDULER_FILE.replace(".", f"{suffix}.")


def _is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions") or ()
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
