"""The calls that read usage and history from the leader, for the commands and the SDK."""

from collections.abc import Mapping
from typing import Literal

from berth import lease
from extender.kube.client import Client
from profiles.keys import Json


async def ask(client: Client, what: Literal["usage", "history"], query: Mapping[str, str]) -> Json:
    leader = await lease.require_holder(client)
    return await leader.get(f"/api/{what}", query, timeout=120)
