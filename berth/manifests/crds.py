"""The custom resources: Berth's configuration, and the PodGroup of scheduler-plugins."""

from berth import paths
from extender.kube.client import Client
from profiles import keys
from profiles.keys import Json


def _definition(group: str, scope: str, names: Json, columns: list[Json], **schema: object) -> Json:
    version = {
        "name": "v1alpha1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": {"type": "object", **schema}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {"group": group, "scope": scope, "names": names, "versions": [version]},
    }


def _column(name: str, kind: str, path: str) -> Json:
    return {"name": name, "type": kind, "jsonPath": path}


# The spec is open, as Berth reads two spellings and its own errors say more than a schema's.
_OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_ONE_NAME = {
    "rule": f"self.metadata.name == '{keys.CONFIG_NAME}'",
    "message": f"the one configuration is named {keys.CONFIG_NAME}",
}
CONFIGURATION = _definition(
    keys.GROUP,
    "Cluster",
    {"kind": keys.CONFIG_KIND, "plural": "schedulerconfigurations"},
    [
        _column("Status", "string", ".status.phase"),
        _column("Active", "integer", ".status.activeVersion"),
    ],
    properties={"spec": _OPEN, "status": _OPEN},
    **{"x-kubernetes-validations": [_ONE_NAME]},
)

_COUNT = {"type": "integer", "format": "int32"}
_QUANTITY = {
    "x-kubernetes-int-or-string": True,
    "pattern": r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
}
_POD_GROUP_SPEC = {
    "minMember": _COUNT | {"minimum": 1},
    "minResources": {"type": "object", "additionalProperties": _QUANTITY},
    "scheduleTimeoutSeconds": _COUNT,
}
_POD_GROUP_STATUS = {
    **dict.fromkeys(("phase", "occupiedBy"), {"type": "string"}),  # noqa: RUF024
    **dict.fromkeys(("running", "succeeded", "failed"), _COUNT),
    "scheduleStartTime": {"type": "string", "format": "date-time"},
}
POD_GROUP = _definition(
    "scheduling.x-k8s.io",
    "Namespaced",
    {"kind": "PodGroup", "plural": "podgroups", "shortNames": ["pg", "pgs"]},
    [
        _column("Phase", "string", ".status.phase"),
        _column("MinMember", "integer", ".spec.minMember"),
        _column("Running", "integer", ".status.running"),
        _column("Age", "date", ".metadata.creationTimestamp"),
    ],
    properties={
        "spec": {"type": "object", "properties": _POD_GROUP_SPEC},
        "status": {"type": "object", "properties": _POD_GROUP_STATUS},
    },
)
POD_GROUP["metadata"]["labels"] = {"app.kubernetes.io/managed-by": "berth"}


async def offer_pod_groups(client: Client) -> None:
    """Creates the PodGroup CRD if it is absent, which `helm template` cannot see for a chart."""
    if await client.find(f"{paths.CRDS}/{POD_GROUP['metadata']['name']}") is None:
        # Unlike a POST, an apply lets RBAC allow just this one name.
        await client.apply(paths.CRDS, POD_GROUP)
