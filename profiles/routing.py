"""The routing of a submission to its queue and profile."""

from dataclasses import replace

from profiles import keys, node_keys, selectors
from profiles.policy import Flavor, Policy, Queue, ResourceGroup, Rule
from profiles.refusal import Refusal, quote, suggest
from profiles.resources import Requests
from profiles.selectors import Toleration
from profiles.workloads import users
from profiles.workloads.controls import Control
from profiles.workloads.submission import Owner, Submission

_RESERVED_KEYS = ("profile", node_keys.INSTANCE_TYPE, node_keys.MARKET_TYPE)
"""Keys that may have no value, and that a label of the same name must not fill."""


def opts_in(policy: Policy, pod: Submission) -> bool:
    """Whether a pod outside the managed namespaces asks to be managed."""
    return keys.PROFILE in pod.labels or names_a_profile(policy, pod)


def asked_profile(policy: Policy, pod: Submission) -> str:
    """Returns the profile that the submitter asked for, or an empty string."""
    if (label := pod.label(keys.PROFILE)) is not None:
        return policy.rename(label)
    # Once the webhook has set schedulerName, only its annotation tells what was there before.
    if (noted := pod.annotations.get(keys.ASKED_PROFILE)) in ("", pod.scheduler_name):
        return noted or ""
    if noted and pod.scheduler_name == keys.KAI_SCHEDULER and keys.KAI_QUEUE in pod.labels:
        return noted
    return pod.scheduler_name if names_a_profile(policy, pod) else ""


def rule_for(policy: Policy, pod: Submission) -> Rule | None:
    """Returns the first matching rule, or None if there are no rules. Refuses if none matches.

    Work that an operator has moved gets a rule of its own, for as long as that queue exists.
    """
    if not policy.rules:
        return None
    facts = rule_keys(policy, pod)
    matching = (
        r for r in policy.rules if selectors.matches(r.selector, _seen_by(r, policy, pod, facts))
    )
    rule = next(matching, None)
    if (move := pod.last_change(Control.QUEUE)) and not (rule and rule.queue.hands_off):
        queue = policy.queues.get(move.value or "")
        rule = _moved(policy, rule, queue) if queue and not queue.hands_off else rule
    if rule is None:
        raise Refusal(_no_match(policy, facts))
    return rule


def resumes(policy: Policy, owner: Owner, first_pod: Submission) -> bool:
    """Whether Berth resumes an owner that was created suspended, as Kueue would."""
    # An annotation changes no generation, so a notebook may have been stopped by anyone.
    if keys.KUEUE_QUEUE not in owner.labels or (owner.kind and owner.kind.is_stopped_by_annotation):
        return False
    try:
        rule = rule_for(policy, first_pod)
    except Refusal:
        return False
    return rule is not None and rule.resumes_suspended and not rule.queue.hands_off


def check_move(policy: Policy, name: str) -> None:
    if (queue := policy.queues.get(name)) is None:
        raise Refusal(f"there is no queue {quote(name)}. {suggest(name, policy.queues)}")
    if queue.hands_off:
        raise Refusal(
            f"queue {quote(name)} hands its pods to Kueue or KAI, which takes only new ones. "
            "Move the work to another."
        )


def rule_keys(policy: Policy, pod: Submission) -> dict[str, str]:
    facts: dict[str, str] = {}
    for owner in reversed(pod.owners):
        facts.update(owner.labels)
    facts.update(pod.labels)
    for key in _RESERVED_KEYS:
        facts.pop(key, None)
    if profile := asked_profile(policy, pod):
        facts["profile"] = profile
    if not policy.user_is_a_label:
        facts["user"] = users.of_pod(pod, None)
    return facts | {
        "namespace": pod.namespace,
        "service-account": pod.service_account,
        "workload-kind": pod.kind,
        "workload-type": pod.workload_type,
        **node_keys.fixed_by(pod.node_selector),
    }


def profile_for(policy: Policy, pod: Submission, rule: Rule | None) -> str:
    asked = asked_profile(policy, pod)
    if (asked or pod.label(keys.PROFILE) is not None) and asked not in policy.profiles:
        raise Refusal(
            f"there is no profile {quote(asked)}. Set the label {keys.PROFILE} to one of: "
            f"{', '.join(sorted(policy.profiles))}."
        )
    return asked or (rule and rule.profile) or policy.default_profile


def is_foreign(policy: Policy, pod: Submission) -> bool:
    return pod.scheduler_name != keys.DEFAULT_SCHEDULER and not names_a_profile(policy, pod)


def hand_off_flavors(
    queue: Queue, pod: Submission, requests: Requests, tolerations: list[Toleration]
) -> list[Flavor]:
    """Picks a flavor for each requested resource group, in a queue handed off to Kueue or KAI."""
    chosen = []
    for group in [group for group in queue.groups if group.measure(requests)] or queue.groups[:1]:
        tolerated = (f for f in group.flavors if not f.untolerated(tolerations))
        flavor = next((f for f in tolerated if _can_take(group, f, pod, requests)), None)
        if flavor is None:
            raise Refusal(
                f"no flavor of queue {quote(queue.name)} takes this pod: each of "
                f"{', '.join(f.name for f in group.flavors)} disagrees with its node selector or "
                "its tolerations, or has zero quota for something that it requests. Change the "
                "one or the other."
            )
        chosen.append(flavor)
    return chosen


def _moved(policy: Policy, own: Rule | None, queue: Queue) -> Rule:
    """Returns the rule of moved work, which has the priorities of its new queue's first rule."""
    if own and own.queue is queue:
        return own
    usual = next((rule for rule in policy.rules if rule.queue is queue), own)
    priority = usual.priority if usual else None
    return replace(
        own or Rule(0, (), queue, None, None, None, resumes_suspended=False),
        number=0,
        selector=(),
        queue=queue,
        priority=priority and priority.model_copy(update={"on_violation": "force_update"}),
    )


def _seen_by(rule: Rule, policy: Policy, pod: Submission, facts: dict[str, str]) -> dict[str, str]:
    """Returns the facts with `user` as this rule would have it."""
    is_plain = policy.user_is_a_label or not rule.user_label
    return facts if is_plain else facts | {"user": users.of_pod(pod, rule.user_label)}


def _can_take(group: ResourceGroup, flavor: Flavor, pod: Submission, requests: Requests) -> bool:
    fixed = node_keys.derived_from(pod.node_selector)
    quotas = (
        group.quotas.get((flavor.name, resource.name)) for resource, _ in group.measure(requests)
    )
    return (
        flavor.serves(pod.namespace, pod.workload_type)
        and all(each.holds(fixed) for each in flavor.on_nodes if each.key in fixed)
        and all(pod.node_selector.get(k, v) == v for k, v in flavor.node_selector.items())
        and all(quota is None or quota.nominal for quota in quotas)
    )


def names_a_profile(policy: Policy, pod: Submission) -> bool:
    return pod.scheduler_name != keys.DEFAULT_SCHEDULER and pod.scheduler_name in policy.profiles


def _no_match(policy: Policy, facts: dict[str, str]) -> str:
    """Names the rules that come closest, and what each of them misses."""
    misses = [(rule, [r for r in rule.selector if not r.holds(facts)]) for rule in policy.rules]
    misses.sort(key=lambda miss: (len(miss[1]), -len(miss[0].selector)))
    hints = [
        f"rule {rule.number} (queue {quote(rule.queue.name)}) needs "
        + " and ".join(
            f"{requirement} (it is {quote(facts[requirement.key])})"
            if requirement.key in facts
            else f"{requirement} (it is not set)"
            for requirement in missed
        )
        for rule, missed in misses[:3]
    ]
    return (
        f"no scheduling rule matches this pod: {'; '.join(hints)}. "
        "Label the pod to match one, or ask for a rule that covers it."
    )
