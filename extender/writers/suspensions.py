"""Suspends the owners of victims, and resumes them once their pods are gone.

The owner's annotation is written with the suspension, so a restart finds what is half done.
"""

import asyncio
import logging
from typing import Any, NamedTuple

from extender.kube.client import ApiError, Client
from extender.kube.retry import retry
from extender.kube.runtime import Tasks
from extender.planner.cache.state import ClusterState
from extender.planner.model.records import Suspension
from profiles import keys
from profiles.keys import Json
from profiles.workloads import kinds
from profiles.workloads.kinds.adapter import Kind
from profiles.workloads.submission import OwnerRef

log = logging.getLogger(__name__)


class _Suspended(NamedTuple):
    path: str
    kind: Kind
    record: Suspension
    version: str
    is_suspended: bool


class Suspensions:
    def __init__(
        self, client: Client, state: ClusterState, tasks: Tasks, loaded: asyncio.Event
    ) -> None:
        self._client, self._state, self._tasks, self._loaded = client, state, tasks, loaded
        self._suspended: dict[str, _Suspended] = {}
        self._resuming: set[str] = set()

    async def suspend(self, namespace: str, ref: OwnerRef, cause: str, since: float | None) -> bool:
        """False if the API server will not have it."""
        kind = kinds.of(ref.api_version, ref.kind)
        if kind is None:
            return False
        patch = _patch(kind, Suspension(cause, since), {"uid": ref.uid}, suspend=True)
        path = _path(kind, namespace, ref)
        try:
            await retry(lambda: self._client.patch(path, patch), "suspend", if_refused=False)
        except ApiError as error:
            log.warning("suspension failed", extra={"owner": path, "error": str(error)})
            return False
        return True

    def observe(self, kind: Kind, ref: OwnerRef, raw: Json) -> None:
        metadata = raw["metadata"]
        record = Suspension.decode((metadata.get("annotations") or {}).get(keys.SUSPENDED, ""))
        if record is None or record.is_over or record.since is None or not kind.suspend_field:
            self.forget(ref.uid)
            return
        state: Any = raw
        for key in kind.suspend_field:
            state = (state or {}).get(key)
        path, version = _path(kind, metadata["namespace"], ref), metadata["resourceVersion"]
        self._suspended[ref.uid] = _Suspended(path, kind, record, version, bool(state))
        if ref.uid not in self._resuming:
            self._resuming.add(ref.uid)
            self._tasks.start(self._resume(ref.uid))

    def forget(self, uid: str) -> None:
        self._suspended.pop(uid, None)

    async def _resume(self, uid: str) -> None:
        await self._loaded.wait()
        while owner := self._suspended.get(uid):
            pods = (member.pod for member in self._state.by_owner.get(uid, ()))
            if not owner.is_suspended or all(pod.succeeded for pod in pods):
                record, unchanged = owner.record._replace(is_over=True), owner.version
                patch = _patch(owner.kind, record, {"resourceVersion": unchanged}, suspend=False)
                try:
                    await self._client.patch(owner.path, patch)
                    log.info("requeued", extra={"owner": owner.path})
                    if self._suspended.get(uid) is owner:
                        self.forget(uid)
                except ApiError as error:
                    if error.status != 409:
                        log.warning(
                            "write failed", extra={"owner": owner.path, "error": str(error)}
                        )
                        await asyncio.sleep(2)
            await asyncio.sleep(0.2)
        self._resuming.discard(uid)


def _path(kind: Kind, namespace: str, ref: OwnerRef) -> str:
    return f"/apis/{ref.api_version}/namespaces/{namespace}/{kind.plural}/{ref.name}"


def _patch(kind: Kind, record: Suspension, precondition: Json, *, suspend: bool) -> Json:
    spec: Any = suspend
    for key in reversed(kind.suspend_field):
        spec = {key: spec}
    return {"metadata": {**precondition, "annotations": {keys.SUSPENDED: record.encode()}}, **spec}
