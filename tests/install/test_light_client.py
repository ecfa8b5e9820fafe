import shlex
import subprocess
import sys
from importlib import metadata

import pytest

import luminal as lm
from luminal import server


def test_help_loads_none_of_the_slow_libraries():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "luminal", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition(" ")[2] for line in done.stderr.splitlines()}
    assert "deploy" in done.stdout and "typer" in loaded
    assert loaded & {"numpy", "httpx", "pydantic", "rich", "huggingface_hub"} == set()


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("onnx", "onnx", lambda: lm.from_onnx("model.onnx")),
        ("torch", "torch", lambda: lm.from_torch(None)),
        ("egglog", "server", lambda: server.compiler),
    ],
)
def test_a_missing_extra_names_the_command_for_this_python(module, extra, use, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(sys, "executable", "/My Env/bin/python")
    with pytest.raises(lm.UnsupportedError) as caught:
        use()
    command = shlex.split(str(caught.value).partition("Run: ")[2])
    assert command == ["/My Env/bin/python", "-m", "pip", "install", f"luminal-cloud[{extra}]"]


def test_the_platform_does_not_start_with_a_part_of_its_extra(monkeypatch):
    find = metadata.distribution
    monkeypatch.setattr(metadata, "distribution", lambda n: find("absent" if n == "ray" else n))
    with pytest.raises(lm.UnsupportedError, match=r"ray is not installed.*\[server\]"):
        _ = server.platform
