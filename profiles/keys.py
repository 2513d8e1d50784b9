"""The names that users type and that Berth writes. All of them are public."""

from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

GROUP = "berth.dev"
API_VERSION = f"{GROUP}/v1alpha1"
CONFIG_KIND = "SchedulerConfiguration"
CONFIG_NAME = "berth"
OWN_NAMESPACE = "berth-system"
EXEMPT_NAMESPACES = ("kube-system", OWN_NAMESPACE)

# Namespace label.
MANAGED = "berth.dev/managed"

# Labels that users set.
PROFILE = "berth.dev/profile"
PRIORITY = "berth.dev/priority"
PAUSED = "berth.dev/paused"
GANG = "berth.dev/gang"
GANG_GROUP = "berth.dev/gang-group"

# Annotations that users set.
GANG_SIZE = "berth.dev/gang-size"
STRATEGY = "berth.dev/strategy"
TOPOLOGY_STRATEGY = "berth.dev/topology-strategy"
GROUP_TOPOLOGY_STRATEGY = "berth.dev/group-topology-strategy"
TOPOLOGY_MEMBERS = "berth.dev/topology-members"
MAX_RUNTIME = "berth.dev/max-runtime"

# Annotations that Berth writes. The gate shares the admission record's name.
QUEUE = "berth.dev/queue"
FLAVOR = "berth.dev/flavor"
ASKED_PROFILE = "berth.dev/asked-profile"
ASKED_PRIORITY = "berth.dev/asked-priority"
RECHECK = "berth.dev/recheck"
USER = "berth.dev/user"
INHERITS = "berth.dev/inherits"
REASON = "berth.dev/reason"
CLAIM = "berth.dev/claim"
EVICTING = "berth.dev/evicting"
SUSPENDED = "berth.dev/suspended"
PREEMPTION_POLICY = "berth.dev/preemption-policy"
ADMISSION = "berth.dev/admission"
GATE = ADMISSION
OF_THE_PLANNER = (ADMISSION, CLAIM, QUEUE, FLAVOR, REASON, EVICTING)
"""The annotations in which the planner's decisions are written on pods."""

PIN = "berth.dev/pin"
"""A label that no node has. Node affinity that Berth wrote asks for its absence."""

# Kueue's labels.
KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
KUEUE_PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"
KUEUE_MAX_EXEC_TIME = "kueue.x-k8s.io/max-exec-time-seconds"
KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"

# Kueue's annotations.
KUEUE_GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
KUEUE_REQUIRED = "kueue.x-k8s.io/podset-required-topology"
KUEUE_PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
KUEUE_TOPOLOGIES = {KUEUE_PREFERRED: "PACK", KUEUE_REQUIRED: "STRICT_PACK"}
KUEUE_SLICE = "kueue.x-k8s.io/podset-slice-required-topology"
KUEUE_POD_SET_GROUP = "kueue.x-k8s.io/podset-group-name"

# KAI's names.
KAI_SCHEDULER = "kai-scheduler"
KAI_QUEUE = "kai.scheduler/queue"
KAI_GROUP = "pod-group-name"
KAI_SIZE = "kai.scheduler/batch-min-member"
KAI_REQUIRED = "kai.scheduler/topology-required-placement"
KAI_TOPOLOGIES = {"kai.scheduler/topology-preferred-placement": "PACK", KAI_REQUIRED: "STRICT_PACK"}

NEVER = "cannot fit even when idle"
"""The prefix of the reason for a workload that no amount of waiting will start."""

NO_PREEMPTION = "Never"
NODE_ID = "ray.io/node-id"
DEFAULT_PROFILE = "berth"
DEFAULT_SCHEDULER = "default-scheduler"
MAX_PRIORITY = 1000


def priority_class(value: int) -> str:
    return f"berth-priority-{value}"


PRIORITY_CLASSES = {priority_class(value): value for value in range(MAX_PRIORITY + 1)}
