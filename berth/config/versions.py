"""The configuration's history: one immutable ConfigMap for each version."""

import logging
from dataclasses import dataclass, field
from functools import cached_property

import orjson

from berth import paths
from berth.errors import BerthError
from extender.kube.client import Client
from profiles.config.problems import ConfigError, Problem
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json

log = logging.getLogger(__name__)

FORMAT = 1
MAX_STORED_BYTES = 512 << 10
"""The limit on a configuration as JSON. A ConfigMap holds 1 MiB, and rendered YAML is longer."""
APPLY_ID = "berth.dev/apply-id"
"""The key of an ID, new with each `berth config apply`, on the resource and on its version."""
NUMBER = "berth.dev/config-version"
_FILE = "version.json"


@dataclass(frozen=True)
class ConfigVersion:
    """One stored version of the configuration, with when it was made and by whom."""

    version: int
    created_at: str
    """The time of the change, in RFC 3339 and UTC."""
    creator_id: str
    """The Kubernetes user who made the change."""
    is_active: bool = False
    stored: Json = field(default_factory=dict, repr=False)
    resource_uid: str = field(default="", repr=False)
    apply_id: str = field(default="", repr=False)
    knows_users: bool = field(default=True, repr=False)
    """False for a version stored by a release in whose selectors `user` was only a label."""

    @cached_property
    def config(self) -> SchedulerConfig:
        return SchedulerConfig.from_dict(self.stored)

    @cached_property
    def queue_states(self) -> dict[str, str]:
        """By queue, its `state`. It is empty for a version that cannot be read."""
        try:
            return {q["name"]: q.get("state", "open") for q in self.stored["resource_queues"]}
        except (KeyError, TypeError, AttributeError):
            return {}

    def summary(self) -> Json:
        names = ("version", "is_active", "created_at", "creator_id")
        return {name: getattr(self, name) for name in names}

    def to_dict(self) -> Json:
        return self.summary() | {"config": self.stored}


def check_size(config: SchedulerConfig) -> None:
    try:
        size = len(orjson.dumps(config.to_dict()))
    except TypeError as error:
        raise ConfigError([Problem((), f"holds a value that JSON cannot: {error}")]) from None
    if size > MAX_STORED_BYTES:
        message = f"{size} bytes as JSON, over the limit of {MAX_STORED_BYTES}. Make it smaller."
        raise ConfigError([Problem((), message)])


async def store(client: Client, version: ConfigVersion) -> None:
    """Creates the version's ConfigMap. A taken number fails with 409, so none is overwritten."""
    record = {
        "format": FORMAT,
        "version": version.version,
        "created_at": version.created_at,
        "creator_id": version.creator_id,
        "resource_uid": version.resource_uid,
        "apply_id": version.apply_id,
        "knows_users": version.knows_users,
        "config": version.stored,
    }
    labels = {NUMBER: str(version.version), APPLY_ID: version.apply_id}
    config_map = {
        "metadata": {"name": _name(version.version), "labels": labels},
        "immutable": True,
        "data": {_FILE: orjson.dumps(record).decode()},
    }
    await client.post(paths.CONFIG_MAPS, config_map)


async def history(client: Client, *, apply_id: str | None = None) -> list[ConfigVersion]:
    """Returns the stored versions, oldest first, without any that cannot be read."""
    selector = NUMBER if apply_id is None else f"{NUMBER},{APPLY_ID}={apply_id}"
    stored = await client.items(paths.CONFIG_MAPS, {"labelSelector": selector})
    return sorted(filter(None, map(read_if_sound, stored)), key=lambda version: version.version)


async def find(client: Client, number: int) -> ConfigVersion | None:
    raw = await client.find(f"{paths.CONFIG_MAPS}/{_name(number)}")
    return read(raw) if raw else None


def _name(number: int) -> str:
    return f"berth-config-{number}"


def read_if_sound(config_map: Json) -> ConfigVersion | None:
    try:
        return read(config_map)
    except BerthError as error:
        log.warning("version skipped", extra={"error": str(error)})
        return None


def read(config_map: Json) -> ConfigVersion:
    name = config_map["metadata"]["name"]
    try:
        record = orjson.loads(config_map["data"][_FILE])
        if record["format"] != FORMAT:
            raise BerthError(f"ConfigMap {name} was written by a newer Berth. Upgrade this one.")
        is_its_own = type(record["version"]) is int and name == _name(record["version"])
        if not (is_its_own and isinstance(record["config"], dict)):
            raise ValueError
        return ConfigVersion(
            version=record["version"],
            created_at=record["created_at"],
            creator_id=record["creator_id"],
            stored=record["config"],
            resource_uid=record["resource_uid"],
            apply_id=record["apply_id"],
            knows_users=bool(record.get("knows_users")),
        )
    except (KeyError, TypeError, ValueError):
        raise BerthError(
            f"ConfigMap {name} has the label {NUMBER} but holds no version. Remove the label."
        ) from None
