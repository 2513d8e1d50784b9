"""The next patch for an unbound pod, from what is written on it and what the planner wants."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from extender.informers import convert, job_pods
from extender.planner.model.actions import Release, Withhold
from extender.planner.model.objects import Scope
from extender.planner.model.records import Admission
from profiles import keys
from profiles.keys import Json
from profiles.policy import Flavor
from profiles.selectors import Toleration


class Written(NamedTuple):
    """The parts of an unbound pod that Berth writes, as the API server last showed them."""

    version: int
    annotations: Mapping[str, str | None]
    gates: tuple[str, ...]
    tolerations: list[Json]
    node_terms: list[Json]
    nominated: str | None

    @classmethod
    def read(cls, raw: Json) -> "Written":
        annotations = raw["metadata"].get("annotations") or {}
        return cls(
            int(raw["metadata"]["resourceVersion"]),
            {key: annotations.get(key) for key in keys.OF_THE_PLANNER},
            convert.gates(raw),
            raw["spec"].get("tolerations") or [],
            job_pods.terms_of(raw["spec"]),
            raw.get("status", {}).get("nominatedNodeName") or None,
        )

    def is_released(self, admission: Admission) -> bool:
        return (
            self.annotations[keys.ADMISSION] == admission.encode() and keys.GATE not in self.gates
        )


class Write(NamedTuple):
    """One merge patch. A nomination goes to the pod's status, and the rest to the pod."""

    what: Literal["nomination", "pin", "release"]
    patch: Json


def admission_annotations(admission: Admission) -> dict[str, str]:
    named = {keys.QUEUE: admission.queue, keys.FLAVOR: ",".join(admission.flavor_names)}
    return {keys.ADMISSION: admission.encode()} | {k: v for k, v in named.items() if v}


def release(wanted: Release, written: Written) -> Write | None:
    if wanted.nominated_node not in (None, written.nominated):
        return _nominate(wanted.nominated_node)
    if written.is_released(wanted.admission):
        return None
    patch = _with_flavors(wanted.flavors, written, scaling=False)
    ours = dict.fromkeys(keys.OF_THE_PLANNER) | admission_annotations(wanted.admission)
    patch["metadata"]["annotations"] |= ours
    if not (wanted.pin and written.gates):
        return Write("release", patch)
    patch["spec"]["affinity"] = job_pods.affinity(written.node_terms, wanted.pin)
    return Write("pin", patch)


def withhold(wanted: Withhold, written: Written, reason: str | None) -> Write | None:
    pod, is_managed = wanted.pod, wanted.pod.scope is Scope.MANAGED
    spec = {} if is_managed else _without_gate(written)
    if pod.scope is Scope.UNMANAGED:
        return Write("release", {"spec": spec}) if spec else None
    notes = {keys.CLAIM: wanted.claim.encode() if wanted.claim else None}
    if wanted.scaling and keys.GATE in written.gates:
        patch = _with_flavors(wanted.scaling, written, scaling=True)
        patch["metadata"]["annotations"] |= notes
        return Write("release", patch)
    if reason or not is_managed:
        notes[keys.REASON] = reason if is_managed else None
    if pod.queue or not pod.obstacle:
        notes[keys.QUEUE] = pod.queue
    if written.annotations[keys.ADMISSION] and not wanted.keeps_record:
        notes |= {keys.ADMISSION: None, keys.FLAVOR: None}
    changes = {key: value for key, value in notes.items() if written.annotations[key] != value}
    if changes or spec:
        return Write("release", {"metadata": {"annotations": changes}, "spec": spec})
    return _nominate(None) if is_managed and written.nominated else None


def _with_flavors(flavors: Iterable[Flavor], written: Written, *, scaling: bool) -> Json:
    """Returns a patch that adds the flavors' metadata and removes the gate."""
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


def _without_gate(written: Written) -> Json:
    if keys.GATE not in written.gates:
        return {}
    return {"schedulingGates": [{"name": gate} for gate in written.gates if gate != keys.GATE]}


def _nominate(node: str | None) -> Write:
    return Write("nomination", {"status": {"nominatedNodeName": node}})
