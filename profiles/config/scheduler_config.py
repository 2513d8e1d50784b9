"""A whole configuration that has passed every check."""

import os
import pathlib
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from profiles.config import fields, references
from profiles.config.documents import Sections
from profiles.config.kube_profile import KubeSettings
from profiles.config.models import Spec
from profiles.config.problems import ConfigError, Problem
from profiles.config.yaml_tree import MAX_BYTES, Document


class SchedulerConfig(Spec):
    """Flavors, queues, rules and profiles. Each reader raises `ConfigError` with all problems."""

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Self:
        """Reads YAML or JSON files, in any of the forms that `berth config apply` takes."""
        sections = Sections()
        for each in (path, *more):
            sections.add_text(os.fspath(each), read_file(each))
        return cls._from_sections(sections)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        sections = Sections()
        sections.add(Document("", data, {}))
        return cls._from_sections(sections)

    def to_dict(self) -> dict[str, Any]:
        """Returns the data in Anyscale's spelling, except for kube-scheduler's sections."""
        ours, theirs = self.dump(camel=False), self.dump()
        kube = {to_camel(name) for name in KubeSettings.model_fields}
        return {key: value for key, value in ours.items() if to_camel(key) not in kube} | {
            key: value for key, value in theirs.items() if key in kube
        }

    @property
    def selects_on_user(self) -> bool:
        return any(each.key == "user" for rule in self.scheduling_rules for each in rule.selector)

    @classmethod
    def _from_sections(cls, sections: Sections) -> Self:
        found = list(references.check(sections.raw))
        try:
            config = cls.model_validate(sections.raw)
        except ValidationError as error:
            # A malformed value is reported once, and not again as a dangling reference.
            malformed = list(fields.problems_of(error))
            paths = {problem.path for problem in malformed}
            found = malformed + [problem for problem in found if problem.path not in paths]
        if problems := [*sections.problems, *map(sections.locate, found)]:
            raise ConfigError(sorted(problems, key=lambda p: (p.source, p.line or 0)))
        return config


class Loaded(NamedTuple):
    """A configuration that was read from texts, with the warnings from reading it."""

    config: SchedulerConfig
    warnings: list[str]
    """Warnings about what the files held and the configuration leaves out."""


def load(texts: Iterable[tuple[str, bytes | str]]) -> Loaded:
    """Combines texts, each given with the name to use for it in messages."""
    sections = Sections()
    for source, content in texts:
        sections.add_text(source, content)
    return Loaded(SchedulerConfig._from_sections(sections), list(map(str, sections.warnings)))


def read_file(path: str | os.PathLike[str]) -> bytes:
    """Reads the file up to one byte past the size limit, to tell whether it is over."""
    try:
        with pathlib.Path(path).expanduser().open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError([Problem((), f"{error.strerror}", os.fspath(path))]) from None
