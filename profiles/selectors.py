"""Label selectors and tolerations, with Kubernetes' meaning."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from profiles.keys import Json

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_LABEL_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}")
_LABEL_VALUE = re.compile(rf"(?:{_NAME})?")


def is_label_key(text: str) -> bool:
    return _LABEL_KEY.fullmatch(text) is not None


def is_label_value(text: str) -> bool:
    return _LABEL_VALUE.fullmatch(text) is not None


class Requirement(NamedTuple):
    """One condition of a label selector."""

    key: str
    operator: str
    """The operator in Kubernetes' spelling, such as `NotIn`."""
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
                    return False
                difference = int(value) - int(self.values[0])
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False

    def __str__(self) -> str:
        values = ", ".join(self.values[:10]) + (", ..." if len(self.values) > 10 else "")
        words = {"In": "in", "NotIn": "not in", "Exists": "set", "DoesNotExist": "unset"}
        text = f"{self.key} {words.get(self.operator, self.operator)}"
        return f"{text} [{values}]" if self.values else text


Selector: TypeAlias = tuple[Requirement, ...]


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.holds(labels) for requirement in selector)


def from_labels(labels: Mapping[str, str] | None) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted((labels or {}).items()))


def from_expressions(expressions: Iterable[Json] | None) -> Selector:
    return tuple(
        Requirement(item["key"], item["operator"], tuple(item.get("values") or ()))
        for item in expressions or ()
    )


def read(raw: Json) -> Selector:
    """Reads a LabelSelector."""
    return from_labels(raw.get("matchLabels")) + from_expressions(raw.get("matchExpressions"))


class Taint(NamedTuple):
    """A node's taint."""

    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    """A pod's toleration of taints."""

    key: str
    operator: str
    value: str
    effect: str

    @classmethod
    def read(cls, raw: Json) -> "Toleration":
        return cls(
            raw.get("key") or "",
            raw.get("operator") or "Equal",
            raw.get("value") or "",
            raw.get("effect") or "",
        )

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or (self.operator, self.value) == ("Equal", taint.value))
        )
