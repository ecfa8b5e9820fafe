import pickle

import pytest

from luminal_infra.errors import StartupError
from luminal_infra.settings import Settings


def test_an_option_overrides_the_environment_and_none_does_not(monkeypatch):
    monkeypatch.setenv("LUMINAL_PORT", "9000")
    assert (Settings.load(port=None).port, Settings.load(port=0).port) == (9000, 0)


@pytest.mark.parametrize(
    ("variable", "text", "fault"),
    [
        ("PORT", "http", "port"),
        ("MAX_BATCH_SIZE", "0", "max_batch"),
        ("ALLOW_ORIGINS", "a", "JSON"),
        ("STORE_URL", "models", "must be s3://BUCKET/PREFIX.*Correct LUMINAL_STORE_URL"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, variable, text, fault):
    monkeypatch.setenv(f"LUMINAL_{variable}", text)
    with pytest.raises(StartupError, match=fault):
        Settings.load()


def test_a_worker_gets_no_secret_and_on_a_shared_ray_uses_its_own_home(monkeypatch):
    secrets = {"database_url": "postgresql://me:hunter2@db/x", "operator_key": "hunter2" * 5}
    local = Settings(home="/gateway", max_batch_size=3, **secrets)
    shared = Settings(home="/gateway", ray_address="head:6379", **secrets)
    letters = [pickle.dumps(settings) for settings in (local, shared)]
    assert "hunter2" not in f"{letters} {local}"
    monkeypatch.setenv("LUMINAL_HOME", "/worker")
    local, shared = map(pickle.loads, letters)
    assert (str(local.cache_folder), local.max_batch_size) == ("/gateway/cache", 3)
    assert (str(shared.cache_folder), str(shared.store_folder)) == (
        "/worker/cache",
        "/gateway/store",
    )
