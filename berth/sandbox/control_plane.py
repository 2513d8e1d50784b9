"""The control plane on loopback: etcd, kube-apiserver, kube-controller-manager, kube-scheduler."""

import secrets
import ssl
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import aiohttp
import yaml

from berth.sandbox.processes import Processes, free_ports
from berth.tls import certificates
from berth.tls.certificates import LOOPBACK
from profiles.keys import Json

_USERS = {
    "admin": ("sandbox-admin", "system:masters"),
    "berth": ("berth", "system:masters"),
    "controller-manager": ("system:kube-controller-manager", "system:masters"),
    "scheduler": ("system:kube-scheduler", "system:masters"),
}
_CONTROLLERS = (
    "clusterrole-aggregation,cronjob,daemonset,deployment,disruption,endpointslice,garbagecollector,"
    "job,namespace,persistentvolume-binder,podgc,pv-protection,pvc-protection,replicaset,"
    "resource-claim-controller,resourcequota,serviceaccount,statefulset,ttl-after-finished"
)
"""The controllers to run. Node lifecycle is left out, as no node here sends heartbeats."""
_CLIENT_RATE = 5000
_FEATURE_GATES = {"WatchList": False}
"""Streaming lists need etcd 3.4.31, and conda-forge's newest is older. With the gate on, a watch
that names no resource version becomes one, and fails. With it off, that watch works, and a client
that asks for a streaming list is refused at once and falls back to a plain one."""


class ControlPlane:
    """The control plane's processes, with their ports, certificates and kubeconfigs."""

    def __init__(
        self,
        processes: Processes,
        programs: Path,
        flags: Sequence[str] = (),
        feature_gates: Mapping[str, bool] | None = None,
    ) -> None:
        """Writes the certificates and tokens.

        `flags` are for kube-apiserver, and `feature_gates` for all of Kubernetes' programs.
        """
        self._flags = flags
        gates = {**_FEATURE_GATES, **(feature_gates or {})}
        self._gates = "--feature-gates=" + ",".join(f"{name}={on}" for name, on in gates.items())
        self._processes, self.programs = processes, programs
        self._folder = folder = processes.folder
        self._etcd, self._peers, self.port = free_ports(3)
        self.identity = certificates.for_loopback()
        self.tls = ssl.create_default_context(cadata=self.identity.authority.decode())
        self.scheduler_urls: dict[str, str] = {}
        self._tokens = {user: secrets.token_hex(16) for user in _USERS}
        (folder / "ca.crt").write_bytes(self.identity.authority)
        (folder / "tls.crt").write_bytes(self.identity.certificate)
        (folder / "tls.key").write_bytes(self.identity.key)
        (folder / "tokens.csv").write_text(
            "".join(
                f"{self._tokens[u]},{name},{u},{group}\n" for u, (name, group) in _USERS.items()
            )
        )
        self._serving = [
            f"--bind-address={LOOPBACK}",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
        ]

    def kubeconfig(self, user: str = "admin", port: int | None = None) -> Path:
        """Returns a user's kubeconfig. With `port`, it names a proxy to the API server there."""
        path = self._folder / f"{user}{port or ''}.kubeconfig"
        cluster = {
            "server": f"https://{LOOPBACK}:{port or self.port}",
            "certificate-authority": str(self._folder / "ca.crt"),
        }
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": self._tokens[user]}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            "current-context": "sandbox",
        }
        if not path.exists():
            path.write_text(yaml.safe_dump(kubeconfig))
        return path

    def kubeconfig_with(self, name: str, token: str) -> Path:
        """Returns a kubeconfig for whoever has this token, such as a service account."""
        self._tokens[name] = token
        return self.kubeconfig(name)

    async def start(self) -> None:
        clients, peers = (f"http://{LOOPBACK}:{port}" for port in (self._etcd, self._peers))
        self._run(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        )
        # The probe writes, which also makes version 1 too old to watch from, as in a used cluster.
        put = partial(self.answers, f"{clients}/v3/kv/put", {"key": "cmVhZHk="})
        await self._processes.wait_until("etcd", put)
        await self.start_api_server()
        self._run(
            "kube-controller-manager",
            self._gates,
            f"--kubeconfig={self.kubeconfig('controller-manager')}",
            f"--controllers={_CONTROLLERS}",
            "--use-service-account-credentials",
            "--leader-elect=false",
            "--secure-port=0",
            f"--kube-api-qps={_CLIENT_RATE}",
            f"--kube-api-burst={_CLIENT_RATE}",
        )

    async def start_api_server(self) -> None:
        self._run(
            "kube-apiserver",
            self._gates,
            *self._serving,
            f"--secure-port={self.port}",
            f"--advertise-address={LOOPBACK}",
            f"--etcd-servers=http://{LOOPBACK}:{self._etcd}",
            "--endpoint-reconciler-type=none",
            # This keeps the API server from dialling a Service's cluster IP.
            "--enable-aggregator-routing",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=https://sandbox.invalid",
            "--service-account-key-file=tls.key",
            "--service-account-signing-key-file=tls.key",
            # Nothing would take the not-ready taint off a new node.
            "--disable-admission-plugins=TaintNodesByCondition",
            *self._flags,
        )
        url = f"https://{LOOPBACK}:{self.port}/readyz"
        await self._processes.wait_until("kube-apiserver", lambda: self.answers(url))

    async def start_scheduler(
        self, name: str, configuration: Json, variables: Mapping[str, str] | None = None
    ) -> None:
        """Starts a kube-scheduler, in place of any by this name."""
        await self._processes.stop(name)
        connection = {
            "kubeconfig": str(self.kubeconfig("scheduler")),
            "qps": _CLIENT_RATE,
            "burst": _CLIENT_RATE,
        }
        local = {"clientConnection": connection, "leaderElection": {"leaderElect": False}}
        (self._folder / f"{name}.yaml").write_text(yaml.safe_dump(configuration | local))
        [port] = free_ports(1)
        self._run(
            "kube-scheduler",
            self._gates,
            *self._serving,
            f"--secure-port={port}",
            f"--config={name}.yaml",
            "--authorization-always-allow-paths=/healthz,/readyz,/livez,/metrics",
            # This bounds the sleep of a pod woken only by its affinity to a member at the barrier.
            "--pod-max-in-unschedulable-pods-duration=20s",
            name=name,
            variables=variables,
        )
        url = self.scheduler_urls[name] = f"https://{LOOPBACK}:{port}"

        async def is_ready() -> bool:
            # Before 1.31 it has no /readyz, and /healthz is all that there is.
            status = await self._status(f"{url}/readyz")
            return status == 200 or (status == 404 and await self.answers(f"{url}/healthz"))

        await self._processes.wait_until(name, is_ready)

    async def answers(self, url: str, body: Json | None = None) -> bool:
        return await self._status(url, body) == 200

    async def _status(self, url: str, body: Json | None = None) -> int | None:
        method = "POST" if body else "GET"
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session,
                session.request(method, url, json=body, ssl=self.tls) as response,
            ):
                return response.status
        except (aiohttp.ClientError, TimeoutError):
            return None

    def _run(
        self,
        program: str,
        *flags: str,
        name: str | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._processes.start(name or program, [self.programs / program, *flags], variables)
