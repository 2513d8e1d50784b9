"""Kubernetes Events, for `kubectl describe`. Nothing waits for them, and one may be lost."""

import asyncio
import logging
import time
from collections import deque
from enum import Enum, auto

from extender.kube.client import ApiError, Client
from extender.planner.model.objects import Pod
from profiles.keys import Json
from profiles.times import rfc_3339
from profiles.workloads.submission import OwnerRef

log = logging.getLogger(__name__)

_MAX_WAITING = 20_000
_MAX_MESSAGE = 1024
_TRIES = 3
_LULL = 0.5
"""Seconds. While admissions come faster than this, one routine Event is written in this time."""


class Level(Enum):
    """How much an Event matters, which decides its type and how soon it is written."""

    ROUTINE = auto()
    """One for every start. These give way to the rest, and to pods that are starting."""
    NOTABLE = auto()
    WARNING = auto()


class Events:
    """The event recorder: a bounded buffer of Events, written in the background."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._notable: deque[Json] = deque(maxlen=_MAX_WAITING)
        self._routine: deque[Json] = deque(maxlen=_MAX_WAITING)
        self._has_news = asyncio.Event()
        self._routine_at = self._next_routine = 0.0

    def about_pod(self, pod: Pod, reason: str, message: str, level: Level = Level.NOTABLE) -> None:
        ref = OwnerRef("v1", "Pod", pod.name, pod.uid)
        self.about_owner(pod.namespace, ref, reason, message, level)

    def about_owner(
        self, namespace: str, ref: OwnerRef, reason: str, message: str, level: Level = Level.NOTABLE
    ) -> None:
        now = rfc_3339(time.time())
        about = {"apiVersion": ref.api_version, "kind": ref.kind, "name": ref.name, "uid": ref.uid}
        event = {
            "metadata": {"generateName": "berth-", "namespace": namespace},
            "involvedObject": about | {"namespace": namespace},
            "type": "Warning" if level is Level.WARNING else "Normal",
            "reason": reason,
            "message": message[:_MAX_MESSAGE],
            "source": {"component": "berth"},
            "reportingComponent": "berth",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        if level is Level.ROUTINE:
            self._routine.append(event)
            self._routine_at = time.monotonic()
        else:
            self._notable.append(event)
        self._has_news.set()

    async def run(self) -> None:
        """Writes Events one at a time, so that they never crowd out the writes that start pods."""
        while True:
            await self._has_news.wait()
            if self._notable:
                event = self._notable.popleft()
            elif not self._routine:
                self._has_news.clear()
                continue
            elif time.monotonic() < min(self._routine_at + _LULL, self._next_routine):
                await asyncio.sleep(_LULL / 5)
                continue
            else:
                event = self._routine.popleft()
                self._next_routine = time.monotonic() + _LULL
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
