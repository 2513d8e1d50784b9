"""The conversion of LocalQueues and namespace selectors into scheduling rules."""

from profiles import selectors
from profiles.keys import KUEUE_QUEUE, Json
from profiles.kueue import api, quotas
from profiles.kueue.inventory import Found, Inventory
from profiles.refusal import quote

_NAME_LABEL = "kubernetes.io/metadata.name"
_UNLABELLED = {"key": KUEUE_QUEUE, "operator": "does_not_exist"}
_NO_RULE = "It gets no rule, so Berth refuses its pods."


def convert(kueue: Inventory) -> list[Json]:
    """Returns a rule for each LocalQueue that admits work. Those that are alike share one."""
    namespaces: dict[tuple[str, str], list[str]] = {}
    for key, found in kueue.local_queues.items():
        namespace, _, name = key.partition("/")
        if quotas.number(found.object.spec.fair_sharing.weight) != 1:
            message = "not carried over: within a queue, Berth's users all weigh the same"
            kueue.warn(found, ("spec", "fairSharing", "weight"), message)
        if _admits(kueue, found, namespace):
            namespaces.setdefault((found.object.spec.cluster_queue, name), []).append(namespace)
    _warn_of_unreached(kueue)
    rules = []
    for (queue, name), own in namespaces.items():
        labelled = {"key": KUEUE_QUEUE, "operator": "in", "values": [name]}
        for label in (labelled, _UNLABELLED) if name == "default" else (labelled,):
            selector = [{"key": "namespace", "operator": "in", "values": own}, label]
            rules.append({"selector": selector, "resource_queue": queue, "resume_suspended": True})
    return rules


def for_unlabelled(kueue: Inventory) -> Json | None:
    """Returns the rule for the pods that Kueue leaves alone. Its queue is to have no limits."""
    if kueue.settings.manage_jobs_without_queue_name:
        message = "Berth refuses pods with no queue label, where Kueue keeps their Jobs suspended"
        kueue.warn(kueue.configuration, ("manageJobsWithoutQueueName",), message)
        return None
    queue = "unqueued"
    while queue in kueue.cluster_queues:
        queue += "-pods"
    kueue.warn(
        None,
        (),
        f"pods with no {KUEUE_QUEUE} label, which Kueue leaves alone, go to the queue "
        f"{quote(queue)}, which has no limits. To refuse them, remove the last rule.",
    )
    selector: list[Json] = [_UNLABELLED]
    # Unlabelled work must not get past a default LocalQueue that admits nothing.
    if own := [k.removesuffix("/default") for k in kueue.local_queues if k.endswith("/default")]:
        selector.append({"key": "namespace", "operator": "not_in", "values": own})
    return {"selector": selector, "resource_queue": queue}


def _admits(kueue: Inventory, found: Found[api.LocalQueue], namespace: str) -> bool:
    spec, path = found.object.spec, ("spec", "clusterQueue")
    title = f"ClusterQueue {quote(spec.cluster_queue)}"
    queue = kueue.cluster_queues.get(spec.cluster_queue)
    if queue is None:
        kueue.warn(found, path, f"{title} was not given. {_NO_RULE}")
        return False
    if spec.stop_policy != "None":
        message = f"Berth cannot pause part of a queue. {_NO_RULE} Import again once it is resumed."
        kueue.warn(found, ("spec", "stopPolicy"), message)
        return False
    if queue.object.spec.namespace_selector is None:
        kueue.warn(found, path, f"{title} has no namespaceSelector, so admits nobody. {_NO_RULE}")
        return False
    selector = queue.object.spec.namespace_selector.requirements
    known = kueue.namespaces.get(namespace)
    given = (known.object.metadata.labels or {}) if known else {}
    labels = {key: str(value or "") for key, value in given.items()} | {_NAME_LABEL: namespace}
    decidable = tuple(each for each in selector if known or each.key == _NAME_LABEL)
    if not selectors.matches(decidable, labels):
        message = f"the namespaceSelector of {title} leaves this namespace out. {_NO_RULE}"
        kueue.warn(found, path, message)
        return False
    if decidable != selector:
        kueue.warn(
            found,
            path,
            f"the namespaceSelector of {title} cannot be evaluated, and is taken to match. "
            f"Give the Namespace {quote(namespace)} too.",
        )
    return True


def _warn_of_unreached(kueue: Inventory) -> None:
    named = {found.object.spec.cluster_queue for found in kueue.local_queues.values()}
    for name, found in kueue.cluster_queues.items():
        if name not in named:
            kueue.warn(found, (), "no LocalQueue names it, so no rule sends work to it")
        if name not in named and found.object.spec.namespace_selector is None:
            message = "absent, so Kueue admits nobody to this queue"
            kueue.warn(found, ("spec", "namespaceSelector"), message)
