"""The options of `berth serve`."""

from dataclasses import dataclass
from enum import StrEnum
from ipaddress import ip_address

from berth.errors import BerthError
from profiles.refusal import quote

LEASE_SECONDS = 12
DRAIN_SECONDS = 5
SCHEDULER_TLS_DIR = "/etc/berth/tls"


class Exposure(StrEnum):
    """The level of what the HTTP port shows to anyone who can reach it."""

    health = "health"
    metrics = "metrics"
    all = "all"


@dataclass(frozen=True)
class InCluster:
    """The options that apply only to a server inside a cluster."""

    pod: str
    pod_ip: str
    bind_address: str | None = None
    """The address to listen on, or None for every address."""
    extender_url: str | None = None
    """The URL at which kube-scheduler calls, or None for the cluster IP of Berth's Service."""
    scheduler_tls_dir: str = SCHEDULER_TLS_DIR
    webhook_secret: str | None = None
    exposure: Exposure = Exposure.health
    drain_seconds: float = DRAIN_SECONDS

    def check(self) -> None:
        if not (self.pod and self.pod_ip):
            raise BerthError(
                "outside a cluster, add --standalone. In one, Berth needs --pod-name and "
                "--pod-ip, as its chart gives them."
            )
        for flag, text in (("--pod-ip", self.pod_ip), ("--bind-address", self.bind_address)):
            try:
                ip_address(self.pod_ip if text is None else text)
            except ValueError:
                raise BerthError(f"{flag} {quote(text)} is not an IP address") from None
        if self.extender_url is not None and not self.extender_url.startswith("https://"):
            raise BerthError(f"--extender-url {quote(self.extender_url)} must begin with https://")


@dataclass(frozen=True)
class Options:
    """The options of one server."""

    webhook_port: int
    extender_port: int
    http_port: int
    single_scheduler: bool = False
    lease_seconds: int = LEASE_SECONDS
    initial_config: str | None = None
    creates_pod_group_crd: bool = True
    in_cluster: InCluster | None = None
    """The in-cluster options, or None for a standalone server."""
