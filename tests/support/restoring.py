"""Restores recorded objects into a sandbox's etcd, as from a backup.

The API server would give each a new UID, age and status, and cannot create a pod that is ending.
"""

import base64
import json
import re
import time
from datetime import datetime, timedelta

from tests.support.cluster import until

_CONTROLLERS = "kube-controller-manager"
_FOLDERS = {
    "ConfigMap": "configmaps",
    "CustomResourceDefinition": "apiextensions.k8s.io/customresourcedefinitions",
    "Job": "jobs",
    "Namespace": "namespaces",
    "Node": "minions",
    "Pod": "pods",
    "SchedulerConfiguration": "berth.dev/schedulerconfigurations",
    "Secret": "secrets",
}
_TIMESTAMP = re.compile(r'(?<=")\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ(?=")')
_SECONDS_IN_A_RECORD = re.compile(r'(\\"(?:at|since)\\":)(\d+)')


async def restore(box, objects, taken_at):
    """Pods and Jobs get the ages that they had at `taken_at`, in seconds since 1970."""
    shift = int(time.time() - taken_at)
    puts = []
    for each in objects:
        text, metadata = json.dumps(each), each["metadata"]
        text = _shifted(text, shift) if each["kind"] in ("Pod", "Job") else text
        steps = "/registry", _FOLDERS[each["kind"]], metadata.get("namespace"), metadata["name"]
        key = "/".join(filter(None, steps))
        puts.append({"requestPut": {"key": _base64(key), "value": _base64(text)}})

    # The Job controller would act on a Job without its pods, or on pods without their Job.
    command = box.processes.running[_CONTROLLERS].args
    await box.processes.stop(_CONTROLLERS)
    assert await box.control_plane.answers(f"{_etcd(box)}/v3/kv/txn", {"success": puts})
    for path in ("/api/v1/pods", "/apis/batch/v1/jobs"):
        await until(lambda path=path: box.client.items(path, {"resourceVersion": "0"}))
    box.processes.start(_CONTROLLERS, command)


def _shifted(text, seconds):
    def later(found):
        moment = datetime.fromisoformat(found[0]) + timedelta(seconds=seconds)
        return moment.strftime("%Y-%m-%dT%H:%M:%SZ")

    text = _TIMESTAMP.sub(later, text)
    return _SECONDS_IN_A_RECORD.sub(lambda found: f"{found[1]}{int(found[2]) + seconds}", text)


def _etcd(box):
    flags = dict(flag.partition("=")[::2] for flag in box.processes.running["etcd"].args[1:])
    return flags["--listen-client-urls"]


def _base64(text):
    return base64.b64encode(text.encode()).decode()
