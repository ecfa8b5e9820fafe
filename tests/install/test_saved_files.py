"""Files and variables as editors, Windows and PowerShell save them."""

import io
import json
import ssl
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from luminal.client import LoginError
from luminal.client.login import Login, environment, find_login, luminal_home
from luminal.errors import FormatError, InputError
from luminal.models.folder import Folder
from luminal.text import stdin_lines
from luminal_gateway.bodies import parse_json
from luminal_gateway.listener import listen
from luminal_infra.certificates import self_signed
from luminal_infra.errors import BadRequestError, StartupError
from luminal_infra.settings import Settings

URL = "https://127.0.0.1:9"


class Greeting(BaseModel):
    text: str


@pytest.fixture(params=["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def saved(request):
    return lambda text: text.replace("\n", "\r\n").encode(request.param)


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "My Files").mkdir()
    monkeypatch.setenv("LUMINAL_HOME", str(folder))
    return folder


def pipe(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))


def test_logins(saved, home):
    logins = {"current": URL, "by_url": {URL: {"url": URL, "api_key": "key"}}}
    (home / "logins.json").write_bytes(saved(json.dumps(logins, indent=2)))
    assert find_login() == Login(URL, "key")


def test_the_settings_and_vocabulary_of_a_model(saved, home):
    (home / "config.json").write_bytes(saved('{\n"text": "Grüße"\n}\n'))
    (home / "vocab.txt").write_bytes(saved("[PAD]\n猫\n"))
    folder = Folder.local(home)
    assert folder.settings("config.json", Greeting).text == "Grüße"
    assert folder.text("vocab.txt") == "[PAD]\n猫\n"


def test_the_body_of_a_request(saved):
    assert parse_json(Greeting, saved('{\n"text": "Grüße"\n}\n')).text == "Grüße"


def test_no_encoding_hides_the_depth_of_a_body(saved):
    """In UTF-16, one byte of a bullet is a quotation mark."""
    with pytest.raises(BadRequestError, match="nested over"):
        parse_json(Greeting, saved('{"text": "•", "more": ' + "[" * 200 + "]" * 200 + "}"))


def test_standard_input(saved, monkeypatch):
    pipe(monkeypatch, saved("Grüße\n猫"))
    assert list(stdin_lines()) == ["Grüße\n", "猫"]


def test_a_certificate_and_its_key(saved, home):
    certificate, key = self_signed(home / "mine", [])
    pem = certificate.read_text()
    for file in (certificate, key):
        file.write_bytes(saved(file.read_text()))
    listener = listen(Settings(port=0, tls_cert=certificate, tls_key=key))
    listener.socket.close()
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(listener.certificate, listener.key)
    assert listener.key.stat().st_mode & 0o077 == 0

    login = Login(URL, "key", certificate)
    assert login.ssl_context().cert_store_stats()["x509"] == 1
    assert Path(environment(login)["SSL_CERT_FILE"]).read_text().endswith(pem)


def test_variables_from_a_crlf_file(home, monkeypatch):
    values = {"HOME": home, "URL": URL, "API_KEY": "key", "CA_BUNDLE": "", "PORT": 9000}
    values |= {"HOST": "localhost", "TLS": "false", "TLS_CERT": "", "LOG_LEVEL": "DEBUG"}
    for name, value in values.items():
        monkeypatch.setenv(f"LUMINAL_{name}", f"{value}\r")
    assert (find_login(), luminal_home()) == (Login(URL, "key"), home)
    s = Settings.load()
    assert (s.home, s.host, s.port, s.tls, s.tls_cert) == (home, "localhost", 9000, False, None)


def test_another_encoding_is_refused_and_not_guessed(home, monkeypatch):
    content = '{"text": "Grüße"}'.encode("cp1252")
    for name in ("config.json", "logins.json"):
        (home / name).write_bytes(content)
    pipe(monkeypatch, content)
    with pytest.raises(FormatError, match=r"config\.json as UTF-8"):
        Folder.local(home).json("config.json")
    with pytest.raises(LoginError, match=r"logins\.json is damaged"):
        find_login()
    with pytest.raises(InputError, match="Save it as UTF-8"):
        list(stdin_lines())
    with pytest.raises(BadRequestError, match="not valid JSON"):
        parse_json(Greeting, content)


@pytest.mark.parametrize("kind", ["empty", "DER", "cut"])
def test_a_file_that_is_no_pem_certificate_is_refused(kind, home):
    certificate, key = self_signed(home / "mine", [])
    pem = certificate.read_text()
    cut = (pem[:100] + pem[400:]).encode()
    certificate.write_bytes({"empty": b"", "DER": ssl.PEM_cert_to_DER_cert(pem), "cut": cut}[kind])
    with pytest.raises(LoginError, match="Cannot read certificates"):
        Login(URL, "key", certificate).ssl_context()
    with pytest.raises(StartupError, match="Give a PEM certificate"):
        listen(Settings(port=0, tls_cert=certificate, tls_key=key))
