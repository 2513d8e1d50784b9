"""The pod informer, which tells the planner of each pod whenever it or its owners change."""

import asyncio
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from extender.informers import pod_status
from extender.informers.classifier import Classifier, ObservedPod, Source
from extender.informers.devices.holders import Holders
from extender.informers.devices.informer import Devices
from extender.informers.devices.objects import ClaimRef, TemplateRef
from extender.informers.namespaces import Namespaces
from extender.informers.owners import Owners
from extender.informers.shapes import Shaper
from extender.informers.volumes import Volumes
from extender.kube.client import ApiError, Client
from extender.kube.retry import backoff
from extender.kube.runtime import Clock, Tasks
from extender.planner.model.objects import Node, Pod, Scope
from extender.planner.planner import Planner
from profiles.keys import Json
from profiles.workloads.compat import GroupRef
from profiles.workloads.kinds import Kinds
from profiles.workloads.kinds.adapter import OwnerSpec
from profiles.workloads.submission import Owner, OwnerRef

_AVOIDED_FOR = 600
"""Seconds."""


class PodInformer:
    """The cache of pods, with an index of the owners and PodGroups that each depends on."""

    def __init__(
        self,
        client: Client,
        planner: Planner,
        tasks: Tasks,
        clock: Clock,
        on_change: Callable[[str], None],
        on_mode: Callable[[], None],
        on_node: Callable[[Node], None],
    ) -> None:
        """`on_change` is called with a pod's UID after the planner has been told of it.

        `on_mode` is called when a namespace's `berth.dev/managed` label has changed, and `on_node`
        with a node and its devices when either has.
        """
        self._on_mode = on_mode
        self._planner, self._tasks, self._clock, self._on_change = planner, tasks, clock, on_change
        self.namespaces = Namespaces(client, self._mode_changed)
        self.owners = Owners(client)
        self.volumes = Volumes(client, self._tell_dependents)
        self.devices = Devices(client, tasks, on_node, self._tell_dependents, self.reconsider)
        self._holders = Holders(self._users_of)
        devices = self.devices
        self._shaper = Shaper(devices, devices.claims, self._holders.of, devices.templates.get)
        self._refusals: dict[str, dict[str, asyncio.TimerHandle]] = {}
        self.seen: dict[str, ObservedPod] = {}
        self.dependents: dict[Source, set[str]] = {}
        self._pod_groups: dict[GroupRef, tuple[str, OwnerSpec]] = {}
        """With the UID of each."""
        self._lookups: dict[str, asyncio.Task[None]] = {}
        self._outdated: set[str] = set()
        """The pods whose owners are to be looked up again."""
        self._profiles: Counter[str] = Counter()
        self.profiles_changed = asyncio.Event()

    @property
    def classifier(self) -> Classifier:
        planner = self._planner
        return Classifier(
            planner.policy,
            self.namespaces.mode,
            self._pod_groups,
            planner.pod,
            self.volumes.reach,
            self._refusals,
            self._shaper,
        )

    @property
    def profiles_in_use(self) -> set[str]:
        """The profiles that routed, unbound pods name."""
        return set(self._profiles)

    def put(self, raw: Json) -> None:
        uid = raw["metadata"]["uid"]
        if raw.get("status", {}).get("phase") == "Failed":
            if (seen := self.seen.get(uid)) and seen.was_routed and pod_status.was_refused(raw):
                self._note_refusal(seen.submission.parent, raw["spec"].get("nodeName", ""))
            self.drop(uid)
            return
        seen, before = ObservedPod.read(raw), self.seen.get(uid)
        if before and before.submission.parent == seen.submission.parent:
            seen.submission = seen.submission._replace(owners=before.submission.owners)
            seen.matched = before.matched
            if _was_relabelled(before, seen):
                seen.route_again()
        elif seen.was_routed and seen.lacks_owners:
            owners = self.owners.watched_chain(seen.pod.namespace, seen.submission.parent)
            seen.submission = seen.submission._replace(owners=owners)
        self._count_profile(seen, 1)
        self._count_profile(before, -1)
        self.seen[uid] = seen
        self._relink(uid, before.sources if before else [], seen.sources)
        self._tell(seen)

    def drop(self, uid: str) -> None:
        if seen := self.seen.pop(uid, None):
            self._count_profile(seen, -1)
            self._relink(uid, seen.sources, [])
        # The next holder takes over first, so that shared devices never seem free.
        for ref in seen.device_refs if seen else ():
            self._tell_each(self._holders.note(ref, uid, None))
        self._planner.drop_pod(uid, self._clock())
        self._on_change(uid)

    def put_owner(self, namespace: str, owner: Owner) -> None:
        uid = owner.ref.uid
        _, before = self.owners.watched.get(uid, ("", None))
        self.owners.watched[uid] = namespace, owner
        if before == owner:
            return
        # A Job's spec changes with each pod that succeeds, and that is no news to lone pods.
        only_counts = before is not None and _without_counts(before) == _without_counts(owner)
        was_relabelled = before is not None and _as_routed(before) != _as_routed(owner)
        was_adopted = before is not None and owner.parent not in (None, before.parent)
        for seen in [self.seen[each] for each in self.dependents.get(uid, ())]:
            if was_adopted:
                self._read_owners_again(seen)
            if was_relabelled:
                seen.route_again()
            pod = self._planner.pod(seen.pod.uid)
            if not only_counts or (pod and (pod.gang or pod.obstacle)):
                self._adopt(seen, seen.submission.owners)

    def set_kinds(self, kinds: Kinds, changed: Container[tuple[str, str]]) -> None:
        """Takes up a configuration's adapters. `changed` are by group and kind."""
        self.owners.use(kinds)
        for seen in self.seen.values() if changed else ():
            refs = (owner.ref for owner in seen.submission.owners)
            if any((ref.api_version.partition("/")[0], ref.kind) in changed for ref in refs):
                self._read_owners_again(seen)

    def put_pod_group(self, ref: GroupRef, uid: str, owner_spec: OwnerSpec | None) -> None:
        """Notes a PodGroup's spec, or with none that the group of that UID is gone."""
        before = self._pod_groups.get(ref)
        if owner_spec:
            self._pod_groups[ref] = uid, owner_spec
        elif before and before[0] == uid:
            del self._pod_groups[ref]
        if before != self._pod_groups.get(ref):
            self._tell_dependents([ref])

    def reconsider(self, namespace: str | None = None) -> None:
        for seen in self.seen.values():
            if namespace in (None, seen.pod.namespace):
                self._tell(seen)

    def preview(self, raw: Json) -> Pod:
        """Reads a pod that kube-scheduler asks about before the watch has brought it."""
        return self.classifier.classify(ObservedPod.read(raw))

    async def read_finished(self, raw: Json) -> tuple[Pod, ObservedPod]:
        """Reads a pod that the planner has no use for, with its owners if they can be had."""
        seen = ObservedPod.read(raw)
        with suppress(ApiError):
            owners = await self.owners.chain(seen.pod.namespace, seen.submission.parent)
            seen.submission = seen.submission._replace(owners=owners)
        return self.classifier.classify(seen), seen

    def is_exempt(self, raw: Json) -> bool:
        return ObservedPod.read(raw).is_exempt

    async def settled(self) -> None:
        """Returns once the owners of every pod so far are known."""
        while self._lookups:
            await asyncio.wait(self._lookups.values())

    def _mode_changed(self, namespace: str) -> None:
        self.reconsider(namespace)
        self._on_mode()

    def _note_refusal(self, parent: OwnerRef | None, node: str) -> None:
        """Keeps a controller's next pods off a node whose kubelet has refused one, for a while."""
        if parent is None or node in self._refusals.get(parent.uid, ()):
            return

        def forget() -> None:
            del self._refusals[parent.uid][node]
            if not self._refusals[parent.uid]:
                del self._refusals[parent.uid]
            self._tell_dependents([parent.uid])

        timer = asyncio.get_running_loop().call_later(_AVOIDED_FOR, forget)
        self._refusals.setdefault(parent.uid, {})[node] = timer
        self._tell_dependents([parent.uid])

    def _tell_dependents(self, sources: Iterable[Source]) -> None:
        self._tell_each([uid for source in sources for uid in self.dependents.get(source, ())])

    def _tell_each(self, uids: Iterable[str]) -> None:
        for seen in filter(None, map(self.seen.get, uids)):
            self._tell(seen)

    def _users_of(self, ref: ClaimRef) -> Iterator[Pod]:
        for uid in self.dependents.get(ref, ()):
            yield self._planner.pod(uid) or self.seen[uid].pod

    def _tell(self, seen: ObservedPod) -> None:
        pod = self.classifier.classify(seen)
        if pod.scope is not Scope.UNMANAGED and seen.lacks_owners and pod.uid not in self._lookups:
            if owners := self.owners.watched_chain(pod.namespace, seen.submission.parent):
                self._adopt(seen, owners)
                return
            self._lookups[pod.uid] = self._tasks.start(self._look_up(pod.uid))
        again = [uid for ref in seen.device_refs for uid in self._holders.note(ref, pod.uid, pod)]
        if again:
            pod = self.classifier.classify(seen)
        self._planner.put_pod(pod, self._clock())
        self._on_change(pod.uid)
        self._tell_each(uid for uid in again if uid != pod.uid)

    def _read_owners_again(self, seen: ObservedPod) -> None:
        """Has a pod's owners looked up anew. It keeps those that it has until then."""
        self._outdated.add(uid := seen.pod.uid)
        if uid not in self._lookups:
            self._lookups[uid] = self._tasks.start(self._look_up(uid))

    async def _look_up(self, uid: str) -> None:
        delays = backoff()
        try:
            while (seen := self.seen.get(uid)) and (seen.lacks_owners or uid in self._outdated):
                parent = seen.submission.parent
                self._outdated.discard(uid)
                try:
                    owners = await self.owners.chain(seen.pod.namespace, parent)
                except ApiError:
                    self._outdated.add(uid)
                    await asyncio.sleep(next(delays))
                    continue
                if (seen := self.seen.get(uid)) and seen.submission.parent == parent:
                    if not seen.lacks_owners:
                        seen.route_again()
                    self._adopt(seen, owners)
        finally:
            del self._lookups[uid]
            self._outdated.discard(uid)

    def _adopt(self, seen: ObservedPod, owners: tuple[Owner, ...]) -> None:
        before = seen.sources
        self._refresh_owners(seen, owners)
        self._relink(seen.pod.uid, before, seen.sources)
        self._tell(seen)

    def _refresh_owners(self, seen: ObservedPod, owners: tuple[Owner, ...]) -> None:
        latest = (self.owners.latest(seen.pod.namespace, each.ref) or each for each in owners)
        seen.submission = seen.submission._replace(owners=tuple(latest))

    def _relink(self, uid: str, old: list[Source], new: list[Source]) -> None:
        if old == new:
            return
        for source in set(old):
            self.dependents[source].discard(uid)
            if not self.dependents[source]:
                del self.dependents[source]
        for source in new:
            self.dependents.setdefault(source, set()).add(uid)
        for source in (*old, *new):
            if isinstance(source, TemplateRef):
                self.devices.set_in_use(source, is_in_use=source in self.dependents)

    def _count_profile(self, seen: ObservedPod | None, step: int) -> None:
        if seen and seen.was_routed and not seen.pod.node_name:
            profile = seen.pod.profile
            self._profiles[profile] += step
            if self._profiles[profile] == (step > 0):
                self.profiles_changed.set()
            if not self._profiles[profile]:
                del self._profiles[profile]


def _was_relabelled(before: ObservedPod, now: ObservedPod) -> bool:
    """Whether a user has changed what rules read. Berth's release adds its flavors' labels."""
    is_release = before.gates != now.gates or before.pod.record != now.pod.record
    old, new = before.submission, now.submission
    return old.changes != new.changes or (old.labels != new.labels and not is_release)


def _as_routed(owner: Owner) -> object:
    return owner.labels, owner.changes


def _without_counts(owner: Owner) -> Owner:
    return replace(owner, owner_spec=owner.owner_spec and owner.owner_spec._replace(gangs={}))
