"""Converts Kubernetes objects from JSON into the planner's values."""

import math
import sys
from datetime import datetime
from functools import lru_cache

import orjson

from extender.informers import job_pods, pod_rules, pod_status
from extender.planner.model.objects import (
    ANY_ADDRESS,
    NOWHERE,
    DisruptionBudget,
    HostPort,
    Node,
    NodeNeeds,
    Pod,
    ResourceQuota,
    Shape,
    Term,
)
from extender.planner.model.reasons import Code
from extender.planner.model.records import Admission, Claim, EvictionRecord
from profiles import keys, limits, node_keys, resources, selectors
from profiles.keys import Json
from profiles.refusal import Refusal
from profiles.selectors import Selector, Taint, Toleration
from profiles.workloads.submission import shared_texts

REFUSAL_MARK = "berth: "
"""Begins each of filter's reasons, and so shows in a pod's status that filter was reached."""

_SHAPING_SPEC = ("resources", "overhead", "nodeSelector", "tolerations")
_SHAPING_CONTAINER = ("name", "resources", "allocatedResources", "restartPolicy", "ports")
_COSTLY = ("affinity", "nodeSelector", "tolerations", "topologySpreadConstraints", "volumes")
_HARMLESS_VOLUMES = {
    "name",
    "configMap",
    "secret",
    "projected",
    "emptyDir",
    "downwardAPI",
    "hostPath",
}


def node(raw: Json) -> Node:
    name, spec = raw["metadata"]["name"], raw.get("spec") or {}
    labels = shared_texts(raw["metadata"].get("labels"))
    taints = [
        Taint(taint["key"], taint.get("value", ""), taint["effect"])
        for taint in spec.get("taints") or ()
        if taint["effect"] != "PreferNoSchedule"
    ]
    if spec.get("unschedulable"):
        taints.append(Taint("node.kubernetes.io/unschedulable", "", "NoSchedule"))
    # The node controller adds this taint too, but only a while later.
    for condition in raw.get("status", {}).get("conditions") or ():
        if condition["type"] == "Ready" and condition["status"] != "True":
            state = "not-ready" if condition["status"] == "False" else "unreachable"
            taints.append(Taint(f"node.kubernetes.io/{state}", "", "NoSchedule"))
    return Node(
        name,
        labels,
        node_keys.of_node(name, labels),
        tuple(dict.fromkeys(taints)),
        resources.node_allocatable(raw),
    )


def pod(raw: Json) -> Pod:
    """Reads those facts of a pod that do not depend on the configuration."""
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
    annotations, created = metadata.get("annotations") or {}, metadata.get("creationTimestamp")
    record, deleted = annotations.get(keys.ADMISSION), metadata.get("deletionTimestamp")
    pin, affinity = job_pods.split(raw)
    obstacle = None
    # The webhook refuses such a pod, but an update or an older release may have let it in.
    if not spec.get("nodeName") or "affinity" in spec or len(spec.get("tolerations") or ()) > 8:
        try:
            limits.check(
                spec
                | {"affinity": (spec.get("affinity") or {}) | (affinity or {"nodeAffinity": None})}
            )
        except Refusal as refusal:
            obstacle, affinity = Code.INVALID.reason(why=refusal), None
            spec = {key: value for key, value in spec.items() if key not in _COSTLY}
            raw = raw | {"spec": spec}
    grace = metadata.get("deletionGracePeriodSeconds") if deleted else None
    grace = spec.get("terminationGracePeriodSeconds") or 0 if grace is None else grace
    starting, start_error = pod_status.start_of(raw)
    eviction = annotations.get(keys.EVICTING)
    facts = Pod(
        uid=metadata["uid"],
        namespace=sys.intern(metadata["namespace"]),
        name=metadata["name"],
        shape=_shape(raw, affinity),
        created=_seconds(created) if created else 0,
        priority=spec.get("priority") or 0,
        spec_priority=spec.get("priority") or 0,
        preempts=keys.NO_PREEMPTION
        not in (spec.get("preemptionPolicy"), annotations.get(keys.PREEMPTION_POLICY)),
        node_name=sys.intern(spec.get("nodeName") or "") or None,
        ending=deleted is not None,
        succeeded=status.get("phase") == "Succeeded",
        grace=min(grace, limits.SECONDS),
        bound_at=_bound_at(status),
        gone_by=_seconds(deleted) if deleted else None,
        obstacle=None if spec.get("nodeName") else obstacle,
        starting=starting,
        start_error=start_error,
        eviction=EvictionRecord.decode(eviction) if eviction else None,
        rules=pod_rules.read(metadata, spec),
        active_deadline=spec.get("activeDeadlineSeconds"),
        profile=sys.intern(spec.get("schedulerName") or keys.DEFAULT_SCHEDULER),
        record=_record(record) if record else None,
        labels=shared_texts(metadata.get("labels")),
    )
    if facts.node_name:
        return facts
    is_tracked = job_pods.JOB_TRACKING in (metadata.get("finalizers") or ())
    return facts._replace(
        takes_pin=is_tracked and keys.GATE in gates(raw) and job_pods.is_job_pod(raw),
        # An eviction that was cut short must be finished: the Job would never hear that it ran.
        pin=pin if is_tracked else pin and NOWHERE,
        claim=Claim.decode(annotations[keys.CLAIM]) if keys.CLAIM in annotations else None,
        unforeseeable=_is_unforeseeable(spec),
        follows=_follows(spec),
        refusal=_refusal(status),
    )


def shape(raw: Json) -> Shape:
    return _shape(raw, job_pods.split(raw)[1])


def _shape(raw: Json, affinity: Json | None) -> Shape:
    """Returns a pod's shape. Most repeat an earlier one, so it is cached by a short excerpt."""
    spec, status = raw["spec"], raw.get("status") or {}
    of_spec = {key: spec[key] for key in _SHAPING_SPEC if key in spec}
    of_spec["affinity"] = affinity
    of_status: Json = {}
    for excerpt, whole, lists in (
        (of_spec, spec, ("containers", "initContainers")),
        (of_status, status, ("containerStatuses", "initContainerStatuses")),
    ):
        for kind in lists:
            excerpt[kind] = [
                {key: each[key] for key in _SHAPING_CONTAINER if key in each}
                for each in whole.get(kind) or ()
            ]
    of_status["conditions"] = [
        each for each in status.get("conditions") or () if each.get("type") == "PodResizePending"
    ]
    return _shape_of(orjson.dumps({"spec": of_spec, "status": of_status}))


@lru_cache(maxsize=1024)
def _shape_of(excerpt: bytes) -> Shape:
    pod = orjson.loads(excerpt)
    spec = pod["spec"]
    return shared(Shape(resources.pod_requests(pod), _host_ports(spec), _node_needs(spec)))


@lru_cache(maxsize=256)
def template_shape(spec: bytes) -> Shape | None:
    """Returns a pod template's shape, or None for one that the API server will refuse."""
    try:
        return shape({"spec": orjson.loads(spec)})
    except (KeyError, TypeError, ValueError, AttributeError):
        return None


def pdb(raw: Json) -> DisruptionBudget | None:
    """Reads a PodDisruptionBudget. Returns None for one that selects no pod."""
    metadata, status = raw["metadata"], raw.get("status") or {}
    if (selector := raw["spec"].get("selector")) is None:
        return None
    # Until its controller has counted, the API server refuses every eviction.
    is_counted = status.get("observedGeneration", 0) >= metadata.get("generation", 0)
    allowed = status.get("disruptionsAllowed", 0) if is_counted else 0
    return DisruptionBudget(
        metadata["uid"], metadata["namespace"], selectors.read(selector), allowed, metadata["name"]
    )


def resource_quota(raw: Json) -> ResourceQuota | None:
    """Reads a ResourceQuota. Returns None for one that counts only some of its namespace's pods."""
    spec, status = raw.get("spec") or {}, raw.get("status") or {}
    if spec.get("scopes") or spec.get("scopeSelector"):
        return None
    free: dict[str, int] = {}
    for key, hard in (status.get("hard") or {}).items():
        # A limit is never below its request, so what a request exceeds, the limit does too.
        name = key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
        has, uses = (
            dict(resources.read_list({name: each})).get(name, 0)
            for each in (hard, (status.get("used") or {}).get(key, "0"))
        )
        free[name] = min(has - uses, free.get(name, has))
    return ResourceQuota(raw["metadata"]["namespace"], raw["metadata"]["name"], free)


def node_terms(selector: Json | None) -> tuple[Term, ...]:
    """Reads the terms of a NodeSelector, of which one must hold."""
    return tuple(
        Term(
            selectors.from_expressions(term.get("matchExpressions")),
            selectors.from_expressions(term.get("matchFields")),
        )
        for term in (selector or {}).get("nodeSelectorTerms") or ()
    )


def gates(raw: Json) -> tuple[str, ...]:
    return tuple(gate["name"] for gate in raw["spec"].get("schedulingGates") or ())


def is_node_agent(raw: Json) -> bool:
    """Returns whether a pod claims to be a DaemonSet's or a mirror pod. The webhook checks that."""
    metadata = raw["metadata"]
    return "kubernetes.io/config.mirror" in (metadata.get("annotations") or {}) or any(
        owner["kind"] == "DaemonSet" for owner in metadata.get("ownerReferences") or ()
    )


_record = lru_cache(maxsize=256)(Admission.decode)


@lru_cache(maxsize=4096)
def shared(shape: Shape) -> Shape:
    """Returns one object for all the pods of a shape, to save memory."""
    return shape


@lru_cache(maxsize=256)
def _seconds(timestamp: str) -> float:
    try:
        return datetime.fromisoformat(timestamp).timestamp()
    # The end of a huge grace period can lie outside the years 1 to 9999.
    except ValueError:
        return math.inf


def _bound_at(status: Json) -> float | None:
    for condition in status.get("conditions") or ():
        if (condition["type"], condition["status"]) == ("PodScheduled", "True"):
            # Timestamps are cut to the second, and a run-time limit must never strike early.
            at = condition.get("lastTransitionTime")
            return _seconds(at) + 1 if at else None
    return None


def _host_ports(spec: Json) -> tuple[HostPort, ...]:
    sidecars = filter(resources.is_sidecar, spec.get("initContainers") or ())
    return tuple(
        HostPort(port.get("hostIP") or ANY_ADDRESS, port.get("protocol") or "TCP", port["hostPort"])
        for container in (*(spec.get("containers") or ()), *sidecars)
        for port in container.get("ports") or ()
        if port.get("hostPort")
    )


def _node_needs(spec: Json) -> NodeNeeds:
    required = limits.required(spec, "nodeAffinity")
    return NodeNeeds(
        selectors.from_labels(spec.get("nodeSelector")),
        None if required is None else node_terms(required),
        tuple(map(Toleration.read, spec.get("tolerations") or ())),
    )


def _is_unforeseeable(spec: Json) -> bool:
    spreading = spec.get("topologySpreadConstraints") or ()
    return bool(
        limits.required(spec, "podAffinity")
        or limits.required(spec, "podAntiAffinity")
        or spec.get("resourceClaims")
        or any(each.get("whenUnsatisfiable") == "DoNotSchedule" for each in spreading)
        or any(volume.keys() - _HARMLESS_VOLUMES for volume in spec.get("volumes") or ())
    )


def _follows(spec: Json) -> Selector | None:
    wanted = [
        term.get("labelSelector") or {} for term in limits.required(spec, "podAffinity") or ()
    ]
    return tuple(each for raw in wanted for each in selectors.read(raw)) if wanted else None


def _refusal(status: Json) -> str | None:
    for condition in status.get("conditions") or ():
        if condition["type"] == "PodScheduled" and condition.get("reason") == "Unschedulable":
            message: str = condition.get("message") or "no reason given"
            # What follows is about kube-scheduler's own preemption, which no one can act on.
            why = message.partition(" preemption: ")[0].partition(" no new claims to deallocate")[0]
            return None if REFUSAL_MARK in message else why
    return None
