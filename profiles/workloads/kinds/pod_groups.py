"""The adapters for scheduler-plugins', Volcano's and KAI's PodGroups, which own no pods."""

from collections.abc import Mapping

from profiles import resources
from profiles.config.plugin_args import MAX_GANG_TIMEOUT
from profiles.keys import Json
from profiles.topology import Topology
from profiles.workloads.kinds import volcano
from profiles.workloads.kinds.adapter import (
    GangSpec,
    Kind,
    Marked,
    Membership,
    OwnerSpec,
    count,
    only_gang,
)

LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_ANNOTATIONS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
_KAI_LEVELS = {"preferredTopologyLevel": "PACK", "requiredTopologyLevel": "STRICT_PACK"}


def _gang(spec: Json) -> GangSpec:
    return GangSpec(
        max(count(spec, "minMember", 1), 1),
        timeout=min(count(spec, "scheduleTimeoutSeconds", 0), MAX_GANG_TIMEOUT) or None,
        min_resources=resources.read_list(_as_requests(spec.get("minResources") or {})),
    )


def _as_requests(amounts: Mapping[str, str]) -> dict[str, str]:
    """Returns the requests among amounts that may be named as in a ResourceQuota, as Volcano's."""
    plain = {
        k: v for k, v in amounts.items() if not k.startswith(("limits.", "count/", "requests."))
    }
    asked = {
        k.removeprefix("requests."): v for k, v in amounts.items() if k.startswith("requests.")
    }
    return {name: amount for name, amount in (plain | asked).items() if name != "storage"}


def _read(raw: Json) -> OwnerSpec:
    return OwnerSpec({"": _gang(raw.get("spec") or {})})


def _read_volcanos(raw: Json) -> OwnerSpec:
    spec = raw.get("spec") or {}
    gang, tasks = _gang(spec), spec.get("minTaskMember") or {}
    roles = tuple((name, count(tasks, name, 0)) for name in tasks)
    gang = gang._replace(
        roles=roles if sum(size for _, size in roles) == gang.size else (),
        unreadable_topology=volcano.hard_topology(spec, *(spec.get("subGroupPolicy") or ())),
    )
    return OwnerSpec({"": gang})


def _place_in_volcanos(owner_spec: OwnerSpec, pod: Marked) -> Membership:
    gang, task = owner_spec.gangs[""], volcano.task_of(pod)
    return Membership(gang if task else gang._replace(roles=()), role=task)


def _read_kais(raw: Json) -> OwnerSpec:
    spec = raw.get("spec") or {}
    given = spec.get("topologyConstraint") or {}
    levels = {given[key]: strategy for key, strategy in _KAI_LEVELS.items() if given.get(key)}
    inner = (each.get("topologyConstraint") or {} for each in spec.get("subGroups") or ())
    is_nested = any(each.get("requiredTopologyLevel") for each in inner)
    gang = _gang(spec)._replace(
        topology=Topology.read(levels) if levels else None,
        unreadable_topology="the topologyConstraint of KAI's subGroups" if is_nested else None,
    )
    return OwnerSpec({"": gang})


POD_GROUP = Kind("scheduling.x-k8s.io", "PodGroup", "podgroups", _read, only_gang)
VOLCANO_POD_GROUP = POD_GROUP._replace(
    group="scheduling.volcano.sh", read=_read_volcanos, place=_place_in_volcanos
)
KAI_POD_GROUP = POD_GROUP._replace(group="scheduling.run.ai", read=_read_kais)
ALL = (POD_GROUP, VOLCANO_POD_GROUP, KAI_POD_GROUP)
