"""The objects that an owner's pods depend on, as the API server has them now."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote as in_url

from berth import paths
from berth.api import checked_runtimes
from berth.api.asking import BadQuestion
from extender.kube.client import ApiError, Client
from profiles.keys import Json
from webhook.review import Unavailable

_FROM_THE_CACHE = {"resourceVersion": "0"}


class Prerequisites:
    """A reader that keeps nothing, so that it sees what the same `kubectl apply` has just made."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def with_runtime(self, namespace: str, owner: Json) -> Json:
        with _unavailable():
            return await checked_runtimes.attach(self._client, namespace, owner, [])

    async def priority_class(self, name: str) -> Json | None:
        if not name.strip("."):
            return None
        with _unavailable():
            return await self._client.find(f"{paths.PRIORITY_CLASSES}/{in_url(name, safe='')}")

    async def resource_quotas(self, namespace: str) -> list[Json]:
        with _unavailable():
            return await self._client.items(_path(namespace, "resourcequotas"), _FROM_THE_CACHE)

    async def has_limit_range(self, namespace: str) -> bool:
        with _unavailable():
            return bool(await self._client.items(_path(namespace, "limitranges")))


def _path(namespace: str, plural: str) -> str:
    return f"/api/v1/namespaces/{in_url(namespace, safe='')}/{plural}"


@contextmanager
def _unavailable() -> Iterator[None]:
    try:
        yield
    except (ApiError, BadQuestion) as error:
        raise Unavailable(str(error)) from None
