"""The objects that make a cluster call Berth."""

import base64

import orjson

from profiles import keys
from profiles.keys import Json
from profiles.policy import Policy
from webhook import pods

PROBE = "berth.dev/probe"
"""On a ConfigMap that is only ever a dry run: a digest of the registration that is to answer."""

NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": keys.OWN_NAMESPACE}}

# The spec is open, as Berth reads two spellings and its own errors say more than a schema's.
_OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"schedulerconfigurations.{keys.GROUP}"},
    "spec": {
        "group": keys.GROUP,
        "scope": "Cluster",
        "names": {"kind": keys.CONFIG_KIND, "plural": "schedulerconfigurations"},
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "additionalPrinterColumns": [
                    {"name": "Status", "type": "string", "jsonPath": ".status.phase"},
                    {"name": "Active", "type": "integer", "jsonPath": ".status.activeVersion"},
                ],
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "properties": {"spec": _OPEN, "status": _OPEN},
                        "x-kubernetes-validations": [
                            {
                                "rule": f"self.metadata.name == '{keys.CONFIG_NAME}'",
                                "message": f"the one configuration is named {keys.CONFIG_NAME}",
                            }
                        ],
                    }
                },
            }
        ],
    },
}

_NOT_A_NODE_AGENT = (
    f"request.userInfo.username != '{pods.DAEMON_SET_CONTROLLER}'"
    f" && !request.userInfo.username.startsWith('{pods.KUBELET_PREFIX}')"
    f" && !(request.userInfo.username == '{pods.CONTROLLER_MANAGER}'"
    " && has(object.metadata.ownerReferences)"
    " && object.metadata.ownerReferences.exists(owner, owner.kind == 'DaemonSet'))"
)


def webhooks(policy: Policy, url: str, authority: bytes, probe: str = "") -> Json:
    """The API server decides which pods are in scope, so an outage refuses those and no others."""

    def hook(name: str, path: str, rule: Json, **more: object) -> Json:
        return {
            "name": f"{name}.{keys.GROUP}",
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": url + path, "caBundle": base64.b64encode(authority).decode()},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], **rule}],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            **more,
        }

    def pod_hook(name: str, operator: str, modes: list[str], **conditions: str) -> Json:
        exempt = list(keys.EXEMPT_NAMESPACES)
        namespaces = [
            {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": exempt},
            {"key": keys.MANAGED, "operator": operator, "values": modes},
        ]
        conditions["not-a-node-agent"] = _NOT_A_NODE_AGENT
        return hook(
            name,
            "/pods",
            {"resources": ["pods"]},
            namespaceSelector={"matchExpressions": namespaces},
            matchConditions=[{"name": n, "expression": e} for n, e in conditions.items()],
            # A later webhook may set a nodeName or another scheduler, or drop the gate.
            reinvocationPolicy="IfNeeded",
        )

    # JSON's strings are CEL's too, so a profile's name stays text.
    names = orjson.dumps(sorted(policy.profiles.keys() - {keys.DEFAULT_SCHEDULER})).decode()
    opts_in = (
        f"(has(object.metadata.labels) && '{keys.PROFILE}' in object.metadata.labels)"
        f" || (has(object.spec.schedulerName) && object.spec.schedulerName in {names})"
    )
    configurations = {
        "apiGroups": [keys.GROUP],
        "apiVersions": ["v1alpha1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["schedulerconfigurations"],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        # Webhooks run in the order of these names, and Kueue's must come after.
        "metadata": {"name": "berth"},
        "webhooks": [
            pod_hook("managed-namespaces", "In", ["true"]),
            pod_hook("opted-in-pods", "NotIn", ["true", "observe"], asks=opts_in),
            # While Berth is down, the fix for that may be a change to this very resource.
            hook("configuration", "/configuration", configurations, failurePolicy="Ignore"),
            hook(
                "probe",
                "/probe",
                {"resources": ["configmaps"]},
                objectSelector={"matchLabels": {PROBE: probe}},
            ),
        ],
    }
