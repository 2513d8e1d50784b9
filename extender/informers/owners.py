"""Looks up the workloads that own a pod: among those that are watched, or else by a read."""

import asyncio
import re
import time
from dataclasses import replace
from urllib.parse import quote

from extender.kube.client import ApiError, Client
from profiles.keys import Json
from profiles.workloads.kinds import BUILT_IN, Kinds
from profiles.workloads.submission import Owner, OwnerRef

_FRESH_SECONDS = 2
"""Long enough for one read to serve a controller's burst of pods."""
_MAX_DEPTH = 6
_API_VERSION = re.compile(r"([a-z0-9][-a-z0-9.]*/)?v[a-z0-9]+")


class Owners:
    """The owners of pods: a cache of those that are watched, and shared reads of the rest."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._reads: dict[tuple[str, OwnerRef], tuple[float, asyncio.Task[Owner]]] = {}
        """Oldest first."""
        self.watched: dict[str, tuple[str, Owner]] = {}
        """By UID, with its namespace. Empty on a replica that does not lead."""
        self._resources: dict[tuple[str, str], Json] = {}
        self._turns = asyncio.Semaphore(16)
        self._kinds = BUILT_IN

    def use(self, kinds: Kinds) -> None:
        """Reads owners with the adapters of this configuration from now on."""
        if kinds is not self._kinds and kinds.declared != self._kinds.declared:
            self._reads.clear()
        self._kinds = kinds

    async def chain(self, namespace: str, ref: OwnerRef | None) -> tuple[Owner, ...]:
        """Returns the owners, nearest first. Raises `ApiError` where another try may succeed."""
        owners: list[Owner] = []
        while ref and len(owners) < _MAX_DEPTH:
            # Shielded, because other callers share the read.
            owner = self.latest(namespace, ref) or await asyncio.shield(
                self._read_once(namespace, ref)
            )
            owners.append(owner)
            ref = owners[-1].parent
        return tuple(owners)

    def watched_chain(self, namespace: str, ref: OwnerRef | None) -> tuple[Owner, ...]:
        """Returns what `chain` would with no wait, or nothing unless every owner is watched."""
        owners: list[Owner] = []
        while ref and len(owners) < _MAX_DEPTH:
            if (owner := self.latest(namespace, ref)) is None:
                return ()
            owners.append(owner)
            ref = owner.parent
        return tuple(owners)

    def latest(self, namespace: str, ref: OwnerRef) -> Owner | None:
        """Returns a watched owner. A tenant wrote the reference, so the namespace must match."""
        home, owner = self.watched.get(ref.uid, ("", None))
        return owner if owner and home == namespace and owner.ref[1:] == ref[1:] else None

    async def resource(self, ref: OwnerRef) -> Json | None:
        """Returns the API server's description of an owner's kind, if it serves that kind."""
        # A reference is the submitter's text, and must not steer Berth to some other path.
        if not _API_VERSION.fullmatch(ref.api_version):
            return None
        if (ref.api_version, ref.kind) not in self._resources:
            for resource in (await self._client.find(_root(ref)) or {}).get("resources", ()):
                if "/" not in resource["name"]:
                    self._resources[ref.api_version, resource["kind"]] = resource
        return self._resources.get((ref.api_version, ref.kind))

    def _read_once(self, namespace: str, ref: OwnerRef) -> asyncio.Task[Owner]:
        now = time.monotonic()
        while self._reads and self._reads[oldest := next(iter(self._reads))][0] < now:
            del self._reads[oldest]
        if (namespace, ref) not in self._reads:
            task = asyncio.create_task(self._read(namespace, ref))
            self._reads[namespace, ref] = now + _FRESH_SECONDS, task
        return self._reads[namespace, ref][1]

    async def _read(self, namespace: str, ref: OwnerRef) -> Owner:
        try:
            async with self._turns:
                path = await self.path(namespace, ref)
                raw = await self._client.get(path) if path else {}
        except ApiError as error:
            if error.is_passing:
                self._reads.pop((namespace, ref), None)
                raise
            raw = {}
        # Another object of the same name is not the owner.
        raw = raw if raw.get("metadata", {}).get("uid") == ref.uid else {}
        owner = Owner.read(ref, raw, self._kinds.of(ref.api_version, ref.kind))
        # Only a watch has it resumed, and there may be no right to watch a declared kind.
        if owner.kind and owner.kind.workload_type and owner.owner_spec:
            return replace(owner, owner_spec=owner.owner_spec._replace(can_suspend=False))
        return owner

    async def path(self, namespace: str, ref: OwnerRef) -> str | None:
        if not ref.name.strip(".") or (resource := await self.resource(ref)) is None:
            return None
        scope = f"/namespaces/{quote(namespace, safe='')}" if resource["namespaced"] else ""
        return f"{_root(ref)}{scope}/{resource['name']}/{quote(ref.name, safe='')}"


def _root(ref: OwnerRef) -> str:
    return f"/apis/{ref.api_version}" if "/" in ref.api_version else f"/api/{ref.api_version}"
