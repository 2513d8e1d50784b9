"""Keeps the status of scheduler-plugins' and Volcano's PodGroups, as those projects would.

Operators create no pod for a PodGroup of Volcano's until its scheduler has moved it past Pending.
"""

import logging
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from extender.kube.client import ApiError, Client
from extender.kube.work_queue import WorkQueue
from profiles import keys
from profiles.keys import Json
from profiles.policy import Policy
from profiles.workloads.compat import GroupRef
from profiles.workloads.kinds import pod_groups
from profiles.workloads.submission import OwnerRef

log = logging.getLogger(__name__)

_BATCH_SECONDS = 0.1
"""A gang's pods change together, and one write serves them all."""
_VOLCANO = "volcano"
"""The name of Volcano's scheduler. With a profile of that name, Berth stands in for it."""


class _Group(NamedTuple):
    """A PodGroup's `minMember` and its stored status."""

    ref: OwnerRef
    least: int
    status: Json


class _Pod(NamedTuple):
    """What a PodGroup's status needs to know of one pod."""

    phase: str
    owners: str
    is_routed: bool


class PodGroups:
    """The PodGroups and their pods. A group that has nothing to do with Berth is left alone."""

    def __init__(
        self, client: Client, mode: Callable[[str], str | None], policy: Callable[[], Policy]
    ) -> None:
        """`mode` returns a namespace's `berth.dev/managed` label."""
        self._client, self._mode, self._policy = client, mode, policy
        self._groups: dict[GroupRef, _Group] = {}
        self._pods: dict[GroupRef, dict[str, _Pod]] = {}
        self._keys: dict[str, GroupRef] = {}
        """By the UID of a group or of a pod."""
        self.queue = WorkQueue(self._write)

    def put_group(self, key: GroupRef, ref: OwnerRef, raw: Json, least: int) -> None:
        if key.kind is not pod_groups.KAI_POD_GROUP:
            self._keys[ref.uid] = key
            self._groups[key] = _Group(ref, least, raw.get("status") or {})
            self._sync(key)

    def reconsider(self) -> None:
        for key in self._groups:
            self._sync(key)

    def drop_group(self, uid: str) -> None:
        key = self._keys.pop(uid, None)
        if key in self._groups and self._groups[key].ref.uid == uid:
            del self._groups[key]

    def put_pod(self, raw: Json) -> None:
        metadata = raw["metadata"]
        self.drop_pod(metadata["uid"])
        if key := _group_of(metadata):
            self._keys[metadata["uid"]] = key
            refs = metadata.get("ownerReferences") or ()
            owners = (f"{key.namespace}/{ref['name']}" for ref in refs)
            self._pods.setdefault(key, {})[metadata["uid"]] = _Pod(
                raw.get("status", {}).get("phase", ""),
                ",".join(sorted(owners)),
                keys.ASKED_PROFILE in (metadata.get("annotations") or {}),
            )
            self._sync(key)

    def drop_pod(self, uid: str) -> None:
        if key := self._keys.pop(uid, None):
            del self._pods[key][uid]
            if not self._pods[key]:
                del self._pods[key]
            self._sync(key)

    def _sync(self, key: GroupRef) -> None:
        if key in self._groups:
            self.queue.add_after(key, _BATCH_SECONDS)

    async def _write(self, key: GroupRef) -> bool:
        if not ((group := self._groups.get(key)) and (changes := self._changes(key, group))):
            return True
        path = f"/apis/{group.ref.api_version}/namespaces/{key.namespace}/podgroups/{key.name}"
        patch = {"metadata": {"uid": group.ref.uid}, "status": changes}
        try:
            await self._patch(key, path, patch)
        except ApiError as error:
            log.warning("write failed", extra={"pod_group": path, "error": str(error)})
            return not error.is_passing
        if self._groups.get(key) is group:
            self._groups[key] = group._replace(status=group.status | changes)
        return True

    async def _patch(self, key: GroupRef, path: str, patch: Json) -> None:
        try:
            await self._client.patch(f"{path}/status", patch)
        except ApiError as error:
            # Volcano's own CRD has no status subresource.
            if error.status != 404 or not _is_volcanos(key):
                raise
            await self._client.patch(path, patch)

    def _changes(self, key: GroupRef, group: _Group) -> Json:
        pods, before = list(self._pods.get(key, {}).values()), group.status
        mode, is_volcanos = self._mode(key.namespace), _is_volcanos(key)
        stands_in = is_volcanos and _VOLCANO in self._policy().profiles and mode != "observe"
        is_ours = mode == "true" or any(pod.is_routed for pod in pods)
        is_ours |= stands_in and key.namespace not in keys.EXEMPT_NAMESPACES
        if before.get("phase") in ("Finished", "Failed") or not is_ours:
            return {}
        # Where Volcano's own scheduler has the pods, it keeps the status.
        if is_volcanos and pods and not any(pod.is_routed for pod in pods):
            return {}
        counts = Counter(pod.phase for pod in pods)
        status: Json = {"phase": (_volcano_phase if is_volcanos else _phase)(counts, group.least)}
        status |= {phase.lower(): counts[phase] for phase in ("Running", "Succeeded", "Failed")}
        is_free = not (is_volcanos or before.get("occupiedBy"))
        if len(pods) >= group.least and pods[0].owners and is_free:
            status["occupiedBy"] = pods[0].owners
        return {name: value for name, value in status.items() if before.get(name, 0) != value}


def _is_volcanos(key: GroupRef) -> bool:
    return key.kind is pod_groups.VOLCANO_POD_GROUP


def _group_of(metadata: Json) -> GroupRef | None:
    if name := (metadata.get("labels") or {}).get(pod_groups.LABEL):
        return GroupRef(pod_groups.POD_GROUP, metadata["namespace"], name)
    notes = metadata.get("annotations") or {}
    name = next(filter(None, map(notes.get, pod_groups.VOLCANO_ANNOTATIONS)), None)
    return GroupRef(pod_groups.VOLCANO_POD_GROUP, metadata["namespace"], name) if name else None


def _volcano_phase(counts: Counter[str], least: int) -> str:
    if counts["Succeeded"] == counts.total() >= least:
        return "Completed"
    return "Running" if counts["Running"] + counts["Succeeded"] >= least else "Inqueue"


def _phase(counts: Counter[str], least: int) -> str:
    started = counts["Running"] + counts["Succeeded"]
    if counts.total() < least:
        return "Pending"
    if counts["Succeeded"] >= least:
        return "Finished"
    if counts["Failed"] and counts["Failed"] + started >= least:
        return "Failed"
    return "Running" if started >= least else "Scheduling"
