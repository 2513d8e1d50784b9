"""The MutatingWebhookConfigurations, in the part that is installed and the part that Berth writes.

The API server decides which pods are in scope, so an outage refuses those and no others.
"""

from collections.abc import Callable

import orjson

from berth import paths
from extender.kube.client import Client
from profiles import keys
from profiles.keys import Json
from profiles.policy import Policy
from profiles.workloads import controls, users
from profiles.workloads.controls import Control
from webhook import creators, pods, sanitize

PROBE = "berth.dev/probe"
"""A label on a dry-run ConfigMap. Its value is a digest of the registration that is to answer."""

_NAMES = [
    f"{name}.{keys.GROUP}"
    for name in (
        *("marks", "managed-namespaces", "opted-in-pods", "owners"),
        *("controls", "opted-in-controls", "configuration", "probe"),
    )
]
_MARKS, _MANAGED, _OPTED_IN, _OWNERS, _CONTROLS, _OPTED_IN_CONTROLS, CONFIGURATION, _PROBE = _NAMES

_VERSIONS = ("object", "oldObject")
IS_NODE_AGENT = (
    f"request.userInfo.username == '{pods.DAEMON_SET_CONTROLLER}'"
    f" || request.userInfo.username.startsWith('{pods.KUBELET_PREFIX}')"
    f" || (request.userInfo.username == '{creators.CONTROLLER_MANAGER}'"
    " && has(object.metadata.ownerReferences)"
    " && object.metadata.ownerReferences.exists(owner, owner.kind == 'DaemonSet'))"
)
KEEPS_THE_USER = (
    f"oldObject != null && oldObject.metadata.?annotations[?'{keys.USER}']"
    f" == object.metadata.?annotations[?'{keys.USER}']"
)
IS_MARKED = (
    f"object.metadata.?annotations.orValue({{}}).exists(key, key in {list(sanitize.ANNOTATIONS)})"
    f" || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{keys.GATE}')"
)

CONTROL_LABELS = [control.label for control in Control if control.label]


def keeps_record(key: str) -> str:
    """Returns a test that a control's record is unchanged. `key` is a CEL expression.

    A record of some other object may change, as controllers copy annotations to their children.
    """
    new, old = (f"{each}.metadata.?annotations[?{key}].orValue('')" for each in _VERSIONS)
    return f"{new} == {old} || !({new} + {old}).contains(object.metadata.uid)"


def rule(group: str, resources: list[str], *operations: str) -> Json:
    version = "v1" if group in ("", "apps", "batch") else "*"
    where = {"apiGroups": [group], "apiVersions": [version], "resources": resources}
    # The default scope is spelled out, since a list that differs in any way reads as drift.
    return where | {"operations": list(operations), "scope": "*"}


def owners_of_pods(*operations: str, with_status: bool = False) -> list[Json]:
    """Returns the rules that match the kinds whose creator is noted."""
    suffixes = ("", "/status") if with_status else ("",)
    return [
        rule(group, [plural + each for plural in kinds.values() for each in suffixes], *operations)
        for group, kinds in users.NOTED_KINDS.items()
    ]


def namespaces(operator: str = "", *modes: str) -> Json:
    """Returns a selector of non-exempt namespaces, narrowed by their `berth.dev/managed` label."""
    exempt = list(keys.EXEMPT_NAMESPACES)
    expressions = [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": exempt}]
    if operator:
        expressions.append({"key": keys.MANAGED, "operator": operator, "values": list(modes)})
    return {"matchExpressions": expressions}


def configuration(hooks: list[Json], name: str) -> Json:
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        # Webhooks run in the order of these names, and Kueue's must come after.
        "metadata": {"name": name},
        **({"webhooks": hooks} if hooks else {}),
    }


def home_of(hook: Json) -> str:
    """Returns the name of the MutatingWebhookConfiguration that a hook is in."""
    is_of_owners = hook["name"] in (_OWNERS, _CONTROLS, _OPTED_IN_CONTROLS)
    return paths.OWNER_HOOKS if is_of_owners else paths.SERVER


def installed(client_config: Callable[[str], Json]) -> list[Json]:
    """Returns the installed part. Berth adds the rules that depend on the configuration later."""

    def hook(name: str, path: str, **more: object) -> Json:
        return {
            "name": name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": client_config(path),
            "sideEffects": "None",
            "failurePolicy": "Fail",
            **more,
        }

    new_pods, changed_pods = ([rule("", ["pods"], each)] for each in ("CREATE", "UPDATE"))
    labels = " != ".join(f"{each}.metadata.?labels[?key]" for each in _VERSIONS)
    uses_a_control = {
        "name": "uses-a-control",
        "expression": f"{CONTROL_LABELS}.exists(key, {labels})"
        f" || !{list(controls.ANNOTATIONS)}.all(key, {keeps_record('key')})",
    }
    was_routed = {
        "name": "was-routed",
        "expression": f"oldObject.metadata.?annotations[?'{keys.ASKED_PROFILE}'].hasValue()",
    }
    routing = {
        "matchConditions": [{"name": "not-a-node-agent", "expression": f"!({IS_NODE_AGENT})"}],
        # A later webhook may set a nodeName or another scheduler, or drop the gate.
        "reinvocationPolicy": "IfNeeded",
        # The Job controller may create thousands of pods at once, and they queue here.
        "timeoutSeconds": 20,
    }
    hooks = [
        # This runs first and once, so a stored pod's annotations and gate are routing's own.
        hook(
            _MARKS,
            "/marks",
            rules=new_pods,
            namespaceSelector=namespaces("NotIn", "true"),
            matchConditions=[{"name": "is-marked", "expression": IS_MARKED}],
        ),
        hook(
            _MANAGED,
            "/pods",
            rules=new_pods,
            namespaceSelector=namespaces("In", "true"),
            **routing,
        ),
        hook(
            _OPTED_IN,
            "/pods",
            namespaceSelector=namespaces("NotIn", "true", "observe"),
            **routing,
        ),
        # Failures are ignored, so that a Job can be created while Berth is down.
        hook(
            _OWNERS,
            "/owners",
            rules=owners_of_pods("CREATE", "UPDATE"),
            namespaceSelector=namespaces("In", "true"),
            matchConditions=[{"name": "new-user", "expression": f"!({KEEPS_THE_USER})"}],
            failurePolicy="Ignore",
            timeoutSeconds=5,
        ),
        hook(
            _CONTROLS,
            "/controls",
            rules=[*changed_pods, *owners_of_pods("UPDATE")],
            namespaceSelector=namespaces("In", "true"),
            matchConditions=[uses_a_control],
        ),
        hook(
            _OPTED_IN_CONTROLS,
            "/controls",
            rules=changed_pods,
            namespaceSelector=namespaces("NotIn", "true"),
            matchConditions=[was_routed, uses_a_control],
        ),
        # Failures are ignored: the fix for Berth being down may be a change to this resource.
        hook(
            CONFIGURATION,
            "/configuration",
            rules=[rule(keys.GROUP, ["schedulerconfigurations"], "CREATE", "UPDATE")],
            failurePolicy="Ignore",
        ),
        hook(_PROBE, "/probe"),
    ]
    # The one with the probe is last, so that an answer to it shows both to be in force.
    names = paths.OWNER_HOOKS, paths.SERVER
    result = [configuration([h for h in hooks if home_of(h) == name], name) for name in names]
    for each in result:
        # AKS would otherwise edit each namespaceSelector, to leave out what these already do.
        each["metadata"]["annotations"] = {"admissions.enforcer/disabled": "true"}
    return result


def written_by_berth(policy: Policy, ca_bundle: str, marker: str) -> list[Json]:
    # JSON's strings are CEL's too, so a profile's name stays text.
    names = orjson.dumps(sorted(policy.profiles.keys() - {keys.DEFAULT_SCHEDULER})).decode()
    opts_in = (
        f"(has(object.metadata.labels) && '{keys.PROFILE}' in object.metadata.labels)"
        f" || (has(object.spec.schedulerName) && object.spec.schedulerName in {names})"
    )
    scopes: dict[str, Json] = {
        _OPTED_IN: {
            "rules": [rule("", ["pods"], "CREATE")],
            "matchConditions": [{"name": "asks", "expression": opts_in}],
        },
        _PROBE: {
            "rules": [rule("", ["configmaps"], "CREATE")],
            "objectSelector": {"matchLabels": {PROBE: marker}},
        },
    }
    return [
        {"name": name, "clientConfig": {"caBundle": ca_bundle}, **scopes.get(name, {})}
        for name in _NAMES
    ]


def at_url(url: str, written: list[Json]) -> list[Json]:
    """Returns the installed and the written part merged, for a server outside the cluster."""
    whole = installed(lambda path: {"url": url + path})
    by_name = {each["name"]: each for each in written}
    for hook in (hook for each in whole for hook in each["webhooks"]):
        ours = by_name[hook["name"]]
        conditions = [*hook.get("matchConditions", ()), *ours.get("matchConditions", ())]
        hook |= ours | {"clientConfig": hook["clientConfig"] | ours["clientConfig"]}
        hook |= {"matchConditions": conditions} if conditions else {}
    return whole


def probe_marker(registration: Json) -> str:
    hook: Json = next((each for each in registration["webhooks"] if each["name"] == _PROBE), {})
    marker: str = hook.get("objectSelector", {}).get("matchLabels", {}).get(PROBE, "")
    return marker


async def is_answered(client: Client, marker: str) -> bool:
    """Whether the API server calls Berth under the registration with this marker."""
    probe = {"metadata": {"generateName": "probe-", "labels": {PROBE: marker}}}
    return "data" in await client.post(paths.CONFIG_MAPS, probe, {"dryRun": "All"})
