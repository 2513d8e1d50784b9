"""kube-scheduler's file in its ConfigMap, and the restart of Berth's kube-scheduler for it."""

import hashlib
from functools import partial

import yaml

from berth import paths
from extender.kube.client import ApiError, Client
from extender.kube.retry import retry
from profiles.keys import Json

_DIGEST = "berth.dev/config-digest"
# Each write is retried by itself: where many writes fail, two in a row seldom succeed.
_write = partial(retry, what="publish kube-scheduler's file", if_refused=False)


def file_in(config_map: Json) -> Json:
    file: Json = yaml.safe_load(config_map["data"][paths.SCHEDULER_FILE])
    return file


def without_berth(file: Json) -> Json:
    return {key: value for key, value in file.items() if key != "extenders"}


async def publish(client: Client, file: Json, lineage: str = "", *, rolls: bool = True) -> bool:
    """Writes the file and rolls kube-scheduler. Returns False if its operator must restart it."""
    text = yaml.safe_dump(file)
    config_map = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": paths.SCHEDULER},
        "data": {paths.SCHEDULER_FILE: text},
    }
    await _write(partial(client.apply, paths.CONFIG_MAPS, config_map))
    if not rolls:
        return False
    # kube-scheduler reads its file and its authorities once. Only a new digest rolls it.
    read_once = text + lineage if "extenders" in file else text
    digest = {_DIGEST: hashlib.sha256(read_once.encode()).hexdigest()}
    restart = {"spec": {"template": {"metadata": {"annotations": digest}}}}
    try:
        await _write(partial(client.patch, f"{paths.DEPLOYMENTS}/{paths.SCHEDULER}", restart))
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    return True
