"""Gives back the devices that kube-scheduler allocated for a start that then failed.

kube-scheduler allocates before it calls bind. If the call fails, it takes the pod off the claim and
leaves the devices allocated, and if it has restarted it does neither. Nobody else would free them.
"""

import logging

from extender.informers.devices.objects import Claim, ClaimRef
from extender.informers.pods import PodInformer
from extender.kube.client import ApiError, Client
from extender.kube.runtime import Clock
from extender.kube.work_queue import WorkQueue
from extender.planner.model.actions import Withhold
from extender.planner.model.objects import Scope
from extender.planner.planner import Planner

log = logging.getLogger(__name__)

_UNRESERVE = 1
"""Seconds for kube-scheduler to take a pod off its claim by itself."""


class Deallocations:
    """The claims to look at, each whenever it or one of its pods changes."""

    def __init__(
        self, client: Client, planner: Planner, informer: PodInformer, clock: Clock
    ) -> None:
        self._client, self._planner, self._informer, self._clock = client, planner, informer, clock
        self._devices = informer.devices
        self._idle_since: dict[ClaimRef, float] = {}
        self.queue = WorkQueue(self._deallocate)

    def sync_pod(self, uid: str) -> None:
        if (seen := self._informer.seen.get(uid)) and seen.device_claims and not seen.pod.node_name:
            for ref in seen.device_refs:
                self.sync(ref)

    def sync(self, ref: ClaimRef) -> None:
        if self._idle(ref) or ref in self._idle_since:
            self.queue.add(ref)

    def _idle(self, ref: ClaimRef) -> Claim | None:
        """Returns the claim if it has devices that no pod of Berth's uses or is about to."""
        claim = self._devices.claims.get(ref)
        if claim is None or claim.allocated is None or not claim.is_by_scheduler:
            return None
        users = self._informer.dependents.get(ref, set())
        if claim.reserved_for:
            return claim if all(u in users and self._waits(u) for u in claim.reserved_for) else None
        pods = list(filter(None, map(self._planner.pod, users)))
        is_ours = self._informer.namespaces.mode(ref.namespace) == "true" or any(
            pod.scope is Scope.MANAGED for pod in pods
        )
        return claim if is_ours and not any(pod.node_name for pod in pods) else None

    def _waits(self, uid: str) -> bool:
        wanted = self._planner.desired(uid)
        # After a half-bound start, a Binding that gave no answer may yet land.
        return (
            isinstance(wanted, Withhold)
            and wanted.pod.scope is Scope.MANAGED
            and not wanted.keeps_record
        )

    async def _deallocate(self, ref: ClaimRef) -> bool:
        if claim := self._idle(ref):
            if claim.reserved_for:
                due = self._idle_since.setdefault(ref, self._clock()) + _UNRESERVE
                if self._clock() < due:
                    self.queue.add_after(ref, due - self._clock())
                    return True
                # kube-scheduler would bind such a pod with no further write to its claim.
                self._devices.set_leaving(ref, is_leaving=True)
            if not await self._write(ref, claim):
                return False
        self._idle_since.pop(ref, None)
        self._devices.set_leaving(ref, is_leaving=False)
        return True

    async def _write(self, ref: ClaimRef, claim: Claim) -> bool:
        path = f"{self._devices.root}/namespaces/{ref.namespace}/resourceclaims/{ref.name}/status"
        cleared = dict.fromkeys(("allocation", "reservedFor", "devices"))
        try:
            await self._client.patch(
                path, {"metadata": {"resourceVersion": claim.version}, "status": cleared}
            )
            log.info("devices given back", extra={"claim": f"{ref.namespace}/{ref.name}"})
        except ApiError as error:
            # After a conflict, the watch brings the change that caused it.
            if error.status not in (404, 409):
                log.warning("write failed", extra={"claim": path, "error": str(error)})
                return False
        return True
