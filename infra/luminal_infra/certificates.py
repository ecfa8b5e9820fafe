"""The certificate that a platform makes for itself when the operator gives none."""

import ipaddress
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from luminal.client.login import write_private

_LIFETIME = timedelta(days=825)  # The most that Apple's systems accept.
_RENEW_WITHIN = timedelta(days=30)


def self_signed(folder: Path, hosts: Iterable[str]) -> tuple[Path, Path]:
    """The paths of a certificate for `hosts` and of its key. One that still fits is kept.

    It is no authority, so a client that trusts it trusts it for these hosts alone.
    """
    certificate_file, key_file = folder / "certificate.pem", folder / "key.pem"
    names = {_subject_name(host) for host in ("localhost", "127.0.0.1", "::1", *hosts)}
    if not (key_file.exists() and _covers(certificate_file, names)):
        key = ec.generate_private_key(ec.SECP256R1())
        pem = serialization.Encoding.PEM
        certificate_file.unlink(missing_ok=True)  # Never an old certificate beside a new key.
        write_private(
            key_file,
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        )
        write_private(certificate_file, _sign(key, names).public_bytes(pem))
    return certificate_file, key_file


def _subject_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _covers(file: Path, names: set[x509.GeneralName]) -> bool:
    try:
        certificate = x509.load_pem_x509_certificate(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    covered = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    lasts = certificate.not_valid_after_utc - datetime.now(UTC) > _RENEW_WITHIN
    return lasts and names <= set(covered)


def _sign(key: ec.EllipticCurvePrivateKey, names: set[x509.GeneralName]) -> x509.Certificate:
    # Trust stores look certificates up by subject, so two platforms must not share one.
    title = f"Luminal {secrets.token_hex(4)}"
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, title)])
    start = datetime.now(UTC) - timedelta(days=1)
    public = key.public_key()
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName(sorted(names, key=str)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public), critical=False)
        .sign(key, hashes.SHA256())
    )
