"""The Lease that says which replica leads and where it is, and calls to that replica."""

from contextlib import AbstractAsyncContextManager
from typing import NamedTuple
from urllib.parse import quote

import aiohttp
import orjson
from yarl import URL

from berth import paths
from berth.errors import BerthError
from berth.tls.certificates import LOOPBACK
from extender.kube.client import ApiError, Client, Params, pod_path
from profiles import keys
from profiles.keys import Json

PATH = f"{paths.LEASES}/{paths.SERVER}"
KEY_HEADER = "Berth-Key"
_NOTES = {name: f"{keys.GROUP}/{name}" for name in ("address", "extender", "pod", "key")}
_SINGLE_SCHEDULER = "berth.dev/single-scheduler"


class NotAViewer(BerthError):
    """The error for someone who may not reach the leader through the API server."""


class Holder(NamedTuple):
    """The replica that holds the Lease, and where to reach it."""

    identity: str
    single_scheduler: bool
    address: str
    """The URL of its HTTP port."""
    extender: str
    """The URL of its extender port."""
    pod: str
    """The name of its pod, or empty for a standalone server."""
    key: str
    """A secret that shows its HTTP port that the caller may read the Lease, unlike just any pod."""

    @classmethod
    def of(cls, lease: Json | None) -> "Holder | None":
        if lease is None or not (identity := lease.get("spec", {}).get("holderIdentity")):
            return None
        notes = lease["metadata"].get("annotations") or {}
        texts = {name: notes.get(key, "") for name, key in _NOTES.items()}
        return cls(identity, notes.get(_SINGLE_SCHEDULER) == "true", **texts)

    def annotations(self) -> dict[str, str]:
        notes = {key: getattr(self, name) for name, key in _NOTES.items()}
        return notes | {_SINGLE_SCHEDULER: str(self.single_scheduler).lower()}


class Leader:
    """A client of the leader's HTTP port: direct if standalone, else through the API server."""

    def __init__(self, client: Client, holder: Holder) -> None:
        self._client, self._holder = client, holder
        self.single_scheduler = holder.single_scheduler

    async def get(self, path: str, params: Params | None = None, timeout: float = 30) -> Json:
        return await self._call("GET", path, None, params, timeout)

    async def post(
        self, path: str, body: Json, params: Params | None = None, timeout: float = 30
    ) -> Json:
        """Posts JSON. As in `get`, a 4xx raises the body's text, or the `message` in its JSON."""
        return await self._call("POST", path, body, params, timeout)

    async def _call(
        self, method: str, path: str, body: Json | None, params: Params | None, timeout: float
    ) -> Json:
        holder, limit = self._holder, aiohttp.ClientTimeout(total=timeout)
        where = f"in pod {holder.pod}" if holder.pod else f"at {holder.address}"
        try:
            async with aiohttp.ClientSession(timeout=limit) as session:
                async with self._open(session, method, path, body, params) as response:
                    content = await response.read()
                if response.status >= 300:
                    raise ApiError.of(response.status, content)
            answer: Json = orjson.loads(content)
            return answer
        except ApiError as error:
            if error.status == 403 and "pods/proxy" in str(error):
                raise NotAViewer(f"{error}. Ask for the role berth-viewer.") from None
            if error.is_passing:
                raise BerthError(f"Berth cannot answer {where}: {error}") from None
            raise BerthError(str(error)) from None
        except (aiohttp.ClientError, TimeoutError, ValueError):
            raise BerthError(f"Berth does not answer {where}. Is it running?") from None

    def _open(
        self,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        body: Json | None,
        params: Params | None,
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        holder, url = self._holder, URL(self._holder.address)
        if holder.pod:
            port = quote(f":{url.port}")
            proxy = f"{pod_path(keys.OWN_NAMESPACE, holder.pod)}{port}/proxy{path}"
            key = {KEY_HEADER: holder.key}
            return self._client.open(
                method, proxy, body, params, timeout=session.timeout, headers=key
            )
        if url.host != LOOPBACK:
            raise BerthError(f"Berth's Lease names {url}, which is not on this machine")
        return session.request(method, holder.address + path, json=body, params=params)


async def require_holder(client: Client) -> Leader:
    if found := Holder.of(await client.find(PATH)):
        return Leader(client, found)
    raise BerthError(
        f"Berth is not running in the cluster at {client.server}. "
        "Install its chart, start it with `berth serve --standalone`, or try `berth sandbox`."
    )
