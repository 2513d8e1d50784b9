"""Runs the planner against a live cluster: events in, decisions carried out."""

import asyncio
import logging
from typing import Protocol

from extender.barrier import Barrier
from extender.informers import convert
from extender.informers.kinds import KindWatch
from extender.informers.pods import PodInformer
from extender.kube.client import Client
from extender.kube.runtime import Clock, Pacer, Tasks
from extender.kube.watch import Watch
from extender.planner.cache.actions import (
    Action,
    Admitted,
    Commit,
    Evict,
    Notice,
    SyncPod,
    Withdrawn,
)
from extender.planner.planner import Planner
from extender.writers.events import Events
from extender.writers.evictor import Evictor
from extender.writers.pending_reasons import ReasonPublisher
from extender.writers.pod_group_status import PodGroups
from extender.writers.pod_sync import PodSync
from extender.writers.suspensions import Suspensions
from profiles.keys import Json
from profiles.policy import Policy
from profiles.workloads import kinds
from profiles.workloads.compat import GroupRef
from profiles.workloads.kinds import pod_groups
from profiles.workloads.kinds.adapter import Kind
from profiles.workloads.submission import Owner, OwnerRef

log = logging.getLogger(__name__)

_BUDGETS = "/apis/policy/v1/poddisruptionbudgets"


class Listener(Protocol):
    def decided(self, action: Action, now: float) -> None: ...

    def stepped(self, seconds: float) -> None:
        """The planner has done one piece of work, which took this long."""


class Engine:
    def __init__(self, client: Client, tasks: Tasks, policy: Policy) -> None:
        self.client, self._tasks = client, tasks
        self.clock = Clock()
        self.planner = Planner(policy)
        self.state = self.planner.state
        self.informer = PodInformer(client, self.planner, tasks, self.clock, self._pod_changed)
        self._pod_sync = PodSync(client, self.state, tasks, self.clock, self.poke)
        self.barrier = Barrier(client, self.planner, self._pod_sync, self.clock, self.poke)
        self._poked = asyncio.Event()
        self._alarm: tuple[float, asyncio.TimerHandle] | None = None
        self.loaded = asyncio.Event()
        """Set once every first list is in. Until then nothing is decided and nothing written."""
        self._events = Events(client)
        self._suspensions = Suspensions(client, self.state, tasks, self.loaded)
        self._removals = Evictor(
            client, self.state, self._pod_sync, self._suspensions, self._events
        )
        self._pod_groups = PodGroups(
            client, tasks, self.loaded, lambda name: self.informer.namespaces.mode(name) == "true"
        )
        self._reasons = ReasonPublisher(
            self.state, self.informer, self._pod_sync, self._events, self.clock
        )
        self._group_refs: dict[str, GroupRef] = {}
        self.listeners: list[Listener] = []

    def set_policy(self, policy: Policy) -> None:
        self.planner.set_policy(policy, self.clock())
        self.informer.reconsider()
        self.poke()

    def poke(self) -> None:
        """Call after changing the books. Decisions are acted on at once, in the order made, so
        that the failure of an old start cannot reach a bind call for its successor."""
        if self.loaded.is_set():
            self._act()
        self._poked.set()

    async def run(self) -> None:
        client = self.client
        watches = [
            self.informer.namespaces.watch,
            Watch(client, "/api/v1/nodes", self._put_node, self._drop_node, key="name"),
            Watch(client, "/api/v1/pods", self._put_pod, self._drop_pod),
            Watch(client, _BUDGETS, self._put_pdb, self._drop_pdb),
        ]
        # Owners first, so that most pods' are known without a read.
        of_kinds = (
            KindWatch(client, self._tasks, k, self._put_workload, self._drop_workload)
            for k in kinds.ALL
        )
        await asyncio.gather(*(watch.start() for watch in of_kinds))
        for work in (
            self._events.run(),
            self._removals.run(self._tasks),
            *(watch.run() for watch in watches),
        ):
            self._tasks.start(work)
        for watch in watches:
            await watch.listed.wait()
        await self.informer.settled()
        self.planner.resume(self.clock())
        self.loaded.set()
        for uid in self.state.pods:
            self._pod_sync.sync(uid)
        self._tasks.start(self._reasons.run())
        await self._plan()

    async def _plan(self) -> None:
        pacer = Pacer()
        while True:
            self._act()
            if self.planner.step(began := self.clock()):
                for listener in self.listeners:
                    listener.stepped(self.clock() - began)
                # Not after the pause, in which an event may empty a start that has been committed.
                self._act()
                await pacer.yield_loop()
                continue
            self._poked.clear()
            self._reasons.poke()
            self._wake_at(self.planner.next_alarm())
            await self._poked.wait()
            pacer.resume()

    def _wake_at(self, alarm: float | None) -> None:
        """The planner rests after nearly every event, and mostly with the alarm that it had."""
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
                case Admitted(attempt):
                    flavors, domain = attempt.option
                    facts = {
                        "pods": len(attempt.assumed),
                        "flavors": sorted(flavors),
                        **dict(domain),
                    }
                    log.info("admitted", extra={"workload": str(attempt.workload.key), "to": facts})
                    for uid in attempt.assumed:
                        self._pod_sync.sync(uid)
                case Withdrawn(attempt, members, reason):
                    workload = str(attempt.workload.key)
                    log.info("withdrawn", extra={"workload": workload, "reason": reason})
                    self.barrier.fail(members, reason)
                    for member in members:
                        self._pod_sync.sync(member.pod.uid)
                case Commit(attempt):
                    self._tasks.start(self.barrier.commit(attempt))
                    self._reasons.of_start(attempt)
                case SyncPod(member):
                    self._pod_sync.sync(member.pod.uid)
                case Evict():
                    self._removals.add(action)
                case Notice(member, cause, message):
                    pod = f"{member.pod.namespace}/{member.pod.name}"
                    log.info("notice", extra={"pod": pod, "cause": cause, "reason": message})
                    self._events.about_pod(member.pod, cause, message)

    def _put_workload(self, kind: Kind, ref: OwnerRef, raw: Json) -> None:
        namespace = raw["metadata"]["namespace"]
        if kind.name != pod_groups.POD_GROUP.name:
            self.informer.put_owner(namespace, Owner.read(ref, raw))
            self._suspensions.observe(kind, ref, raw)
            return
        group = self._group_refs[ref.uid] = GroupRef(kind, namespace, ref.name)
        owner_spec = kind.owner_spec(raw)
        self.informer.put_pod_group(group, ref.uid, owner_spec)
        if kind is pod_groups.POD_GROUP:
            self._pod_groups.put_group(ref, raw, next(iter(owner_spec.gangs.values())).size)

    def _drop_workload(self, uid: str) -> None:
        self.informer.owners.watched.pop(uid, None)
        self._suspensions.forget(uid)
        if group := self._group_refs.pop(uid, None):
            self.informer.put_pod_group(group, uid, None)
            self._pod_groups.drop_group(uid)

    def _put_pdb(self, raw: Json) -> None:
        if budget := convert.budget(raw):
            self.planner.put_pdb(budget)
        else:
            self.planner.drop_pdb(raw["metadata"]["uid"])
        self.poke()

    def _drop_pdb(self, uid: str) -> None:
        self.planner.drop_pdb(uid)
        self.poke()

    def _put_node(self, raw: Json) -> None:
        self.planner.put_node(convert.node(raw), self.clock())
        self.poke()

    def _drop_node(self, name: str) -> None:
        self.planner.drop_node(name)
        self.poke()

    def _put_pod(self, raw: Json) -> None:
        self._pod_sync.observe(raw)
        self._pod_groups.put_pod(raw)
        self.informer.put(raw)

    def _drop_pod(self, uid: str) -> None:
        self._pod_sync.forget(uid)
        self._pod_groups.drop_pod(uid)
        self.informer.drop(uid)

    def _pod_changed(self, uid: str) -> None:
        if self.loaded.is_set():
            self.poke()
            self.barrier.pod_changed(uid)
            self._pod_sync.sync(uid)
