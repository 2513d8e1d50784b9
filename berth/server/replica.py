"""One server's view of the cluster, and its periods as the leader."""

import asyncio
import logging

from berth.lease import Holder
from berth.server import gc_tuning
from berth.server.access import Access
from berth.server.active_policy import ActivePolicy
from berth.server.certificates import Certificates, ClusterCertificates
from berth.server.election import Election
from berth.server.leader import Leader, Setting
from berth.server.metrics import Metrics
from berth.server.options import Options
from berth.server.priority_classes import PriorityClasses
from berth.server.registration import Registration
from extender.informers.namespaces import Namespaces
from extender.kube.client import Client
from extender.kube.runtime import Notifier, Tasks, first_of
from profiles.policy import Policy

log = logging.getLogger(__name__)


class Replica:
    """One server: its watches, certificates and election, and its leader's work once elected."""

    def __init__(self, client: Client, options: Options, us: Holder, webhook_url: str) -> None:
        self.client, self.options = client, options
        self.news = news = Notifier()
        self.election = Election(client, us, options.lease_seconds, news)
        self.namespaces = Namespaces(client, lambda _: None)
        self.priority_classes = PriorityClasses(client, news)
        self._registration = registration = Registration(client, news)
        self.active = ActivePolicy(client, news, single_scheduler=options.single_scheduler)
        self.certificates = (
            ClusterCertificates(client, news, registration, options.in_cluster.webhook_secret)
            if options.in_cluster
            else Certificates()
        )
        self._fenced = client.fenced(self.election.fence)
        self.metrics, self.access = Metrics(), Access(client)
        shared = self.certificates, registration, self.priority_classes, self.metrics
        self._setting = Setting(options, news, *shared, webhook_url, us.extender)
        self.leader = Leader(self._fenced, self._setting)
        """The leader that is running, or else the next one."""
        self.has_started = False
        self.is_stopping = False
        self.failure: str | None = None
        self._has_led = False
        self._tasks = Tasks()

    @property
    def policy(self) -> Policy | None:
        return self.leader.policy or self.active.policy

    async def follow(self) -> None:
        """Runs the work of every replica, until cancelled or until a part of it fails."""
        self._tasks.start(self._start())
        await self._tasks.run()

    async def stand(self) -> None:
        """Stands for election and leads when elected, until stopping or until some work fails."""
        try:
            await first_of(self._stand(), self._until_stopping())
        finally:
            await self.election.stop_writing()
            await self.election.give_up()

    def stop(self, failure: BaseException | None = None) -> None:
        self.is_stopping = True
        if failure and not self.failure:
            self.failure = type(failure).__name__
        self.news.tell()

    async def _start(self) -> None:
        parts = self.election, self.namespaces, self.priority_classes, self._registration
        watches = [*(part.watch for part in parts), *self.active.watches]
        watches.append(self._registration.of_owners.watch)
        for watch in watches:
            self._tasks.start(watch.run())
        await self._registration.watch.listed.wait()
        await self.certificates.start(self._tasks)
        self.news.tell()
        await asyncio.gather(*(watch.listed.wait() for watch in watches))
        await self.news.until(self._can_serve)
        self.has_started = True
        urls = {"webhook": self._setting.webhook_url, "extender": self.election.us.extender}
        log.info("ready", extra={**urls, "http": self.election.us.address})

    def _can_serve(self) -> bool:
        if self.priority_classes.missing:
            return False
        if not self.options.in_cluster:
            return self.leader.is_in_force
        # Readiness cannot wait for a call, as the Service sends none to an unready replica.
        shown = self.certificates.webhook.identity
        return shown is not None and self._registration.trusts(shown.authority)

    async def _stand(self) -> None:
        await self.news.until(lambda: self.certificates.authorities)
        while not self.is_stopping:
            await self.election.win()
            await first_of(self.election.keep(), self._lead())

    async def _lead(self) -> None:
        while True:
            if self._has_led:
                gc_tuning.sweep()
            self._has_led = True
            try:
                await first_of(self.leader.run(), self._until_switched())
            finally:
                self.leader = Leader(self._fenced, self._setting)
                self.news.tell()

    async def _until_switched(self) -> None:
        await self.news.until(lambda: self._registration.is_bypassed != self.leader.is_bypassed)
        log.warning("bypass on" if self._registration.is_bypassed else "bypass off")

    async def _until_stopping(self) -> None:
        await self.news.until(lambda: self.is_stopping)
        await self.election.stop_writing()
