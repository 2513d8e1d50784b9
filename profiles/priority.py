"""The priority of a submission: what it asks for, within what its rule allows."""

import re
from typing import NamedTuple

from profiles import keys
from profiles.policy import Policy, Rule
from profiles.refusal import Refusal, quote, suggest
from profiles.workloads.controls import Control
from profiles.workloads.submission import Submission


class OwnClass(NamedTuple):
    """The PriorityClass that a pod names itself. A global default is not its own."""

    name: str
    value: int

    @classmethod
    def noted(cls, text: str) -> "OwnClass | None":
        """Reads the annotation in which the webhook keeps the value of a class that it replaced."""
        return cls("", int(text)) if re.fullmatch("-?[0-9]{1,10}", text) else None


class Priority(NamedTuple):
    """A priority, with what was asked for and where that came from."""

    value: int
    asked: int
    source: str
    allowed: str = ""
    """What the rule allows, in words, if that is not what was asked for."""

    @property
    def warning(self) -> str:
        return self.allowed and f"priority {self.asked} became {self.value}: {self.allowed}"


def of(policy: Policy, pod: Submission, rule: Rule | None, own: OwnClass | None) -> Priority | None:
    """Returns the pod's priority, or None to leave it alone. Refuses one that the rule rejects."""
    found = clamped(policy, pod, rule, own)
    if (
        found
        and found.allowed
        and rule
        and rule.priority
        and rule.priority.on_violation == "reject"
    ):
        raise Refusal(
            f"priority {found.asked}, from {found.source}, is out of range: {found.allowed}. "
            f"Set the label {keys.PRIORITY} within that."
        )
    return found


def clamped(
    policy: Policy, pod: Submission, rule: Rule | None, own: OwnClass | None
) -> Priority | None:
    """Returns what `of` does, but brings any priority into range. Refuses an unreadable label."""
    limits = rule and rule.priority
    if labelled := _labelled(policy, pod, rule):
        asked, source = labelled
    elif own is not None and limits:
        asked = own.value
        source = f"PriorityClass {quote(own.name)}" if own.name else "its own PriorityClass"
    elif own is not None or rule is None:
        return None
    elif limits and limits.default is not None:
        return Priority(limits.default, limits.default, f"the default of {_name(rule)}")
    elif limits and limits.min is not None:
        return Priority(limits.min, limits.min, f"the minimum of {_name(rule)}")
    else:
        return Priority(0, 0, "none was given")

    low, high = range_of(rule)
    if rule is None or not limits or low <= asked <= high:
        return Priority(asked, asked, source)
    queue = f" (queue {quote(rule.queue.name)})" * bool(rule.number)
    allowed = f"{_name(rule)}{queue} allows {low} to {high}"
    return Priority(max(low, min(asked, high)), asked, source, allowed)


def range_of(rule: Rule | None) -> tuple[int, int]:
    limits = rule.priority if rule else None
    most = limits.max if limits and limits.max is not None else keys.MAX_PRIORITY
    return (limits and limits.min) or 0, min(most, keys.MAX_PRIORITY)


def range_in_words(rule: Rule) -> str:
    low, high = range_of(rule)
    return f"the range of {_name(rule)}, {low} to {high}"


def _labelled(policy: Policy, pod: Submission, rule: Rule | None) -> tuple[int, str] | None:
    if (label := pod.setting(Control.PRIORITY)) is not None:
        if not re.fullmatch("[0-9]{1,4}", label) or int(label) > keys.MAX_PRIORITY:
            raise Refusal(
                f"the label {keys.PRIORITY} is {quote(label)}. "
                f"Use a whole number from 0 to {keys.MAX_PRIORITY}."
            )
        return int(label), f"the label {keys.PRIORITY}"
    # With no classes in the configuration, or in a queue that is handed off, the label is Kueue's.
    classes = {} if rule and rule.queue.hands_off else policy.priority_classes
    if not classes or not (name := pod.setting(Control.PRIORITY_CLASS)):
        return None
    if name not in classes:
        raise Refusal(
            f"the label {keys.KUEUE_PRIORITY_CLASS} is {quote(name)}, which is not one of the "
            f"configuration's priority_classes. {suggest(name, classes)}"
        )
    return classes[name], f"priority class {quote(name)}"


def _name(rule: Rule) -> str:
    return f"rule {rule.number}" if rule.number else f"queue {quote(rule.queue.name)}"
