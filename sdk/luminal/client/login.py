"""Which platform a client talks to, and with what key."""

import os
import re
import ssl
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import certifi
from pydantic import BaseModel

from luminal.errors import LuminalError
from luminal.text import read_text, variable

_CERTIFICATE = re.compile(r"-{5}BEGIN CERTIFICATE-{5}[\s!-~]+?-{5}END CERTIFICATE-{5}", re.ASCII)


class LoginError(LuminalError):
    """There is no usable address, key or certificate."""


@dataclass(frozen=True)
class Login:
    url: str
    api_key: str = field(repr=False)
    ca_bundle: Path | None = None
    """Certificates to trust in place of the public roots."""

    def __post_init__(self) -> None:
        _check_url(self.url)
        if not re.fullmatch(r"[!-~]+", self.api_key):
            raise LoginError("The API key has spaces or unusual characters; copy it again.")

    def ssl_context(self) -> ssl.SSLContext | bool:
        if self.ca_bundle is None:
            return True
        try:
            return ssl.create_default_context(cadata="\n".join(_trusted(self.ca_bundle)))
        except ssl.SSLError:
            raise _untrusted(self.ca_bundle, "one of them is damaged") from None


class Logins(BaseModel):
    """Every saved login, so that moving between platforms loses no key."""

    current: str | None = None
    by_url: dict[str, Login] = {}


def luminal_home() -> Path:
    return Path(variable("LUMINAL_HOME") or "~/.luminal").expanduser().absolute()


def saved_logins(home: Path | None = None) -> Logins:
    file = (home or luminal_home()) / "logins.json"
    try:
        return Logins.model_validate_json(read_text(file))
    except FileNotFoundError:
        return Logins()
    except ValueError:
        raise LoginError(f"{file} is damaged. Move it away and log in again.") from None


def save_login(login: Login, home: Path | None = None) -> None:
    home = home or luminal_home()
    logins = Logins(current=login.url, by_url={**saved_logins(home).by_url, login.url: login})
    write_private(home / "logins.json", logins.model_dump_json(indent=2).encode())


def find_login(
    url: str | None = None, api_key: str | None = None, ca_bundle: str | Path | None = None
) -> Login:
    """Arguments override the environment, which overrides the saved login.

    A saved key is only ever sent to the URL that it was saved for.
    """
    logins = saved_logins()
    url = (url or variable("LUMINAL_URL") or logins.current or "").strip().rstrip("/")
    if not url:
        raise LoginError(
            "Not logged in. Start a platform with `luminal up`, or run `luminal login URL`."
        )
    _check_url(url)
    saved = logins.by_url.get(url)
    api_key = api_key or variable("LUMINAL_API_KEY") or (saved.api_key if saved else None)
    if not api_key:
        raise LoginError(f"No API key for {url}. Run `luminal login {url}` or set LUMINAL_API_KEY.")
    trusted = ca_bundle or variable("LUMINAL_CA_BUNDLE") or (saved and saved.ca_bundle)
    return Login(url, api_key.strip(), Path(trusted).absolute() if trusted else None)


def environment(login: Login) -> dict[str, str]:
    """The variables with which unconfigured clients reach the platform."""
    variables = {
        "LUMINAL_URL": login.url,
        "LUMINAL_API_KEY": login.api_key,
        "LUMINAL_CA_BUNDLE": str(login.ca_bundle or ""),
        "OPENAI_BASE_URL": f"{login.url}/v1",
        "OPENAI_API_KEY": login.api_key,
    }
    if login.ca_bundle is not None:
        readers = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
        variables |= dict.fromkeys(readers, str(_roots_with(login.ca_bundle)))
    return variables


def write_private(file: Path, content: bytes) -> None:
    """Replace a file at once with one that only this user can read."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as partial:
        partial.write(content)
        partial.flush()
        os.fsync(partial.fileno())
    Path(partial.name).replace(file)


def _check_url(url: str) -> None:
    if not re.fullmatch(r"https?://[^/\s]+(/\S*)?", url):
        raise LoginError(f"{url!r} is not a platform's URL; write it as https://host:port.")


def _roots_with(ours: Path) -> Path:
    """These variables replace what a program trusts, so keep all that it trusted before."""
    system = ssl.get_default_verify_paths()
    sources = [
        Path(file) for file in (certifi.where(), system.openssl_cafile, system.cafile) if file
    ]
    roots = "".join(file.read_text("latin-1") for file in sources if file.is_file())
    certificates = dict.fromkeys([*_CERTIFICATE.findall(roots), *_trusted(ours)])
    bundle = luminal_home() / "ca-bundle.pem"
    write_private(bundle, "\n".join([*certificates, ""]).encode())
    return bundle


def _trusted(file: Path) -> list[str]:
    """Never empty, since `ssl` takes that to mean the public roots."""
    try:
        if certificates := _CERTIFICATE.findall(read_text(file)):
            return certificates
    except OSError as error:
        raise _untrusted(file, str(error.strerror)) from None
    except UnicodeError:
        pass
    raise _untrusted(file, "it is not a PEM file of certificates")


def _untrusted(file: Path, reason: str) -> LoginError:
    return LoginError(
        f"Cannot read certificates from {file}: {reason}. "
        "Correct LUMINAL_CA_BUNDLE, or log in again."
    )
