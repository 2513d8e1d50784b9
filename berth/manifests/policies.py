"""The ValidatingAdmissionPolicies that limit tenants. They apply even while Berth is down."""

from collections.abc import Iterable

from berth.manifests import webhooks
from berth.manifests.webhooks import namespaces, rule
from profiles import keys
from profiles.keys import Json
from profiles.workloads import controls, suspension_notes
from profiles.workloads.controls import Control
from webhook import creators, sanitize

OVERRIDE = "override"
"""The verb on SchedulerConfigurations that exempts a user. Berth and cluster admins have it."""

# The check is cluster-wide, so that no Role in the tenant's own namespace can grant the verb.
_MAY_DO_TO_CONFIGURATION = (
    f"authorizer.group('{keys.GROUP}').resource('schedulerconfigurations').check"
)
_IS_TRUSTED = f"{_MAY_DO_TO_CONFIGURATION}('{OVERRIDE}').allowed()"
_MODE = f"namespaceObject.metadata.?labels[?'{keys.MANAGED}'].orValue('')"
_CLASS_PREFIX = keys.priority_class(0).removesuffix("0")
_OURS = f"key.startsWith('{keys.GROUP}/')"
_EVERYWHERE = {"namespaceSelector": {}, "objectSelector": {}, "matchPolicy": "Equivalent"}
"""The defaults, spelled out because server-side apply treats their parent as one field."""
_IS_A_MARK = f"key in {list(sanitize.ANNOTATIONS)}"


def _policy(
    name: str,
    rules: list[Json],
    scope: Json,
    checks: dict[str, str],
    harmless: Iterable[str] | None = None,
    **variables: str,
) -> list[Json]:
    """Returns a policy and its binding. `checks` maps each refusal's message to what must hold.

    Most requests end at the match condition, which costs the API server a third of what the checks
    do. It can read no variable and no namespace, so checks that do come with `harmless`: tests that
    together let a request pass.
    """
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": f"berth-{name}"}}
    passes = " && ".join(f"({test})" for test in harmless or checks.values())
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": _EVERYWHERE | {"resourceRules": rules},
        "matchConditions": [{"name": "suspect", "expression": f"!({passes} || {_IS_TRUSTED})"}],
        "validations": [
            {"expression": test, "message": why, "reason": "Forbidden"}
            for why, test in checks.items()
        ],
    }
    if variables:
        spec["variables"] = [{"name": key, "expression": text} for key, text in variables.items()]
    binding = {
        "policyName": f"berth-{name}",
        "validationActions": ["Deny"],
        # The API server would parse a policy's own selector again for every request of any kind.
        "matchResources": _EVERYWHERE | {"namespaceSelector": scope},
    }
    return [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": spec},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


def _has_note(which: str, key: str) -> str:
    return f"{which}.metadata.?annotations[?'{key}'].hasValue()"


def _is_gated(which: str) -> str:
    return f"{which}.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{keys.GATE}')"


def _is_a_daemon_sets(which: str) -> str:
    return f"{which}.metadata.?ownerReferences.orValue([]).exists(ref, ref.kind == 'DaemonSet')"


def _unchanged(field: str, which_keys: str) -> str:
    new, old = (f"{which}.metadata.?{field}.orValue({{}})" for which in ("object", "oldObject"))
    return (
        f"{new}.all(key, !({which_keys}) || (key in {old} && {old}[key] == {new}[key]))"
        f" && {old}.all(key, !({which_keys}) || key in {new})"
    )


def _no_larger(new: str, old: str) -> str:
    asks, had = (f"{each}.?resources.?requests.orValue({{}})" for each in (new, old))
    return (
        f"{asks}.all(name, name in {had}"
        f" && !quantity(string({asks}[name])).isGreaterThan(quantity(string({had}[name]))))"
    )


def _none_larger(field: str) -> str:
    new, old = (f"{which}.spec.?{field}.orValue([])" for which in ("object", "oldObject"))
    return f"{new}.all(c, {old}.exists(was, was.name == c.name && {_no_larger('c', 'was')}))"


def _asks_nothing(holder: str) -> str:
    amounts = (f"{holder}.?resources.?{side}.orValue({{}})" for side in ("requests", "limits"))
    return " && ".join(f"size({each}) == 0" for each in amounts)


_NEW_PODS = _policy(
    "new-pods",
    [rule("", ["pods"], "CREATE")],
    namespaces(),
    {
        **{
            f"only Berth writes the annotation {key}. Remove it.": f"!{_has_note('object', key)}"
            for key in (keys.ADMISSION, keys.CLAIM)
        },
        "Berth does not manage DaemonSet or mirror pods. Remove its annotations and its gate.": (
            f"!({webhooks.IS_NODE_AGENT}) || !({webhooks.IS_MARKED})"
        ),
        f"the PriorityClasses {_CLASS_PREFIX}N are for pods that Berth manages. Name another.": (
            f"!object.spec.?priorityClassName.orValue('').startsWith('{_CLASS_PREFIX}')"
            f" || {_has_note('object', keys.ASKED_PROFILE)}"
        ),
    },
)

_KEEPS_THE_GATE = f"!{_is_gated('oldObject')} || {_is_gated('object')}"
_KEEPS_OURS = " && ".join(
    _unchanged(field, f"{_OURS} && !(key in {list(free)})")
    for field, free in (("annotations", controls.ANNOTATIONS), ("labels", webhooks.CONTROL_LABELS))
)
_KEEPS_THE_QUEUE = webhooks.keeps_record(repr(Control.QUEUE.annotation))
_MOVES_AS_ALLOWED = {
    "only someone who may change Berth's configuration moves work to another queue. Leave the "
    f"annotation {Control.QUEUE.annotation} as it is.": (
        f"{_KEEPS_THE_QUEUE} || {_MAY_DO_TO_CONFIGURATION}('update').allowed()"
    )
}
_JOINS_NO_DAEMON_SET = f"!{_is_a_daemon_sets('object')} || {_is_a_daemon_sets('oldObject')}"

# pods/status is left out: every kubelet's report would pay for the check, and whoever may write a
# pod's status can free its quota anyway.
_POD_CHANGES = _policy(
    "pod-changes",
    [rule("", ["pods"], "UPDATE")],
    namespaces(),
    {
        f"only Berth removes the gate {keys.GATE}. `berth explain` says why the pod waits.": (
            _KEEPS_THE_GATE
        ),
        f"a pod's {keys.GROUP}/ labels and annotations cannot be changed, except for "
        f"{keys.PRIORITY} and {keys.PAUSED}. Create it again.": (
            f"variables.observed ? {_unchanged('annotations', _IS_A_MARK)} : {_KEEPS_OURS}"
        ),
        "a pod in a managed namespace cannot be given to a DaemonSet. Remove that owner.": (
            f"{_JOINS_NO_DAEMON_SET} || {_MODE} != 'true' || {webhooks.IS_NODE_AGENT}"
        ),
        **_MOVES_AS_ALLOWED,
    },
    harmless=[_KEEPS_THE_GATE, _KEEPS_OURS, _JOINS_NO_DAEMON_SET, _KEEPS_THE_QUEUE],
    observed=f"{_MODE} == 'observe' && !{_has_note('oldObject', keys.ASKED_PROFILE)}",
)

_RESIZES = _policy(
    "resizes",
    [rule("", ["pods/resize"], "UPDATE")],
    namespaces(),
    {
        "a managed pod's requests cannot grow in place, past its quota. Create it again.": (
            f"!variables.managed || ({_none_larger('containers')}"
            f" && {_none_larger('initContainers')}"
            f" && {_no_larger('object.spec', 'oldObject.spec')})"
        )
    },
    harmless=["object.spec == oldObject.spec"],
    managed=f"{_MODE} == 'true' || {_has_note('oldObject', keys.ASKED_PROFILE)}",
)

_MAY_BIND = [
    f"authorizer.group('').resource({resource}.check('create').allowed()"
    for resource in ("'pods').subresource('binding')", "'bindings')")
]

_BINDINGS = _policy(
    "bindings",
    [rule("", ["pods/binding", "bindings"], "CREATE")],
    namespaces("In", "true"),
    {"only a scheduler binds pods in a managed namespace. Use a nodeSelector.": _MAY_BIND[1]},
    # One expression may ask the authorizer only twice.
    harmless=_MAY_BIND[:1],
)

_DAEMON_SETS = _policy(
    "daemon-sets",
    [rule("apps", ["daemonsets"], "CREATE", "UPDATE")],
    namespaces("In", "true"),
    {
        "no quota covers a DaemonSet's pods, so in a managed namespace they may request nothing. "
        "Use a Deployment, or ask a cluster administrator.": (
            f"{_asks_nothing('variables.pod')}"
            " && size(variables.pod.?resourceClaims.orValue([])) == 0"
            f" && variables.pod.containers.all(c, {_asks_nothing('c')})"
            f" && variables.pod.?initContainers.orValue([]).all(c, {_asks_nothing('c')})"
        )
    },
    harmless=["oldObject != null && object.spec == oldObject.spec"],
    pod="object.spec.template.spec",
)

_RECORD = f"object.metadata.?annotations[?'{keys.SUSPENDED}']"
_KEEPS_THE_RECORD = (
    f"!{_RECORD}.hasValue() || (oldObject != null"
    f" && oldObject.metadata.?annotations[?'{keys.SUSPENDED}'] == {_RECORD})"
)
_IS_NOT_ITS_OWN = f"!{_RECORD}.value().contains(object.metadata.?uid.orValue('(none)'))"
_ONLY_BERTH_SUSPENDS = (
    f"only Berth writes the annotation {keys.SUSPENDED}. Leave it as it is, or remove it."
)
_OWNERS = _policy(
    "owners",
    [
        rule(kind.group, [kind.plural, f"{kind.plural}/status"], "CREATE", "UPDATE")
        for kind in suspension_notes.WITHOUT_UID
    ],
    namespaces(),
    {
        _ONLY_BERTH_SUSPENDS: f"{_KEEPS_THE_RECORD} || ({_IS_NOT_ITS_OWN}"
        f" && {_RECORD}.value().contains('{suspension_notes.UID_FIELD}'))"
    },
)
# Any custom resource may come to be declared as a kind of workload. A new one cannot know its UID,
# and a write to the status of one leaves its annotations alone.
_BUSY_GROUPS = ["", "apps", "batch", "autoscaling", "policy"]
_BUSY_GROUPS += [f"{name}.k8s.io" for name in ("coordination", "discovery", "events", "resource")]
_CUSTOM_OWNERS = _policy(
    "custom-owners",
    [rule("*", ["*"], "UPDATE") | {"scope": "Namespaced"}],
    namespaces(),
    {_ONLY_BERTH_SUSPENDS: f"{_KEEPS_THE_RECORD} || {_IS_NOT_ITS_OWN}"},
)
_CUSTOM_OWNERS[0]["spec"]["matchConstraints"]["excludeResourceRules"] = [
    rule("*", ["*"], "UPDATE") | {"apiGroups": _BUSY_GROUPS}
]

_MOVES = _policy(
    "moves",
    webhooks.owners_of_pods("UPDATE"),
    namespaces(),
    _MOVES_AS_ALLOWED,
    harmless=[_KEEPS_THE_QUEUE],
)

_USER = f"?annotations[?'{keys.USER}']"
_IS_OWN_USER = (
    f"oldObject == null && object.metadata.{_USER}.orValue(request.userInfo.username)"
    " == request.userInfo.username"
)
# A controller's objects take their owner's user. No tenant may write a kind in every namespace.
_IS_A_CONTROLLER = (
    f"request.userInfo.username == '{creators.CONTROLLER_MANAGER}'"
    " || (request.userInfo.username.startsWith('system:serviceaccount:')"
    " && authorizer.group(request.resource.group).resource(request.resource.resource)"
    ".check('create').allowed())"
)
_USERS = _policy(
    "users",
    webhooks.owners_of_pods("CREATE", "UPDATE", with_status=True),
    namespaces("In", "true"),
    {
        f"only Berth writes the annotation {keys.USER}. Leave it out of a new object, and leave "
        "it as it is on an old one.": (
            f"({webhooks.KEEPS_THE_USER}) || ({_IS_OWN_USER})"
            " || (has(object.metadata.ownerReferences) && oldObject == null"
            f" && ({_IS_A_CONTROLLER}))"
        ),
    },
    harmless=[f"({webhooks.KEEPS_THE_USER}) || ({_IS_OWN_USER})"],
)
_USER_TEMPLATES = _policy(
    "user-templates",
    [
        rule("batch", ["cronjobs"], "CREATE", "UPDATE"),
        rule("jobset.x-k8s.io", ["jobsets"], "CREATE", "UPDATE"),
    ],
    namespaces("In", "true"),
    {
        f"only Berth writes the annotation {keys.USER}. Take it out of the Jobs' template.": (
            f"!object.?spec.?jobTemplate.?metadata.{_USER}.hasValue()"
            " && object.?spec.?replicatedJobs.orValue([])"
            f".all(job, !job.?template.?metadata.{_USER}.hasValue())"
        )
    },
)
OBJECTS = [
    *_NEW_PODS,
    *_POD_CHANGES,
    *_RESIZES,
    *_BINDINGS,
    *_DAEMON_SETS,
    *_OWNERS,
    *_CUSTOM_OWNERS,
    *_MOVES,
    *_USERS,
    *_USER_TEMPLATES,
]
