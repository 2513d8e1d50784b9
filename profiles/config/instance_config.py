"""The reader of a flavor's `advanced_instance_config`, as far as it applies to Kubernetes."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError, ValidationInfo, field_validator
from pydantic.alias_generators import to_snake

from profiles import keys, selectors
from profiles.config import fields
from profiles.config.fields import Integer, KubeModel, LabelKey, LabelValue, Text
from profiles.config.problems import Path, Problem
from profiles.keys import Json

HAND_OFF_LABELS = (keys.KUEUE_QUEUE, keys.KAI_QUEUE)
_AWS_RESERVATION = "karpenter.k8s.aws/capacity-reservation-id"
_GCP_RESERVATION = "cloud.google.com/reservation-name"


class Toleration(KubeModel):
    """A toleration that a flavor adds to its pods."""

    operator: Literal["Equal", "Exists"] = "Equal"
    key: LabelKey | Literal[""] = Field("", validate_default=True)
    value: LabelValue = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: Integer | None = None

    @field_validator("key", "value", "toleration_seconds")
    @classmethod
    def _agrees_with_the_rest(cls, given: Any, info: ValidationInfo) -> Any:
        match info.field_name, bool(given), info.data.get("operator"):
            case "key", False, "Equal":
                raise ValueError("required, unless operator is Exists")
            case "value", True, "Exists":
                raise ValueError("operator Exists takes no value")
            case "toleration_seconds", _, _ if info.data.get("effect") != "NoExecute":
                raise ValueError("needs effect: NoExecute")
        return given


_TenantKey = Annotated[
    LabelKey,
    fields.requiring(lambda key: not key.startswith(f"{keys.GROUP}/"), "for a flavor to set"),
]
_LABELS = TypeAdapter(dict[_TenantKey, LabelValue])
_TEXT = TypeAdapter(Text)
_GCP = ("reservation_affinity",)
_AWS = ("capacity_reservation_specification",)
_SETTINGS: dict[tuple[str, ...], tuple[str, TypeAdapter[Any]]] = {
    ("metadata", "labels"): ("labels", _LABELS),
    ("metadata", "annotations"): ("annotations", TypeAdapter(dict[_TenantKey, Text])),
    ("spec", "tolerations"): ("tolerations", TypeAdapter(list[Toleration])),
    ("spec", "node_selector"): ("node_selector", _LABELS),
    (*_AWS, "capacity_reservation_target", "capacity_reservation_id"): ("aws", _TEXT),
    (*_AWS, "capacity_reservation_preference"): ("", _TEXT),
    (*_GCP, "values"): ("gcp", TypeAdapter(list[Text])),
    (*_GCP, "consume_reservation_type"): ("", _TEXT),
    (*_GCP, "key"): ("", _TEXT),
}
"""The name and the type of each setting, by its path in snake_case."""
# Anyscale's examples put GCP's keys inside `instance_properties`.
_SETTINGS |= {("instance_properties", *p): s for p, s in _SETTINGS.items() if p[:1] == _GCP}


class InstanceConfig(NamedTuple):
    """The parsed settings of an `advanced_instance_config`, and the paths that have no effect."""

    labels: dict[str, str]
    annotations: dict[str, str]
    tolerations: tuple[Json, ...]
    node_selector: dict[str, str]
    reservation: selectors.Selector
    unused: tuple[Path, ...]

    @property
    def hands_off(self) -> bool:
        return any(key in self.labels for key in HAND_OFF_LABELS)


def check(raw: Json) -> Json:
    read(raw)
    return raw


def read(raw: Json) -> InstanceConfig:
    found: dict[str, Any] = {}
    unused: list[Path] = []
    problems: list[Problem] = []
    for path, value in _settings_in(raw, ()):
        if (known := _SETTINGS.get(tuple(map(to_snake, path)))) is None:
            unused.append(path)
            continue
        try:
            found[known[0]] = known[1].validate_python(value)
        except ValidationError as error:
            problems += [p._replace(path=(*path, *p.path)) for p in fields.problems_of(error)]
    fields.fail_on(problems)
    reserved = {
        _AWS_RESERVATION: (found["aws"],) if "aws" in found else (),
        # A shared reservation is written projects/P/reservations/NAME; the node's label has NAME.
        _GCP_RESERVATION: tuple(name.rpartition("/")[2] for name in found.get("gcp", ())),
    }
    return InstanceConfig(
        labels=found.get("labels", {}),
        annotations=found.get("annotations", {}),
        tolerations=tuple(toleration.dump() for toleration in found.get("tolerations", ())),
        node_selector=found.get("node_selector", {}),
        reservation=tuple(selectors.Requirement(k, "In", v) for k, v in reserved.items() if v),
        unused=tuple(unused),
    )


def _settings_in(raw: Json, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in raw.items():
        path = (*above, str(key))
        snake = tuple(map(to_snake, path))
        leads_to_setting = any(known[: len(snake)] == snake != known for known in _SETTINGS)
        if leads_to_setting and isinstance(value, dict):
            yield from _settings_in(value, path)
        elif value is not None:
            yield path, value
