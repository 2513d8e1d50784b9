"""Runs the planner against a live cluster: events in, decisions carried out."""

import asyncio
import logging
from contextlib import suppress

from extender.barrier import Barrier
from extender.cluster import evictions, reading
from extender.cluster.client import Client
from extender.cluster.intake import Intake
from extender.cluster.marks import Marks
from extender.cluster.pacing import Clock, Pacer, Tasks
from extender.cluster.watch import Watch
from extender.planner.decisions import Admitted, Commit, Evict, Rewrite, Withdrawn
from extender.planner.planner import Planner
from profiles.keys import Json
from profiles.policy import Policy

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, client: Client, tasks: Tasks, policy: Policy) -> None:
        self._client, self._tasks = client, tasks
        self.clock = Clock()
        self.planner = Planner(policy)
        self.books = self.planner.books
        self.intake = Intake(client, self.planner, tasks, self.clock, self._pod_changed)
        self._marks = Marks(client, self.books, tasks, self.clock, self.poke)
        self.barrier = Barrier(client, self.planner, self._marks, self.clock, self.poke)
        self._poked = asyncio.Event()
        self.loaded = asyncio.Event()
        """Set once every first list is in. Until then nothing is decided and nothing written."""

    def set_policy(self, policy: Policy) -> None:
        self.planner.set_policy(policy, self.clock())
        self.intake.reconsider()
        self.poke()

    def poke(self) -> None:
        """Call after changing the books. Decisions are acted on at once, in the order made, so
        that the failure of an old start cannot reach a bind call for its successor."""
        if self.loaded.is_set():
            self._act()
        self._poked.set()

    async def run(self) -> None:
        client = self._client
        watches = [
            self.intake.namespaces.watch,
            Watch(client, "/api/v1/nodes", self._put_node, self._drop_node, key="name"),
            Watch(client, "/api/v1/pods", self._put_pod, self._drop_pod),
        ]
        for watch in watches:
            self._tasks.start(watch.run())
        for watch in watches:
            await watch.listed.wait()
        await self.intake.settled()
        self.planner.resume(self.clock())
        self.loaded.set()
        for uid in self.books.members:
            self._marks.sync(uid)
        await self._plan()

    async def _plan(self) -> None:
        pacer = Pacer()
        while True:
            self._act()
            if self.planner.step(self.clock()):
                self._act()
                await pacer.breathe()
                continue
            self._poked.clear()
            alarm = self.planner.next_alarm()
            with suppress(TimeoutError):
                async with asyncio.timeout(alarm and max(alarm - self.clock(), 0.001)):
                    await self._poked.wait()

    def _act(self) -> None:
        for decision in self.planner.take_decisions():
            match decision:
                case Admitted(start):
                    flavors, domain = start.option
                    facts = {"pods": len(start.slots), "flavors": sorted(flavors), **dict(domain)}
                    log.info("admitted", extra={"workload": str(start.workload.key), "to": facts})
                    for uid in start.slots:
                        self._marks.sync(uid)
                case Withdrawn(start, members, reason):
                    workload = str(start.workload.key)
                    log.info("withdrawn", extra={"workload": workload, "reason": reason})
                    self.barrier.fail(members, reason)
                    for member in members:
                        self._marks.sync(member.pod.uid)
                case Commit(start):
                    self._tasks.start(self.barrier.commit(start))
                case Rewrite(member):
                    self._marks.sync(member.pod.uid)
                case Evict(member, reason):
                    pod = f"{member.pod.namespace}/{member.pod.name}"
                    log.info("evicting", extra={"pod": pod, "reason": reason})
                    self._tasks.start(evictions.evict(self._client, self.books, member))

    def _put_node(self, raw: Json) -> None:
        self.planner.put_node(reading.node(raw), self.clock())
        self.poke()

    def _drop_node(self, name: str) -> None:
        self.planner.drop_node(name)
        self.poke()

    def _put_pod(self, raw: Json) -> None:
        self._marks.observe(raw)
        self.intake.put(raw)

    def _drop_pod(self, uid: str) -> None:
        self._marks.forget(uid)
        self.intake.drop(uid)

    def _pod_changed(self, uid: str) -> None:
        if self.loaded.is_set():
            self.poke()
            self.barrier.pod_changed(uid)
            self._marks.sync(uid)
