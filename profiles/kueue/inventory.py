"""The collection of Kueue's objects that were found in files or in a cluster."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from profiles.config import fields, yaml_tree
from profiles.config.problems import ConfigError, Path, Problem
from profiles.config.yaml_tree import Document
from profiles.keys import Json
from profiles.kueue import api
from profiles.refusal import quote, suggest

MAX_BYTES = 8 << 20
MAX_VALUES = 500_000
"""Above a configuration's limits, since kubectl prints each object with its status."""
CONFIG_MAP_KEY = "controller_manager_config.yaml"
PLURALS = {
    "ClusterQueue": "clusterqueues",
    "LocalQueue": "localqueues",
    "Cohort": "cohorts",
    "ResourceFlavor": "resourceflavors",
    "Topology": "topologies",
    "WorkloadPriorityClass": "workloadpriorityclasses",
}
_CONFIG_GROUP = f"config.{api.GROUP}"

T = TypeVar("T", bound=api.Part, covariant=True)


@dataclass(frozen=True, slots=True)
class Origin:
    """Where an object was read, and what messages call it."""

    title: str
    document: Document
    path: Path

    def problem(self, path: Path, message: str) -> Problem:
        """Returns a message about one of the object's fields, with the field's file and line."""
        located = self.document.locate(Problem((*self.path, *path), ""))
        return located._replace(path=(), message=f"{self.title}: {Problem(path, message)}")


@dataclass(frozen=True, slots=True)
class Found(Origin, Generic[T]):
    """An object, with where it was read."""

    object: T


class Inventory:
    """Kueue's objects by name, in the order given, with the errors and warnings so far."""

    def __init__(self) -> None:
        self.cluster_queues: dict[str, Found[api.ClusterQueue]] = {}
        self.local_queues: dict[str, Found[api.LocalQueue]] = {}
        """By `namespace/name`."""
        self.cohorts: dict[str, Found[api.Cohort]] = {}
        self.flavors: dict[str, Found[api.ResourceFlavor]] = {}
        self.topologies: dict[str, Found[api.Topology]] = {}
        self.priority_classes: dict[str, Found[api.WorkloadPriorityClass]] = {}
        self.namespaces: dict[str, Found[api.Resource]] = {}
        self.problems: list[Problem] = []
        self.warnings: list[Problem] = []
        self.other_kinds: set[str] = set()
        self._configurations: dict[str, Found[api.Configuration]] = {}
        self._allowance = yaml_tree.Allowance(MAX_BYTES, MAX_BYTES, MAX_VALUES, 2 * MAX_BYTES)
        self._kinds: dict[str, tuple[type[api.Part], dict[str, Any]]] = {
            "ClusterQueue": (api.ClusterQueue, self.cluster_queues),
            "LocalQueue": (api.LocalQueue, self.local_queues),
            "Cohort": (api.Cohort, self.cohorts),
            "ResourceFlavor": (api.ResourceFlavor, self.flavors),
            "Topology": (api.Topology, self.topologies),
            "WorkloadPriorityClass": (api.WorkloadPriorityClass, self.priority_classes),
            "Configuration": (api.Configuration, self._configurations),
            "Namespace": (api.Resource, self.namespaces),
        }

    @property
    def configuration(self) -> Found[api.Configuration] | None:
        return self._configurations.get("")

    @property
    def settings(self) -> api.Configuration:
        """The controller's settings, or Kueue's defaults if none were given."""
        return self.configuration.object if self.configuration else api.Configuration()

    @property
    def is_empty(self) -> bool:
        return not any(found for kind, (_, found) in self._kinds.items() if kind != "Namespace")

    def add_texts(self, texts: Iterable[tuple[str, bytes | str]]) -> None:
        """Adds texts, each with its name. Raises as soon as they pass a limit together."""
        for source, content in texts:
            self._add_text(source, content)

    def add_objects(self, objects: Iterable[Json]) -> None:
        for each in objects:
            self._add(Document("", each, {}), (), each)

    def warn(self, origin: Origin | None, path: Path, message: str) -> None:
        self.warnings.append(origin.problem(path, message) if origin else Problem(path, message))

    def _add_text(self, source: str, content: bytes | str, first_line: int = 1) -> None:
        try:
            documents = yaml_tree.read(source, content, self.problems, first_line, self._allowance)
        except ConfigError as error:
            self.problems += error.problems
            if self._allowance.excess:
                raise ConfigError(self.problems) from None
            return
        # A failed kubectl leaves an empty file, and its objects must not go missing unnoticed.
        if not documents:
            self.problems.append(Problem((), "there is no object in it", source))
        for document in documents:
            self._add(document, (), document.data)

    def _add(self, document: Document, path: Path, data: Any) -> None:
        if not isinstance(data, dict) or not isinstance(kind := data.get("kind"), str):
            message = "expected a Kubernetes object, with apiVersion and kind"
            self.problems.append(document.locate(Problem(path, message)))
            return
        origin = Origin(kind, document, path)
        group, _, version = str(data.get("apiVersion") or "").rpartition("/")
        is_kueues = group in (api.GROUP, _CONFIG_GROUP)
        if kind.endswith("List") and isinstance(items := data.get("items") or [], list):
            for index, item in enumerate(items):
                self._add(document, (*path, "items", index), item)
        elif kind == "ConfigMap" and isinstance(text := _at(data, "data", CONFIG_MAP_KEY), str):
            line = document.lines.get((*path, "data", CONFIG_MAP_KEY, yaml_tree.BLOCK))
            source = document.source if line else f"{document.source} {CONFIG_MAP_KEY}".strip()
            self._add_text(source, text, line or 1)
        elif kind == "Namespace" or (is_kueues and kind in self._kinds and version in api.VERSIONS):
            self._add_known(origin, data)
        elif (is_kueues and kind in self._kinds) or (kind in PLURALS and "." not in group):
            known = " or ".join(
                f"{group if is_kueues else api.GROUP}/{v}" for v in api.VERSIONS[:2]
            )
            self.problems.append(origin.problem(("apiVersion",), f"must be {known}"))
        elif is_kueues and kind != "Workload":
            message = f"{quote(_at(data, 'metadata', 'name'))} is not carried over."
            if not kind.startswith(("AdmissionCheck", "MultiKueue", "ProvisioningRequest")):
                message += f" Berth does not know this kind. {suggest(kind, PLURALS)}"
            self.warn(origin, (), message)
        else:
            self.other_kinds.add(kind)

    def _add_known(self, origin: Origin, data: Json) -> None:
        kind = origin.title
        model, known = self._kinds[kind]
        name = "" if kind == "Configuration" else str(_at(data, "metadata", "name") or "")
        namespace = _at(data, "metadata", "namespace")
        if kind == "LocalQueue":
            name = f"{namespace or 'default'}/{name}"
        origin = Origin(f"{kind} {quote(name)}" if name else kind, origin.document, origin.path)
        try:
            parsed = model.model_validate(data)
        except ValidationError as error:
            self.problems += [origin.problem(p.path, p.message) for p in fields.problems_of(error)]
            return
        first = known.setdefault(name, Found(origin.title, origin.document, origin.path, parsed))
        if _meaning(first.object) != _meaning(parsed):
            earlier = first.problem((), "")._replace(message="")
            message = f"already given, with other settings, at {earlier}. Keep one."
            self.problems.append(origin.problem((), message))
        elif first.object is parsed:
            self.warnings += [origin.problem(p.path, p.message) for p in parsed.unknown_fields()]
            if kind == "LocalQueue" and not namespace:
                self.warn(
                    origin, ("metadata",), "has no namespace, so it is taken to be in default"
                )


def _meaning(parsed: api.Part) -> Json:
    """Returns what two copies of an object must agree on. Only a Namespace's labels matter."""
    if type(parsed) is api.Resource:
        return parsed.metadata.labels or {}
    return parsed.model_dump(exclude={"metadata", *parsed.unread} - {"spec"})


def _at(data: Json, outer: str, inner: str) -> Any:
    return data[outer].get(inner) if isinstance(data.get(outer), dict) else None
