"""Suspends the owners of victims, and resumes them once their pods are gone.

The owner's annotation is written with the suspension, so a restart finds what is half done.
"""

import logging
from typing import NamedTuple

from extender.informers.owners import Owners
from extender.kube.client import ApiError, Client
from extender.kube.runtime import Clock
from extender.kube.work_queue import WorkQueue
from extender.planner.model.actions import Cause, Evict
from extender.planner.model.records import Suspension
from extender.planner.planner import Planner
from extender.writers.events import Events, Level
from profiles import keys, times
from profiles.keys import Json
from profiles.workloads import kinds, suspension_notes
from profiles.workloads.kinds.adapter import Kind
from profiles.workloads.submission import Owner, OwnerRef

log = logging.getLogger(__name__)

_YIELDS_FOR = 300
"""Seconds for an older gang to get its pods. The Job controller's backoff stays within a minute."""
_BUS = "bus.volcano.sh/v1alpha1"
_RESYNC = 2
_SETTLE = 0.1
"""Seconds. An owner's pods go together, and one look serves them all."""


class _Suspended(NamedTuple):
    """An owner that Berth has suspended and is to resume, as the watch last showed it."""

    path: str
    kind: Kind
    record: Suspension
    version: str
    is_suspended: bool
    namespace: str
    seen_at: float


class Suspensions:
    """The owners that Berth has suspended. Each is synced when it or one of its pods changes."""

    def __init__(
        self, client: Client, planner: Planner, owners: Owners, events: Events, clock: Clock
    ) -> None:
        self._owners = owners
        self._client, self._planner, self._events, self._clock = client, planner, events, clock
        self._deleted: dict[str, set[str]] = {}
        """By an owner's UID, its pods that are being deleted and are still in the API."""
        self._owner_of: dict[str, str] = {}
        self._suspended: dict[str, _Suspended] = {}
        self.queue = WorkQueue(self._resume)

    async def suspend(self, evict: Evict, ref: OwnerRef) -> None:
        namespace = evict.pods[0].namespace
        owner = self._owners.latest(namespace, ref)
        if (kind := owner.kind if owner else kinds.of(ref.api_version, ref.kind)) is None:
            raise ApiError(404, f"{ref.kind} cannot be suspended")
        if kind.is_stopped_by_annotation and owner and _is_stopped_by_its_user(owner):
            return
        since = min(pod.created for pod in evict.pods) if evict.requeues else None
        record = Suspension(evict.cause, since)
        value = times.rfc_3339(self._clock()) if kind.is_stopped_by_annotation else True
        patch = _patch(kind, ref.uid, record, {"uid": ref.uid}, value)
        await self._client.patch(owner_path(kind, namespace, ref), patch)
        self._events.about_owner(namespace, ref, evict.cause, evict.message, Level.WARNING)

    async def abort(self, evict: Evict, ref: OwnerRef) -> None:
        """Stops a Volcano Job until a person resumes it, as `vcctl job suspend` does."""
        namespace = evict.pods[0].namespace
        target = {"apiVersion": ref.api_version, "kind": ref.kind, "name": ref.name, "uid": ref.uid}
        metadata = {"generateName": f"{ref.name}-abort-", "ownerReferences": [target]}
        command = {"apiVersion": _BUS, "kind": "Command", "metadata": metadata}
        command |= {"action": "AbortJob", "target": target}
        await self._client.post(f"/apis/{_BUS}/namespaces/{namespace}/commands", command)
        self._events.about_owner(namespace, ref, evict.cause, evict.message, Level.WARNING)

    def observe(self, kind: Kind, owner: Owner, raw: Json) -> None:
        metadata, ref = raw["metadata"], owner.ref
        record = Suspension.decode(owner.annotations.get(keys.SUSPENDED, ""))
        if record is None or record.is_over or record.since is None or not kind.suspend_field:
            self.forget(ref.uid)
            return
        path, version = owner_path(kind, metadata["namespace"], ref), metadata["resourceVersion"]
        seen_at = before.seen_at if (before := self._suspended.get(ref.uid)) else self._clock()
        self._suspended[ref.uid] = _Suspended(
            path, kind, record, version, kind.is_suspended(raw), metadata["namespace"], seen_at
        )
        self.sync(ref.uid)

    def forget(self, uid: str) -> None:
        self._suspended.pop(uid, None)

    def observe_pod(self, raw: Json) -> None:
        """Notes a pod's change. Call it before the planner is told, which forgets a failed pod."""
        metadata, pod = raw["metadata"], self._planner.pod(raw["metadata"]["uid"])
        is_deleted = "deletionTimestamp" in metadata
        owner = (pod and pod.suspendable) or (OwnerRef.of(metadata) if is_deleted else None)
        if owner and is_deleted and metadata["uid"] not in self._owner_of:
            self._owner_of[metadata["uid"]] = owner.uid
            self._deleted.setdefault(owner.uid, set()).add(metadata["uid"])
        if owner:
            self.sync(owner.uid)

    def forget_pod(self, uid: str) -> None:
        if owner := self._owner_of.pop(uid, None):
            self._deleted[owner].remove(uid)
            if not self._deleted[owner]:
                del self._deleted[owner]
            self.sync(owner)
        elif (pod := self._planner.pod(uid)) and pod.suspendable:
            self.sync(pod.suspendable.uid)

    def sync(self, uid: str) -> None:
        if uid in self._suspended:
            self.queue.add_after(uid, _SETTLE)

    def _must_wait(self, uid: str, owner: _Suspended) -> bool:
        # An operator takes a deleted pod's last phase for the outcome of its work.
        if uid in self._deleted or not all(
            pod.succeeded for pod in self._planner.pods_of_owner(uid)
        ):
            return True
        yields = owner.record.cause == Cause.YIELDED and self._clock() < owner.seen_at + _YIELDS_FOR
        return yields and self._planner.has_incomplete_gang(
            owner.namespace, owner.record.since or 0
        )

    async def _resume(self, uid: str) -> bool:
        if (owner := self._suspended.get(uid)) is None:
            return True
        if owner.is_suspended and self._must_wait(uid, owner):
            # What it waits for may also end with no event on the owner or its pods.
            self.queue.add_after(uid, _RESYNC)
            return True
        patch = resumption_patch(owner.kind, uid, owner.record, owner.version)
        try:
            await self._client.patch(owner.path, patch)
        except ApiError as error:
            if error.status != 409:
                log.warning("write failed", extra={"owner": owner.path, "error": str(error)})
            return False
        log.info("requeued", extra={"owner": owner.path})
        if self._suspended.get(uid) is owner:
            self.forget(uid)
        return True


def owner_path(kind: Kind, namespace: str, ref: OwnerRef) -> str:
    return f"/apis/{ref.api_version}/namespaces/{namespace}/{kind.plural}/{ref.name}"


def resumption_patch(kind: Kind, uid: str, record: Suspension, version: str) -> Json:
    value = None if kind.is_stopped_by_annotation else False
    return _patch(kind, uid, record._replace(is_over=True), {"resourceVersion": version}, value)


def _patch(kind: Kind, uid: str, record: Suspension, precondition: Json, value: object) -> Json:
    notes = {keys.SUSPENDED: suspension_notes.naming(record.encode(), uid)}
    patch: Json = {"metadata": {**precondition, "annotations": notes}}
    holder = patch
    for key in kind.suspend_field[:-1]:
        holder = holder.setdefault(key, {})
    holder[kind.suspend_field[-1]] = value
    return patch


def _is_stopped_by_its_user(owner: Owner) -> bool:
    """Whether a notebook is stopped, and not by Berth, which then must not start it again."""
    record = Suspension.decode(owner.annotations.get(keys.SUSPENDED, ""))
    is_ours = record is not None and not record.is_over
    return bool(owner.owner_spec and owner.owner_spec.is_suspended) and not is_ours
