"""A watched copy of one cluster object."""

from extender.kube.client import Client
from extender.kube.runtime import Notifier
from extender.kube.watch import Watch
from profiles.keys import Json


class Mirror:
    """The last seen state of one named object, or None while it is absent."""

    def __init__(self, client: Client, collection: str, name: str, news: Notifier) -> None:
        self.value: Json | None = None
        self._news = news
        # Selecting by name is what lets RBAC grant the watch on this object alone.
        only = {"fieldSelector": f"metadata.name={name}"}
        self.watch = Watch(
            client, collection, self._set, lambda _: self._set(None), key="name", params=only
        )

    def _set(self, value: Json | None) -> None:
        self.value = value
        self._news.tell()
