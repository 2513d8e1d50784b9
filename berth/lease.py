"""The Lease through which the server says where it is."""

from datetime import UTC, datetime
from typing import NamedTuple

import aiohttp
from yarl import URL

from berth import paths
from berth.certs import LOOPBACK
from berth.errors import BerthError
from extender.cluster.client import Client
from profiles.keys import Json

_NAME = "berth"
_ADDRESS = "berth.dev/address"
_SINGLE_SCHEDULER = "berth.dev/single-scheduler"


class Holder(NamedTuple):
    identity: str
    address: str
    """The URL of its HTTP port."""
    single_scheduler: bool

    async def get(self, path: str, timeout: float = 30) -> Json:
        if URL(self.address).host != LOOPBACK:
            raise BerthError(f"Berth's Lease names {self.address}, which is not on this machine")
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=timeout)) as session,
                session.get(self.address + path) as response,
            ):
                if response.status == 503:
                    raise BerthError("Berth is still starting. Try again shortly.")
                response.raise_for_status()
                answer: Json = await response.json()
                return answer
        except (aiohttp.ClientError, TimeoutError):
            raise BerthError(f"Berth does not answer at {self.address}. Is it running?") from None


async def holder(client: Client) -> Holder | None:
    lease = await client.find(f"{paths.LEASES}/{_NAME}")
    if lease is None or not (identity := lease["spec"].get("holderIdentity")):
        return None
    notes = lease["metadata"].get("annotations") or {}
    return Holder(identity, notes.get(_ADDRESS, ""), notes.get(_SINGLE_SCHEDULER) == "true")


async def require_holder(client: Client) -> Holder:
    if found := await holder(client):
        return found
    raise BerthError(
        f"Berth is not running in the cluster at {client.server}. "
        "Start it with `berth serve --standalone`, or try `berth sandbox`."
    )


async def take(client: Client, us: Holder) -> None:
    """Two servers would each admit a whole quota, so a live holder keeps the Lease."""
    other = await holder(client)
    if other and other.address != us.address and await _is_alive(other):
        raise BerthError(f"another Berth serves this cluster, at {other.address}. Stop it first.")
    notes = {_ADDRESS: us.address, _SINGLE_SCHEDULER: str(us.single_scheduler).lower()}
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": _NAME, "annotations": notes},
        "spec": {"holderIdentity": us.identity, "acquireTime": now},
    }
    await client.apply(paths.LEASES, lease)


async def give_up(client: Client) -> None:
    await client.patch(f"{paths.LEASES}/{_NAME}", {"spec": {"holderIdentity": None}})


async def _is_alive(other: Holder) -> bool:
    try:
        return (await other.get("/api/identity", timeout=2)).get("identity") == other.identity
    except BerthError:
        return False
