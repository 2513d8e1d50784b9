"""The reader that takes a configuration's sections out of the documents that hold them."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, get_origin

from pydantic.alias_generators import to_camel

from profiles import keys
from profiles.config import yaml_tree
from profiles.config.kube_profile import KubeSettings
from profiles.config.models import Spec
from profiles.config.plugin_args import KUBE_API_VERSION
from profiles.config.problems import ConfigError, Path, Problem
from profiles.config.yaml_tree import Document
from profiles.refusal import quote, suggest

_KUBE_KIND = "KubeSchedulerConfiguration"
_KUBE_FILE = re.compile(rf"""kind["']? *: *["']?{_KUBE_KIND}""")
_RESOURCE_VERSIONS = (keys.API_VERSION, "aks.azure.com/v1alpha1")
_RESOURCE_KEYS = ("apiVersion", "kind", "metadata", "spec", "status")
_VERSION_KEYS = ("version", "is_active", "created_at", "creator_id", "config")
_RAW_CONFIG = ("rawConfig", "raw_config")
_NOT_FOR_USERS = (
    "clientConnection",
    "delayCacheUntilActive",
    "enableContentionProfiling",
    "enableProfiling",
    "extenders",
    "leaderElection",
    "parallelism",
)
_LISTS = {name for name, field in Spec.model_fields.items() if get_origin(field.annotation) is list}


class _Origin(NamedTuple):
    """The document that a section came from, and the section's path in it."""

    document: Document
    path: Path
    start: int = 0
    """The index of its first entry in the joined list."""

    @property
    def place(self) -> str:
        return str(self.document.locate(Problem(self.path, "")))


class Sections:
    """The top-level sections found so far, with their lists joined, and where each came from."""

    def __init__(self) -> None:
        self.raw: dict[str, Any] = {}
        self.problems: list[Problem] = []
        self.warnings: list[Problem] = []
        self._origins: dict[str, list[_Origin]] = {}
        self._in_this_object: set[str] = set()
        self._allowance = yaml_tree.Allowance()

    def add_texts(self, texts: Iterable[tuple[str, bytes | str]]) -> None:
        """Adds texts, each with its name. Raises as soon as they pass a limit together."""
        for source, content in texts:
            self._add_text(source, content)
            if self._allowance.excess:
                raise ConfigError(self.problems)

    def _add_text(self, source: str, content: bytes | str) -> None:
        known = len(self.problems)
        for document in (documents := self._read(source, content)):
            self.add(document)
        # A failed pipeline writes an empty file, and that must not lift every quota.
        if not documents and len(self.problems) == known:
            message = "there is no configuration in it. To apply none on purpose, write {}."
            self.problems.append(Problem((), message, source))

    def add(self, document: Document) -> None:
        self._add_any(document, (), document.data)

    def locate(self, problem: Problem) -> Problem:
        """Returns the problem with its path in `raw` turned into a file, line and typed path."""
        section, *rest = problem.path
        name = Spec.spellings().get(str(section), "")
        if name not in self._origins:
            return problem
        origin = self._origins[name][0]
        if rest and isinstance(index := rest[0], int):
            origin = self._origin_of(name, index)
            rest[0] = index - origin.start
        return origin.document.locate(problem._replace(path=(*origin.path, *rest)))

    def repeated_names(self) -> Iterator[Problem]:
        """Finds the names that two documents give in the same list. The paths are in `raw`."""
        for section in (name for name, origins in self._origins.items() if len(origins) > 1):
            firsts: dict[str, int] = {}
            for index, entry in enumerate(self.raw[section]):
                key, name = _name_of(section, entry)
                first = firsts.setdefault(name, index)
                if name and self._origin_of(section, first) is not self._origin_of(section, index):
                    earlier = self.locate(Problem((section, first), ""))
                    message = f"{quote(name)} is already given at {earlier}. Rename or remove one."
                    yield Problem((section, index, key), message)

    def _origin_of(self, section: str, index: int) -> _Origin:
        origins = self._origins[section]
        return origins[bisect_right(origins, index, key=lambda origin: origin.start) - 1]

    def _read(self, source: str, content: bytes | str, first_line: int = 1) -> list[Document]:
        try:
            return yaml_tree.read(source, content, self.problems, first_line, self._allowance)
        except ConfigError as error:
            self.problems += error.problems
            return []

    def _add_any(self, document: Document, path: Path, data: Any) -> None:
        if not self._is_mapping(document, path, data):
            return
        self._in_this_object.clear()
        kind = data.get("kind")
        if kind in ("List", f"{keys.CONFIG_KIND}List") and isinstance(data.get("items"), list):
            for index, item in enumerate(data["items"]):
                self._add_any(document, (*path, "items", index), item)
        elif kind == keys.CONFIG_KIND:
            self._add_resource(document, path, data)
        elif kind == _KUBE_KIND:
            self._add_kube(document, path, data)
        elif kind == "ConfigMap" and (files := _kube_files(data)):
            for name, text in files.items():
                self._add_raw_config(document, (*path, "data", name), text, name)
        elif kind is not None or "apiVersion" in data:
            hint = suggest(str(kind), (keys.CONFIG_KIND, _KUBE_KIND))
            self._fault(document, (*path, "kind"), f"cannot read kind {quote(kind)}. {hint}")
        elif "config" in data:
            self._only(document, path, data, _VERSION_KEYS)
            self._add_spec(document, (*path, "config"), data["config"])
        else:
            self._add_spec(document, path, data)

    def _add_resource(self, document: Document, path: Path, data: dict[str, Any]) -> None:
        self._only(document, path, data, _RESOURCE_KEYS)
        self._check_version(document, path, data, _RESOURCE_VERSIONS)
        metadata = data.get("metadata")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        if data.get("apiVersion") == keys.API_VERSION and name not in (None, keys.CONFIG_NAME):
            message = f"a cluster has one configuration, and its name is {keys.CONFIG_NAME}"
            self._fault(document, (*path, "metadata", "name"), message)
        self._add_spec(document, (*path, "spec"), data.get("spec"))

    def _add_spec(self, document: Document, path: Path, spec: Any) -> None:
        if spec is None or not self._is_mapping(document, path, spec):
            return
        for key, value in spec.items():
            if key in _RAW_CONFIG:
                self._add_raw_config(document, (*path, key), value)
            elif key == "recycle_policy":
                if value:
                    self._warn(document, (*path, key), "has no meaning on Kubernetes; left out")
            elif key in Spec.spellings():
                self._add_section(document, (*path, key), value)
            else:
                spell = str if "_" in str(key) or not path else to_camel
                hint = suggest(str(key), map(spell, [*Spec.model_fields, "raw_config"]))
                self._fault(document, (*path, key), f"unknown key. {hint}")

    def _add_raw_config(
        self, document: Document, path: Path, text: Any, name: str = "rawConfig"
    ) -> None:
        if text is None or self._allowance.excess:
            return
        if not isinstance(text, str):
            self._fault(document, path, f"expected a {_KUBE_KIND} as text. Put | after the key.")
            return
        first_line = document.lines.get((*path, yaml_tree.BLOCK))
        source = document.source if first_line else f"{document.source} {name}".strip()
        for part in self._read(source, text, first_line or 1):
            if self._is_mapping(part, (), part.data):
                self._add_kube(part, (), part.data)

    def _add_kube(self, document: Document, path: Path, data: dict[str, Any]) -> None:
        if data.get("kind") != _KUBE_KIND:
            self._fault(document, (*path, "kind"), f"must be {_KUBE_KIND}")
        self._check_version(document, path, data, (KUBE_API_VERSION,))
        for key, value in data.items():
            if key in KubeSettings.spellings():
                self._add_section(document, (*path, key), value)
            elif key in _NOT_FOR_USERS:
                self._warn(document, (*path, key), "is Berth's to set; left out")
            elif key not in ("apiVersion", "kind"):
                hint = KubeSettings.suggest_key(str(key))
                self._fault(document, (*path, key), f"unknown key. {hint}")

    def _add_section(self, document: Document, path: Path, value: Any) -> None:
        name = Spec.spellings()[str(path[-1])]
        if value is None:
            return
        # Within one object, a list in both spellings or also in rawConfig is a slip, not a join.
        if name in self._origins and (name not in _LISTS or name in self._in_this_object):
            what = "section" if name in _LISTS else "setting"
            earlier = self._origins[name][-1].place
            self._fault(document, path, f"this {what} is already given at {earlier}. Keep one.")
        elif name not in _LISTS:
            self._origins[name], self.raw[name] = [_Origin(document, path)], value
        elif isinstance(value, list | tuple):
            joined = self.raw.setdefault(name, [])
            self._origins.setdefault(name, []).append(_Origin(document, path, len(joined)))
            self._in_this_object.add(name)
            joined += value
        else:
            self._fault(document, path, f"expected a list, not {quote(value, 40)}")

    def _check_version(
        self, document: Document, path: Path, data: dict[str, Any], known: tuple[str, ...]
    ) -> None:
        if data.get("apiVersion") not in known:
            self._fault(document, (*path, "apiVersion"), f"must be {' or '.join(known)}")

    def _only(
        self, document: Document, path: Path, data: dict[str, Any], known: tuple[str, ...]
    ) -> None:
        for key in data:
            if key in Spec.spellings():
                inside = "spec" if "spec" in known else "config"
                self._fault(document, (*path, key), f"belongs inside {inside}. Indent it.")
            elif key not in known:
                self._fault(document, (*path, key), f"unknown key. {suggest(str(key), known)}")

    def _is_mapping(self, document: Document, path: Path, data: Any) -> bool:
        if not isinstance(data, dict):
            message = f"expected a mapping with keys such as resource_queues, not {quote(data, 40)}"
            self._fault(document, path, message)
        return isinstance(data, dict)

    def _fault(self, document: Document, path: Path, message: str) -> None:
        self.problems.append(document.locate(Problem(path, message)))

    def _warn(self, document: Document, path: Path, message: str) -> None:
        self.warnings.append(document.locate(Problem(path, message)))


def _kube_files(config_map: dict[str, Any]) -> dict[str, str]:
    """Returns those of a ConfigMap's files that configure kube-scheduler, by name."""
    files = config_map.get("data")
    return {
        name: text
        for name, text in (files.items() if isinstance(files, dict) else ())
        if isinstance(text, str) and _KUBE_FILE.search(text)
    }


def _name_of(section: str, entry: Any) -> tuple[str, str]:
    """Returns the key that names a list's entry, and the name, which is empty if it has none."""
    if not isinstance(entry, dict):
        return "", ""
    key, default = "name", ""
    if section == "profiles":
        key = "scheduler_name" if "scheduler_name" in entry else "schedulerName"
        default = keys.DEFAULT_SCHEDULER
    name = entry.get(key)
    return key, name.strip() if isinstance(name, str) else default
