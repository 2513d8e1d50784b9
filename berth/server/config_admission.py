"""The hook that refuses an invalid SchedulerConfiguration, and records a valid one's author."""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import suppress

import orjson

from berth.config import apply, versions
from extender.informers.declared_kinds import Access
from extender.kube.client import ApiError, Client
from profiles.config import warnings
from profiles.config.models import Spec
from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json
from profiles.policy import Policy
from profiles.refusal import Refusal
from profiles.workloads.kinds import Kinds
from webhook.patch import Patch
from webhook.review import Answer, Malformed, Request, field

_RIGHTS_SECONDS = 3
_AUTHOR = "berth.dev/author"
"""The annotation with the user and the change's digest, so a later change is not called theirs."""


def read(resource: Json, *, single_scheduler: bool) -> SchedulerConfig:
    wanted = ("apiVersion", "kind", "spec")
    config = SchedulerConfig.from_dict({key: resource.get(key) for key in wanted})
    versions.check_size(config)
    Policy(config, single_scheduler=single_scheduler)
    return config


async def review(
    request: Request, *, single_scheduler: bool, client: Client, active: Callable[[], Policy | None]
) -> Answer:
    resource, old = request.object, request.old_object
    for each in (resource, old) if old else (resource,):
        notes = field(field(each, "metadata", dict, "object"), "annotations", dict, "metadata")
        if not each.get("metadata") or not all(isinstance(text, str) for text in notes.values()):
            raise Malformed("the object needs metadata, and its annotations must be strings")
    patch = Patch(resource)
    if old and (stale := _respelled(resource.get("spec"), old.get("spec"))):
        for key in stale:
            patch.remove("spec", key)
        resource = resource | {
            "spec": {k: v for k, v in resource["spec"].items() if k not in stale}
        }
    if old and _digest(old) == _digest(resource):
        # An unchanged spec is not checked, so an invalid one can still be relabelled or deleted.
        if note := (old["metadata"].get("annotations") or {}).get(_AUTHOR):
            patch.set("metadata", "annotations", _AUTHOR, value=note)
        else:
            patch.remove("metadata", "annotations", _AUTHOR)
        return Answer(patch.operations)
    try:
        config = read(resource, single_scheduler=single_scheduler)
        config.check_as_new()
        if config.reservations and (before := active()):
            # With no list of nodes it is taken, and the status shows what it is short of.
            with suppress(ApiError):
                policy = Policy(config, single_scheduler=single_scheduler)
                await apply.check_reservations(client, policy, before.config)
    except ConfigError as error:
        raise Refusal(f"the configuration is invalid:\n{error}") from None
    note_author(patch, resource, request.user)
    found = warnings.warnings_for(config, single_scheduler=single_scheduler)
    return Answer(patch.operations, [*found, *await _about_rights(client, config)])


async def _about_rights(client: Client, config: SchedulerConfig) -> list[str]:
    """Warns of the declared kinds that this server cannot follow."""
    kinds = Kinds(config.workload_kinds).declared.values()
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_RIGHTS_SECONDS):
            found = await asyncio.gather(*(Access.of(client, kind) for kind in kinds))
        return [each.problem for each in found if each.problem]
    return []


def _respelled(new: object, old: object) -> list[str]:
    """Returns the stored sections that this change gives again in their other spelling.

    An apply merges its keys into the stored ones, and `berth config apply` may have respelled them.
    """
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return []
    spellings = Spec.spellings() | {"rawConfig": "raw_config", "raw_config": "raw_config"}
    added = {spellings.get(key) for key in new.keys() - old.keys()} - {None}
    return [key for key in old if new.get(key) == old[key] and spellings.get(key) in added]


def note_author(patch: Patch, resource: Json, user: str) -> None:
    note = orjson.dumps({"user": user, "of": _digest(resource)}).decode()
    patch.set("metadata", "annotations", _AUTHOR, value=note)


def author_of(resource: Json) -> str:
    metadata = resource["metadata"]
    with suppress(KeyError, TypeError, ValueError):
        note = orjson.loads(metadata["annotations"][_AUTHOR])
        if note["of"] == _digest(resource):
            return str(note["user"])
    # The change came while Berth was down. The API server keeps only the client's self-given name.
    writes = (each for each in metadata.get("managedFields", ()) if not each.get("subresource"))
    last: Json = max(writes, key=lambda each: each.get("time", ""), default={})
    return f"unknown ({last.get('manager', 'no field manager')})"


def _digest(resource: Json) -> str:
    change = [resource.get("spec"), apply.apply_id_of(resource)]
    return hashlib.sha256(orjson.dumps(change, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]
