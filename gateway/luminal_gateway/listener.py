"""Where the platform listens, and how it proves who it is."""

import errno
import json
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from luminal.client.login import write_private
from luminal_infra.certificates import self_signed
from luminal_infra.errors import StartupError
from luminal_infra.settings import Settings

_EVERY_INTERFACE = ("0.0.0.0", "::")


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    url: str
    """As others reach the platform."""
    local_url: str
    """As this machine's own user does."""
    certificate: Path | None
    key: Path | None


def listen(settings: Settings) -> Listener:
    """Take the port before anything slow starts, so that a mistake shows at once."""
    everywhere = settings.host in _EVERY_INTERFACE
    host = socket.gethostname() if everywhere else settings.host
    certificate, key = _credentials(settings, host)
    bound = _bind(settings.host, settings.port)

    def url_at(name: str) -> str:
        authority = f"[{name}]" if ":" in name else name
        return f"{'https' if settings.tls else 'http'}://{authority}:{bound.getsockname()[1]}"

    url = (settings.public_url or url_at(host)).rstrip("/")
    # The operator's certificate is for the public name; ours covers loopback too.
    local_url = url if settings.tls_cert else url_at("localhost" if everywhere else host)
    return Listener(bound, url, local_url, certificate, key)


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StartupError(
                f"Port {port} is already in use on {host}. Choose another with --port."
            ) from None
        raise StartupError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port."
        ) from None


def _credentials(settings: Settings, host: str) -> tuple[Path | None, Path | None]:
    certificate, key = settings.tls_cert, settings.tls_key
    if certificate is None and key is None:
        if not settings.tls:
            return None, None
        public = urlsplit(settings.public_url or "").hostname
        return self_signed(settings.home / "tls", filter(None, (host, public)))
    if certificate is None or key is None or not settings.tls:
        raise StartupError("--cert and --key go together, and not with --no-tls.")
    try:
        folder = settings.home / "tls"
        pair = _plain(certificate, folder / "given-cert.pem"), _plain(key, folder / "given-key.pem")
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*pair, password="")
    except OSError as error:
        raise StartupError(
            f"Cannot use {certificate} with {key}: {error.strerror}. "
            "Give a PEM certificate and its own key, without a passphrase."
        ) from None
    return pair


def _plain(file: Path, copy: Path) -> Path:
    """OpenSSL takes a BOM and CRLF. Of a file in UTF-16 it needs a copy."""
    content = file.read_bytes()
    if (encoding := json.detect_encoding(content)).startswith("utf-8"):
        return file
    write_private(copy, content.decode(encoding, "replace").encode())
    return copy
