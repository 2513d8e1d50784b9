"""Watches one kind of workload, for as long as the cluster has that kind."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from extender.kube.client import Client
from extender.kube.runtime import Tasks
from extender.kube.watch import Watch
from profiles.keys import Json
from profiles.workloads.submission import OwnerRef

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class Resource(NamedTuple):
    """A kind, as the API server names it."""

    group: str
    name: str
    plural: str

    @property
    def built_in(self) -> bool:
        """A CRD's group must have a dot in it."""
        return "." not in self.group


class KindWatch:
    """A watch that starts when the kind's CRD is served, and stops when it goes."""

    def __init__(
        self,
        client: Client,
        tasks: Tasks,
        kind: Resource,
        put: Callable[[OwnerRef, Json], None],
        drop: Callable[[str], None],
        *,
        only_metadata: bool = False,
    ) -> None:
        """`drop` is called with a UID."""
        self._client, self._tasks, self._kind = client, tasks, kind
        self._put, self._drop = put, drop
        self._reader = client.for_metadata() if only_metadata else client
        self._version: str | None = None
        self._running: tuple[Watch, asyncio.Task[None]] | None = None
        self._of_crd: asyncio.Task[None] | None = None
        self._uids: set[str] = set()

    def stop(self) -> None:
        if self._of_crd:
            self._of_crd.cancel()
        self._follow(None)

    async def start(self) -> None:
        """Returns once its objects are listed, or it is known that there is no such kind."""
        if self._kind.built_in:
            self._follow("v1")
        else:
            # One by name, because a list of all the CRDs can run to tens of megabytes.
            only = {"fieldSelector": f"metadata.name={self._kind.plural}.{self._kind.group}"}
            crd = Watch(
                self._client, _CRDS, self._put_crd, lambda _: self._follow(None), params=only
            )
            self._of_crd = self._tasks.start(crd.run())
            await crd.listed.wait()
        while self._running and not self._running[0].listed.is_set():
            watch, task = self._running
            listed = self._tasks.start(_wait(watch.listed))
            await asyncio.wait([listed, task], return_when=asyncio.FIRST_COMPLETED)
            listed.cancel()

    def _put_crd(self, crd: Json) -> None:
        conditions = crd.get("status", {}).get("conditions") or ()
        is_served = any((c["type"], c["status"]) == ("Established", "True") for c in conditions)
        served = [each for each in crd["spec"]["versions"] if each["served"] and is_served]
        served.sort(key=lambda version: not version["storage"])
        self._follow(served[0]["name"] if served else None)

    def _follow(self, version: str | None) -> None:
        if version == self._version:
            return
        if self._running:
            self._running[1].cancel()
        self._version, self._running = version, None
        for uid in list(self._uids):
            self._drop_one(uid)
        if version:
            root = f"/apis/{self._kind.group}" if self._kind.group else "/api"
            path = f"{root}/{version}/{self._kind.plural}"
            watch = Watch(self._reader, path, self._put_one, self._drop_one)
            self._running = watch, self._tasks.start(watch.run())

    def _put_one(self, raw: Json) -> None:
        kind, metadata = self._kind, raw["metadata"]
        self._uids.add(metadata["uid"])
        version = f"{kind.group}/{self._version}".removeprefix("/")
        self._put(OwnerRef(version, kind.name, metadata["name"], metadata["uid"]), raw)

    def _drop_one(self, uid: str) -> None:
        self._uids.discard(uid)
        self._drop(uid)


async def _wait(event: asyncio.Event) -> None:
    await event.wait()
