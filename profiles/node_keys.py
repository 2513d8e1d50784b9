"""Node keys that mean the same on every cloud, derived from each cloud's own labels."""

from collections.abc import Mapping

from profiles import keys

MARKET_TYPE = "market-type"
INSTANCE_TYPE = "instance-type"
SPOT = "SPOT"
ON_DEMAND = "ON_DEMAND"

_SPOT_LABELS = {
    "kubernetes.azure.com/scalesetpriority": "spot",
    "kubernetes.azure.com/priority": "spot",
    "eks.amazonaws.com/capacityType": "SPOT",
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "karpenter.sh/capacity-type": "spot",
}
SPOT_TOLERATIONS = tuple(
    {"key": key, "operator": "Equal", "value": _SPOT_LABELS[key], "effect": "NoSchedule"}
    for key in (
        "kubernetes.azure.com/scalesetpriority",
        "cloud.google.com/gke-spot",
        "cloud.google.com/gke-preemptible",
    )
)

# The first label present gives the value.
_SOURCES = {
    INSTANCE_TYPE: ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"),
    "zone": ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"),
    "region": ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"),
    "accelerator-type": (
        "nvidia.com/gpu.product",
        "cloud.google.com/gke-accelerator",
        "cloud.google.com/gke-tpu-accelerator",
        "k8s.amazonaws.com/accelerator",
        "karpenter.k8s.aws/instance-gpu-name",
        "kubernetes.azure.com/accelerator",
    ),
    "ray.io/gpu-domain": ("nvidia.com/gpu.clique",),
}


def of_node(name: str, labels: Mapping[str, str]) -> dict[str, str]:
    """Returns the keys that flavors and topologies see. A label overrides a derived key."""
    return {MARKET_TYPE: ON_DEMAND, keys.NODE_ID: name, **derived_from(labels)}


def fixed_by(node_selector: Mapping[str, str]) -> dict[str, str]:
    """Returns the instance type and the market type, where a pod's node selector fixes them."""
    known = derived_from(node_selector) if node_selector else {}
    return {key: known[key] for key in (INSTANCE_TYPE, MARKET_TYPE) if key in known}


def derived_from(labels: Mapping[str, str]) -> dict[str, str]:
    """Returns the labels together with the keys that are derived from them."""
    derived = {
        key: labels[source]
        for key, sources in _SOURCES.items()
        for source in reversed(sources)
        if source in labels
    }
    if says_spot := [labels[key] == spot for key, spot in _SPOT_LABELS.items() if key in labels]:
        derived[MARKET_TYPE] = SPOT if any(says_spot) else ON_DEMAND
    return {**derived, **labels}


def label_of(key: str) -> str | None:
    """Returns the node label that a key stands for, or None if that differs from cloud to cloud."""
    if key in (MARKET_TYPE, "accelerator-type"):
        return None
    return "kubernetes.io/hostname" if key == keys.NODE_ID else _SOURCES.get(key, (key,))[0]


def is_rack(key: str) -> bool:
    """Returns whether a label looks like one for racks, as there is no standard one."""
    return key.lower().endswith(("rack", "rack-id"))
