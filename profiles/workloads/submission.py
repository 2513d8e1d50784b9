"""A pod together with the workloads that own it."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from profiles import keys
from profiles.keys import Json
from profiles.workloads import controls, kinds, suspension_notes
from profiles.workloads.controls import Change, Control
from profiles.workloads.kinds import kubeflow, leader_worker_set, volcano
from profiles.workloads.kinds.adapter import Kind, OwnerSpec

_TYPES = {
    **dict.fromkeys(("Job", "CronJob", "RayJob", "JobSet", "Workflow", "SparkApplication"), "job"),
    **dict.fromkeys(("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "JAXJob", "TrainJob"), "job"),
    **dict.fromkeys(("Deployment", "ReplicaSet", "ReplicationController"), "service"),
    **dict.fromkeys(("StatefulSet", "RayService", "LeaderWorkerSet"), "service"),
    **dict.fromkeys(("PaddleJob", "DaskJob"), "job"),
    "InferenceService": "service",
}
_READ_PREFIXES = (
    f"{keys.GROUP}/",
    "kueue.x-k8s.io/pod",
    "kueue.x-k8s.io/job-min-parallelism",
    "scheduling.k8s.io/group-",
    "scheduling.volcano.sh/group-",
    "volcano.sh/network-topology-mode",
    volcano.TASK,
    "kai.scheduler/topology-",
    keys.KAI_SIZE,
    keys.KAI_GROUP,
    "yunikorn.apache.org/task-group",
    "yunikorn.apache.org/app-id",
    leader_worker_set.SIZE,
)
_NOT_READ = {*keys.OF_THE_PLANNER, *controls.ANNOTATIONS}
_NOTHING: Mapping[str, str] = {}


class OwnerRef(NamedTuple):
    """The identity of an owner, as an ownerReference gives it."""

    api_version: str
    kind: str
    name: str
    uid: str

    @property
    def is_a_job(self) -> bool:
        """Whether it is Kubernetes' own Job. Volcano's kind has that name too."""
        return self[:2] == ("batch/v1", "Job")

    @classmethod
    def of(cls, metadata: Json) -> "OwnerRef | None":
        """Returns the object's controller, or else its first owner, or else None."""
        references = metadata.get("ownerReferences") or ()
        ref = next((each for each in references if each.get("controller")), None)
        ref = ref or next(iter(references), None)
        return cls(ref["apiVersion"], ref["kind"], ref["name"], ref["uid"]) if ref else None


@dataclass(frozen=True, slots=True)
class Owner:
    """An owner of a pod. One that is gone, or that Berth may not read, has only its reference."""

    ref: OwnerRef
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    parent: OwnerRef | None
    owner_spec: OwnerSpec | None = None
    """The adapter's reading of the owner, or None for a kind that has no adapter."""
    changes: Mapping[Control, Change] = field(default_factory=lambda: controls.NO_CHANGES)
    kind: Kind | None = None

    @classmethod
    def read(cls, ref: OwnerRef, raw: Json, kind: Kind | None = None) -> "Owner":
        """Reads an owner. `kind` is its adapter, where that may not be a built-in one."""
        metadata, kind = raw.get("metadata") or {}, kind or kinds.of(ref.api_version, ref.kind)
        owner_spec = kind.owner_spec(raw) if kind and raw else None
        labels, notes = metadata.get("labels") or {}, _read_annotations(metadata)
        if keys.SUSPENDED in notes and not suspension_notes.is_own(kind, metadata):
            notes = {key: text for key, text in notes.items() if key != keys.SUSPENDED}
        changes = controls.changes_in(metadata)
        return cls(ref, labels, notes, OwnerRef.of(metadata), owner_spec, changes, kind)

    @property
    def workload_type(self) -> str | None:
        return (self.kind and self.kind.workload_type) or _TYPES.get(self.ref.kind)


class Submission(NamedTuple):
    """The part of a pod that routing needs. One is kept for every pod, so it is small."""

    namespace: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    service_account: str
    scheduler_name: str
    node_selector: Mapping[str, str]
    parent: OwnerRef | None
    owners: tuple[Owner, ...] = ()
    """The pod's owners, nearest first."""
    in_managed_namespace: bool = False
    creator: str | None = None
    """Who created its outermost owner, or the bare pod, if that is known."""
    changes: Mapping[Control, Change] = controls.NO_CHANGES
    child: OwnerSpec | None = None
    """The spec of the object through which its owner is scaled, if there is one."""

    @classmethod
    def read(
        cls, namespace: str, pod: Json, labels: Mapping[str, str] | None = None
    ) -> "Submission":
        """Reads a pod. `labels` are the pod's, if the caller keeps them already."""
        metadata, spec = pod["metadata"], pod["spec"]
        notes = _read_annotations(metadata)
        return cls(
            namespace=namespace,
            labels=labels or metadata.get("labels") or _NOTHING,
            annotations=notes,
            service_account=sys.intern(spec.get("serviceAccountName") or "default"),
            scheduler_name=sys.intern(spec.get("schedulerName") or keys.DEFAULT_SCHEDULER),
            node_selector=shared_texts(spec.get("nodeSelector")),
            parent=OwnerRef.of(metadata),
            creator=sys.intern(notes[keys.USER]) if notes.get(keys.USER) else None,
            changes=controls.changes_in(metadata),
        )

    @property
    def kind(self) -> str:
        return self.owners[-1].ref.kind if self.owners else "Pod"

    @property
    def workload_type(self) -> str:
        known = (owner.workload_type for owner in reversed(self.owners))
        return next(filter(None, known), "workspace")

    @property
    def suspendable(self) -> Owner | None:
        """The outermost owner that can be suspended. It would undo an inner one's suspension."""
        for depth in reversed(range(len(self.owners))):
            owner = self.owners[depth]
            if owner.owner_spec is None or owner.owner_spec.ignores_suspend:
                continue
            # The pods that someone starts from a notebook go without stopping it.
            is_apart = owner.kind is kubeflow.NOTEBOOK and depth > 1
            return owner if owner.owner_spec.can_suspend and not is_apart else None
        return None

    def owner_of(self, kind: Kind) -> Owner | None:
        return next((owner for owner in self.owners if owner.kind is kind), None)

    def levels(self) -> "tuple[Submission | Owner, ...]":
        """Returns the objects that may carry the pod's settings, nearest first. Nearest wins."""
        return (self, *self.owners) if self.in_managed_namespace else (self,)

    def label(self, key: str) -> str | None:
        for level in self.levels():
            if key in level.labels:
                return level.labels[key]
        return None

    @property
    def was_changed(self) -> bool:
        """Whether anyone has used a control on the pod or its owners since they were created."""
        return any(level.changes for level in self.levels())

    def last_change(self, control: Control) -> Change | None:
        """Returns the latest change on any level, leaving out those that a label has outdated."""
        standing = [
            change
            for level in self.levels()
            if (change := level.changes.get(control))
            and (not control.label or level.labels.get(control.label) == change.value)
        ]
        return max(standing, key=lambda change: change.at, default=None)

    def setting(self, control: Control) -> str | None:
        """Returns a control's label. One that was changed wins over a nearer one that was not.

        So labelling a Job works even if its pods have the same label from their template.
        """
        change = self.last_change(control)
        return change.value if change and change.value is not None else self.label(control.label)

    @property
    def is_paused(self) -> bool:
        change = self.last_change(Control.PAUSED)
        return (change.value if change else self.label(keys.PAUSED)) == "true"

    def annotation(self, key: str) -> str | None:
        for level in self.levels():
            if key in level.annotations:
                return level.annotations[key]
        return None


def shared_texts(given: Mapping[str, str] | None) -> Mapping[str, str]:
    """Returns the mapping with its strings interned, as thousands of pods share most labels."""
    return {sys.intern(k): sys.intern(v) for k, v in given.items()} if given else _NOTHING


def _read_annotations(metadata: Json) -> Mapping[str, str]:
    given = (metadata.get("annotations") or _NOTHING).items()
    return _shared(
        tuple(e for e in given if e[0].startswith(_READ_PREFIXES) and e[0] not in _NOT_READ)
    )


@lru_cache(maxsize=1024)
def _shared(entries: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return shared_texts(dict(entries))
