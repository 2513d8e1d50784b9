"""The whole sandbox: control plane, nodes, kubelet, Berth and its kube-scheduler."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from berth import paths
from berth.config import scheduler_file
from berth.sandbox import binaries, nodes
from berth.sandbox.control_plane import ControlPlane
from berth.sandbox.kubelet import Kubelet
from berth.sandbox.processes import Processes, free_ports
from berth.tls.certificates import LOOPBACK
from extender.kube.client import Client
from extender.kube.runtime import Tasks
from extender.kube.watch import Watch
from profiles.config.plugin_args import KUBE_API_VERSION
from profiles.keys import Json

BERTH = "berth"
BERTH_SCHEDULER = paths.SCHEDULER
DEFAULT_SCHEDULER = "default-scheduler"


@asynccontextmanager
async def start(
    groups: Iterable[nodes.NodeGroup] = (),
    *,
    single_scheduler: bool = False,
    feature_gates: Mapping[str, bool] | None = None,
    kubernetes: str | None = None,
) -> AsyncIterator["Sandbox"]:
    """Runs a full sandbox. Berth's scheduler is a second, as on a managed cluster, or alone."""
    async with bare(feature_gates, kubernetes) as sandbox:
        await sandbox.start(groups, single_scheduler=single_scheduler)
        yield sandbox


@asynccontextmanager
async def bare(
    feature_gates: Mapping[str, bool] | None = None,
    kubernetes: str | None = None,
    api_server_flags: Sequence[str] = (),
) -> AsyncIterator["Sandbox"]:
    """Runs a sandbox that has no node, kubelet, scheduler or Berth yet."""
    programs = await binaries.install(kubernetes=kubernetes)
    async with AsyncExitStack() as stack:
        processes, tasks = Processes(), Tasks()
        stack.callback(processes.close)
        control_plane = ControlPlane(processes, programs, api_server_flags, feature_gates)
        await control_plane.start()
        client = await stack.enter_async_context(await Client.connect(control_plane.kubeconfig()))
        stack.push_async_callback(tasks.cancel)
        yield Sandbox(processes, control_plane, client, tasks)


class Sandbox:
    """A running local cluster, with the means to start and stop Berth and its schedulers."""

    def __init__(
        self, processes: Processes, control_plane: ControlPlane, client: Client, tasks: Tasks
    ) -> None:
        self.processes, self.control_plane, self.client = processes, control_plane, client
        self.kubeconfig = control_plane.kubeconfig()
        self.kubectl = control_plane.programs / "kubectl"
        self.kubelet = Kubelet(client, tasks)
        self.ports = dict(zip(("webhook", "extender", "http"), free_ports(3), strict=True))
        self.scheduler_file: Json | None = None
        """The file that Berth's kube-scheduler is running on, or None while it starts."""
        self._published: Json | None = None
        self._was_published = asyncio.Event()
        self.tasks = tasks

    def url(self, port: str) -> str:
        return f"{'https' if port == 'webhook' else 'http'}://{LOOPBACK}:{self.ports[port]}"

    async def start(self, groups: Iterable[nodes.NodeGroup], *, single_scheduler: bool) -> None:
        self.tasks.start(self.kubelet.run())
        self.follow_scheduler_file()
        self.launch_berth(single_scheduler=single_scheduler)
        await nodes.create(self.client, groups)
        if not single_scheduler:
            await self.start_default_scheduler()
        await self.wait_for_berth()
        await self.wait_for_scheduler()
        await self.wait_for_controllers()

    def follow_scheduler_file(self) -> None:
        """Keeps a kube-scheduler running on the file that Berth publishes, from now on."""
        only_ours = {"fieldSelector": f"metadata.name={paths.SCHEDULER}"}
        files = Watch(
            self.client, paths.CONFIG_MAPS, self._put_file, lambda _: None, params=only_ours
        )
        self.tasks.start(files.run())
        self.tasks.start(self._follow_file())

    async def wait_for_controllers(self) -> None:
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        await self.processes.wait_until(
            "kube-controller-manager", lambda: self.client.find(account)
        )

    async def run(self) -> None:
        """Runs until cancelled, or until a part of the sandbox fails."""

        async def check() -> None:
            while True:
                self.processes.check()
                await asyncio.sleep(0.5)

        self.tasks.start(check())
        await self.tasks.run()

    async def start_default_scheduler(self) -> None:
        stock = {"apiVersion": KUBE_API_VERSION, "kind": "KubeSchedulerConfiguration"}
        await self.control_plane.start_scheduler(DEFAULT_SCHEDULER, stock)

    def launch_berth(
        self, kubeconfig: Path | None = None, *, single_scheduler: bool = False
    ) -> None:
        # -P keeps the working folder's own `profiles` or `webhook` from standing in for Berth's.
        command = [sys.executable, "-P", "-m", "berth", "serve", "--standalone"]
        command += [f"--{name}-port={port}" for name, port in self.ports.items()]
        command.append(f"--kubeconfig={kubeconfig or self.control_plane.kubeconfig('berth')}")
        self.processes.start(BERTH, [*command, *(["--single-scheduler"] * single_scheduler)])

    async def wait_for_berth(self) -> None:
        url = f"{self.url('http')}/readyz"
        await self.processes.wait_until(BERTH, lambda: self.control_plane.answers(url))

    async def stop_berth(self, how: signal.Signals = signal.SIGTERM) -> int | None:
        return await self.processes.stop(BERTH, how)

    async def wait_for_scheduler(self) -> None:
        """Waits until Berth's kube-scheduler runs on the file that Berth has published."""

        async def is_current() -> bool:
            config_map = await self.client.find(f"{paths.CONFIG_MAPS}/{paths.SCHEDULER}")
            return config_map is not None and self.scheduler_file == scheduler_file.file_in(
                config_map
            )

        await self.processes.wait_until(BERTH_SCHEDULER, is_current)

    def _put_file(self, config_map: Json) -> None:
        self._published = scheduler_file.file_in(config_map)
        self._was_published.set()

    async def _follow_file(self) -> None:
        while True:
            await self._was_published.wait()
            self._was_published.clear()
            if (file := self._published) and file != self.scheduler_file:
                self.scheduler_file = None
                await self.control_plane.start_scheduler(BERTH_SCHEDULER, file)
                self.scheduler_file = file
