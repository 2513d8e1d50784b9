"""Keeps what is written on each unbound pod in line with the planner: record, claim, gate, hint.

It compares what is there with what should be, at each event and each decision. So nothing is lost
when a write fails, or when kube-scheduler clears a hint.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from extender.informers import convert, job_pods
from extender.kube.client import ApiError, Client, pod_path
from extender.kube.retry import backoff
from extender.kube.runtime import Clock, Tasks
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import AssumedPod, PodInfo
from extender.planner.extension import filter as steering
from extender.planner.lifecycle import attempts, pins
from extender.planner.model.objects import Scope
from extender.writers import field_owners
from extender.writers.copies import Copies
from profiles import keys
from profiles.keys import Json
from profiles.policy import Flavor, Policy
from profiles.selectors import Toleration

log = logging.getLogger(__name__)

_WRITERS = 16
_UNCHECKED = {"fieldValidation": "Ignore"}
"""The fields of a copy are the API server's own."""
_OURS = (keys.ADMISSION, keys.CLAIM, keys.FLAVOR, keys.QUEUE, keys.REASON)


class _Written(NamedTuple):
    version: int
    annotations: Mapping[str, str | None]
    gates: tuple[str, ...]
    tolerations: list[Json]
    node_terms: list[Json]
    nominated: str | None
    is_its_jobs_alone: bool

    @classmethod
    def read(cls, raw: Json) -> "_Written":
        annotations = raw["metadata"].get("annotations") or {}
        return cls(
            int(raw["metadata"]["resourceVersion"]),
            {key: annotations.get(key) for key in _OURS},
            convert.gates(raw),
            raw["spec"].get("tolerations") or [],
            job_pods.terms_of(raw["spec"]),
            raw.get("status", {}).get("nominatedNodeName") or None,
            field_owners.has_only_its_job(raw),
        )


class _Write(NamedTuple):
    subresource: str
    patch: Json


def admission_annotations(assumed: AssumedPod) -> dict[str, str]:
    admission = assumed.admission
    named = {keys.QUEUE: admission.queue, keys.FLAVOR: ",".join(admission.flavor_names)}
    return {keys.ADMISSION: admission.encode()} | {k: v for k, v in named.items() if v}


class PodSync:
    def __init__(
        self,
        client: Client,
        state: ClusterState,
        tasks: Tasks,
        clock: Clock,
        poke: Callable[[], None],
    ) -> None:
        """`poke` has the planner take its next steps."""
        self._client, self._state, self._tasks = client, state, tasks
        self._clock, self._poke = clock, poke
        self._written: dict[str, _Written] = {}
        self._copies = Copies()
        """Each is of the version that `_written` has."""
        self._writing: dict[str, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(_WRITERS)

    def observe(self, raw: Json) -> None:
        uid = raw["metadata"]["uid"]
        if raw["spec"].get("nodeName"):
            self.forget(uid)
            return
        # The watch may be behind the answer to a write.
        now, before = _Written.read(raw), self._written.get(uid)
        if before is None or now.version > before.version:
            self._written[uid] = now
            if keys.GATE in now.gates:
                self._copies.keep(raw)
            else:
                self._copies.forget(uid)

    def forget(self, uid: str) -> None:
        self._written.pop(uid, None)
        self._copies.forget(uid)

    def sync(self, uid: str) -> None:
        if uid not in self._writing and self._owes_write(uid):
            self._writing[uid] = self._tasks.start(self._write(uid))

    def is_released(self, assumed: AssumedPod) -> bool:
        written = self._written.get(assumed.member.pod.uid)
        return written is not None and _is_released(assumed, written)

    def reason_on(self, uid: str) -> str | None:
        written = self._written.get(uid)
        return written.annotations[keys.REASON] if written else None

    async def wait(self, uid: str, timeout: float) -> None:
        """For the pod's writes that are under way, if any."""
        if task := self._writing.get(uid):
            await asyncio.wait([task], timeout=timeout)

    async def stores_claim(self, member: PodInfo) -> bool:
        """Waits until its claim is on the pod. False if by then it has none."""
        uid = member.pod.uid
        self.sync(uid)
        while member.claim and (written := self._written.get(uid)):
            if written.annotations[keys.CLAIM] == member.claim.encode():
                return True
            if uid not in self._writing:
                break
            await self.wait(uid, 1)
        return False

    async def _write(self, uid: str) -> None:
        delays = backoff()
        try:
            while self._owes_write(uid):
                async with self._turns:
                    done = await self._try(uid)
                if not done:
                    await asyncio.sleep(next(delays))
        finally:
            del self._writing[uid]

    async def _try(self, uid: str) -> bool:
        if (write := self._next_write(uid)) is None:
            return True
        member, version = self._state.pods[uid], self._written[uid].version
        path = pod_path(member.pod.namespace, member.pod.name)
        # The version keeps a late write from undoing a Binding, or from reaching a namesake.
        write.patch.setdefault("metadata", {})["resourceVersion"] = str(version)
        try:
            try:
                raw = await self._send(uid, path + write.subresource, write.patch)
            except ApiError as error:
                if error.status != 409:
                    raise
                raw = await self._client.get(path)
        except ApiError as error:
            if error.status == 404:
                self.forget(uid)
                return True
            log.warning("write failed", extra={"pod": path, "error": str(error)})
            if member.assumed and not error.is_passing:
                if write.subresource:
                    steering.forgo_hints(member.assumed, self._clock())
                    return True
                if "affinity" in write.patch["spec"]:
                    pins.forgo(member)
                    return True
                why = f"the API server refused to release pod {member.pod.name}: {error}"
                attempts.mark_stuck(self._state, member.assumed, why, self._clock())
                self._poke()
            return False
        if raw["metadata"]["uid"] != uid:
            self.forget(uid)
        elif uid in self._written:
            self.observe(raw)
        # Something in admission may have undone the change. Then do not try again at once.
        return uid not in self._written or self._written[uid].version > version

    async def _send(self, uid: str, path: str, patch: Json) -> Json:
        if pod := self._copies.take(uid, patch):
            try:
                return await self._client.request("PUT", path, pod, _UNCHECKED)
            except ApiError as error:
                # Berth may lack the right, or an older API server left a field out of the copy.
                if error.is_passing or error.status in (404, 409):
                    raise
        return await self._client.patch(path, patch)

    def _owes_write(self, uid: str) -> bool:
        """It is asked at every event, and so spares itself the making of a release."""
        member, written = self._state.pods.get(uid), self._written.get(uid)
        if member is None or written is None or member.pod.node_name:
            return False
        if assumed := member.assumed:
            return assumed.released and (
                _lacks_hint(assumed, written) or not _is_released(assumed, written)
            )
        return _withhold(self._state.policy, member, written) is not None

    def _next_write(self, uid: str) -> _Write | None:
        if not self._owes_write(uid):
            return None
        member, written = self._state.pods[uid], self._written[uid]
        if member.assumed:
            return _release(member.assumed, written)
        return _withhold(self._state.policy, member, written)


def _release(assumed: AssumedPod, written: _Written) -> _Write:
    if _lacks_hint(assumed, written):
        return _hint(_node_of(assumed))
    patch = _with_flavors(assumed.flavors, written, scaling=False)
    patch["metadata"]["annotations"] |= dict.fromkeys(_OURS) | admission_annotations(assumed)
    if assumed.member.pin and written.gates:
        patch["spec"]["affinity"] = job_pods.affinity(written.node_terms, assumed.member.pin)
        if written.is_its_jobs_alone:
            patch["metadata"]["managedFields"] = field_owners.CLEARED
    return _Write("", patch)


def _with_flavors(flavors: Iterable[Flavor], written: _Written, *, scaling: bool) -> Json:
    """A patch that adds the flavors' metadata and removes the gate."""
    annotations: Json = {}
    labels: Json = {}
    spec = _without_gate(written)
    tolerations = {Toleration.read(each): each for each in written.tolerations}
    for flavor in flavors:
        annotations |= flavor.annotations
        labels |= flavor.labels
        new = [each for each in flavor.tolerations if Toleration.read(each) not in tolerations]
        if new:
            tolerations |= {Toleration.read(each): each for each in new}
            spec["tolerations"] = [*spec.get("tolerations", written.tolerations), *new]
        # Only a gated pod takes one. Filter keeps the others on their flavor all the same.
        selector = flavor.scale_selector if scaling else flavor.node_selector
        if selector and written.gates:
            spec.setdefault("nodeSelector", {}).update(selector)
    return {"metadata": {"annotations": annotations, "labels": labels}, "spec": spec}


def _withhold(policy: Policy, member: PodInfo, written: _Written) -> _Write | None:
    pod, workload = member.pod, member.workload
    spec = _without_gate(written) if pod.scope is not Scope.MANAGED else {}
    if pod.scope is Scope.UNMANAGED:
        return _Write("", {"spec": spec}) if spec else None
    claim = member.claim
    wanted: dict[str, str | None] = {keys.CLAIM: claim and claim.encode()}
    if claim and claim.scaling and keys.GATE in written.gates:
        flavors = filter(None, map(policy.flavors.get, claim.scaling))
        patch = _with_flavors(flavors, written, scaling=True)
        patch["metadata"]["annotations"] |= wanted
        return _Write("", patch)
    if member.told or pod.scope is not Scope.MANAGED:
        wanted[keys.REASON] = member.told if pod.scope is Scope.MANAGED else None
    if pod.queue or not pod.obstacle:
        wanted[keys.QUEUE] = pod.queue
    if written.annotations[keys.ADMISSION] and not (workload and workload.keeps_records):
        wanted |= {keys.ADMISSION: None, keys.FLAVOR: None}
    changes = {key: value for key, value in wanted.items() if written.annotations[key] != value}
    if changes or spec:
        return _Write("", {"metadata": {"annotations": changes}, "spec": spec})
    return _hint(None) if pod.scope is Scope.MANAGED and written.nominated else None


def _node_of(assumed: AssumedPod) -> str | None:
    return assumed.member.node.name if assumed.member.node else None


def _lacks_hint(assumed: AssumedPod, written: _Written) -> bool:
    needs_hint = (
        assumed.nominated and assumed.takes_hints and not (assumed.at_barrier or assumed.stuck)
    )
    return needs_hint and written.nominated != _node_of(assumed)


def _is_released(assumed: AssumedPod, written: _Written) -> bool:
    recorded = written.annotations[keys.ADMISSION] == assumed.admission.encode()
    return recorded and keys.GATE not in written.gates


def _without_gate(written: _Written) -> Json:
    if keys.GATE not in written.gates:
        return {}
    return {"schedulingGates": [{"name": gate} for gate in written.gates if gate != keys.GATE]}


def _hint(node: str | None) -> _Write:
    return _Write("/status", {"status": {"nominatedNodeName": node}})
