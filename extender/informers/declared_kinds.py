"""Watches the kinds that the configuration declares, as far as Berth has the rights to."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from extender.informers.kinds import KindWatch, Resource
from extender.kube.client import ApiError, Client
from extender.kube.retry import backoff
from extender.kube.runtime import Tasks
from profiles.config.workload_kinds import WorkloadKind
from profiles.keys import Json
from profiles.workloads.kinds import Kinds, declared
from profiles.workloads.kinds.adapter import Kind
from profiles.workloads.submission import OwnerRef

log = logging.getLogger(__name__)

_PATIENCE = 10
"""Seconds for which a new leader waits for the first lists."""
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_TO_WATCH = frozenset(("list", "watch"))


class Access(NamedTuple):
    """What the API server has of a declared kind, and the verbs that Berth lacks on it."""

    kind: WorkloadKind
    plural: str | None
    lacks: tuple[str, ...] = ()

    @classmethod
    async def of(cls, client: Client, kind: WorkloadKind) -> "Access":
        if (plural := await _plural(client, kind)) is None:
            return cls(kind, None)
        lacks = []
        for verb in ("get", "list", "watch", *["patch"] * bool(kind.suspend_path)):
            asked = {"verb": verb, "group": kind.group, "resource": plural}
            review = await client.post(_REVIEWS, {"spec": {"resourceAttributes": asked}})
            lacks += [] if review["status"]["allowed"] else [verb]
        return cls(kind, plural, tuple(lacks))

    @property
    def problem(self) -> str | None:
        what = f"workload_kinds: {self.kind.kind} of {self.kind.group}"
        if self.plural is None:
            return f"{what} is not in this cluster, or has no namespace. Berth waits for its CRD."
        if not self.lacks:
            return None
        effect = (
            "finds no size in it"
            if "get" in self.lacks
            else "evicts its pods and never suspends it"
        )
        return (
            f"{what}: Berth may not {', '.join(self.lacks)} it, so it {effect}. Add {{apiGroups: "
            f"[{self.kind.group}], resources: [{self.plural}]}} to the chart's rbac.workloadKinds."
        )


async def _plural(client: Client, kind: WorkloadKind) -> str | None:
    for version in (await client.find(f"/apis/{kind.group}") or {}).get("versions", ()):
        found = await client.find(f"/apis/{version['groupVersion']}") or {}
        for each in found.get("resources", ()):
            if each["kind"] == kind.kind and "/" not in each["name"] and each["namespaced"]:
                return str(each["name"])
    return None


class _Followed(NamedTuple):
    """A declared kind, with the task that brings its watch up and the watch once there is one."""

    kind: WorkloadKind
    task: asyncio.Task[None]
    tried: asyncio.Event
    watches: list[KindWatch]


class DeclaredKinds:
    """A watch of each declared kind, which starts as soon as the kind can be watched."""

    def __init__(
        self,
        client: Client,
        tasks: Tasks,
        put: Callable[[Kind, OwnerRef, Json], None],
        drop: Callable[[str], None],
    ) -> None:
        self._client, self._tasks, self._put, self._drop = client, tasks, put, drop
        self._followed: dict[tuple[str, str], _Followed] = {}
        self.problems: dict[tuple[str, str], str] = {}
        """By group and kind, why it is not followed in full."""

    def follow(self, kinds: Kinds) -> set[tuple[str, str]]:
        """Starts and stops watches. Returns the kinds that are new, changed or gone."""
        old = {key: each.kind for key, each in self._followed.items()}
        changed = {key for key in old | kinds.declared if old.get(key) != kinds.declared.get(key)}
        for key in changed:
            self.problems.pop(key, None)
            if gone := self._followed.pop(key, None):
                gone.task.cancel()
                for watch in gone.watches:
                    watch.stop()
            if kind := kinds.declared.get(key):
                tried, watches = asyncio.Event(), list[KindWatch]()
                task = self._tasks.start(self._start(kind, tried, watches))
                self._followed[key] = _Followed(kind, task, tried, watches)
        return changed

    async def settled(self) -> None:
        """Returns once each kind is listed or is known not to be listable, or after a while."""
        try:
            async with asyncio.timeout(_PATIENCE):
                for each in list(self._followed.values()):
                    await each.tried.wait()
        except TimeoutError:
            log.warning("declared kinds not listed yet")

    async def _start(
        self, kind: WorkloadKind, tried: asyncio.Event, watches: list[KindWatch]
    ) -> None:
        for delay in backoff(first=0.25, longest=5):
            try:
                access = await Access.of(self._client, kind)
            except ApiError as error:
                self._note(kind, f"workload_kinds: {kind.kind} cannot be looked up: {error}")
            else:
                self._note(kind, access.problem)
                if access.plural and not watches and _TO_WATCH.isdisjoint(access.lacks):
                    put = partial(self._put, declared.adapter(kind)._replace(plural=access.plural))
                    resource = Resource(kind.group, kind.kind, access.plural)
                    watches.append(KindWatch(self._client, self._tasks, resource, put, self._drop))
                    await watches[0].start()
                if access.problem is None:
                    tried.set()
                    return
            tried.set()
            await asyncio.sleep(delay)

    def _note(self, kind: WorkloadKind, problem: str | None) -> None:
        key = kind.group, kind.kind
        if problem is None:
            self.problems.pop(key, None)
        elif problem != self.problems.get(key):
            self.problems[key] = problem
            log.warning("kind not followed", extra={"reason": problem})
