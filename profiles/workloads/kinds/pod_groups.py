"""The adapters for scheduler-plugins' and Volcano's PodGroups. Pods name them, not as owners."""

from profiles import resources
from profiles.config.plugin_args import MAX_GANG_TIMEOUT
from profiles.keys import Json
from profiles.workloads.kinds.adapter import GangSpec, Kind, OwnerSpec, count, only_gang

LABEL = "scheduling.x-k8s.io/pod-group"


def _read(raw: Json) -> OwnerSpec:
    spec = raw.get("spec") or {}
    gang = GangSpec(
        max(count(spec, "minMember", 1), 1),
        timeout=min(count(spec, "scheduleTimeoutSeconds", 0), MAX_GANG_TIMEOUT) or None,
        min_resources=resources.read_list(spec.get("minResources")),
    )
    return OwnerSpec({"": gang})


POD_GROUP = Kind("scheduling.x-k8s.io", "PodGroup", "podgroups", _read, only_gang)
VOLCANO_POD_GROUP = POD_GROUP._replace(group="scheduling.volcano.sh")
