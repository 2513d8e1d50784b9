"""Runs the planner against a live cluster: informers feed it, and writers carry out its actions."""

import asyncio
import logging
from functools import partial
from typing import Protocol

from extender.barrier import Barrier
from extender.informers import convert
from extender.informers.declared_kinds import DeclaredKinds
from extender.informers.kinds import KindWatch, Resource
from extender.informers.pods import PodInformer
from extender.kube.client import Client
from extender.kube.runtime import Clock, Pacer, Tasks
from extender.kube.watch import Watch
from extender.planner.model.actions import (
    Action,
    Admitted,
    Cancelled,
    Commit,
    Evict,
    Metered,
    Notice,
    Rebooked,
    SyncPod,
    Withdrawn,
)
from extender.planner.model.objects import Node, ResourceQuota
from extender.planner.planner import Planner
from extender.writers.accounts import Accounts
from extender.writers.booking_store import BookingStore
from extender.writers.deallocations import Deallocations
from extender.writers.events import Events
from extender.writers.evictor import Evictor
from extender.writers.kueue_jobs import KueueJobs
from extender.writers.pending_reasons import ReasonPublisher
from extender.writers.pod_group_status import PodGroups
from extender.writers.pod_sync import PodSync
from extender.writers.suspensions import Suspensions
from profiles.keys import Json
from profiles.policy import Policy
from profiles.workloads import kinds, users
from profiles.workloads.compat import GroupRef
from profiles.workloads.kinds import pod_groups
from profiles.workloads.kinds.adapter import Kind, OwnerSpec
from profiles.workloads.submission import Owner, OwnerRef

log = logging.getLogger(__name__)

_WORKERS = 16
_CHILDREN = [kind.child.kind for kind in kinds.ALL if kind.child]
_PDBS = "/apis/policy/v1/poddisruptionbudgets"


class Listener(Protocol):
    """An observer of the planner, such as the metrics."""

    def decided(self, action: Action, now: float) -> None: ...

    def stepped(self, seconds: float) -> None:
        """The planner has done one piece of work, which took this long."""


class Engine:
    """The planner with its informers, its writers and its barrier, for one term as leader."""

    def __init__(self, client: Client, tasks: Tasks, policy: Policy) -> None:
        self.client, self._tasks = client, tasks
        self.clock = clock = Clock()
        self.planner = planner = Planner(policy)
        self.informer = informer = PodInformer(
            client, planner, tasks, clock, self._pod_changed, self._mode_changed, self._describe
        )
        self.kueue_jobs = KueueJobs(client, informer)
        self._events = events = Events(client)
        self._pod_sync = PodSync(client, planner, clock, self.poke)
        self._suspensions = Suspensions(client, planner, informer.owners, events, clock)
        self._evictor = Evictor(client, planner, self._suspensions, events, clock)
        self._pod_groups = PodGroups(client, informer.namespaces.mode, lambda: planner.policy)
        self.declared_kinds = DeclaredKinds(client, tasks, self._put_workload, self._drop_workload)
        self._is_running = False
        self._reasons = ReasonPublisher(planner, informer, self._pod_sync, events, clock)
        self.accounts = Accounts(client, planner, informer, clock)
        self._deallocations = Deallocations(client, planner, informer, clock)
        informer.devices.on_write = self._deallocations.sync
        self._bookings = BookingStore(client, planner)
        self.barrier = Barrier(client, planner, self._pod_sync, clock, self.poke)
        self._poked = asyncio.Event()
        self._alarm: tuple[float, asyncio.TimerHandle] | None = None
        self._group_refs: dict[str, GroupRef] = {}
        self.listeners: list[Listener] = []
        self.loaded = asyncio.Event()
        """Set once every first list is in. Until then nothing is decided and nothing written."""

    def set_policy(self, policy: Policy) -> None:
        reroutes = policy.routing != self.planner.policy.routing
        self.accounts.set_policy(policy)
        self.planner.set_policy(policy, self.clock())
        self._bookings.sync()
        if self._is_running:
            self._follow_kinds()
        if reroutes:
            self._pod_groups.reconsider()
            self.informer.reconsider()
            self.kueue_jobs.reconsider()
        self.poke()

    def poke(self) -> None:
        """Acts on the planner's pending actions, and wakes it. Call it after every event.

        Actions are taken at once and in order, so that the failure of an old attempt cannot reach a
        bind call for its successor.
        """
        if self.loaded.is_set():
            self._act()
        self._poked.set()

    async def run(self) -> None:
        client = self.client
        self._is_running = True
        self._follow_kinds()
        watches = [
            self.informer.namespaces.watch,
            Watch(client, "/api/v1/nodes", self._put_node, self._drop_node, key="name"),
            Watch(client, "/api/v1/pods", self._put_pod, self._drop_pod),
            Watch(client, "/api/v1/resourcequotas", self._put_quota, self._set_quota),
            Watch(client, _PDBS, self._put_pdb, self._drop_pdb),
        ]
        for watch in self.informer.volumes.watches:
            self._tasks.start(watch.run())
        # Owners come before pods, so that most pods' are known without a read.
        of_kinds = (watch.start() for watch in self._kind_watches())
        stored = self.accounts.load(), self._bookings.load()
        await asyncio.gather(*stored, self.informer.devices.start(), *of_kinds)
        await self.declared_kinds.settled()
        for watch in self.informer.volumes.watches:
            await watch.listed.wait()
        for work in (self._events.run(), *(watch.run() for watch in watches)):
            self._tasks.start(work)
        for watch in watches:
            await watch.listed.wait()
        await self.informer.settled()
        await self.accounts.take_over()
        await self.informer.settled()
        self.planner.restore_bookings(self._bookings.stored)
        self.planner.resume(self.clock())
        self.loaded.set()
        for uid in self.informer.seen:
            self._pod_sync.sync(uid)
        for ref in self.informer.devices.claims:
            self._deallocations.sync(ref)
        writers = self._pod_sync, self._evictor, self._suspensions, self._pod_groups
        for writer in (*writers, self._deallocations):
            writer.queue.start(self._tasks, _WORKERS)
        self.kueue_jobs.reconsider()
        self.kueue_jobs.queue.start(self._tasks, 4)
        self._bookings.queue.start(self._tasks, 1)
        self._reasons.queue.start(self._tasks, 1)
        self._evictor.leftovers.start(self._tasks, 1)
        self._tasks.start(self.accounts.run())
        await self._plan()

    def _follow_kinds(self) -> None:
        given = self.planner.policy.kinds
        self.informer.set_kinds(given, self.declared_kinds.follow(given))

    def _kind_watches(self) -> list[KindWatch]:
        """Returns a watch of each kind with an adapter, and one of the other owners' labels."""
        watch = partial(KindWatch, self.client, self._tasks, drop=self._drop_workload)
        adapted = {Resource(kind.group, kind.name, kind.plural): kind for kind in kinds.ALL}
        noted = (Resource(g, *each) for g, own in users.NOTED_KINDS.items() for each in own.items())
        return [
            *(watch(each, partial(self._put_workload, kind)) for each, kind in adapted.items()),
            *(watch(e, self._put_owner, only_metadata=True) for e in noted if e not in adapted),
        ]

    async def _plan(self) -> None:
        pacer = Pacer()
        while True:
            self._act()
            if self.planner.step(began := self.clock()):
                for listener in self.listeners:
                    listener.stepped(self.clock() - began)
                # Not after the pause, in which an event may empty a committed attempt.
                self._act()
                await pacer.yield_loop()
                continue
            self._poked.clear()
            self._reasons.poke()
            self._wake_at(self.planner.next_alarm())
            await self._poked.wait()
            pacer.resume()

    def _wake_at(self, alarm: float | None) -> None:
        """Sets the timer, unless it is set for that time already, as it is after most events."""
        if self._alarm and self._alarm[0] != alarm:
            self._alarm[1].cancel()
            self._alarm = None
        if alarm and not self._alarm:
            delay = max(alarm - self.clock(), 0.001)
            self._alarm = alarm, asyncio.get_running_loop().call_later(delay, self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self._poked.set()

    def _act(self) -> None:
        for action in self.planner.take_actions():
            for listener in self.listeners:
                listener.decided(action, self.clock())
            match action:
                case Admitted(workload, pods, (flavors, domain)):
                    facts = {"pods": len(pods), "flavors": sorted(flavors), **dict(domain)}
                    log.info("admitted", extra={"workload": str(workload), "to": facts})
                case Withdrawn(workload, _, reason):
                    log.info("withdrawn", extra={"workload": str(workload), "reason": reason})
                    self.barrier.fail(action)
                case Commit():
                    self._tasks.start(self.barrier.commit(action))
                    self._reasons.announce(action)
                case SyncPod(uid):
                    self._sync(uid)
                case Metered() | Cancelled():
                    self.accounts.note(action)
                case Rebooked(name, nodes):
                    log.info("nodes reserved", extra={"reservation": name, "nodes": nodes})
                    self._bookings.sync()
                case Notice(pod, cause, message):
                    name = f"{pod.namespace}/{pod.name}"
                    log.info("notice", extra={"pod": name, "cause": cause, "reason": message})
                    self._events.about_pod(pod, cause, message)
            for pod in action.pods if isinstance(action, Admitted | Withdrawn | Evict) else ():
                self._sync(pod.uid)

    def _sync(self, uid: str) -> None:
        self._pod_sync.sync(uid)
        self._evictor.sync(uid)
        self._deallocations.sync_pod(uid)

    def _put_owner(self, ref: OwnerRef, raw: Json, kind: Kind | None = None) -> None:
        # A kind that is watched for its labels may be declared too, and that watch knows more.
        if kind is None and self.planner.policy.kinds.of(ref.api_version, ref.kind):
            return
        namespace, owner = raw["metadata"]["namespace"], Owner.read(ref, raw, kind)
        if kind in _CHILDREN and kind and owner.owner_spec:
            self._put_group(GroupRef(kind, namespace, ref.name), ref.uid, owner.owner_spec)
        self.informer.put_owner(namespace, owner)
        self.accounts.note_changes(namespace, f"{ref.kind}/{ref.name}", owner.changes)
        if kind:
            self._suspensions.observe(kind, owner, raw)
            self.kueue_jobs.observe(kind, owner, raw)

    def _put_workload(self, kind: Kind, ref: OwnerRef, raw: Json) -> None:
        if kind not in pod_groups.ALL:
            self._put_owner(ref, raw, kind)
            return
        group, owner_spec = (
            GroupRef(kind, raw["metadata"]["namespace"], ref.name),
            kind.owner_spec(raw),
        )
        self._put_group(group, ref.uid, owner_spec)
        self._pod_groups.put_group(group, ref, raw, next(iter(owner_spec.gangs.values())).size)

    def _put_group(self, group: GroupRef, uid: str, owner_spec: OwnerSpec) -> None:
        self._group_refs[uid] = group
        self.informer.put_pod_group(group, uid, owner_spec)

    def _drop_workload(self, uid: str) -> None:
        self.informer.owners.watched.pop(uid, None)
        self._suspensions.forget(uid)
        self.kueue_jobs.forget(uid)
        if group := self._group_refs.pop(uid, None):
            self.informer.put_pod_group(group, uid, None)
            self._pod_groups.drop_group(uid)

    def _put_pdb(self, raw: Json) -> None:
        if pdb := convert.pdb(raw):
            self.planner.put_pdb(pdb)
        else:
            self.planner.drop_pdb(raw["metadata"]["uid"])
        self.poke()

    def _drop_pdb(self, uid: str) -> None:
        self.planner.drop_pdb(uid)
        self.poke()

    def _put_quota(self, raw: Json) -> None:
        self._set_quota(raw["metadata"]["uid"], convert.resource_quota(raw))

    def _set_quota(self, uid: str, quota: ResourceQuota | None = None) -> None:
        self.planner.put_resource_quota(uid, quota)
        self.poke()

    def _put_node(self, raw: Json) -> None:
        self.informer.devices.put_node(convert.node(raw))

    def _describe(self, node: Node) -> None:
        self.planner.put_node(node, self.clock())
        self.poke()

    def _drop_node(self, name: str) -> None:
        self.informer.devices.drop_node(name)
        self.planner.drop_node(name, self.clock())
        self.poke()

    def _put_pod(self, raw: Json) -> None:
        self._pod_sync.observe(raw)
        self._pod_groups.put_pod(raw)
        self._evictor.observe(raw)
        self._suspensions.observe_pod(raw)
        self.accounts.observe(raw)
        self.informer.put(raw)
        self.accounts.note_pod_changes(raw["metadata"]["uid"])

    def _drop_pod(self, uid: str) -> None:
        self._pod_sync.forget(uid)
        self._pod_groups.drop_pod(uid)
        self._reasons.forget(uid)
        self._evictor.forget(uid)
        self._suspensions.forget_pod(uid)
        self.informer.drop(uid)
        self.accounts.forget(uid)

    def _mode_changed(self) -> None:
        self.kueue_jobs.reconsider()
        self._pod_groups.reconsider()

    def _pod_changed(self, uid: str) -> None:
        if self.loaded.is_set():
            self.poke()
            self.barrier.pod_changed(uid)
            self._sync(uid)
