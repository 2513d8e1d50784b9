"""The certificates that a replica serves and trusts, kept current with no restart."""

import logging
import ssl
import time
from datetime import UTC, datetime
from typing import Any

from berth import paths
from berth.errors import BerthError
from berth.server.mirror import Mirror
from berth.server.registration import Registration
from berth.tls import certificates, keyring
from berth.tls.certificates import Identity
from berth.tls.keyring import Keyring
from extender.kube.client import ApiError, Client
from extender.kube.runtime import Notifier, Tasks

log = logging.getLogger(__name__)

_TAKE_UP = 2
"""Seconds for every API server to hear of a registration that this replica has heard of."""
_CHECK_EVERY = 3600


class Door:
    """A listener's TLS context, whose certificate and authorities change while it listens."""

    def __init__(self, *, verifies_clients: bool = False) -> None:
        self._verifies_clients = verifies_clients
        self.identity: Identity | None = None
        self.current: ssl.SSLContext | None = None
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.sni_callback = self._choose
        if verifies_clients:
            self.context.verify_mode = ssl.CERT_REQUIRED
            # A resumed session would skip the check against the authorities as they now are.
            self.context.options |= ssl.OP_NO_TICKET
            self.context.num_tickets = 0

    def show(self, identity: Identity) -> None:
        if identity != self.identity:
            self.current = identity.server_context(verifies_clients=self._verifies_clients)
            self.identity = identity

    def _choose(self, connection: Any, *_: object) -> None:
        if self.current:
            connection.context = self.current


class Certificates:
    """The certificates of a server on loopback: one for the webhook, for the process's life."""

    def __init__(self) -> None:
        self.webhook = Door()
        self.extender: Door | None = None
        self.as_scheduler: ssl.SSLContext | None = None
        """The TLS context for calls that are forwarded to the leader's extender."""
        self.authorities: tuple[bytes, ...] = ()
        """The authorities that the API server is to trust."""
        self.lineage = ""

    async def start(self, tasks: Tasks) -> None:
        """Returns once there is a certificate to serve."""
        identity = certificates.for_loopback()
        self.webhook.show(identity)
        self.authorities = (identity.authority,)


class ClusterCertificates(Certificates):
    """The certificates of a replica in a cluster, kept in the keyring.

    Any replica makes and renews the keyring. Where two try at once, the API server takes one.
    """

    def __init__(
        self, client: Client, news: Notifier, registration: Registration, supplied: str | None
    ) -> None:
        """`supplied` names a Secret with a certificate for the webhook, as cert-manager writes."""
        super().__init__()
        self.extender = self._extender = Door(verifies_clients=True)
        self._client, self._news, self._registration = client, news, registration
        self._stored, self._schedulers = (
            Mirror(client, paths.SECRETS, name, news)
            for name in (paths.KEYRING, paths.SCHEDULER_TLS)
        )
        self._supplied = Mirror(client, paths.SECRETS, supplied, news) if supplied else None
        self._mirrors = [self._stored, self._schedulers, *filter(None, [self._supplied])]
        self._keyring: Keyring | None = None
        self._trusted_since: tuple[bytes, float] | None = None
        self._shows_supplied = False

    async def start(self, tasks: Tasks) -> None:
        for mirror in self._mirrors:
            tasks.start(mirror.watch.run())
        for mirror in self._mirrors:
            await mirror.watch.listed.wait()
        tasks.start(self._follow())
        await self._news.until(lambda: self._keyring)

    async def _follow(self) -> None:
        def sources() -> object:
            return [mirror.value for mirror in self._mirrors], self._registration.authorities

        while True:
            seen, pause = sources(), self._take_up()
            try:
                await self._keep_up()
            except ApiError as error:
                if error.status != 409:
                    log.warning("certificates not written", extra={"error": str(error)})
                pause = min(pause, 1)
            await self._news.until(lambda: sources() != seen, pause)  # noqa: B023

    def _take_up(self) -> float:
        """Loads the certificates from the Secrets. Returns the seconds until the next check."""
        if (stored := self._read()) and stored != self._keyring:
            self._keyring, self.lineage = stored, stored.lineage.decode(errors="replace")
            self._extender.show(stored.server)
            self.as_scheduler = stored.scheduler.client_context()
            log.info("certificates loaded", extra={"secret": paths.KEYRING})
        if self._keyring is None:
            return _CHECK_EVERY
        supplied = self._read_supplied()
        wait = self._until_trusted(supplied) if supplied else _CHECK_EVERY
        if supplied and wait <= 0:
            self.webhook.show(supplied)
            self._shows_supplied = True
        elif not self._shows_supplied:
            # Berth's own is always trusted, so a switch to or from a supplied one fails no request.
            self.webhook.show(self._keyring.server)
        shown = self.webhook.identity
        bundles = [each.authority for each in (self._keyring.server, supplied, shown) if each]
        self.authorities = tuple(dict.fromkeys(certificates.split(b"\n".join(bundles))))
        self._news.tell()
        return wait if wait > 0 else _CHECK_EVERY

    async def _keep_up(self) -> None:
        now, secret = datetime.now(UTC), self._stored.value
        try:
            stored = keyring.read(secret) if secret else None
        except BerthError:
            return
        if stored:
            wanted = stored.renewed(now)
        else:
            # The Secret is lost or damaged. The authority in memory can still vouch for a new one.
            wanted = self._keyring.rotated(now) if self._keyring else keyring.new(now)
        if wanted != stored:
            await keyring.store(self._client, wanted, secret)
            return
        files = dict(zip(("ca.crt", "tls.crt", "tls.key"), wanted.scheduler, strict=True))
        theirs = self._schedulers.value
        if theirs is None or keyring.files_in(theirs) != files:
            await keyring.put_secret(self._client, paths.SCHEDULER_TLS, files, theirs)

    def _read(self) -> Keyring | None:
        try:
            return keyring.read(self._stored.value) if self._stored.value else None
        except BerthError as error:
            log.warning("certificates not loaded", extra={"error": str(error)})
            return None

    def _read_supplied(self) -> Identity | None:
        if self._supplied is None or (secret := self._supplied.value) is None:
            return None
        files = keyring.files_in(secret)
        try:
            # An issuer that gives no ca.crt leaves the end of the chain to be trusted.
            authority = files.get("ca.crt") or certificates.split(files["tls.crt"])[-1]
            identity = Identity(authority, files["tls.crt"], files["tls.key"])
            certificates.check(identity, paths.SERVER_HOST)
        except (LookupError, ValueError, ssl.SSLError) as error:
            why = f"it needs tls.crt and tls.key for {paths.SERVER_HOST}, and ca.crt: {error}"
            name = secret["metadata"]["name"]
            log.warning("certificates not loaded", extra={"secret": name, "error": why})
            return None
        return identity

    def _until_trusted(self, identity: Identity) -> float:
        """Returns the seconds until the API servers are sure to trust the identity."""
        if not self._registration.trusts(identity.authority):
            self._trusted_since = None
            return _CHECK_EVERY
        if self._trusted_since is None or self._trusted_since[0] != identity.authority:
            self._trusted_since = identity.authority, time.monotonic()
        return self._trusted_since[1] + _TAKE_UP - time.monotonic()
