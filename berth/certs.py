"""Certificates for servers on loopback."""

import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LOOPBACK = "127.0.0.1"
_LIFETIME = timedelta(days=3650)
"""The authority's key is thrown away, and the server's ends with its process."""


class Identity(NamedTuple):
    """All in PEM."""

    authority: bytes
    certificate: bytes
    key: bytes

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "tls.pem")
            path.write_bytes(self.certificate + self.key)
            context.load_cert_chain(path)
        return context


def for_loopback() -> Identity:
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))

    def certificate(name: str, subject_key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now, issuer = datetime.now(UTC), authority_key.public_key()
        return (
            x509.CertificateBuilder(
                issuer_name=_name("berth-ca"),
                subject_name=_name(name),
                public_key=subject_key.public_key(),
                serial_number=x509.random_serial_number(),
                not_valid_before=now - timedelta(hours=1),
                not_valid_after=now + _LIFETIME,
            )
            # From 3.13, Python's clients insist on these two, and on the authority's key usage.
            .add_extension(
                x509.SubjectKeyIdentifier.from_public_key(subject_key.public_key()), False
            )
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer), False)
        )

    unused = ["digital_signature", "content_commitment", "key_encipherment", "data_encipherment"]
    unused += ["key_agreement", "crl_sign", "encipher_only", "decipher_only"]
    authority = (
        certificate("berth-ca", authority_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
        .add_extension(x509.KeyUsage(key_cert_sign=True, **dict.fromkeys(unused, False)), True)
    )
    server = (
        certificate("berth", key)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(IPv4Address(LOOPBACK))]), False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
    )
    pem = serialization.Encoding.PEM
    return Identity(
        authority.sign(authority_key, hashes.SHA256()).public_bytes(pem),
        server.sign(authority_key, hashes.SHA256()).public_bytes(pem),
        key.private_bytes(
            pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        ),
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
