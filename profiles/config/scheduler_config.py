"""A whole configuration that has passed every check."""

import os
import pathlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from profiles.config import fields, references
from profiles.config.documents import Sections
from profiles.config.kube_profile import KubeSettings
from profiles.config.models import Spec
from profiles.config.problems import ConfigError, Problem
from profiles.config.yaml_tree import MAX_BYTES, Document

MAX_FILES = 1000
MAX_FOLDER_ENTRIES = 10_000
"""Files of any kind and subfolders, so that a mistyped path is refused and not searched."""
_SUFFIXES = (".yaml", ".yml", ".json")


class SchedulerConfig(Spec):
    """Flavors, queues, rules and profiles. Each reader raises `ConfigError` with all problems."""

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Self:
        """Reads files and folders, in any of the forms that `berth config apply` takes."""
        sections = Sections()
        sections.add_texts((name, read_file(name)) for name in files_in((path, *more)))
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
        found = list(sections.repeated_names())
        repeated = {problem.path for problem in found}
        found += [each for each in references.check(sections.raw) if each.path not in repeated]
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
    sections.add_texts(texts)
    return Loaded(SchedulerConfig._from_sections(sections), list(map(str, sections.warnings)))


def read_file(path: str | os.PathLike[str], limit: int = MAX_BYTES) -> bytes:
    """Reads the file up to one byte past the size limit, to tell whether it is over."""
    try:
        with _expanded(path).open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise _error(path, f"{error.strerror}") from None


def files_in(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Returns the paths with each folder replaced by its YAML and JSON files. `-` stays."""
    files: list[str] = []
    for path in (os.fspath(each) for each in paths):
        try:
            is_folder = path not in ("", "-") and _expanded(path).is_dir()
            found = [*map(str, sorted(_walk(_expanded(path))))] if is_folder else [path]
        except OSError as error:
            raise _error(error.filename or path, f"{error.strerror}") from None
        if not found:
            raise _error(path, "this folder has no .yaml, .yml or .json file")
        files += found
        if len(files) > MAX_FILES:
            raise _error(path, f"over the limit of {MAX_FILES} files. Put several in one.")
    return files


def _walk(root: pathlib.Path) -> Iterator[pathlib.Path]:
    """Follows links and skips hidden names, which is how a mounted ConfigMap reads only once."""
    folders, seen, count = [root], {root.resolve()}, 0
    while folders:
        for entry in sorted(folders.pop().iterdir()):
            if (count := count + 1) > MAX_FOLDER_ENTRIES:
                message = f"over the limit of {MAX_FOLDER_ENTRIES} entries. Name a smaller folder."
                raise _error(root, message)
            if entry.name.startswith("."):
                continue
            if not entry.is_dir():
                if entry.suffix.lower() in _SUFFIXES:
                    yield entry
            elif (real := entry.resolve()) not in seen:
                seen.add(real)
                folders.append(entry)


def _expanded(path: str | os.PathLike[str]) -> pathlib.Path:
    # Path.expanduser raises for a name such as ~old.yaml.
    return pathlib.Path(os.path.expanduser(path))  # noqa: PTH111


def _error(path: str | os.PathLike[str], message: str) -> ConfigError:
    return ConfigError([Problem((), message, os.fspath(path))])
