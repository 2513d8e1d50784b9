"""The configuration's kinds of value, such as amounts and durations, each with its check."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator
from pydantic.alias_generators import to_snake

from profiles import keys, limits, quantity, resources, selectors, times
from profiles.config.fields import Integer, fail_on
from profiles.config.problems import Problem
from profiles.refusal import quote, suggest

_NATIVE_RESOURCES = ("cpu", "memory", "ephemeral-storage", "pods")


MAX_WEIGHT = 1_000_000


def _read_resource(text: str) -> str:
    name, short_names = text.strip(), (*_NATIVE_RESOURCES, *resources.ALIASES)
    qualified = "/" in name or name.startswith("hugepages-")
    if name in short_names or (qualified and selectors.is_label_key(name)):
        return name
    raise ValueError(
        f"{quote(name)} is not a resource. {suggest(name, short_names)} "
        "Full names such as nvidia.com/gpu work too."
    )


def _read_full_resource(text: str) -> str:
    if "/" not in text or not selectors.is_label_key(text.strip()):
        raise ValueError(
            f"{quote(text)} is not the full name of a resource. Use one such as "
            f"nvidia.com/gpu.shared, or {resources.DEVICE_CLASS}NAME for a DeviceClass."
        )
    return text.strip()


def _read_amount(value: Any) -> int | float | str:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError("expected a number or a quantity such as 64Gi")
    amount = quantity.parse(str(value))
    if amount < 0:
        raise ValueError(f"{value} is negative. Use 0 for none, or leave it out for no limit.")
    if amount >= 2**63:
        raise ValueError(f"{value} is too large. Leave it out for no limit.")
    if (amount * 1000).denominator != 1:
        raise ValueError(f"{value} has more than three decimals. Round it.")
    return value


def _read_weight(value: Any) -> int | float | str:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError("expected a number, such as 2 or 0.5")
    if not 0 <= quantity.parse(str(value)) <= MAX_WEIGHT:
        raise ValueError(f"{value} is out of range. Use a number from 0 to {MAX_WEIGHT:,}.")
    return value


def _read_duration(value: Any) -> str:
    text = "0s" if str(value) == "0" else value
    if not isinstance(text, str) or (seconds := times.duration(text)) is None:
        raise ValueError(f"{quote(value)} is not a duration. Give it a unit: 90m, 12h or 7d.")
    if seconds > limits.SECONDS:
        raise ValueError(f"{quote(value)} is past the limit of ten years")
    return text


def _read_moment(value: Any) -> str:
    try:
        times.moment(str(value))
    except ValueError as error:
        raise ValueError(f"{quote(value)} {error}") from None
    return str(value)


def _read_budget(given: dict[str, Any]) -> dict[str, Any]:
    """Returns a budget with its keys in snake_case. They are open, as any resource may have one."""
    budget: dict[str, Any] = {}
    problems = []
    for typed, value in given.items():
        key = typed.removesuffix("Hours") + "_hours" if typed.endswith("Hours") else typed
        key = key if "/" in key or "-" in key else to_snake(key)
        try:
            if key in budget:
                raise ValueError("already given in its other spelling. Keep one.")
            if key == "period" and value not in (None, *times.PERIODS):
                hint = suggest(str(value), times.PERIODS)
                raise ValueError(f"{quote(value)} is not allowed here. {hint}")
            if key != "period" and not key.endswith("_hours"):
                hint = suggest(typed, ("period", "gpu_hours", "cpu_hours"))
                raise ValueError(f"unknown key. {hint} Any resource works, as NAME_hours.")
            if key != "period" and value is not None:
                _read_resource(key.removesuffix("_hours"))
                _read_amount(value)
            budget |= {} if value is None else {key: value}
        except ValueError as error:
            problems.append(Problem((typed,), str(error)))
    fail_on(problems)
    if not budget.keys() - {"period"}:
        raise ValueError("needs an amount, such as gpu_hours: 1000")
    return budget


Resource = Annotated[str, AfterValidator(_read_resource)]
FullResource = Annotated[str, AfterValidator(_read_full_resource)]
Amount = Annotated[
    int | float | str, PlainValidator(_read_amount, json_schema_input_type=float | str)
]
Weight = Annotated[
    int | float | str, PlainValidator(_read_weight, json_schema_input_type=float | str)
]
Duration = Annotated[str, PlainValidator(_read_duration, json_schema_input_type=str | int)]
Moment = Annotated[str, PlainValidator(_read_moment, json_schema_input_type=str)]
Budget = Annotated[dict[str, Any], AfterValidator(_read_budget)]
Priority = Annotated[Integer, Field(ge=0, le=keys.MAX_PRIORITY)]
Seconds = Annotated[Integer, Field(ge=0, lt=2**31)]
Flag = Annotated[bool, Field(strict=True)]
