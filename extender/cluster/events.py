"""Kubernetes Events, for `kubectl describe`. Nothing waits for them, and one may be lost."""

import asyncio
import logging
from datetime import UTC, datetime

from extender.cluster.client import ApiError, Client
from extender.planner.facts import Pod
from profiles.keys import Json
from profiles.workloads.submission import OwnerRef

log = logging.getLogger(__name__)

_MAX_WAITING = 20_000
_MAX_MESSAGE = 1024
_TRIES = 3


class Events:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._waiting: asyncio.Queue[Json] = asyncio.Queue(_MAX_WAITING)

    def about_pod(self, pod: Pod, reason: str, message: str, *, warning: bool = False) -> None:
        ref = OwnerRef("v1", "Pod", pod.name, pod.uid)
        self.about_owner(pod.namespace, ref, reason, message, warning=warning)

    def about_owner(
        self, namespace: str, ref: OwnerRef, reason: str, message: str, *, warning: bool = False
    ) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        about = {"apiVersion": ref.api_version, "kind": ref.kind, "name": ref.name, "uid": ref.uid}
        event = {
            "metadata": {"generateName": "berth-", "namespace": namespace},
            "involvedObject": about | {"namespace": namespace},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:_MAX_MESSAGE],
            "source": {"component": "berth"},
            "reportingComponent": "berth",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        if not self._waiting.full():
            self._waiting.put_nowait(event)

    async def run(self) -> None:
        """One at a time, so that they never crowd out the writes that start pods."""
        while True:
            event = await self._waiting.get()
            path = f"/api/v1/namespaces/{event['metadata']['namespace']}/events"
            for _ in range(_TRIES):
                try:
                    await self._client.post(path, event)
                    break
                except ApiError as error:
                    log.warning("event not written", extra={"error": str(error)})
                    if not error.is_passing:
                        break
                    await asyncio.sleep(1)
