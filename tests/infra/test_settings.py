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
    ],
)
def test_a_bad_setting_is_named(monkeypatch, variable, text, fault):
    monkeypatch.setenv(f"LUMINAL_{variable}", text)
    with pytest.raises(StartupError, match=fault):
        Settings.load()
