"""The reader of the files given to `berth check`.

It finds the commonest faults for which the API server would refuse a workload. It asks no server,
since whoever checks a workload need not have the right to create it.
"""

import re
import sys
from collections.abc import Iterator
from typing import Any

from berth.cli import checked_texts
from berth.errors import BerthError
from profiles.config import scheduler_config, yaml_tree
from profiles.config.problems import ConfigError, Path, Problem
from profiles.keys import Json
from profiles.refusal import quote
from profiles.workloads import expand

_KINDS = (*expand.KINDS, "PodGroup", "ResourceClaim", "ResourceClaimTemplate")
_SPELLINGS = {kind.lower(): kind for kind in _KINDS}
_SUBDOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_MAX_NAME = 253
_MAX_BATCH_NAMES = {"Job": 63, "CronJob": 52}
_INTEGERS = frozenset(
    {"parallelism", "completions", "backoffLimit", "backoffLimitPerIndex", "maxFailedIndexes"}
    | {"activeDeadlineSeconds", "ttlSecondsAfterFinished", "terminationGracePeriodSeconds"}
    | {"replicas", "minReplicas", "maxReplicas", "numOfHosts", "numNodes", "size", "minAvailable"}
    | {"priority", "containerPort", "tolerationSeconds"}
)
_STRUCTURES = frozenset(
    {"spec", "template", "jobTemplate", "containers", "initContainers", "ports", "tolerations"}
    | {"replicatedJobs", "rayClusterSpec", "rayClusterConfig", "headGroupSpec", "workerGroupSpecs"}
    | {"leaderWorkerTemplate", "leaderTemplate", "workerTemplate", "runPolicy", "trainer"}
)
"""The fields that are looked into. Any other may be a map of free text, with any keys."""


def workloads_in(files: list[str]) -> list[Json]:
    """Reads the workloads in the files, and skips other objects, such as a Deployment's Service."""
    problems: list[Problem] = []
    manifests = []
    for name in files:
        is_piped = name == "-"
        content = (
            sys.stdin.buffer.read(yaml_tree.MAX_BYTES + 1)
            if is_piped
            else scheduler_config.read_file(name)
        )
        for document in yaml_tree.read("<stdin>" if is_piped else name, content, problems):
            for path, manifest in _objects(document.data):
                problems += map(document.locate, _faults(manifest, path))
                if _may_be_read(manifest):
                    manifests.append(manifest)
                    unquoted = checked_texts.faults(manifest, path, document.unquoted)
                    problems += map(document.locate, unquoted)
    if problems:
        raise ConfigError(problems)
    if not manifests:
        raise BerthError(
            f"{', '.join(files)} holds no workload. Give one of: {', '.join(expand.KINDS)}, or a "
            "kind that is declared under workload_kinds."
        )
    return manifests


def _objects(data: Any) -> Iterator[tuple[Path, Json]]:
    if not isinstance(data, dict):
        return
    if data.get("kind") != "List":
        yield (), data
    elif isinstance(items := data.get("items"), list):
        yield from ((("items", n), item) for n, item in enumerate(items) if isinstance(item, dict))


def _may_be_read(manifest: Json) -> bool:
    """Only the server knows which custom resources its configuration declares, so it gets all."""
    return _is_custom(manifest) or manifest.get("kind") in _KINDS


def _is_custom(manifest: Json) -> bool:
    return "." in _group(manifest)


def _group(manifest: Json) -> str:
    return str(manifest.get("apiVersion")).rpartition("/")[0]


def _faults(manifest: Json, path: Path) -> Iterator[Problem]:
    kind = str(manifest.get("kind"))
    meant = _SPELLINGS.get(kind.lower(), kind)
    if meant != kind and expand.is_workload(manifest | {"kind": meant}):
        version = quote(manifest.get("apiVersion"))
        message = f"no matches for kind {quote(kind)} in version {version}. Write {meant}."
        yield Problem((*path, "kind"), message)
    elif _may_be_read(manifest) and not isinstance(manifest.get("metadata"), dict):
        yield Problem((*path, "metadata"), "Required value: name or generateName is required")
    elif expand.is_workload(manifest):
        yield from _name_faults(manifest, (*path, "metadata"))
        yield from _type_faults(manifest.get("spec"), (*path, "spec"))
    elif _is_custom(manifest) and not _group(manifest).endswith(".k8s.io"):
        yield from _name_faults(manifest, (*path, "metadata"))


def _name_faults(manifest: Json, path: Path) -> Iterator[Problem]:
    metadata, spec = manifest["metadata"], manifest.get("spec")
    key = "name" if metadata.get("name") else "generateName"
    if not (name := metadata.get(key)):
        yield Problem((*path, "name"), "Required value: name or generateName is required")
        return
    most = _MAX_NAME
    # A Job's name becomes a label's value, unless it has a selector of its own.
    is_manual = isinstance(spec, dict) and spec.get("manualSelector")
    if key == "name" and manifest.get("apiVersion") == "batch/v1" and not is_manual:
        most = _MAX_BATCH_NAMES.get(manifest["kind"], most)
    invalid = f"Invalid value: {quote(name)}"
    if not isinstance(name, str):
        yield Problem((*path, key), f"{invalid}: must be a string")
    elif len(name) > most:
        yield Problem((*path, key), f"{invalid}: must be no more than {most} characters")
    elif not _SUBDOMAIN.fullmatch(name if key == "name" else re.sub("-$", "a", name)):
        yield Problem(
            (*path, key),
            f"{invalid}: a lowercase RFC 1123 subdomain must consist of lower case alphanumeric "
            "characters, '-' or '.', and must start and end with an alphanumeric character",
        )


def _type_faults(data: Any, path: Path) -> Iterator[Problem]:
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from _type_faults(item, (*path, index))
    for key, value in data.items() if isinstance(data, dict) else ():
        if key in _STRUCTURES or key.endswith("ReplicaSpecs") or _is_roles(path):
            yield from _type_faults(value, (*path, key))
        elif isinstance(value, str) and (key in _INTEGERS or key == "suspend"):
            wanted = "true or false" if key == "suspend" else "a whole number"
            message = f"Invalid value: {quote(value)}: must be {wanted}, without quotes"
            yield Problem((*path, key), message)


def _is_roles(path: Path) -> bool:
    """Whether this is a Kubeflow job's map from each role to its replicas."""
    return str(path[-1]).endswith("ReplicaSpecs")
