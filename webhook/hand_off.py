"""The patch for a pod whose queue leaves it to Kueue or KAI, with its gang in their words."""

import hashlib

from profiles import keys, node_keys, resources, routing
from profiles.keys import Json
from profiles.policy import Queue
from profiles.refusal import Refusal, quote
from profiles.selectors import Toleration
from profiles.topology import Strategy, Topology
from profiles.workloads import gangs
from profiles.workloads.gangs import Gang
from profiles.workloads.kinds import job_set, kubeflow, leader_worker_set, ray
from profiles.workloads.kinds.adapter import GangSpec
from profiles.workloads.submission import Submission
from webhook.patch import Patch
from webhook.review import Malformed

_SERVING = "kueue.x-k8s.io/pod-group-serving"
_MAX_NAME = 54
"""With a dash and a digest, a group's name is a label's value."""
_GANGS_IN_KAI = (
    *kubeflow.JOBS,
    job_set.JOB_SET,
    leader_worker_set.LEADER_WORKER_SET,
    ray.RAY_CLUSTER,
    ray.RAY_JOB,
)
"""The kinds that KAI makes gangs of unasked."""
_ELSEWHERE = "or send it to a queue that Berth keeps itself."


def apply(
    patch: Patch, queue: Queue, submission: Submission, pod: Json, *, is_foreign: bool
) -> str:
    """Applies flavors now and returns their names, as Kueue reads labels only at pod creation.

    `is_foreign` says that the pod names a scheduler which is not Berth.
    """
    try:
        requests = resources.pod_requests(pod)
        tolerations = list(map(Toleration.read, pod["spec"].get("tolerations") or ()))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise Malformed(f"the pod's resources cannot be read: {error}") from None
    flavors = routing.hand_off_flavors(queue, submission, requests, tolerations)
    where = f"queue {quote(queue.name)} hands its pods to"
    if any(keys.KUEUE_QUEUE in flavor.labels for flavor in flavors):
        if _asks_berth(submission) or not (is_foreign or _speaks_to_kueue(submission)):
            uses_accelerators = resources.accelerators(requests) > 0
            _tell_kueue(patch, submission, f"{where} Kueue", uses_accelerators=uses_accelerators)
    elif _asks_berth(submission) or not (is_foreign or _speaks_to_kai(submission)):
        _check_for_kai(submission, f"{where} KAI")
    # KAI passes over a pod that names another scheduler, so it would run under nobody's quota.
    if not is_foreign and any(keys.KAI_QUEUE in flavor.labels for flavor in flavors):
        patch.set("spec", "schedulerName", value=keys.KAI_SCHEDULER)
    for flavor in flavors:
        for parent, entries in (
            (("metadata", "labels"), flavor.labels),
            (("metadata", "annotations"), flavor.annotations),
            (("spec", "nodeSelector"), flavor.node_selector),
        ):
            for key, value in entries.items():
                patch.set(*parent, key, value=value)
        for toleration in flavor.tolerations:
            patch.append("spec", "tolerations", value=toleration)
    return ",".join(dict.fromkeys(flavor.name for flavor in flavors))


def _asks_berth(pod: Submission) -> bool:
    topologies = (keys.TOPOLOGY_STRATEGY, keys.GROUP_TOPOLOGY_STRATEGY)
    return gangs.is_declared(pod) or any(pod.annotation(key) for key in topologies)


def _speaks_to_kueue(pod: Submission) -> bool:
    return _has_kueues_owner(pod) or keys.KUEUE_GROUP in (*pod.labels, *pod.annotations)


def _speaks_to_kai(pod: Submission) -> bool:
    return _has_kais_size(pod) or any(pod.annotation(key) for key in keys.KAI_TOPOLOGIES)


def _has_kais_size(pod: Submission) -> bool:
    return pod.annotation(keys.KAI_SIZE) is not None or keys.KAI_GROUP in pod.annotations


def _has_kueues_owner(pod: Submission) -> bool:
    """Whether Kueue admits the pod's owner as a whole, and so passes over the pod."""
    return any(keys.KUEUE_QUEUE in owner.labels for owner in pod.owners)


def _tell_kueue(patch: Patch, pod: Submission, where: str, *, uses_accelerators: bool) -> None:
    """Makes the pod's gang a pod group of Kueue's, or refuses one that Kueue cannot be told of."""
    if (gang := gangs.gang_of(pod, Topology())) is None:
        return

    def refuse(why: str) -> Refusal:
        return Refusal(f"{where}, {why}, {_ELSEWHERE}")

    topology = gang.topology
    is_strict = bool(topology.requirement() or _requires_groups(gang, pod))
    if _has_kueues_owner(pod):
        if is_strict and not pod.annotations.keys() & {keys.KUEUE_REQUIRED, keys.KUEUE_SLICE}:
            raise refuse(f"which reads its owner's pod templates. Put {keys.KUEUE_REQUIRED} there")
        return
    if gang.awaits:
        raise refuse(f"which reads no PodGroup. Use {keys.GANG_SIZE} or that group's scheduler")
    is_inside = gang.all_in_topology or uses_accelerators or not gang.spec.accelerated
    levels = topology.domain_keys
    if is_strict and (why := _beyond_kueue(gang, pod)):
        raise refuse(f"which {why}. Ask for less")
    is_later = gang.is_submitter or any(each.role == gang.role for each in gang.spec.later)
    if is_later and gang.spec.later_together:
        # Their leader has started without them, so they are a group by themselves.
        gang = gang._replace(spec=GangSpec(sum(each.size for each in gang.spec.later)))
    elif is_later:
        return
    if gang.size == 1:
        return
    if max(gang.spec.most or 0, gang.spec.remaining or 0) > gang.size:
        raise refuse(
            f"which deletes the pods of a group past its size, {gang.size}. Make them all the gang"
        )
    if keys.KUEUE_GROUP not in (*pod.labels, *pod.annotations):
        patch.set("metadata", "labels", keys.KUEUE_GROUP, value=_group_name(gang))
        patch.set("metadata", "annotations", keys.KUEUE_GROUP_SIZE, value=str(gang.size))
        if pod.workload_type == "service":
            patch.set("metadata", "annotations", _SERVING, value="true")
    if is_inside and not gang.abstains and not pod.annotations.keys() & keys.KUEUE_TOPOLOGIES:
        preferred = [key for key, given in topology.over_labels if given is Strategy.PACK]
        label = next(filter(None, map(node_keys.label_of, levels or preferred)), None)
        if label:
            key = keys.KUEUE_REQUIRED if levels else keys.KUEUE_PREFERRED
            patch.set("metadata", "annotations", key, value=label)


def _requires_groups(gang: Gang, pod: Submission) -> bool:
    is_berths = pod.annotation(keys.GROUP_TOPOLOGY_STRATEGY) is not None
    return bool(is_berths and gang.within_groups and gang.within_groups.requirement())


def _beyond_kueue(gang: Gang, pod: Submission) -> str | None:
    """Returns why Kueue's annotation on a pod group cannot keep the gang's required topology."""
    labels = set(map(node_keys.label_of, gang.topology.domain_keys))
    if gang.topology.keys_with(Strategy.STRICT_SPREAD) or _requires_groups(gang, pod):
        return "has no STRICT_SPREAD, and no groups within a pod group"
    if len(labels) > 1 or None in labels:
        return "takes STRICT_PACK on one real node label"
    is_one_left_out = gang.spec.accelerated and not gang.all_in_topology
    is_berths = keys.KUEUE_REQUIRED not in pod.annotations
    if gang.spec.later or (is_berths and gang.spec.shapes > 1 + is_one_left_out):
        return "keeps in one domain only the pods that are alike and start together"
    return None


def _group_name(gang: Gang) -> str:
    """Returns a name that tells the gang from that of an earlier owner with the same name."""
    if (
        not gang.owner
        and len(gang.name) <= _MAX_NAME
        and gang.name == gang.name.lower().replace("_", "-")
    ):
        return gang.name
    digest = hashlib.sha256(f"{gang.name} {gang.owner}".encode()).hexdigest()[:8]
    return f"{gang.name[:_MAX_NAME].lower().replace('_', '-').rstrip('.')}-{digest}"


def _check_for_kai(pod: Submission, where: str) -> None:
    """Refuses a gang that KAI would not keep. It reads gangs only from owners."""
    if (gang := gangs.gang_of(pod, Topology())) is None:
        return
    is_strict = gang.topology.requirement() or _requires_groups(gang, pod)
    if is_strict and pod.annotation(keys.KAI_REQUIRED) is None:
        raise Refusal(
            f"{where}, which does not read this gang's topology. Put {keys.KAI_REQUIRED} on the "
            f"pod's owner, {_ELSEWHERE}"
        )
    is_kept = _has_kais_size(pod) or any(owner.kind in _GANGS_IN_KAI for owner in pod.owners)
    if (gang.size > 1 or gang.awaits) and not is_kept:
        raise Refusal(
            f"{where}, which does not read this gang's size. Use a Job with {keys.KAI_SIZE} or "
            f"one of KAI's PodGroups, {_ELSEWHERE}"
        )
