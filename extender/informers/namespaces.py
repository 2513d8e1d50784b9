"""Which namespaces Berth manages."""

from collections.abc import Callable
from urllib.parse import quote

from extender.kube.client import Client
from extender.kube.watch import Watch
from profiles import keys
from profiles.keys import Json


class Namespaces:
    """The `berth.dev/managed` label of every namespace that has one."""

    def __init__(self, client: Client, on_change: Callable[[str], None]) -> None:
        self._client, self._on_change = client, on_change
        self._modes: dict[str, str] = {}
        labelled = {"labelSelector": keys.MANAGED}
        self.watch = Watch(
            client, "/api/v1/namespaces", self._put, self._set, key="name", params=labelled
        )

    def mode(self, namespace: str) -> str | None:
        """The value of its `berth.dev/managed` label."""
        return self._modes.get(namespace)

    def observed(self) -> set[str]:
        return {namespace for namespace, mode in self._modes.items() if mode == "observe"}

    async def current_mode(self, namespace: str) -> str | None:
        """For a pod that may have been created before the watch heard of its namespace's label."""
        raw = await self._client.find(f"/api/v1/namespaces/{quote(namespace, safe='')}")
        return _mode(raw) if raw else None

    def _put(self, raw: Json) -> None:
        self._set(raw["metadata"]["name"], _mode(raw))

    def _set(self, namespace: str, mode: str | None = None) -> None:
        if self._modes.get(namespace) != mode:
            if mode is None:
                del self._modes[namespace]
            else:
                self._modes[namespace] = mode
            self._on_change(namespace)


def _mode(raw: Json) -> str | None:
    labels: dict[str, str] = raw["metadata"].get("labels") or {}
    return labels.get(keys.MANAGED)
