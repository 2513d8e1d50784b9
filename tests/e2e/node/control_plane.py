"""The sandbox's control plane, with what a real node needs besides: an address, users and DNS."""

import base64
import secrets
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address

from cryptography import x509

from berth.sandbox.control_plane import ControlPlane
from berth.sandbox.sandbox import DEFAULT_SCHEDULER
from berth.tls.certificates import Authority
from profiles.config.plugin_args import KUBE_API_VERSION
from tests.e2e.node import network

_FLAGS = (
    # The namespace has no address but loopback and the tap device's.
    "--bind-address=0.0.0.0",
    f"--advertise-address={network.HOST}",
    "--endpoint-reconciler-type=lease",
    f"--service-cluster-ip-range={network.SERVICES}",
    f"--tls-sni-cert-key=service.crt,service.key:{network.HOST}",
    "--kubelet-preferred-address-types=InternalIP",
    "--enable-admission-plugins=NodeRestriction",
)
_COREFILE = """\
cluster.local {{
    bind {address}
    errors
    kubernetes cluster.local {{
        kubeconfig {kubeconfig} sandbox
        ttl 0
    }}
}}
. {{
    bind {address}
    template ANY ANY {{
        rcode NXDOMAIN
    }}
}}
"""


class ReachableControlPlane(ControlPlane):
    """A control plane that a node and its pods can reach."""

    def __init__(self, processes, programs, coredns):
        super().__init__(processes, programs, _FLAGS)
        self._coredns = coredns
        now, address = datetime.now(UTC), x509.IPAddress(IPv4Address(network.API_SERVICE))
        self._service = Authority.new(now).for_server(address, now, timedelta(days=1))
        (self._folder / "service-ca.crt").write_bytes(self._service.authority)
        (self._folder / "service.crt").write_bytes(self._service.certificate)
        (self._folder / "service.key").write_bytes(self._service.key)

    def add_user(self, name, group):
        """Returns the user's kubeconfig, for use in the guest. Call it before `start`."""
        token = secrets.token_hex(16)
        with (self._folder / "tokens.csv").open("a") as tokens:
            tokens.write(f"{token},{name},{name},{group}\n")
        cluster = {
            "server": f"https://{network.HOST}:{self.port}",
            "tls-server-name": network.API_SERVICE,
            "certificate-authority-data": base64.b64encode(self._service.authority).decode(),
        }
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }

    async def start(self):
        await super().start()
        # A kubelet mounts the ConfigMap that this publishes beside each service account's token.
        self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig('controller-manager')}",
            "--controllers=root-ca-certificate-publisher-controller",
            "--root-ca-file=service-ca.crt",
            "--leader-elect=false",
            "--secure-port=0",
            name="root-ca-publisher",
        )
        corefile = _COREFILE.format(address=network.HOST, kubeconfig=self.kubeconfig())
        (self._folder / "Corefile").write_text(corefile)
        self._processes.start("coredns", [self._coredns])
        stock = {"apiVersion": KUBE_API_VERSION, "kind": "KubeSchedulerConfiguration"}
        await self.start_scheduler(DEFAULT_SCHEDULER, stock)
