"""The conversion of ResourceFlavors and Topologies."""

from profiles.keys import Json
from profiles.kueue import api
from profiles.kueue.inventory import Found, Inventory

_NOT_NODE_KEYS = ("namespace", "workload-type")
"""In a flavor's selector these test the pod, so node labels of these names go elsewhere."""


def convert(kueue: Inventory) -> list[Json]:
    """Returns the flavors, and one with no selector for each that is named and not given."""
    for topology in kueue.topologies.values():
        kueue.warn(
            topology,
            ("spec", "levels"),
            "Berth has no hierarchy of levels. A gang keeps to the one label that its annotation "
            "names, and one that only prefers a level does not try the wider levels in turn.",
        )
    specs: list[api.QuotaHolder] = [found.object.spec for found in kueue.cluster_queues.values()]
    specs += [found.object.spec for found in kueue.cohorts.values()]
    named = (f.name for spec in specs for group in spec.resource_groups for f in group.flavors)
    missing = [{"name": name} for name in dict.fromkeys(named) if name not in kueue.flavors]
    return [*(_flavor(kueue, found) for found in kueue.flavors.values()), *missing]


def _flavor(kueue: Inventory, found: Found[api.ResourceFlavor]) -> Json:
    spec = found.object.spec
    labels = {key: value for key, value in spec.node_labels.items() if key not in _NOT_NODE_KEYS}
    selector = [{"key": key, "operator": "in", "values": [value]} for key, value in labels.items()]
    # Kueue places work only on the nodes that have every level of the flavor's topology.
    levels = [key for key in _levels(kueue, found) if key not in spec.node_labels]
    selector += [{"key": key, "operator": "exists"} for key in levels]
    added = {
        "nodeSelector": {k: v for k, v in spec.node_labels.items() if k in _NOT_NODE_KEYS},
        "tolerations": [_known_fields(toleration) for toleration in spec.tolerations],
    }
    added = {key: value for key, value in added.items() if value}
    flavor = {
        "name": found.object.metadata.name,
        "selector": selector,
        "node_taints": [
            _known_fields(t) for t in spec.node_taints if t.effect != "PreferNoSchedule"
        ],
        "advanced_instance_config": {"spec": added} if added else {},
    }
    return {key: value for key, value in flavor.items() if value}


def _levels(kueue: Inventory, found: Found[api.ResourceFlavor]) -> list[str]:
    name = found.object.spec.topology_name
    if topology := kueue.topologies.get(name):
        return [level.node_label for level in topology.object.spec.levels]
    if name:
        message = "that Topology was not given, so nodes that lack its labels are in the flavor too"
        kueue.warn(found, ("spec", "topologyName"), message)
    return []


def _known_fields(part: api.Part) -> Json:
    return part.model_dump(
        by_alias=True, exclude_defaults=True, exclude=set(part.model_extra or ())
    )
