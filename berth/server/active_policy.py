"""The policy that a stored version gives, and a replica's view of which one is active."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from berth import paths
from berth.config import versions
from berth.config.versions import ConfigVersion
from berth.server.mirror import Mirror
from extender.kube.client import Client
from extender.kube.runtime import Notifier
from extender.kube.watch import Watch
from profiles import keys
from profiles.config.kube_profile import Profile
from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json
from profiles.policy import Policy

log = logging.getLogger(__name__)


def in_effect(
    history: Sequence[ConfigVersion], resource: Json | None, *, single_scheduler: bool
) -> tuple[ConfigVersion | None, Policy]:
    """Returns the resource's newest version that this server can use, and its policy.

    `history` is oldest first. A deleted resource's versions do not come back with its successor.
    """
    uid = resource["metadata"]["uid"] if resource else None
    policy_of = partial(
        Policy,
        single_scheduler=single_scheduler,
        past_profiles=_past_profiles(history),
        past_cohorts=_past_cohorts(history),
    )
    for version in (each for each in reversed(history) if each.resource_uid == uid):
        try:
            return version, policy_of(version.config, user_is_a_label=not version.knows_users)
        except ConfigError as error:
            log.warning("version skipped", extra={"version": version.version, "error": str(error)})
    return None, policy_of(SchedulerConfig())


def _past_cohorts(history: Sequence[ConfigVersion]) -> dict[str, str | None]:
    cohorts: dict[str, str | None] = {}
    for version in history:
        with suppress(TypeError, AttributeError, KeyError):
            queues = version.stored.get("resource_queues", ())
            cohorts |= {queue["name"]: queue.get("cohort_name") for queue in queues}
    return cohorts


def _past_profiles(history: Sequence[ConfigVersion]) -> list[Profile]:
    by_name: dict[str, Json] = {}
    for version in history:
        with suppress(TypeError, AttributeError):
            by_name |= {p.get("schedulerName", ""): p for p in version.stored.get("profiles", ())}
    profiles = []
    for raw in by_name.values():
        with suppress(ValueError):
            profiles.append(Profile.model_validate(raw))
    return profiles


class ActivePolicy:
    """A replica's read-only view of the active policy.

    The leader stores a version before it reports it, so this view hears of the version first.
    """

    def __init__(self, client: Client, news: Notifier, *, single_scheduler: bool) -> None:
        self._single_scheduler = single_scheduler
        self._resource = Mirror(client, paths.CONFIGS, keys.CONFIG_NAME, news)
        self._versions: dict[str, ConfigVersion] = {}
        self._known: tuple[str | None, Policy] | None = None
        labelled = {"labelSelector": versions.NUMBER}
        stored = Watch(client, paths.CONFIG_MAPS, self._put, self._drop, params=labelled)
        self.watches = [self._resource.watch, stored]

    @property
    def policy(self) -> Policy | None:
        """The active policy, or None until the watches have their first lists."""
        if not all(watch.listed.is_set() for watch in self.watches):
            return None
        resource = self._resource.value
        uid = resource["metadata"]["uid"] if resource else None
        if self._known is None or self._known[0] != uid:
            history = sorted(self._versions.values(), key=lambda each: each.version)
            _, policy = in_effect(history, resource, single_scheduler=self._single_scheduler)
            self._known = uid, policy
        return self._known[1]

    @property
    def status(self) -> Json:
        """The SchedulerConfiguration's status, as the leader last reported it."""
        return (self._resource.value or {}).get("status") or {}

    def newest_first(self) -> list[ConfigVersion]:
        active = self.status.get("activeVersion")
        history = sorted(self._versions.values(), key=lambda each: -each.version)
        return [replace(v, is_active=True) if v.version == active else v for v in history]

    def _put(self, config_map: Json) -> None:
        if version := versions.read_if_sound(config_map):
            self._versions[config_map["metadata"]["uid"]] = version
            self._known = None

    def _drop(self, uid: str) -> None:
        # The leader goes on with a version whose record was deleted, so the policy stays.
        self._versions.pop(uid, None)
