"""Resumes the owners that were created suspended for Kueue, under rules with `resume_suspended`.

The record that it writes keeps the owner's age, and makes any later suspension someone else's.
"""

import logging
from typing import NamedTuple

from extender.informers.pods import PodInformer
from extender.kube.client import ApiError, Client
from extender.kube.work_queue import WorkQueue
from extender.planner.model.records import Suspension
from extender.writers.suspensions import owner_path, resumption_patch
from profiles import keys, routing, times
from profiles.keys import Json
from profiles.workloads import expand, users
from profiles.workloads.kinds import ray
from profiles.workloads.kinds.adapter import Kind
from profiles.workloads.submission import Owner, Submission

log = logging.getLogger(__name__)

_CAUSE = "CreatedSuspended"


class _Candidate(NamedTuple):
    """An owner with Kueue's queue label that has been suspended since its creation."""

    kind: Kind
    owner: Owner
    first_pod: Submission
    created: float
    version: str


class KueueJobs:
    """The owners that wait for Kueue. Each is synced again when rules or namespaces change."""

    def __init__(self, client: Client, informer: PodInformer) -> None:
        self._client, self._informer = client, informer
        self._waiting: dict[str, _Candidate] = {}
        self.queue = WorkQueue(self._resume)

    def observe(self, kind: Kind, owner: Owner, raw: Json) -> None:
        metadata = raw["metadata"]
        self.forget(owner.ref.uid)
        # Once its spec has been changed, a person may have suspended it.
        is_untouched = metadata.get("generation") == 1 and keys.SUSPENDED not in owner.annotations
        if not (is_untouched and keys.KUEUE_QUEUE in owner.labels and kind.is_suspended(raw)):
            return
        # The items of a list have no kind.
        typed = raw | {"apiVersion": owner.ref.api_version, "kind": owner.ref.kind}
        namespace, kinds = metadata["namespace"], self._informer.classifier.policy.kinds
        first_pod = expand.first_pod(namespace, typed, kinds=kinds) or _blank_pod(namespace, owner)
        created, version = times.moment(metadata["creationTimestamp"]), metadata["resourceVersion"]
        self._waiting[owner.ref.uid] = _Candidate(kind, owner, first_pod, created, version)
        self.queue.add(owner.ref.uid)

    def forget(self, uid: str) -> None:
        self._waiting.pop(uid, None)

    def will_resume(self, uid: str) -> bool:
        if (found := self._waiting.get(uid)) is None:
            return False
        informer, pod = self._informer, found.first_pod
        outer = informer.owners.watched_chain(pod.namespace, found.owner.parent)
        pod = pod._replace(owners=(*pod.owners, *outer))
        # A JobSet resumes its own Jobs. A RayService only passes `suspend` on to a new cluster.
        is_outermost = not any(
            each.owner_spec and each.kind is not ray.RAY_SERVICE for each in outer
        )
        is_managed = informer.namespaces.mode(pod.namespace) == "true"
        return (
            is_outermost
            and is_managed
            and routing.resumes(informer.classifier.policy, found.owner, pod)
        )

    def reconsider(self) -> None:
        for uid in sorted(self._waiting, key=lambda uid: self._waiting[uid].created):
            self.queue.add(uid)

    async def _resume(self, uid: str) -> bool:
        if not self.will_resume(uid):
            return True
        found = self._waiting[uid]
        path = owner_path(found.kind, found.first_pod.namespace, found.owner.ref)
        record = Suspension(_CAUSE, found.created)
        try:
            await self._client.patch(path, resumption_patch(found.kind, uid, record, found.version))
        except ApiError as error:
            if error.status not in (404, 409):
                log.warning("write failed", extra={"owner": path, "error": str(error)})
            return False
        log.info("resumed", extra={"owner": path})
        if self._waiting.get(uid) is found:
            self.forget(uid)
        return True


def _blank_pod(namespace: str, owner: Owner) -> Submission:
    """Stands for a pod whose template is not in its owner, as a TrainJob's is not."""
    pod = Submission.read(namespace, {"metadata": {}, "spec": {}})
    return pod._replace(
        owners=(owner,), in_managed_namespace=True, creator=users.of_owners([owner])
    )
