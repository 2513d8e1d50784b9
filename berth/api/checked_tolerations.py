"""The tolerations that the admission plugin ExtendedResourceToleration would give checked pods.

Only a dry run shows whether the plugin is on, and Berth may create no pod. So the command line
makes one with its user's rights, and marks the manifests.
"""

from profiles import keys, resources
from profiles.keys import Json

MARK = f"{keys.GROUP}/tolerates-extended-resources"
_PROBE = f"{keys.GROUP}/probe"


def probe(manifests: list[Json]) -> Json:
    """Returns a pod for that dry run. It is written to pass rules and Pod Security Standards."""
    amounts = {"cpu": "1m", "memory": "1Mi", _PROBE: "1"}
    secure = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    container = {"name": "probe", "image": "probe", "resources": {"limits": amounts}}
    labels = _labels_in(manifests)
    return {
        "metadata": {"generateName": "probe-", "labels": labels},
        "spec": {
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container | {"securityContext": secure}],
        },
    }


def _labels_in(value: object) -> dict[str, str]:
    """Returns the labels of manifests and of their templates, besides those that name a gang."""
    if not isinstance(value, dict | list):
        return {}
    own = value.get("labels") if isinstance(value, dict) else None
    found = dict(own) if isinstance(own, dict) else {}
    for each in value.values() if isinstance(value, dict) else value:
        found |= _labels_in(each)
    return {key: text for key, text in found.items() if key not in (keys.GANG, keys.KUEUE_GROUP)}


def is_on(dry_run: Json) -> bool:
    return any(each.get("key") == _PROBE for each in dry_run["spec"].get("tolerations") or ())


def add(pod: Json) -> None:
    names = (name for name, _ in resources.pod_requests(pod))
    pod["spec"]["tolerations"] = [
        *(pod["spec"].get("tolerations") or ()),
        *(
            {"key": name, "operator": "Exists", "effect": "NoSchedule"}
            for name in names
            if "/" in name and "kubernetes.io/" not in name
        ),
    ]
