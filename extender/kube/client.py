"""Plain JSON to and from the API server.

kubernetes-asyncio finds the cluster and owns the connections. Its generated models are left out:
they are slow to build and drop fields that they do not know.
"""

import asyncio
import copy
import json
import logging
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import Any, Self, TypeAlias
from urllib.parse import quote, urlencode

import aiohttp
import orjson
from kubernetes_asyncio import client, config

from extender.kube.decoding import decode
from extender.kube.sign_in import SignIn, SignInFailed, proxy_for
from profiles.keys import Json

MERGE_PATCH = "application/merge-patch+json"
_TIMEOUT = aiohttp.ClientTimeout(total=30)
_HEADERS = {
    "Accept": "application/json",
    # Compressing a list of pods takes the API server longer than sending it.
    "Accept-Encoding": "identity",
    "User-Agent": "berth",
}
_PAGE = 250
"""Objects in one page of a list. Two decoded pages are in memory at once."""
_LONGEST_RETRY_AFTER = 10
_NOT_RAW_IN_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
"""YAML refuses these or takes them for line breaks. Escaping all but ASCII would not do, as it
also refuses the pair of escapes in which JSON writes an emoji."""

# It logs a missing kubeconfig, which `connect` reports with the fix.
logging.getLogger("kubernetes_asyncio.config.kube_config").setLevel(logging.ERROR)

Params = Mapping[str, str | int]
Fence: TypeAlias = Callable[[], AbstractContextManager[None]]
"""Is entered for the length of each write, and raises `ApiError` to forbid it."""


class NoCluster(Exception):
    """There is no usable kubeconfig."""


class ApiError(Exception):
    """A request that the API server refused, or did not answer."""

    def __init__(self, status: int, message: str) -> None:
        """A status of 0 means no answer, so a write may or may not have landed."""
        super().__init__(message)
        self.status = status

    @classmethod
    def of(cls, status: int, body: bytes) -> Self:
        try:
            return cls(status, str(orjson.loads(body)["message"]))
        except (ValueError, KeyError, TypeError):
            return cls(status, body[:2000].decode(errors="replace").strip())

    @property
    def is_passing(self) -> bool:
        return self.status in (0, 401, 408, 429) or self.status >= 500


class Client:
    """A connection to one API server."""

    def __init__(self, settings: client.Configuration, sign_in: SignIn | None = None) -> None:
        # Left to aiohttp, the environment and ~/.netrc are read in a thread for every request.
        settings.proxy = settings.proxy or proxy_for(str(settings.host))
        settings.trust_env = False
        # Each caller bounds its own requests, so the Lease need never wait for a connection.
        settings.connection_pool_maxsize = 0
        # Since 3.13 Python refuses authorities with no key identifier, as EKS's have. The chain and
        # the name are still checked.
        settings.disable_strict_ssl_verification = True
        self._settings, self._sign_in = settings, sign_in
        # The library's stubs leave out the members that `_send` uses.
        self._api: Any = client.ApiClient(settings)
        self._fence: Fence = nullcontext
        self._only_metadata = False
        self._not_before: dict[str, float] = {}
        """By path, until when the API server has asked with Retry-After not to be called."""

    @classmethod
    async def connect(
        cls, kubeconfig: str | os.PathLike[str] | None = None, context: str | None = None
    ) -> Self:
        """Finds the cluster as kubectl does."""
        settings = client.Configuration()
        paths = os.fspath(kubeconfig or os.environ.get("KUBECONFIG") or "")
        try:
            if not paths and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(client_configuration=settings)
                return cls(settings)
            sign_in = SignIn(paths or "~/.kube/config", context)
            await sign_in.load_and_set(settings)
            return cls(settings, sign_in)
        except SignInFailed as error:
            raise NoCluster(f"cannot sign in: {error}") from None
        # The loader lets through whatever its parsers and credential plugins raise.
        except Exception as error:
            why = " ".join(str(error).split()).rstrip(".")
            raise NoCluster(
                f"cannot find a cluster in {paths or '~/.kube/config'}: {why}. "
                "Set KUBECONFIG, or pass --kubeconfig or --context."
            ) from None

    @property
    def server(self) -> str:
        return str(self._settings.host)

    def fenced(self, fence: Fence) -> Self:
        """Returns a client on the same connections, whose every write must pass the fence."""
        twin = copy.copy(self)
        twin._fence = fence
        return twin

    def for_metadata(self) -> Self:
        """Returns a client on the same connections, whose lists and watches bring only metadata."""
        twin = copy.copy(self)
        twin._only_metadata = True
        return twin

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._api.close()

    async def get(self, path: str, params: Params | None = None) -> Json:
        return await self.request("GET", path, params=params)

    async def find(self, path: str) -> Json | None:
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def post(self, path: str, body: Json, params: Params | None = None) -> Json:
        return await self.request("POST", path, body, params)

    async def patch(self, path: str, body: Json) -> Json:
        return await self.request("PATCH", path, body, content_type=MERGE_PATCH)

    async def apply(self, collection: str, body: Json, manager: str = "berth") -> Json:
        """Server-side apply: creates the object, or takes over the fields that it gives. Those that
        the same manager gave before, and leaves out now, are removed."""
        path = f"{collection}/{body['metadata']['name']}"
        params = {"fieldManager": manager, "force": "true"}
        text = _NOT_RAW_IN_YAML.sub(lambda c: f"\\u{ord(c[0]):04x}", _encode(body).decode())
        as_yaml = orjson.Fragment(text)
        return await self.request("PATCH", path, as_yaml, params, "application/apply-patch+yaml")

    async def delete(self, path: str, options: Json | None = None) -> None:
        """Deletes an object. It is no error if it is gone already."""
        try:
            await self.request("DELETE", path, options)
        except ApiError as error:
            if error.status != 404:
                raise

    async def items(self, path: str, params: Params | None = None) -> list[Json]:
        return [item async for page in self.pages(path, params) for item in page["items"]]

    async def pages(self, path: str, params: Params | None = None) -> AsyncIterator[Json]:
        """Yields a list's pages. The API server writes each while the caller reads the last."""
        params = {"limit": _PAGE, **(params or {})}
        page = await self.get(path, params)
        while token := page["metadata"].get("continue"):
            coming = asyncio.create_task(self.get(path, {**params, "continue": token}))
            try:
                yield page
                page = await coming
            finally:
                coming.cancel()
        yield page

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        params: Params | None = None,
        content_type: str = "application/json",
    ) -> Json:
        with self._expecting_answer():
            async with await self._send(method, path, body, params, content_type) as response:
                return decode(await response.read())

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: Any = None,
        params: Params | None = None,
        content_type: str = "application/json",
        timeout: aiohttp.ClientTimeout = _TIMEOUT,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        with self._expecting_answer():
            sent = self._send(method, path, body, params, content_type, timeout, headers)
            async with await sent as response:
                yield response

    async def _send(
        self,
        method: str,
        path: str,
        body: Any,
        params: Params | None,
        content_type: str,
        timeout: aiohttp.ClientTimeout = _TIMEOUT,
        headers: Mapping[str, str] | None = None,
    ) -> aiohttp.ClientResponse:
        """Sends on the library's session directly, as its own `request` encodes a body slowly."""
        if (wait := self._not_before.get(path, 0) - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        headers = {"Content-Type": content_type, **_HEADERS, **(headers or {})}
        if self._only_metadata:
            kind = "PartialObjectMetadata" + "List" * ("watch" not in (params or ()))
            headers["Accept"] = f"application/json;as={kind};g=meta.k8s.io;v=v1"
        rest, sign_in = self._api.rest_client, self._sign_in

        async def send() -> aiohttp.ClientResponse:
            await self._api.update_params_for_auth(headers, [], ["BearerToken"])
            with nullcontext() if method == "GET" else self._fence():
                sent: aiohttp.ClientResponse = await rest.pool_manager.request(
                    method,
                    f"{self.server}{path}?{urlencode(params)}" if params else self.server + path,
                    data=None if body is None else _encode(body),
                    headers=headers,
                    timeout=timeout,
                    proxy=rest.proxy or None,
                    proxy_headers=rest.proxy_headers,
                    server_hostname=rest.server_hostname or None,
                )
            return sent

        if sign_in and sign_in.has_expired:
            await sign_in.renew(self._settings)
        response = await send()
        if response.status == 401 and sign_in and (refused := headers.get("authorization")):
            await response.read()
            if await sign_in.renew(self._settings, refused=refused):
                response = await send()
        if response.status >= 300:
            self._note_retry_after(path, response.headers.get("Retry-After", ""))
            async with response:
                raise ApiError.of(response.status, await response.read())
        return response

    def _note_retry_after(self, path: str, seconds: str) -> None:
        now = time.monotonic()
        for past in [each for each, until in self._not_before.items() if until <= now]:
            del self._not_before[past]
        if seconds.isdecimal():
            self._not_before[path] = now + min(int(seconds), _LONGEST_RETRY_AFTER)

    @contextmanager
    def _expecting_answer(self) -> Iterator[None]:
        try:
            yield
        except SignInFailed as error:
            raise ApiError(401, f"cannot sign in: {error}") from None
        except (aiohttp.ClientError, OSError, orjson.JSONDecodeError) as error:
            why = str(error) or type(error).__name__
            raise ApiError(0, f"no answer from the cluster at {self.server}: {why}") from None


def _encode(body: Any) -> bytes:
    try:
        return orjson.dumps(body)
    # A user's file may have half a surrogate pair, a huge number or very deep nesting.
    except orjson.JSONEncodeError:
        return json.dumps(body).encode()


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}"
