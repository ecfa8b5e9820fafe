"""From a wheel and from a git URL, which gives the last commit, to a first request.

The wheel goes to the first interpreter in $PYTHONS, and the git URL to the last.
"""

import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

from tests.install.conftest import ROOT
from tests.platforms import MINILM, Platform

pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]

PYTHONS = shlex.split(os.environ.get("PYTHONS", "")) or [sys.executable]
DASHBOARD = ROOT / "gateway/luminal_gateway/dashboard"
GRAPH = "import luminal as lm; g = lm.Graph(); (g.input('x', (2,)) + 1).retrieve('y')"
NEEDS = {
    "luminal up": "server",
    "luminal down": "server",
    "luminal compile small.lmg -o built": "server",
    "luminal export model.onnx": "onnx",
    "luminal export model.pt2": "torch",
    f'python -c "{GRAPH}; g.compile()"': "server",
    f'python -c "{GRAPH}; lm.compile(g)"': "server",
    f'python -c "{GRAPH}; lm.from_torch(None)"': "torch",
}


def succeed(platform, script):
    done = platform.shell(script)
    assert done.returncode == 0, done.stderr
    return done.stdout


def remedy(platform, script, extra, **variables):
    """The command that a failure advises."""
    done = platform.shell(script, **variables)
    found = re.search(rf"Run: (.* 'luminal-cloud\[{extra}\]')$", done.stderr)
    assert done.returncode == 1 and found, done.stderr
    assert script.startswith("python") or "Traceback" not in done.stderr
    return found[1]


@pytest.fixture(params=["wheel", "git"])
def client(request, tmp_path, monkeypatch):
    """The bare install, with a space in each path."""
    if request.param == "wheel":
        python, source = PYTHONS[0], str(request.getfixturevalue("wheel"))
    else:
        python, source = PYTHONS[-1], f"git+{ROOT.as_uri()}"
    (folder := tmp_path / "My Projects").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([python, "-m", "venv", "new env"], check=True)
    platform = Platform(folder / "luminal home")
    platform.environment |= {
        "PATH": f"{folder / 'new env/bin'}{os.pathsep}{os.environ['PATH']}",
        "PIP_CONSTRAINT": (ROOT / "constraints.txt").as_uri(),
        "PIP_COMPILE": "false",
    }
    succeed(platform, shlex.join(["pip", "install", source]))
    return platform


def test_the_light_client_grows_into_the_platform_by_its_own_advice(client):
    installed = succeed(client, "pip freeze").lower()
    assert "luminal-cloud" in installed
    assert not re.findall(r"(?m)^(ray|torch|onnx|fastapi|egglog)==", installed)
    succeed(client, f"python -c \"{GRAPH}; g.save('small.lmg')\"; touch model.onnx model.pt2")
    succeed(client, f"luminal export hf:{MINILM} -o 'my graph.lmg'; luminal inspect my*.lmg --html")
    remedies = {extra: remedy(client, script, extra) for script, extra in NEEDS.items()}

    succeed(client, remedies["server"])
    remedy(client, "luminal compile small.lmg --device h100 -o built", "cuda")
    remedy(client, "luminal up", "postgres", LUMINAL_DATABASE_URL="postgresql://127.0.0.1:9/none")
    with client.running(), client.http() as http:
        client.json("deploy", "my graph.lmg", "--name", "minilm", "--budget", 0)
        texts = ["How do I reset my password?", "I forgot my login.", "Bananas are yellow."]
        reply = http.post("/v1/embeddings", json={"model": "minilm", "input": texts})
        question, answer, other = np.array([row["embedding"] for row in reply.json()["data"]])
        assert question @ answer > 0.5 > question @ other
        assert client.json("usage")["requests"] == 1
        assert "<title>" in succeed(client, "luminal explain minilm --html")

        assert http.get(client.json("dashboard")["url"], follow_redirects=True).is_success
        for name in ("scripts/main.js", "styles/controls.css", "icon.svg"):
            assert http.get(f"/dashboard/{name}").content == (DASHBOARD / name).read_bytes()
    assert client.processes() == []
