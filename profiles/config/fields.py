"""The building blocks of the configuration's models."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel, to_snake
from pydantic_core import PydanticCustomError

from profiles import selectors
from profiles.config.problems import Path, Problem
from profiles.refusal import quote, suggest

_EXPECTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}


class Model(BaseModel):
    """The base model: it reads keys in snake_case or camelCase, and refuses unknown ones."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, loc_by_alias=False, frozen=True
    )
    usual_spelling: ClassVar[Callable[[str], str]] = to_snake
    """The spelling in which messages name a key that the user has not typed."""

    @model_validator(mode="wrap")
    @classmethod
    def _read_keys(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return handler(data)
        spellings = cls.spellings()
        typed: dict[str | int, str] = {}
        problems = []
        for key in data:
            if key not in spellings:
                problems.append(Problem((str(key),), f"unknown key. {cls.suggest_key(str(key))}"))
            elif (first := typed.setdefault(spellings[key], key)) != key:
                problems.append(Problem((key,), f"already given as {first}. Keep one."))
        try:
            # A key with no value is as good as absent.
            model = handler({name: data[k] for name, k in typed.items() if data[k] is not None})
        except ValidationError as error:
            suggested = " ".join(problem.message for problem in problems)
            for (name, *rest), message, *_ in problems_of(error):
                key = typed.get(name) or cls.usual_spelling(str(name))
                # A misspelt key is one mistake, not an unknown key and a missing one.
                if name in typed or f"mean {to_snake(key)!r}" not in to_snake(suggested):
                    problems.append(Problem((key, *rest), message))
        fail_on(problems)
        return model

    @classmethod
    def spellings(cls) -> dict[str, str]:
        """Maps each accepted spelling of a key to its field's name."""
        return {
            key: name
            for name, field in cls.model_fields.items()
            for key in (field.alias or name, name)
        }

    @classmethod
    def suggest_key(cls, key: str) -> str:
        spell = to_snake if "_" in key else cls.usual_spelling if key.islower() else to_camel
        return suggest(key, map(spell, cls.model_fields))

    def dump(self, *, camel: bool = True) -> dict[str, Any]:
        """Returns the fields that were given, without defaults."""
        return self.model_dump(by_alias=camel, exclude_unset=True, exclude_none=True)


class KubeModel(Model):
    """A part of kube-scheduler's configuration, or of a pod."""

    usual_spelling: ClassVar[Callable[[str], str]] = to_camel


def problems_of(error: ValidationError) -> Iterator[Problem]:
    for item in error.errors():
        kind, value, context = item["type"], item["input"], item.get("ctx", {})
        if kind == "value_error":
            message = str(context["error"])
        elif kind == "missing":
            message = "required. Add it."
        elif kind == "too_short":
            message = "needs at least one entry"
        elif kind == "literal_error":
            choices = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            message = f"{quote(value)} is not allowed here. {suggest(str(value), choices)}"
        elif kind in _EXPECTED:
            message = f"expected {_EXPECTED[kind]}, not {quote(value, 40)}"
        elif kind == "berth":
            message = item["msg"]
        else:
            message = f"{item['msg'].removeprefix('Input ')}, not {quote(value, 40)}"
        yield Problem(tuple(step for step in item["loc"] if step != "[key]"), message)


def fail_on(problems: Iterable[Problem]) -> None:
    """Raises any problems as one ValidationError. Their paths are relative to the validator's."""
    if found := list(problems):
        raise ValidationError.from_exception_data(
            "configuration",
            [
                {
                    "type": PydanticCustomError("berth", "{text}", {"text": problem.message}),
                    "loc": problem.path,
                    "input": None,
                }
                for problem in found
            ],
        )


def repeats(entries: Iterable[tuple[Path, object]], what: str) -> Iterator[Problem]:
    seen = set()
    for path, value in entries:
        if value in seen:
            yield Problem(path, f"{what} {quote(value)} is given twice. Rename or remove one.")
        seen.add(value)


def requiring(test: Callable[[str], object], what: str) -> AfterValidator:
    def check(value: str) -> str:
        if not test(value):
            raise ValueError(f"{quote(value)} is not {what}")
        return value

    return AfterValidator(check)


def _as_text(value: Any) -> Any:
    # kubectl has already turned unquoted numbers and booleans into JSON ones. A fraction is
    # refused, since 1.10 and 1.1 can no longer be told apart.
    return str(value).lower() if isinstance(value, bool | int) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Name = Annotated[Text, requiring(str.strip, "a name: it is blank")]
Integer = Annotated[int, Field(strict=True)]
LabelKey = Annotated[
    Text, requiring(selectors.is_label_key, "a label's key, such as example.com/rack")
]
LabelValue = Annotated[
    Text,
    requiring(selectors.is_label_value, "a label's value: up to 63 letters, digits, '-', '_', '.'"),
]
