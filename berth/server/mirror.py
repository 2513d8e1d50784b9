"""One object of the cluster's, as last heard of."""

from extender.kube.client import Client
from extender.kube.runtime import Notifier
from extender.kube.watch import Watch
from profiles.keys import Json


class Mirror:
    def __init__(self, client: Client, collection: str, name: str, news: Notifier) -> None:
        self.value: Json | None = None
        self._news = news
        # Selected by name, which is what lets RBAC grant the watch on this object alone.
        only = {"fieldSelector": f"metadata.name={name}"}
        self.watch = Watch(
            client, collection, self._set, lambda _: self._set(None), key="name", params=only
        )

    def _set(self, value: Json | None) -> None:
        self.value = value
        self._news.tell()
