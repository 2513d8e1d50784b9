"""X.509 certificates and authorities, and the TLS contexts that use them."""

import re
import secrets
import ssl
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LOOPBACK = "127.0.0.1"
AUTHORITY_LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(hours=1)
_PEM = serialization.Encoding.PEM
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


class Identity(NamedTuple):
    """A certificate with its key and the authorities that it trusts, all in PEM."""

    authority: bytes
    certificate: bytes
    key: bytes

    def server_context(self, *, verifies_clients: bool = False) -> ssl.SSLContext:
        context = self._load(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        if verifies_clients:
            context.load_verify_locations(cadata=self.authority.decode())
        return context

    def client_context(self) -> ssl.SSLContext:
        return self._load(ssl.create_default_context(cadata=self.authority.decode()))

    def _load(self, context: ssl.SSLContext) -> ssl.SSLContext:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "tls.pem")
            path.write_bytes(self.certificate + b"\n" + self.key)
            # With no password given, OpenSSL would ask the terminal for that of a locked key.
            context.load_cert_chain(path, password="")
        return context


class Authority(NamedTuple):
    """A certificate authority, with the key that it signs with."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def new(cls, now: datetime) -> Self:
        # Each authority has its own name, so that no verifier takes it for its predecessor.
        key, name = _new_key(), _name(f"berth-ca-{secrets.token_hex(4)}")
        draft = _draft(name, key, name, key, now, now + AUTHORITY_LIFETIME)
        return cls(_as_authority(draft).sign(key, hashes.SHA256()), key)

    @classmethod
    def load(cls, certificate: bytes, key: bytes) -> Self:
        loaded = serialization.load_pem_private_key(key, None)
        if not isinstance(loaded, ec.EllipticCurvePrivateKey):
            raise ValueError("the authority's key is not an elliptic curve key")
        return cls(x509.load_pem_x509_certificate(certificate), loaded)

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(_PEM)

    @property
    def key_pem(self) -> bytes:
        return _key_pem(self.key)

    def for_server(self, name: x509.GeneralName, now: datetime, lifetime: timedelta) -> Identity:
        key = _new_key()
        draft = (
            self._draft(_name("berth"), key, now, now + lifetime)
            .add_extension(x509.SubjectAlternativeName([name]), False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        )
        return Identity(self.pem, self._sign(draft), _key_pem(key))

    def for_client(self, name: str, now: datetime) -> Identity:
        key = _new_key()
        draft = self._draft(_name(name), key, now, self.certificate.not_valid_after_utc)
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        return Identity(self.pem, self._sign(draft.add_extension(usage, False)), _key_pem(key))

    def vouch_for(self, successor: "Authority", now: datetime) -> bytes:
        """Returns a cross-certificate, by which whoever trusts this one trusts the successor."""
        until = max(now, self.certificate.not_valid_after_utc)
        draft = self._draft(successor.certificate.subject, successor.key, now, until)
        return self._sign(_as_authority(draft))

    def _draft(
        self, name: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, until: datetime
    ) -> x509.CertificateBuilder:
        return _draft(self.certificate.subject, self.key, name, key, now, until)

    def _sign(self, draft: x509.CertificateBuilder) -> bytes:
        return draft.sign(self.key, hashes.SHA256()).public_bytes(_PEM)


def for_loopback() -> Identity:
    """Makes a loopback identity. The CA's key is discarded; the server's ends with its process."""
    now, address = datetime.now(UTC), x509.IPAddress(IPv4Address(LOOPBACK))
    return Authority.new(now).for_server(address, now, AUTHORITY_LIFETIME)


def check(identity: Identity, host: str) -> None:
    """Raises `ssl.SSLError` unless a client trusting its authority would accept it for `host`."""
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.load_verify_locations(cadata=identity.authority.decode())
    # Go's clients also trust whatever they are given, be it a root or not.
    trusting.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    trusting.hostname_checks_common_name = False
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = trusting.wrap_bio(back, there, server_hostname=host)
    server = identity.server_context().wrap_bio(there, back, server_side=True)
    for end in (client, server, client, server):
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    client.do_handshake()


def split(bundle: bytes) -> list[bytes]:
    return [each + b"\n" for each in _CERTIFICATE.findall(bundle)]


def has_expired(certificate: bytes, now: datetime) -> bool:
    return x509.load_pem_x509_certificate(certificate).not_valid_after_utc <= now


def is_due(certificate: bytes, now: datetime) -> bool:
    """Whether less than a third of the certificate's life is left."""
    read = x509.load_pem_x509_certificate(certificate)
    end = read.not_valid_after_utc
    return end - now < (end - read.not_valid_before_utc) / 3


def _draft(
    issuer: x509.Name,
    issuer_key: ec.EllipticCurvePrivateKey,
    name: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    now: datetime,
    until: datetime,
) -> x509.CertificateBuilder:
    signed_with = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key())
    return (
        x509.CertificateBuilder(
            issuer_name=issuer,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - _CLOCK_SKEW,
            not_valid_after=until,
        )
        # From 3.13, Python's clients insist on these two, and on the authority's key usage.
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(signed_with, False)
    )


def _as_authority(draft: x509.CertificateBuilder) -> x509.CertificateBuilder:
    unused = ["digital_signature", "content_commitment", "key_encipherment", "data_encipherment"]
    unused += ["key_agreement", "crl_sign", "encipher_only", "decipher_only"]
    usage = x509.KeyUsage(key_cert_sign=True, **dict.fromkeys(unused, False))
    constraints = x509.BasicConstraints(ca=True, path_length=None)
    return draft.add_extension(constraints, True).add_extension(usage, True)


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        _PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
