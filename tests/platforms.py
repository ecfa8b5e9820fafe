"""A real platform in a home of its own, driven as its operator would drive it."""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

import luminal as lm
from luminal.client.login import Login, saved_logins

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Platform:
    def __init__(self, home: Path, **settings: object) -> None:
        self.home = home
        settings = {"gpus": "none"} | settings
        self.environment = environment_with(home, **settings)

    @contextmanager
    def running(self) -> Iterator["Platform"]:
        try:
            self.up()
            yield self
        finally:
            self.json("down")

    def up(self) -> None:
        self.pid = self.json("up", "--detach", "--port", 0)["pid"]

    @property
    def login(self) -> Login:
        logins = saved_logins(self.home)
        return logins.by_url[logins.current]

    def shell(self, script: str, **variables: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["bash", "-ec", script],
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def luminal(self, *arguments: object, **variables: str) -> subprocess.CompletedProcess[str]:
        return self.shell(shlex.join(["luminal", *map(str, arguments)]), **variables)

    def json(self, *arguments: object, **variables: str):
        """What a command that must succeed prints with --json."""
        done = self.luminal(*arguments, "--json", **variables)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def client(self, key: str | None = None, kind: type = lm.Client, **options):
        login = self.login
        return kind(login.url, key or login.api_key, ca_bundle=login.ca_bundle, **options)

    def http(self, key: str | None = None) -> httpx.Client:
        login = self.login
        headers = {"Authorization": f"Bearer {key or login.api_key}"}
        return httpx.Client(
            base_url=login.url,
            headers=headers,
            verify=login.ssl_context(),
            trust_env=False,
            timeout=120,
        )

    def processes(self) -> list[psutil.Process]:
        return processes_of(self.home)


def environment_with(home: Path, **settings: object) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("LUMINAL_")}
    return inherited | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "LUMINAL_HOME": str(home),
        **{f"LUMINAL_{name.upper()}": str(value) for name, value in settings.items()},
    }


def processes_of(home: Path) -> list[psutil.Process]:
    """All that this home started, by their environment and not by the platform's records."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("LUMINAL_HOME") == str(home):
                found.append(process)
    return found


def eventually(condition: Callable[[], object], seconds: float = 180):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still false after {seconds} s."
        time.sleep(0.05)
    return value
