"""The calls that change and read the cluster's configuration, for the commands and the SDK."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace

from berth import lease, paths
from berth.config import reservations, versions
from berth.config.versions import APPLY_ID, ConfigVersion
from berth.errors import BerthError
from extender.informers import convert
from extender.kube.client import ApiError, Client
from profiles import keys
from profiles.config.problems import ConfigError, Problem
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json
from profiles.policy import Policy
from profiles.refusal import quote, suggest

DEFAULT_TIMEOUT = 60
_POLL = 0.05


async def apply(client: Client, config: SchedulerConfig, timeout: float = DEFAULT_TIMEOUT) -> int:
    """Writes the configuration, and returns the new version's number once it is active."""
    checked = await check(client, config)

    async def as_given() -> SchedulerConfig:
        return checked

    return await _write(client, as_given, timeout)


def without_ended(config: SchedulerConfig) -> SchedulerConfig:
    """Returns an earlier version's configuration less the reservations that have ended."""
    booked, now = Policy(config, single_scheduler=True).reservations, time.time()
    if all(now < each.end for each in booked.values()):
        return config
    data = config.to_dict()
    data["reservations"] = [r for r in data["reservations"] if now < booked[r["name"]].end]
    return SchedulerConfig.from_dict(data)


async def set_state(client: Client, queue: str, state: str, timeout: float) -> int:
    """Changes one queue's `state` in whatever version is active. Returns the new one's number."""
    await lease.require_holder(client)

    async def amended() -> SchedulerConfig:
        return with_state(await get(client), queue, state)

    return await _write(client, amended, timeout)


def with_state(version: ConfigVersion, queue: str, state: str) -> SchedulerConfig:
    if queue not in version.queue_states:
        raise BerthError(
            f"there is no queue {quote(queue)}. {suggest(queue, version.queue_states)}"
        )
    if not version.knows_users and version.config.selects_on_user:
        raise BerthError(
            "the active version selects on the label `user`, which a new version would read as "
            "the work's creator. Give those rules `user_label: user`, and apply that first."
        )
    data = version.config.to_dict()
    for each in data["resource_queues"]:
        if each["name"] == queue:
            each.pop("state", None)
            each |= {} if state == "open" else {"state": state}
    return SchedulerConfig.from_dict(data)


async def _write(
    client: Client, make: Callable[[], Awaitable[SchedulerConfig]], timeout: float
) -> int:
    apply_id, is_written = uuid.uuid4().hex, False
    try:
        async with asyncio.timeout(timeout):
            while not is_written:
                is_written = await _try_to_write(client, make, apply_id)
            return await _activation(client, apply_id)
    except TimeoutError:
        outcome = "It is stored, and takes effect once Berth is back."
        raise BerthError(
            f"Berth did not take up the configuration within {timeout:g} s. Is it running? "
            + (outcome if is_written else "Nothing was changed.")
        ) from None


async def check(client: Client, config: SchedulerConfig) -> SchedulerConfig:
    """Returns the configuration, or raises what the server would, even if it was built in code."""
    config = SchedulerConfig.from_dict(config.to_dict())
    config.check_as_new()
    versions.check_size(config)
    policy = Policy(config, single_scheduler=(await lease.require_holder(client)).single_scheduler)
    if policy.reservations:
        current = await active(client)
        await check_reservations(client, policy, current.config if current else None)
    return config


async def check_reservations(client: Client, policy: Policy, old: SchedulerConfig | None) -> None:
    """Raises `ConfigError` if a new or changed reservation cannot be met on the cluster's nodes."""
    given = policy.config.reservations
    if all(old and each in old.reservations for each in given):
        return
    nodes = [convert.node(raw) async for p in client.pages("/api/v1/nodes") for raw in p["items"]]
    unmet = await asyncio.to_thread(reservations.unmet, policy, old, nodes, time.time())
    if unmet:
        raise ConfigError(Problem((), message) for message in unmet)


async def active(client: Client) -> ConfigVersion | None:
    number = await _active_number(client)
    found = await versions.find(client, number) if number else None
    return found and replace(found, is_active=True)


async def get(client: Client, number: int | None = None) -> ConfigVersion:
    if number is None:
        if current := await active(client):
            return current
        raise BerthError("no configuration is active. Apply one with `berth config apply -f FILE`.")
    if (found := await versions.find(client, number)) is None:
        raise BerthError(f"there is no version {number}. `berth config list` shows them all.")
    return replace(found, is_active=number == await _active_number(client))


async def newest_first(client: Client) -> list[ConfigVersion]:
    number = await _active_number(client)
    history = await versions.history(client)
    return [replace(each, is_active=each.version == number) for each in reversed(history)]


async def _active_number(client: Client) -> int | None:
    resource = await client.find(paths.CONFIG) or {}
    number: int | None = resource.get("status", {}).get("activeVersion")
    return number


async def _try_to_write(
    client: Client, make: Callable[[], Awaitable[SchedulerConfig]], apply_id: str
) -> bool:
    """Calls `make` after it has read the resource, so a change in between fails the write."""
    current = await client.find(paths.CONFIG)
    # Wait until the server has seen the last change, which would get no version if overwritten.
    if current and not _is_observed(current):
        await asyncio.sleep(_POLL)
        return False
    metadata: Json = current["metadata"] if current else {"name": keys.CONFIG_NAME}
    metadata["annotations"] = (metadata.get("annotations") or {}) | {APPLY_ID: apply_id}
    resource = {
        "apiVersion": keys.API_VERSION,
        "kind": keys.CONFIG_KIND,
        "metadata": metadata,
        "spec": (await make()).dump(),
    }
    method, path = ("PUT", paths.CONFIG) if current else ("POST", paths.CONFIGS)
    try:
        await client.request(method, path, resource)
    except ApiError as error:
        if error.status == 409:
            return False
        raise
    return True


async def _activation(client: Client, apply_id: str) -> int:
    while True:
        status = (await client.find(paths.CONFIG) or {}).get("status", {})
        if status.get("observedApplyId") == apply_id and status["phase"] == "Failed":
            raise BerthError(f"Berth refused the configuration: {status['message']}")
        ours = await versions.history(client, apply_id=apply_id)
        # A later change may already have replaced this version as the active one.
        if ours and status.get("activeVersion", 0) >= ours[0].version:
            return ours[0].version
        await asyncio.sleep(_POLL)


def apply_id_of(resource: Json) -> str:
    """Returns the apply ID, or empty if `apply` could not have written it: it becomes a label."""
    text: str = (resource["metadata"].get("annotations") or {}).get(APPLY_ID, "")
    return text if len(text) == 32 and text.isascii() and text.isalnum() else ""


def _is_observed(resource: Json) -> bool:
    status = resource.get("status", {})
    observed = status.get("observedGeneration"), status.get("observedApplyId", "")
    return observed == (resource["metadata"]["generation"], apply_id_of(resource))
