"""Keeps the status of scheduler-plugins' PodGroups, as that project's controller would."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from extender.kube.client import ApiError, Client
from extender.kube.work_queue import WorkQueue
from profiles import keys
from profiles.keys import Json
from profiles.workloads.kinds import pod_groups
from profiles.workloads.submission import OwnerRef

log = logging.getLogger(__name__)

_BATCH_SECONDS = 0.1
"""A gang's pods change together, and one write serves them all."""
_Key = tuple[str, str]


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

    def __init__(self, client: Client, is_managed: Callable[[str], bool]) -> None:
        self._client, self._is_managed = client, is_managed
        self._groups: dict[_Key, _Group] = {}
        self._pods: dict[_Key, dict[str, _Pod]] = {}
        self._keys: dict[str, _Key] = {}
        """By the UID of a group or of a pod."""
        self.queue = WorkQueue(self._write)

    def put_group(self, ref: OwnerRef, raw: Json, least: int) -> None:
        key = self._keys[ref.uid] = raw["metadata"]["namespace"], ref.name
        self._groups[key] = _Group(ref, least, raw.get("status") or {})
        self._sync(key)

    def drop_group(self, uid: str) -> None:
        key = self._keys.pop(uid, None)
        if key in self._groups and self._groups[key].ref.uid == uid:
            del self._groups[key]

    def put_pod(self, raw: Json) -> None:
        metadata = raw["metadata"]
        self.drop_pod(metadata["uid"])
        if name := (metadata.get("labels") or {}).get(pod_groups.LABEL):
            key = self._keys[metadata["uid"]] = metadata["namespace"], name
            owners = (f"{key[0]}/{ref['name']}" for ref in metadata.get("ownerReferences") or ())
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

    def _sync(self, key: _Key) -> None:
        if key in self._groups:
            self.queue.add_after(key, _BATCH_SECONDS)

    async def _write(self, key: _Key) -> bool:
        if not ((group := self._groups.get(key)) and (changes := self._changes(key, group))):
            return True
        path = f"/apis/{group.ref.api_version}/namespaces/{key[0]}/podgroups/{key[1]}/status"
        try:
            await self._client.patch(path, {"metadata": {"uid": group.ref.uid}, "status": changes})
        except ApiError as error:
            log.warning("write failed", extra={"pod_group": path, "error": str(error)})
            return not error.is_passing
        if self._groups.get(key) is group:
            self._groups[key] = group._replace(status=group.status | changes)
        return True

    def _changes(self, key: _Key, group: _Group) -> Json:
        pods, before = list(self._pods.get(key, {}).values()), group.status
        is_ours = self._is_managed(key[0]) or any(pod.is_routed for pod in pods)
        if before.get("phase") in ("Finished", "Failed") or not is_ours:
            return {}
        counts = Counter(pod.phase for pod in pods)
        status: Json = {"phase": _phase(counts, group.least)}
        status |= {phase.lower(): counts[phase] for phase in ("Running", "Succeeded", "Failed")}
        if len(pods) >= group.least and pods[0].owners and not before.get("occupiedBy"):
            status["occupiedBy"] = pods[0].owners
        return {name: value for name, value in status.items() if before.get(name, 0) != value}


def _phase(counts: Counter[str], least: int) -> str:
    started = counts["Running"] + counts["Succeeded"]
    if counts.total() < least:
        return "Pending"
    if counts["Succeeded"] >= least:
        return "Finished"
    if counts["Failed"] and counts["Failed"] + started >= least:
        return "Failed"
    return "Running" if started >= least else "Scheduling"
