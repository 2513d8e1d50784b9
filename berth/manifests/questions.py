"""The Question: a resource through which anyone asks Berth about a namespace that they may view.

A Question is only ever a dry run. The API server signs the user in and checks their rights, and
Berth's webhook puts the answer in the object that goes back.
"""

from berth.manifests import webhooks
from profiles import keys
from profiles.keys import Json

_RBAC = "rbac.authorization.k8s.io"
_ROLE = "berth-asker"
_POLICY = {
    "apiVersion": "admissionregistration.k8s.io/v1",
    "metadata": {"name": "berth-questions"},
}
_SCHEMA = {
    "type": "object",
    "properties": {
        "topic": {"type": "string"},
        "parameters": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
        "code": {"type": "integer"},
        "answer": {"type": "string"},
    },
}

OBJECTS: list[Json] = [
    # The policy is first, so that no Question is ever stored.
    {
        **_POLICY,
        "kind": "ValidatingAdmissionPolicy",
        "spec": {
            "failurePolicy": "Fail",
            "matchConstraints": {
                "namespaceSelector": {},
                "objectSelector": {},
                "matchPolicy": "Equivalent",
                "resourceRules": [webhooks.rule(keys.GROUP, ["questions"], "CREATE")],
            },
            "validations": [
                {
                    "expression": webhooks.MAY_ASK,
                    "message": "a Question must be a dry run, in a namespace whose pods you may "
                    "list. Give another namespace with -n, or ask for the role `view` in this one.",
                    "reason": "Forbidden",
                }
            ],
        },
    },
    {
        **_POLICY,
        "kind": "ValidatingAdmissionPolicyBinding",
        "spec": {"policyName": "berth-questions", "validationActions": ["Deny"]},
    },
    {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": webhooks.QUESTIONS},
        "spec": {
            "group": keys.GROUP,
            "scope": "Namespaced",
            "names": {"kind": "Question", "plural": "questions"},
            "versions": [
                {
                    "name": "v1alpha1",
                    "served": True,
                    "storage": True,
                    "schema": {"openAPIV3Schema": _SCHEMA},
                }
            ],
        },
    },
    {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "ClusterRole",
        "metadata": {"name": _ROLE},
        "rules": [{"apiGroups": [keys.GROUP], "resources": ["questions"], "verbs": ["create"]}],
    },
    {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": _ROLE},
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": _ROLE},
        "subjects": [{"apiGroup": _RBAC, "kind": "Group", "name": "system:authenticated"}],
    },
]
