"""The hook on changes to live work. It refuses what the rule rejects, and records who did what.

An admission policy decides who may move work, so that holds during a bypass too.
"""

import time

from profiles import keys, priority, routing
from profiles.keys import Json
from profiles.policy import Policy
from profiles.refusal import Refusal
from profiles.workloads import controls, expand, settings, users
from profiles.workloads.controls import Change, Control
from profiles.workloads.submission import OwnerRef, Submission
from webhook.creators import check_metadata
from webhook.patch import Patch
from webhook.pods import Cluster, check_shape
from webhook.review import Answer, Request


async def record(cluster: Cluster, request: Request) -> Answer:
    """Records each control whose label or record has changed, and puts other records back."""
    check_metadata(request.object)
    check_metadata(request.old_object)
    new, old = request.object["metadata"], request.old_object["metadata"]
    labels, old_labels = new.get("labels") or {}, old.get("labels") or {}
    asked, kept = controls.changes_in(new), controls.changes_in(old)
    patch, made = Patch(request.object), {}
    for control in Control:
        is_relabelled = labels.get(control.label) != old_labels.get(control.label)
        change = kept.get(control)
        if is_relabelled or asked.get(control, change) != change:
            value = labels.get(control.label) if control.label else asked[control].value
            change = Change(value, request.user[: users.MAX_LENGTH], round(time.time(), 3))
            made[control] = value
        if change:
            text = change.encode(old["uid"])
            patch.set("metadata", "annotations", control.annotation, value=text)

    settings.check_paused(made.get(Control.PAUSED))
    if made.keys() <= {Control.PAUSED}:
        return Answer(patch.operations)
    policy = await cluster.policy()
    if (queue := made.get(Control.QUEUE)) is not None:
        routing.check_move(policy, queue)
    submission = await _one_of_its_pods(cluster, request)
    return Answer(patch.operations, _check_priority(policy, submission) if submission else ())


def _check_priority(policy: Policy, submission: Submission) -> list[str]:
    try:
        rule = routing.rule_for(policy, submission)
    # Its pods then wait with that reason, and it may be this change that is to mend them.
    except Refusal:
        rule = None
    given = priority.of(policy, submission, rule, None)
    return [given.warning] if given and given.warning else []


async def _one_of_its_pods(cluster: Cluster, request: Request) -> Submission | None:
    """Returns the pod as rules will see it, or None for an owner whose pods Berth cannot foresee.

    The planner brings every pod's priority into range in any case.
    """
    changed: Json = request.object
    outer = await cluster.owners(request.namespace, OwnerRef.of(changed["metadata"]))
    if changed.get("kind") == "Pod":
        check_shape(request)
        pod = Submission.read(request.namespace, changed)
        inherits = pod.annotations.get(keys.INHERITS) == "true"
        return pod._replace(owners=outer, in_managed_namespace=inherits)
    return expand.first_pod(request.namespace, changed, outer)
