"""The work that only the leader does. Each new leader starts from nothing, as after a restart."""

from functools import partial
from typing import NamedTuple

from yarl import URL

from berth import paths
from berth.manifests import crds
from berth.server import first_config, gc_tuning
from berth.server.certificates import Certificates
from berth.server.config_follower import ConfigFollower
from berth.server.metrics import Metrics
from berth.server.options import Options
from berth.server.priority_classes import PriorityClasses
from berth.server.registration import Registrar, Registration
from berth.server.scheduler_file import SchedulerFile
from berth.server.scheduler_pods import SchedulerPods
from extender import verbs
from extender.engine import Engine
from extender.kube.client import Client
from extender.kube.retry import retry
from extender.kube.runtime import Notifier, Tasks
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.render import ClientTls


class Setting(NamedTuple):
    """The parts of a replica that outlast each of its leaders."""

    options: Options
    news: Notifier
    certificates: Certificates
    registration: Registration
    priority_classes: PriorityClasses
    metrics: Metrics
    webhook_url: str
    extender_url: str
    """Both URLs are this replica's own."""


class Leader:
    """One period of leadership: the engine, its verbs, and the upkeep of Berth's objects."""

    def __init__(self, client: Client, setting: Setting) -> None:
        """`client` writes only while this replica holds the Lease."""
        self._client, self._setting, self._tasks = client, setting, Tasks()
        self.engine = Engine(client, self._tasks, Policy(SchedulerConfig()))
        setting.metrics.listen_to(self.engine)
        self.verbs: verbs.Verbs | verbs.Bypassed = verbs.Verbs(self.engine)
        self.policy: Policy | None = None
        self.is_bypassed = False
        self.answers = False
        """The verbs know the cluster, and can answer calls."""
        self.is_in_force = False
        """The verbs answer, the webhook is being called and kube-scheduler's file is published."""
        self.scheduler_pods = SchedulerPods(client)
        url = None if setting.options.in_cluster else setting.webhook_url
        self._registrar = Registrar(
            client, setting.news, setting.registration, self._authorities, url
        )

    @property
    def warnings(self) -> list[str]:
        """What keeps a part of the active configuration from taking effect."""
        found = self.scheduler_pods.problem, *self.engine.declared_kinds.problems.values()
        return list(filter(None, found))

    async def run(self) -> None:
        """Runs until cancelled, or until a part of the leader's work fails."""
        self.is_bypassed = self._setting.registration.is_bypassed
        if self.is_bypassed:
            self.verbs = verbs.Bypassed(self._client)
        self._tasks.start(self._start())
        await self._tasks.run()

    async def _start(self) -> None:
        client, setting, options = self._client, self._setting, self._setting.options
        single = options.single_scheduler
        self._tasks.start(setting.priority_classes.keep_up(client))
        self._tasks.start(self._registrar.keep_up())
        if options.in_cluster and not single:
            self._tasks.start(self.scheduler_pods.watch.run())
        if options.creates_pod_group_crd:
            await retry(partial(crds.offer_pod_groups, client), "create the PodGroup CRD")
        if path := options.initial_config:
            first = partial(first_config.import_file, client, path, single_scheduler=single)
            await retry(first, "import the initial configuration")
        file = await retry(self._scheduler_file, "find the extender's address")
        publish = file.publish_bypassed if self.is_bypassed else file.publish

        async def activate(policy: Policy) -> None:
            if self.policy is not policy:
                self.engine.set_policy(policy)
                self.policy = policy
                setting.news.tell()
            await publish()
            await self._registrar.put_in_force(policy)

        async def schedule() -> None:
            await setting.news.until(lambda: self.policy)
            if not self.is_bypassed:
                self._tasks.start(self.engine.run())
                with gc_tuning.loading():
                    await self.engine.loaded.wait()
                self._tasks.start(file.follow_waiting_pods())
            self.answers = True
            setting.news.tell()
            await retry(publish, "publish kube-scheduler's file")

        follower = ConfigFollower(client, self._tasks, activate, single_scheduler=single)
        following = self._tasks.start(follower.start())
        # A successor cannot wait for the probe, which may be sent to the replica that has died.
        if not options.in_cluster:
            await following
        await schedule()
        await following
        self.is_in_force = True
        setting.news.tell()
        while True:
            await setting.news.until_changed(self._lineage)
            await retry(publish, "publish kube-scheduler's file")

    async def _scheduler_file(self) -> SchedulerFile:
        url, tls = self._setting.extender_url, None
        if in_cluster := self._setting.options.in_cluster:
            url = in_cluster.extender_url or await self._service_url()
            tls = ClientTls(in_cluster.scheduler_tls_dir, paths.SERVER_HOST)
        return SchedulerFile(self._client, self.engine, url, tls, self._lineage)

    async def _service_url(self) -> str:
        """By address, since a cluster's own scheduler runs where the cluster's DNS is not used."""
        spec = (await self._client.get(f"{paths.SERVICES}/{paths.SERVER}"))["spec"]
        port = next(each["port"] for each in spec["ports"] if each.get("name") == "extender")
        return str(URL.build(scheme="https", host=spec["clusterIP"], port=port))

    def _authorities(self) -> tuple[bytes, ...]:
        return self._setting.certificates.authorities

    def _lineage(self) -> str:
        return self._setting.certificates.lineage
