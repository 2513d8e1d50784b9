"""The routing of a new pod: its queue, priority and profile, and its gate until admission."""

from dataclasses import replace
from typing import Protocol

from profiles import keys, limits, priority, routing
from profiles.keys import Json
from profiles.policy import Policy, Rule
from profiles.priority import OwnClass, Priority
from profiles.refusal import Refusal, quote
from profiles.workloads import controls, gangs, native_gangs, settings
from profiles.workloads.kinds import batch
from profiles.workloads.submission import Submission
from webhook import hand_off
from webhook.creators import CONTROLLER_MANAGER, Ownership, check_metadata, creator_of
from webhook.patch import Patch
from webhook.review import Answer, Malformed, Request, field

DAEMON_SET_CONTROLLER = "system:serviceaccount:kube-system:daemon-set-controller"
KUBELET_PREFIX = "system:node:"
NOT_TO_BE_MOVED = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
"""The annotations that keep node autoscalers from evicting a gang's member to save a node."""
_TOPOLOGIES = {keys.STRATEGY, keys.TOPOLOGY_STRATEGY, keys.GROUP_TOPOLOGY_STRATEGY}
_OTHERS_TOPOLOGIES = {keys.KUEUE_REQUIRED, keys.KUEUE_SLICE, keys.KAI_REQUIRED}


class Cluster(Ownership, Protocol):
    """The webhook's view of the cluster. Each async method may raise `Unavailable`."""

    async def policy(self) -> Policy: ...

    async def mode(self, namespace: str, *, fresh: bool) -> str | None: ...

    def is_global_default(self, priority_class: str) -> bool: ...


async def route(cluster: Cluster, request: Request, *, is_reinvoked: bool = False) -> Answer:
    """Routes a pod. `is_reinvoked` says that the caller calls again after any later change."""
    pod = request.object
    if request.operation != "CREATE" or request.is_subresource:
        return Answer()
    check_shape(request)
    submission = Submission.read(request.namespace, pod)
    if request.namespace in keys.EXEMPT_NAMESPACES or _is_node_agent(request, submission):
        return Answer()

    policy = await cluster.policy()
    opts_in = routing.opts_in(policy, submission)
    mode = await cluster.mode(request.namespace, fresh=False)
    if mode != "true" and not opts_in:
        # The API server called for a reason, so it knows the namespace better than the watch.
        mode = await cluster.mode(request.namespace, fresh=True)
    if mode == "observe" or not (mode == "true" or opts_in):
        return Answer()
    owners = await cluster.owners(request.namespace, submission.parent)
    # Only in a managed namespace is an owner's note of its user guarded.
    guarded = owners if mode == "true" else tuple(replace(o, annotations={}) for o in owners)
    submission = submission._replace(
        owners=owners,
        in_managed_namespace=mode == "true",
        creator=await creator_of(cluster, request, guarded),
        changes=controls.NO_CHANGES,
    )
    own = _own_class(cluster, pod)
    try:
        rule = routing.rule_for(policy, submission)
        given = priority.of(policy, submission, rule, own)
    except Refusal:
        notes = pod["metadata"].get("annotations") or {}
        if is_reinvoked and "priority" in pod["spec"] and keys.RECHECK not in notes:
            return _ask_again(pod)
        raise
    return _route(policy, submission, pod, rule, own, given)


def _ask_again(pod: Json) -> Answer:
    """Puts off a refusal until later webhooks have run, as one may add a label that rules read.

    The API server fills in a missing priority, and that change makes it call Berth once more. The
    gate keeps the pod from running should it not.
    """
    patch = Patch(pod)
    patch.set("metadata", "annotations", keys.RECHECK, value="true")
    patch.append("spec", "schedulingGates", value={"name": keys.GATE})
    patch.remove("spec", "priority")
    return Answer(patch.operations)


def _route(
    policy: Policy,
    submission: Submission,
    pod: Json,
    rule: Rule | None,
    own: OwnClass | None,
    given: Priority | None,
) -> Answer:
    asked = routing.asked_profile(policy, submission)
    profile = routing.profile_for(policy, submission, rule)
    hands_off = rule is not None and rule.queue.hands_off
    is_foreign = routing.is_foreign(policy, submission)
    node = pod["spec"].get("nodeName")
    if (node or is_foreign) and policy.is_empty and not gangs.is_declared(submission):
        patch = Patch(pod)
        patch.remove("metadata", "annotations", keys.USER)
        return Answer(patch.operations)
    if node:
        raise Refusal(
            f"nodeName {quote(node)} would take this pod past Berth's quotas. Remove it, and "
            "select the node with the nodeSelector kubernetes.io/hostname."
        )
    if is_foreign and not hands_off:
        raise Refusal(
            f"schedulerName {quote(submission.scheduler_name)} would take this pod past Berth's "
            f"quotas. Remove it, or name a profile: {', '.join(sorted(policy.profiles))}."
        )
    default = policy.gang_defaults(profile).topology
    as_kueue = rule is not None and rule.resumes_suspended
    gang = None if hands_off else gangs.gang_of(submission, default, as_kueue=as_kueue)
    max_runtime = None if hands_off else settings.max_runtime(submission)
    settings.check_paused(submission.label(keys.PAUSED))

    patch = Patch(pod)
    if not is_foreign:
        native_gangs.check(submission, pod["spec"], is_sized=hands_off or gang is not None)
        # Any group that is left is a Job controller's own, and would be a second barrier.
        for key in batch.GROUP_FIELDS:
            patch.remove("spec", key)
        patch.set("spec", "schedulerName", value=profile)
    if given is not None:
        _set_priority(patch, pod["spec"], given.value, own)
    if gang and (gang.size > 1 or gang.awaits or gang.spec.later):
        _keep_from_autoscalers(patch, pod)
    flavors = None
    if rule and hands_off:
        flavors = hand_off.apply(patch, rule.queue, submission, pod, is_foreign=is_foreign)
    # Annotations that a copied manifest brings from its original are overwritten or removed.
    notes = {
        **dict.fromkeys((*keys.OF_THE_PLANNER, *controls.ANNOTATIONS)),
        keys.RECHECK: None,
        keys.ASKED_PROFILE: asked,
        keys.USER: submission.creator,
        keys.INHERITS: "true" if submission.in_managed_namespace and submission.owners else None,
        keys.QUEUE: rule.queue.name if rule else None,
        keys.FLAVOR: flavors,
    }
    for key, value in notes.items():
        if value is None:
            patch.remove("metadata", "annotations", key)
        else:
            patch.set("metadata", "annotations", key, value=value)
    if (rule or gang or max_runtime or submission.is_paused) and not hands_off:
        _check_limits(pod["spec"], gang)
        patch.append("spec", "schedulingGates", value={"name": keys.GATE})
    elif (ours := {"name": keys.GATE}) in (gates := pod["spec"].get("schedulingGates") or []):
        patch.set("spec", "schedulingGates", value=[gate for gate in gates if gate != ours])

    warnings = [given.warning] if given and given.warning else []
    asks = _TOPOLOGIES if hands_off else _TOPOLOGIES | _OTHERS_TOPOLOGIES
    is_told = hands_off and gangs.is_declared(submission)
    if gang is None and not is_told and submission.annotations.keys() & asks:
        warnings.append(f"a strategy applies only to a gang, and this pod has no {keys.GANG} label")
    return Answer(patch.operations, warnings)


def _check_limits(spec: Json, gang: gangs.Gang | None) -> None:
    if gang and gang.spec.shapes > limits.SHAPES:
        raise Refusal(limits.TOO_MANY_SHAPES.format(count=gang.spec.shapes, limit=limits.SHAPES))
    try:
        limits.check(spec)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise Malformed(f"the pod's spec cannot be read: {error}") from None


def _set_priority(patch: Patch, spec: Json, value: int, own: OwnClass | None) -> None:
    name = keys.priority_class(value)
    if value != spec.get("priority", 0) and name != spec.get("priorityClassName"):
        if spec.get("preemptionPolicy") == keys.NO_PREEMPTION:
            patch.set("metadata", "annotations", keys.PREEMPTION_POLICY, value=keys.NO_PREEMPTION)
        # All three must agree, and after a second call nothing fills in the last two.
        patch.set("spec", "priorityClassName", value=name)
        patch.set("spec", "priority", value=value)
        patch.set("spec", "preemptionPolicy", value="PreemptLowerPriority")
        patch.set(
            "metadata", "annotations", keys.ASKED_PRIORITY, value=str(own.value) if own else ""
        )


def _keep_from_autoscalers(patch: Patch, pod: Json) -> None:
    for key, value in NOT_TO_BE_MOVED.items():
        if key not in (pod["metadata"].get("annotations") or {}):
            patch.set("metadata", "annotations", key, value=value)


def _own_class(cluster: Cluster, pod: Json) -> OwnClass | None:
    name = pod["spec"].get("priorityClassName")
    if not name or cluster.is_global_default(name):
        return None
    # The class may be one that an earlier call put in the place of the submitter's own, or of none.
    asked = (pod["metadata"].get("annotations") or {}).get(keys.ASKED_PRIORITY)
    if name in keys.PRIORITY_CLASSES and asked is not None:
        return OwnClass.noted(asked)
    return OwnClass(name, pod["spec"].get("priority", keys.PRIORITY_CLASSES.get(name)) or 0)


def _is_node_agent(request: Request, submission: Submission) -> bool:
    """Whether this is a DaemonSet or mirror pod, by its creator, as anyone may claim an owner."""
    owned_by_daemon_set = submission.parent is not None and submission.parent.kind == "DaemonSet"
    return (
        request.user == DAEMON_SET_CONTROLLER
        or request.user.startswith(KUBELET_PREFIX)
        or (request.user == CONTROLLER_MANAGER and owned_by_daemon_set)
    )


def check_shape(request: Request) -> None:
    """Checks each field that is read or patched, so that any patch made will apply."""
    pod = request.object
    if not request.namespace or not all(isinstance(pod.get(k), dict) for k in ("metadata", "spec")):
        raise Malformed("request.namespace, and a pod with metadata and spec, are required")
    check_metadata(pod)
    spec = pod["spec"]
    if not all(isinstance(text, str) for text in field(spec, "nodeSelector", dict, "pod").values()):
        raise Malformed("the values of nodeSelector must be strings")
    for key in ("schedulerName", "serviceAccountName", "priorityClassName", "nodeName"):
        field(spec, key, str, "spec")
    field(spec, "priority", int, "spec")
    field(spec, "schedulingGates", list, "spec")
    field(spec, "tolerations", list, "spec")
