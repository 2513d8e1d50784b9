"""The ways in which a benchmark runs Berth's server."""

import sys
from pathlib import Path
from typing import NamedTuple

import yaml

from berth import paths
from berth.manifests import webhooks
from berth.sandbox.sandbox import BERTH, Sandbox
from berth.server import standalone
from berth.tls import keyring
from berth.tls.certificates import LOOPBACK
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json

_CONFIG = "initial-config.yaml"


class Setup(NamedTuple):
    """Which Berth is to run, and how."""

    checkout: Path | None = None
    """The source to run, if it is not this one. It runs on this one's packages."""
    as_chart: bool = False
    """Whether it runs as the chart's replicas do, with mutual TLS to kube-scheduler."""
    handler_times: Path | None = None
    """The file in which it is to leave its handlers' CPU times when it is stopped."""

    @property
    def api_server_flags(self) -> list[str]:
        # Only without this routing does the API server follow a Service to an external name.
        return ["--enable-aggregator-routing=false"] if self.as_chart else []


STANDALONE = Setup()


class Server:
    """One replica of Berth on a sandbox, for its only scheduler."""

    def __init__(self, box: Sandbox, setup: Setup) -> None:
        self._box, self._setup, self._folder = box, setup, box.processes.folder

    async def install(self, config: SchedulerConfig) -> None:
        """Starts the server for the first time, and returns once kube-scheduler can start."""
        (self._folder / _CONFIG).write_text(yaml.safe_dump(config.to_dict()))
        if self._setup.as_chart:
            await self._install_as_chart()
        await self.start()
        if self._setup.as_chart:
            await self._mount_scheduler_tls()

    async def start(self) -> None:
        box, (checkout, as_chart, handler_times) = self._box, self._setup
        program = ["benchmarks.handler_times", str(handler_times)] if handler_times else ["berth"]
        command = [sys.executable, "-P", "-m", *program, "serve", "--single-scheduler"]
        command += [f"--{name}-port={port}" for name, port in box.ports.items()]
        command += [
            f"--kubeconfig={box.control_plane.kubeconfig('berth')}",
            f"--initial-config={_CONFIG}",
            *(self._chart_flags() if as_chart else ["--standalone"]),
        ]
        source = checkout or Path(__file__).parents[1]
        box.processes.start(BERTH, command, {"PYTHONPATH": str(source)})
        await box.wait_for_berth()

    def _chart_flags(self) -> list[str]:
        return [
            f"--pod-name={BERTH}",
            f"--pod-ip={LOOPBACK}",
            f"--bind-address={LOOPBACK}",
            f"--extender-url=https://{LOOPBACK}:{self._box.ports['extender']}",
            f"--scheduler-tls-dir={self._folder / paths.SCHEDULER_TLS}",
            "--drain-seconds=0",
        ]

    async def _install_as_chart(self) -> None:
        """Creates what the chart does, with a Service that leads to loopback and no pods."""
        client = self._box.client
        await standalone.install(client)
        spec = {"type": "ExternalName", "externalName": LOOPBACK}
        await client.post(paths.SERVICES, {"metadata": {"name": paths.SERVER}, "spec": spec})
        port = self._box.ports["webhook"]

        def at_service(path: str) -> Json:
            where = {"namespace": keys.OWN_NAMESPACE, "name": paths.SERVER, "port": port}
            return {"service": where | webhooks.at_service(path)["service"]}

        for registration in webhooks.installed(at_service):
            await client.apply(paths.WEBHOOKS, registration, "helm")

    async def _mount_scheduler_tls(self) -> None:
        client, secret = self._box.client, f"{paths.SECRETS}/{paths.SCHEDULER_TLS}"
        await self._box.processes.wait_until(BERTH, lambda: client.find(secret))
        (folder := self._folder / paths.SCHEDULER_TLS).mkdir()
        for name, content in keyring.files_in(await client.get(secret)).items():
            (folder / name).write_bytes(content)
