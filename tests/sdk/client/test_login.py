import socket
from pathlib import Path

import certifi
import pytest

import luminal as lm
from luminal.client import LoginError, UnreachableError
from luminal.client.login import Login, environment, find_login, save_login
from luminal_infra.certificates import self_signed


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("LUMINAL_HOME", str(tmp_path))


def test_arguments_override_the_environment_which_overrides_the_saved_login(monkeypatch, tmp_path):
    save_login(Login("https://localhost:1", "saved"))
    assert (tmp_path / "logins.json").stat().st_mode & 0o077 == 0
    assert find_login().api_key == "saved"
    monkeypatch.setenv("LUMINAL_API_KEY", "exported")
    assert (find_login().api_key, find_login(api_key="given").api_key) == ("exported", "given")


def test_a_saved_key_never_goes_to_another_url(monkeypatch):
    save_login(Login("https://localhost:1", "saved"))
    monkeypatch.setenv("LUMINAL_URL", "https://localhost:2")
    with pytest.raises(LoginError, match="No API key for https://localhost:2"):
        find_login()


def test_the_exported_bundle_adds_our_certificate_to_the_public_roots(tmp_path):
    ours, _ = self_signed(tmp_path, [])
    variables = environment(Login("https://localhost:1", "key", ours))
    bundle = Path(variables["SSL_CERT_FILE"]).read_text()
    last_root = certifi.contents().rpartition("-----BEGIN")[2].strip()
    assert ours.read_text().strip() in bundle and last_root in bundle
    assert variables["OPENAI_BASE_URL"] == "https://localhost:1/v1"
    assert "SSL_CERT_FILE" not in environment(Login("https://localhost:1", "key"))


def test_a_platform_that_does_not_answer_gets_advice():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        client = lm.Client(f"http://127.0.0.1:{silent.getsockname()[1]}", "key")
        with client, pytest.raises(UnreachableError, match="luminal up"):
            client.models()
