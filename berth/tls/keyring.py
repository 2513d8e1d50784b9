"""Berth's own certificates in a cluster, as kept in one Secret.

Each authority vouches for its successor, and both ends send those cross-certificates along. So the
API server, kube-scheduler and the replicas may learn of a new authority in any order, and
kube-scheduler, which reads its authorities only once, needs no restart.
"""

import base64
import hashlib
import ssl
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509

from berth import paths
from berth.errors import BerthError
from berth.tls import certificates
from berth.tls.certificates import Authority, Identity
from extender.kube.client import ApiError, Client
from profiles.keys import Json

FORMAT = 1
_SERVER_LIFETIME = timedelta(days=90)
_MAX_BRIDGES = 16
"""A kube-scheduler that has run through more rotations than this must be restarted."""


class Keyring(NamedTuple):
    """Berth's authorities, certificates and keys. All but the lineage are in PEM."""

    lineage: bytes
    """An ID shared with successors. A keyring that does not descend from the last has another."""
    authorities: bytes
    """The present authority, then the former ones that are still trusted."""
    authority_key: bytes
    bridges: bytes
    """The cross-certificates, newest first."""
    server_certificate: bytes
    server_key: bytes
    scheduler_certificate: bytes
    """This certificate lasts as long as its authority: a cluster's scheduler has only a copy."""
    scheduler_key: bytes

    @property
    def server(self) -> Identity:
        return Identity(self.authorities, self.server_certificate + self.bridges, self.server_key)

    @property
    def scheduler(self) -> Identity:
        chain = self.scheduler_certificate + self.bridges
        return Identity(self.authorities, chain, self.scheduler_key)

    def rotated(self, now: datetime) -> "Keyring":
        """Returns a copy with a new authority and certificates. Former authorities stay trusted."""
        authority = Authority.new(now)
        bridges = self._authority.vouch_for(authority, now) + self.bridges
        return _issue(authority, now)._replace(
            lineage=self.lineage,
            authorities=authority.pem + _unexpired(self.authorities, now),
            bridges=_unexpired(bridges, now),
        )

    def retired(self) -> "Keyring":
        """Returns a copy that no longer trusts the former authorities."""
        return self._replace(authorities=self._authority.pem)

    def renewed(self, now: datetime) -> "Keyring":
        """Returns the keyring with whatever is near its expiry replaced."""
        if certificates.has_expired(self.authorities, now):
            return new(now)
        if certificates.is_due(self.authorities, now):
            return self.rotated(now)
        if certificates.is_due(self.server_certificate, now):
            _, certificate, key = _for_server(self._authority, now)
            return self._replace(server_certificate=certificate, server_key=key)
        return self

    @property
    def _authority(self) -> Authority:
        return Authority.load(self.authorities, self.authority_key)


def new(now: datetime) -> Keyring:
    return _issue(Authority.new(now), now)


def read(secret: Json) -> Keyring | None:
    """Returns the keyring in a Secret, or None if it is damaged."""
    files = files_in(secret)
    if (number := files.get("format", b"")).isdigit() and int(number) > FORMAT:
        raise BerthError(f"Secret {paths.KEYRING} was written by a newer Berth. Upgrade this one.")
    try:
        keyring = Keyring(*(files[name] for name in Keyring._fields))
        keyring.retired().server.server_context()
        keyring.scheduler.client_context()
    except (KeyError, ValueError, TypeError, ssl.SSLError):
        return None
    return keyring


async def store(client: Client, keyring: Keyring, over: Json | None) -> None:
    """Writes the keyring. Fails with 409 unless the Secret is still `over`, so replicas agree."""
    await put_secret(client, paths.KEYRING, {"format": b"%d" % FORMAT, **keyring._asdict()}, over)


async def change(client: Client, how: Callable[[Keyring, datetime], Keyring]) -> None:
    while True:
        secret = await client.find(f"{paths.SECRETS}/{paths.KEYRING}")
        if (keyring := read(secret) if secret else None) is None:
            raise BerthError(
                f"the cluster at {client.server} has no valid Secret {paths.KEYRING}. Berth makes "
                "it when it starts in a cluster; with --standalone, each start has a new key."
            )
        try:
            return await store(client, how(keyring, datetime.now(UTC)), secret)
        except ApiError as error:
            if error.status != 409:
                raise


def files_in(secret: Json) -> dict[str, bytes]:
    return {name: base64.b64decode(text or "") for name, text in secret.get("data", {}).items()}


async def put_secret(client: Client, name: str, files: dict[str, bytes], over: Json | None) -> None:
    data = {key: base64.b64encode(content).decode() for key, content in files.items()}
    if over:
        await client.request("PUT", f"{paths.SECRETS}/{name}", over | {"data": data})
    else:
        await client.post(paths.SECRETS, {"metadata": {"name": name}, "data": data})


def _issue(authority: Authority, now: datetime) -> Keyring:
    server, scheduler = _for_server(authority, now), authority.for_client(paths.SCHEDULER, now)
    lineage = hashlib.sha256(authority.pem).hexdigest()[:16].encode()
    return Keyring(lineage, authority.pem, authority.key_pem, b"", *server[1:], *scheduler[1:])


def _for_server(authority: Authority, now: datetime) -> Identity:
    return authority.for_server(x509.DNSName(paths.SERVER_HOST), now, _SERVER_LIFETIME)


def _unexpired(bundle: bytes, now: datetime) -> bytes:
    live = [each for each in certificates.split(bundle) if not certificates.has_expired(each, now)]
    return b"".join(live[:_MAX_BRIDGES])
