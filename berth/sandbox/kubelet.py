"""Stands in for every node's kubelet. It runs nothing: it only reports what a kubelet would."""

import asyncio
import ipaddress
import itertools
import math
import time
from contextlib import suppress
from datetime import datetime

from extender.kube.client import ApiError, Client, pod_path
from extender.kube.retry import backoff
from extender.kube.runtime import Notifier, Tasks
from extender.kube.watch import Watch
from profiles.keys import Json
from profiles.times import rfc_3339

RUN_SECONDS = "sandbox.berth.dev/run-seconds"
"""A pod with this annotation succeeds after so long. Others run until they are deleted."""
STOP_SECONDS = "sandbox.berth.dev/stop-seconds"
"""How long a deleted pod takes to exit. It is killed if its grace period ends first."""
EXIT_CODE = "sandbox.berth.dev/exit-code"
"""What a deleted pod exits with. By default SIGTERM ends it."""
REFUSES = "sandbox.berth.dev/refuses"
"""On a node: the reason, such as UnexpectedAdmissionError, for which it rejects every new pod."""
BAD_IMAGE = "no-such-image"
"""An image with this in its name cannot be pulled."""

_TERMINATED, _KILLED = 143, 137
_NO_IMAGE = {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}}
_PAST_DEADLINE = {
    "reason": "DeadlineExceeded",
    "message": "Pod was active on the node longer than the specified deadline",
}
_WHY_NOT_READY = {
    "Pending": "ContainersNotReady",
    "Succeeded": "PodCompleted",
    "Failed": "PodFailed",
}
_FIRST_ADDRESS = ipaddress.IPv4Address("198.18.0.1")
"""The range is reserved for tests, so no real host has one of its addresses."""
_ADDRESSES = 2**17 - 2


class Kubelet:
    """The kubelet of every node in a sandbox. A node whose Ready condition is Unknown has none."""

    def __init__(self, client: Client, tasks: Tasks) -> None:
        self._client, self._tasks = client, tasks
        self._pods: dict[str, Json] = {}
        self._lives: dict[str, asyncio.Task[None]] = {}
        self._stopping: set[str] = set()
        self.unreachable: set[str] = set()
        self._refusals: dict[str, str | None] = {}
        self._changes, self._calls = Notifier(), asyncio.Semaphore(8)
        self._addresses = itertools.count()

    async def run(self) -> None:
        nodes = Watch(self._client, "/api/v1/nodes", self._put_node, self._drop_node, key="name")
        self._tasks.start(nodes.run())
        await nodes.listed.wait()
        bound = {"fieldSelector": "spec.nodeName!="}
        await Watch(self._client, "/api/v1/pods", self._put, self._drop, params=bound).run()

    async def finish(self, pod: Json, phase: str = "Succeeded") -> None:
        await self._end(pod, int(phase != "Succeeded"))

    def _put_node(self, node: Json) -> None:
        name, conditions = node["metadata"]["name"], node["status"].get("conditions") or ()
        is_silent = any((c["type"], c["status"]) == ("Ready", "Unknown") for c in conditions)
        self._refusals[name] = (node["metadata"].get("annotations") or {}).get(REFUSES)
        if is_silent:
            self.unreachable.add(name)
        elif name in self.unreachable:
            self.unreachable.remove(name)
            self._changes.tell()

    def _drop_node(self, name: str) -> None:
        """Lets the node's pods be deleted, as the pod garbage collector would see to."""
        self._refusals.pop(name, None)
        self.unreachable.discard(name)
        self._changes.tell()

    def _put(self, pod: Json) -> None:
        uid, before = pod["metadata"]["uid"], self._pods.get(pod["metadata"]["uid"])
        self._pods[uid] = pod
        if before and (before["spec"], _deadline(before)) != (pod["spec"], _deadline(pod)):
            self._changes.tell()
        if "deletionTimestamp" in pod["metadata"]:
            if uid not in self._stopping:
                if life := self._lives.get(uid):
                    life.cancel()
                self._stopping.add(uid)
                self._lives[uid] = self._tasks.start(self._stop(uid))
        elif uid not in self._lives and pod["status"]["phase"] == "Pending":
            self._lives[uid] = self._tasks.start(self._run(uid))

    def _drop(self, uid: str) -> None:
        self._pods.pop(uid, None)
        self._stopping.discard(uid)
        if life := self._lives.pop(uid, None):
            life.cancel()

    async def _run(self, uid: str) -> None:
        pod = self._pods[uid]
        accepted: Json = {"startTime": rfc_3339(time.time())}
        if reason := self._refusals.get(pod["spec"]["nodeName"]):
            refusal = {"reason": reason, "message": "Pod was rejected: the node refuses all pods"}
            await self._report(pod, {"phase": "Failed", **accepted, **refusal})
            return
        address = str(_FIRST_ADDRESS + next(self._addresses) % _ADDRESSES)
        accepted |= {"podIP": address, "podIPs": [{"ip": address}]}
        # The deadline also counts the time that the pod waits for its image.
        limit = pod["spec"].get("activeDeadlineSeconds")
        ends_at = math.inf if limit is None else time.time() + limit
        if _lacks_image(pod):
            await self._report(pod, _status(pod, "Pending", _NO_IMAGE) | accepted)
            with suppress(TimeoutError):
                async with asyncio.timeout(None if limit is None else ends_at - time.time()):
                    await self._changes.until(lambda: not _lacks_image(self._pods[uid]))
        if not _lacks_image(pod := self._pods[uid]):
            running = {"running": {"startedAt": rfc_3339(time.time())}}
            await self._report(pod, _status(pod, "Running", running) | accepted)
            seconds = _number(pod, RUN_SECONDS)
            if seconds is not None and time.time() + seconds <= ends_at:
                await asyncio.sleep(seconds)
                await self._end(pod, 0)
                return
        if limit is not None:
            await asyncio.sleep(ends_at - time.time())
            await self._end(pod, _TERMINATED, _PAST_DEADLINE)

    async def _stop(self, uid: str) -> None:
        """Reports a deleted pod's terminal phase, by its exit code, and then deletes the object."""
        pod = self._pods[uid]
        code = _TERMINATED if (given := _number(pod, EXIT_CODE)) is None else int(given)
        exits_at = time.time() + (0 if _never_ran(pod) else _number(pod, STOP_SECONDS) or 0)
        # Another deletion may shorten the grace period meanwhile.
        while (left := min(exits_at, _deadline(self._pods[uid])) - time.time()) > 0:
            await self._changes.until_changed(lambda: _deadline(self._pods[uid]), left)
        await self._end(pod, code if time.time() >= exits_at else _KILLED)
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
        await self._call(pod, "DELETE", "", options, "application/json")

    async def _end(self, pod: Json, code: int, why: Json | None = None) -> None:
        pod, now = self._pods.get(pod["metadata"]["uid"], pod), rfc_3339(time.time())
        if _never_ran(pod):
            ended: Json = {"exitCode": _KILLED, "reason": "ContainerStatusUnknown"}
        else:
            states = (each["state"] for each in pod["status"].get("containerStatuses", ()))
            started = next((s["running"]["startedAt"] for s in states if "running" in s), now)
            reason = "Error" if code else "Completed"
            ended = {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}
        phase = "Failed" if ended["exitCode"] else "Succeeded"
        status = _status(pod, phase, {"terminated": ended}) | (why or {})
        if _never_ran(pod) and "deletionTimestamp" in pod["metadata"]:
            for condition in status["conditions"]:
                if condition["type"] in ("Ready", "ContainersReady"):
                    condition["reason"] = _WHY_NOT_READY["Pending"]
        await self._report(pod, status)

    async def _report(self, pod: Json, status: Json) -> None:
        has_ended = status["phase"] in ("Succeeded", "Failed")
        # A pod that has ended stays so, whichever report comes last.
        for before in ("Running", "Pending") if has_ended else ("Pending",):
            patch = [
                {"op": "test", "path": "/metadata/uid", "value": pod["metadata"]["uid"]},
                {"op": "test", "path": "/status/phase", "value": before},
                *({"op": "add", "path": f"/status/{k}", "value": v} for k, v in status.items()),
            ]
            if await self._call(pod, "PATCH", "/status", patch, "application/json-patch+json"):
                return

    async def _call(self, pod: Json, method: str, part: str, body: object, kind: str) -> bool:
        """Makes a request once the node is reachable. Returns False if it is refused."""
        delays = backoff()
        while True:
            await self._changes.until(lambda: pod["spec"]["nodeName"] not in self.unreachable)
            try:
                async with self._calls:
                    await self._client.request(method, _path(pod) + part, body, None, kind)
                return True
            except ApiError as error:
                if not error.is_passing:
                    return False
                await asyncio.sleep(next(delays))


def _status(pod: Json, phase: str, state: Json) -> Json:
    runs = phase == "Running"
    each = {"imageID": "", "ready": runs, "started": runs, "restartCount": 0, "state": state}
    containers = [
        {"name": c["name"], "image": c["image"], **each} for c in pod["spec"]["containers"]
    ]
    return {"phase": phase, "containerStatuses": containers, "conditions": _conditions(pod, phase)}


def _conditions(pod: Json, phase: str) -> list[Json]:
    """Returns the pod's conditions in this phase. Those that do not change keep their times."""
    readiness = phase == "Running", _WHY_NOT_READY.get(phase)
    own = {
        "PodReadyToStartContainers": (phase in ("Pending", "Running"), None),
        "Initialized": (True, "PodCompleted" if phase == "Succeeded" else None),
        "Ready": readiness,
        "ContainersReady": readiness,
        "PodScheduled": (True, None),
    }
    conditions = {each["type"]: each for each in pod["status"].get("conditions", ())}
    now = rfc_3339(time.time())
    for kind, (holds, reason) in own.items():
        before, status = conditions.get(kind, {}), str(holds)
        since = before.get("lastTransitionTime") if before.get("status") == status else now
        conditions[kind] = {
            "type": kind,
            "status": status,
            "reason": reason,
            "lastTransitionTime": since,
        }
    return list(conditions.values())


def _never_ran(pod: Json) -> bool:
    return pod["status"]["phase"] == "Pending" and _lacks_image(pod)


def _lacks_image(pod: Json) -> bool:
    return any(BAD_IMAGE in container["image"] for container in pod["spec"]["containers"])


def _deadline(pod: Json) -> float:
    """Returns when a deleted pod's grace period ends."""
    with suppress(KeyError, ValueError):
        return datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]).timestamp()
    return math.inf


def _path(pod: Json) -> str:
    return pod_path(pod["metadata"]["namespace"], pod["metadata"]["name"])


def _number(pod: Json, key: str) -> float | None:
    with suppress(KeyError, ValueError):
        number = float(pod["metadata"]["annotations"][key])
        return number if 0 <= number < 1e9 else None
    return None
