"""Reconciles each unbound pod's gate, annotations and nominated node with the planner."""

import logging
from collections.abc import Callable

from extender.kube.client import ApiError, Client, pod_path
from extender.kube.runtime import Clock
from extender.kube.work_queue import WorkQueue
from extender.planner.model.actions import Release
from extender.planner.model.records import Admission
from extender.planner.planner import Planner
from extender.writers import pod_patches
from extender.writers.pod_patches import Write, Written
from profiles import keys
from profiles.keys import Json

log = logging.getLogger(__name__)


class PodSync:
    """Compares what is on a pod with what should be, at each event and each action.

    So nothing is lost when a write fails, or when kube-scheduler clears a nominated node.
    """

    def __init__(
        self, client: Client, planner: Planner, clock: Clock, poke: Callable[[], None]
    ) -> None:
        """`poke` has the planner take its next steps."""
        self._client, self._planner, self._clock, self._poke = client, planner, clock, poke
        self._written: dict[str, Written] = {}
        self.reasons: dict[str, str] = {}
        """By UID, the waiting reason to write on a pod."""
        self.queue = WorkQueue(self._write)

    def observe(self, raw: Json) -> None:
        uid = raw["metadata"]["uid"]
        if raw["spec"].get("nodeName"):
            self.forget(uid)
            return
        # The watch may be behind the answer to a write.
        now, before = Written.read(raw), self._written.get(uid)
        if before is None or now.version > before.version:
            self._written[uid] = now

    def forget(self, uid: str) -> None:
        self._written.pop(uid, None)
        self.reasons.pop(uid, None)

    def sync(self, uid: str) -> None:
        if self._next_write(uid):
            self.queue.add(uid)

    def is_released(self, uid: str, admission: Admission) -> bool:
        return uid in self._written and self._written[uid].is_released(admission)

    def reason_on(self, uid: str) -> str | None:
        return self._written[uid].annotations[keys.REASON] if uid in self._written else None

    def _next_write(self, uid: str) -> Write | None:
        if (written := self._written.get(uid)) is None or not (
            wanted := self._planner.desired(uid)
        ):
            return None
        if isinstance(wanted, Release):
            self.reasons.pop(uid, None)
            return pod_patches.release(wanted, written)
        return pod_patches.withhold(wanted, written, self.reasons.get(uid))

    async def _write(self, uid: str) -> bool:
        while (write := self._next_write(uid)) and (pod := self._planner.pod(uid)):
            path, version = pod_path(pod.namespace, pod.name), self._written[uid].version
            try:
                raw = await self._patch(path, write, version)
            except ApiError as error:
                return self._failed(uid, path, write, error)
            if raw["metadata"]["uid"] != uid:
                self.forget(uid)
            elif uid in self._written:
                self.observe(raw)
            # Another webhook may have undone the change. Then do not try again at once.
            if uid in self._written and self._written[uid].version == version:
                return False
            # The watch's event of a nomination brings the release. Sent sooner, it finds the API
            # server's cache behind, and is applied and admitted twice.
            if write.what == "nomination":
                break
        return True

    async def _patch(self, path: str, write: Write, version: int) -> Json:
        """Returns the pod as it is after the patch, or as it is if the patch came too late."""
        # The version keeps a late write from undoing a Binding, or from reaching a namesake.
        write.patch.setdefault("metadata", {})["resourceVersion"] = str(version)
        try:
            subresource = "/status" if write.what == "nomination" else ""
            return await self._client.patch(path + subresource, write.patch)
        except ApiError as error:
            if error.status != 409:
                raise
            return await self._client.get(path)

    def _failed(self, uid: str, path: str, write: Write, error: ApiError) -> bool:
        if error.status == 404:
            self.forget(uid)
            return True
        log.warning("write failed", extra={"pod": path, "error": str(error)})
        if not error.is_passing:
            self._planner.write_refused(uid, write.what, str(error), self._clock())
            self._poke()
        return False
