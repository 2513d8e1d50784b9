"""Stands in for every node's kubelet. It runs nothing: it only reports what a kubelet would."""

import asyncio
import time
from contextlib import suppress

from extender.kube.client import ApiError, Client, pod_path
from extender.kube.retry import backoff
from extender.kube.runtime import Tasks, rfc_3339
from extender.kube.watch import Watch
from profiles.keys import Json

RUN_SECONDS = "sandbox.berth.dev/run-seconds"
"""A pod with this annotation succeeds after so long. Others run until they are deleted."""
STOP_SECONDS = "sandbox.berth.dev/stop-seconds"
"""How long a deleted pod takes to stop. By default it stops at once."""


class Kubelet:
    """The kubelet of every node in a sandbox."""

    def __init__(self, client: Client, tasks: Tasks) -> None:
        self._client, self._tasks = client, tasks
        self._lives: dict[str, asyncio.Task[None]] = {}
        self._stopping: set[str] = set()
        self._turns = asyncio.Semaphore(8)
        bound = {"fieldSelector": "spec.nodeName!="}
        self.watch = Watch(client, "/api/v1/pods", self._put, self._drop, params=bound)

    async def finish(self, pod: Json, phase: str = "Succeeded") -> None:
        await self._report(pod, phase)

    def _put(self, pod: Json) -> None:
        uid = pod["metadata"]["uid"]
        if "deletionTimestamp" in pod["metadata"]:
            if uid not in self._stopping:
                self._drop(uid)
                self._stopping.add(uid)
                self._lives[uid] = self._tasks.start(self._stop(pod))
        elif uid not in self._lives and pod["status"]["phase"] == "Pending":
            self._lives[uid] = self._tasks.start(self._run(pod))

    def _drop(self, uid: str) -> None:
        self._stopping.discard(uid)
        if life := self._lives.pop(uid, None):
            life.cancel()

    async def _run(self, pod: Json) -> None:
        await self._report(pod, "Running")
        ends = (
            (_seconds(pod, RUN_SECONDS), "Succeeded"),
            (pod["spec"].get("activeDeadlineSeconds"), "Failed"),
        )
        if known := [(seconds, phase) for seconds, phase in ends if seconds is not None]:
            seconds, phase = min(known)
            await asyncio.sleep(seconds)
            await self._report(pod, phase)

    async def _stop(self, pod: Json) -> None:
        await asyncio.sleep(_seconds(pod, STOP_SECONDS) or 0)
        # A Job's finalizer keeps its pod until the pod has ended.
        if pod["metadata"].get("finalizers"):
            await self._report(pod, "Failed")
        metadata = pod["metadata"]
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        for delay in backoff():
            try:
                async with self._turns:
                    await self._client.delete(_path(pod), options)
                return
            except ApiError as error:
                if not error.is_passing:
                    return
                await asyncio.sleep(delay)

    async def _report(self, pod: Json, phase: str) -> None:
        now = rfc_3339(time.time())
        runs = phase == "Running"
        code, reason = (1, "Error") if phase == "Failed" else (0, "Completed")
        ended = {"terminated": {"exitCode": code, "reason": reason, "finishedAt": now}}
        containers = [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": "",
                "ready": runs,
                "restartCount": 0,
                "state": {"running": {"startedAt": now}} if runs else ended,
            }
            for container in pod["spec"]["containers"]
        ]
        ready = {"type": "Ready", "status": str(runs), "lastTransitionTime": now}
        uid, kind = pod["metadata"]["uid"], "application/json-patch+json"
        # A pod that has ended stays so, whichever report comes last.
        for before in ("Pending",) if runs else ("Running", "Pending"):
            patch = [
                {"op": "test", "path": "/metadata/uid", "value": uid},
                {"op": "test", "path": "/status/phase", "value": before},
                {"op": "add", "path": "/status/phase", "value": phase},
                {"op": "add", "path": "/status/containerStatuses", "value": containers},
                {"op": "add", "path": "/status/conditions", "value": [*_kept(pod), ready]},
                *([{"op": "add", "path": "/status/startTime", "value": now}] if runs else []),
            ]
            for delay in backoff():
                try:
                    async with self._turns:
                        await self._client.request(
                            "PATCH", f"{_path(pod)}/status", patch, None, kind
                        )
                    return
                except ApiError as error:
                    if not error.is_passing:
                        break
                    await asyncio.sleep(delay)


def _kept(pod: Json) -> list[Json]:
    return [each for each in pod["status"].get("conditions", ()) if each["type"] != "Ready"]


def _path(pod: Json) -> str:
    return pod_path(pod["metadata"]["namespace"], pod["metadata"]["name"])


def _seconds(pod: Json, key: str) -> float | None:
    with suppress(KeyError, ValueError):
        seconds = float(pod["metadata"]["annotations"][key])
        return seconds if 0 <= seconds < 1e9 else None
    return None
