"""Kubernetes objects into the planner's facts."""

import sys
from datetime import datetime
from functools import lru_cache
from typing import Any

from extender.planner.admission import Admission
from extender.planner.facts import ANY_ADDRESS, HostPort, Node, NodeNeeds, Pod, Shape, Term
from profiles import keys, node_keys, resources, selectors
from profiles.keys import Json
from profiles.selectors import Selector, Taint, Toleration

REFUSAL_MARK = "berth: "
"""Begins each of filter's reasons, and so shows in a pod's status that filter was reached."""

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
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
    labels = {
        sys.intern(k): sys.intern(v) for k, v in (raw["metadata"].get("labels") or {}).items()
    }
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
    """The facts that do not depend on the configuration."""
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
    record = (metadata.get("annotations") or {}).get(keys.ADMISSION)
    created = metadata.get("creationTimestamp")
    facts = Pod(
        uid=metadata["uid"],
        namespace=sys.intern(metadata["namespace"]),
        name=metadata["name"],
        shape=_shared(Shape(resources.pod_requests(raw), _host_ports(spec), _node_needs(spec))),
        created=datetime.fromisoformat(created).timestamp() if created else 0,
        priority=spec.get("priority") or 0,
        node=spec.get("nodeName") or None,
        ending="deletionTimestamp" in metadata,
        succeeded=status.get("phase") == "Succeeded",
        profile=sys.intern(spec.get("schedulerName") or keys.DEFAULT_SCHEDULER),
        record=_record(record) if record else None,
        labels=metadata.get("labels") or {},
    )
    if facts.node:
        return facts
    return facts._replace(
        unforeseeable=_is_unforeseeable(spec), follows=_follows(spec), refusal=_refusal(status)
    )


def gates(raw: Json) -> tuple[str, ...]:
    return tuple(gate["name"] for gate in raw["spec"].get("schedulingGates") or ())


def is_node_agent(raw: Json) -> bool:
    """Whether it claims to be a DaemonSet's or a mirror pod. The webhook checks who made it."""
    metadata = raw["metadata"]
    return "kubernetes.io/config.mirror" in (metadata.get("annotations") or {}) or any(
        owner["kind"] == "DaemonSet" for owner in metadata.get("ownerReferences") or ()
    )


_record = lru_cache(maxsize=256)(Admission.decode)


@lru_cache(maxsize=4096)
def _shared(shape: Shape) -> Shape:
    """One object for all the pods of a shape."""
    return shape


def _host_ports(spec: Json) -> tuple[HostPort, ...]:
    sidecars = filter(resources.is_sidecar, spec.get("initContainers") or ())
    return tuple(
        HostPort(port.get("hostIP") or ANY_ADDRESS, port.get("protocol") or "TCP", port["hostPort"])
        for container in (*(spec.get("containers") or ()), *sidecars)
        for port in container.get("ports") or ()
        if port.get("hostPort")
    )


def _node_needs(spec: Json) -> NodeNeeds:
    required = _required(spec, "nodeAffinity")
    terms = tuple(
        Term(
            selectors.from_expressions(term.get("matchExpressions")),
            selectors.from_expressions(term.get("matchFields")),
        )
        for term in (required or {}).get("nodeSelectorTerms") or ()
    )
    return NodeNeeds(
        selectors.from_labels(spec.get("nodeSelector")),
        None if required is None else terms,
        tuple(map(Toleration.read, spec.get("tolerations") or ())),
    )


def _required(spec: Json, kind: str) -> Any:
    return ((spec.get("affinity") or {}).get(kind) or {}).get(_REQUIRED)


def _is_unforeseeable(spec: Json) -> bool:
    spreading = spec.get("topologySpreadConstraints") or ()
    return bool(
        _required(spec, "podAffinity")
        or _required(spec, "podAntiAffinity")
        or spec.get("resourceClaims")
        or any(each.get("whenUnsatisfiable") == "DoNotSchedule" for each in spreading)
        or any(volume.keys() - _HARMLESS_VOLUMES for volume in spec.get("volumes") or ())
    )


def _follows(spec: Json) -> Selector | None:
    wanted = [term.get("labelSelector") or {} for term in _required(spec, "podAffinity") or ()]
    requirements = (
        requirement
        for selector in wanted
        for requirement in selectors.from_labels(selector.get("matchLabels"))
        + selectors.from_expressions(selector.get("matchExpressions"))
    )
    return tuple(requirements) if wanted else None


def _refusal(status: Json) -> str | None:
    for condition in status.get("conditions") or ():
        if condition["type"] == "PodScheduled" and condition.get("reason") == "Unschedulable":
            message: str = condition.get("message") or "no reason given"
            return None if REFUSAL_MARK in message else message.partition(" preemption: ")[0]
    return None
