"""The routing of a submission to its queue, profile and priority."""

import re
from typing import NamedTuple

from profiles import keys, node_keys, selectors
from profiles.policy import Flavor, Policy, Queue, ResourceGroup, Rule
from profiles.refusal import Refusal, quote
from profiles.resources import Requests
from profiles.workloads import users
from profiles.workloads.submission import Submission

_RESERVED_KEYS = ("profile", node_keys.INSTANCE_TYPE, node_keys.MARKET_TYPE)
"""Keys that may have no value, and that a label of the same name must not fill."""


class OwnClass(NamedTuple):
    """The PriorityClass that a pod names itself. A global default is not its own."""

    name: str
    value: int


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
    return pod.scheduler_name if names_a_profile(policy, pod) else ""


def rule_for(policy: Policy, pod: Submission) -> Rule | None:
    """Returns the first matching rule, or None if there are no rules. Refuses if none matches."""
    if not policy.rules:
        return None
    facts = rule_keys(policy, pod)
    for rule in policy.rules:
        if selectors.matches(rule.selector, _seen_by(rule, policy, pod, facts)):
            return rule
    raise Refusal(_no_match(policy, facts))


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


def priority_for(
    pod: Submission, rule: Rule | None, own: OwnClass | None
) -> tuple[int, str] | None:
    """Returns the priority and a warning if it was clamped, or None to leave the pod's alone."""
    policy = rule and rule.priority
    label = pod.label(keys.PRIORITY)
    if label is not None:
        if not re.fullmatch("[0-9]{1,4}", label) or int(label) > keys.MAX_PRIORITY:
            raise Refusal(
                f"the label {keys.PRIORITY} is {quote(label)}. "
                f"Use a whole number from 0 to {keys.MAX_PRIORITY}."
            )
        asked, source = int(label), f"the label {keys.PRIORITY}"
    elif own is not None and policy:
        asked, source = own.value, f"PriorityClass {quote(own.name)}"
    elif own is not None or rule is None:
        return None
    elif policy and policy.default is not None:
        return policy.default, ""
    else:
        return (policy and policy.min) or 0, ""

    if rule is None or not policy:
        return asked, ""
    low, high = priority_range(rule)
    if low <= asked <= high:
        return asked, ""
    allowed = f"rule {rule.number} (queue {quote(rule.queue.name)}) allows {low} to {high}"
    if policy.on_violation == "reject":
        raise Refusal(
            f"priority {asked}, from {source}, is out of range: {allowed}. "
            f"Set the label {keys.PRIORITY} within that."
        )
    clamped = max(low, min(asked, high))
    return clamped, f"priority {asked} became {clamped}: {allowed}"


def priority_range(rule: Rule | None) -> tuple[int, int]:
    policy = rule.priority if rule else None
    most = policy.max if policy and policy.max is not None else keys.MAX_PRIORITY
    return (policy and policy.min) or 0, min(most, keys.MAX_PRIORITY)


def is_foreign(policy: Policy, pod: Submission) -> bool:
    return pod.scheduler_name != keys.DEFAULT_SCHEDULER and not names_a_profile(policy, pod)


def hand_off_flavors(queue: Queue, pod: Submission, requests: Requests) -> list[Flavor]:
    """Picks a flavor for each requested resource group, in a queue handed off to Kueue or KAI."""
    chosen = []
    for group in [group for group in queue.groups if group.measure(requests)] or queue.groups[:1]:
        flavor = next((f for f in group.flavors if _can_take(group, f, pod, requests)), None)
        if flavor is None:
            raise Refusal(
                f"no flavor of queue {quote(queue.name)} takes this pod: each of "
                f"{', '.join(f.name for f in group.flavors)} disagrees with its node selector or "
                "has zero quota for something that it requests. Change the one or the other."
            )
        chosen.append(flavor)
    return chosen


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
