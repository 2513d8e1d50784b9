"""Evicts one pod, so that a Job which owns it spends no retry."""

from contextlib import suppress

from extender.informers.job_pods import JOB_TRACKING
from extender.kube.client import ApiError, Client, pod_path
from extender.planner.model.records import EvictionRecord
from profiles import keys
from profiles.keys import Json

_STRATEGIC = "application/strategic-merge-patch+json"
_REFUSED_BY_A_PDB = (429, 500)
"""The second is for a pod that is under more than one."""


class PodEviction:
    """The API calls that remove one pod, and that undo the first of them if the pod stays."""

    def __init__(self, client: Client, namespace: str, name: str, uid: str) -> None:
        self._client, self._path, self._uid = client, pod_path(namespace, name), uid
        self._names = {"name": name, "namespace": namespace}

    async def run(
        self, record: EvictionRecord, *, grace: int | None = None, force: bool = False
    ) -> None:
        """Removes the pod. With `record.untracked`, its Job's finalizer is taken off first.

        A Job counts a pod as failed only if it has that finalizer. Its own controller takes it off
        in the same way when it scales down.
        """
        options: Json = {"preconditions": {"uid": self._uid}}
        options |= {} if grace is None else {"gracePeriodSeconds": grace}
        if not record.untracked:
            await self._remove(options, force=force)
            return
        if not force:
            await self._evict(options, {"dryRun": "All"})
        try:
            await self.mark(record)
            await self._remove(options, force=force)
        except ApiError:
            # Or the Job would not hear of it if the pod ran on and succeeded.
            with suppress(ApiError):
                await self.undo(
                    record, keep=record._replace(untracked=False) if record.whole else None
                )
            raise

    async def mark(self, record: EvictionRecord) -> None:
        finalizer = (
            {"$deleteFromPrimitiveList/finalizers": [JOB_TRACKING]} if record.untracked else {}
        )
        await self._patch({"annotations": {keys.EVICTING: record.encode()}, **finalizer})

    async def undo(self, record: EvictionRecord, keep: EvictionRecord | None = None) -> None:
        finalizer = {"finalizers": [JOB_TRACKING]} if record.untracked else {}
        await self._patch({"annotations": {keys.EVICTING: keep and keep.encode()}, **finalizer})

    async def _remove(self, options: Json, *, force: bool) -> None:
        try:
            await self._evict(options)
        except ApiError as error:
            if not (force and error.status in _REFUSED_BY_A_PDB):
                raise
            await self._client.delete(self._path, options)

    async def _evict(self, options: Json, params: Json | None = None) -> None:
        kind = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": self._names}
        await self._client.post(f"{self._path}/eviction", kind | {"deleteOptions": options}, params)

    async def _patch(self, metadata: Json) -> None:
        body = {"metadata": {"uid": self._uid, **metadata}}
        await self._client.request("PATCH", self._path, body, content_type=_STRATEGIC)
