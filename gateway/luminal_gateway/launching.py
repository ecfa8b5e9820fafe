"""Starting a process of the platform, and hearing from it that it is ready or why it is not."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

from luminal.errors import LuminalError
from luminal_infra.errors import StartupError, named
from luminal_infra.settings import Settings


@dataclass(frozen=True)
class Running:
    url: str
    port: int
    pid: int
    """The gateway's."""
    home: str
    log: str
    devices: list[str]
    warnings: list[str]


Main: TypeAlias = Callable[[Settings, Callable[[Running], None]], None]


def launch(module: str, settings: Settings, log: str, **options: Any) -> Running:
    """Run a module that calls `be_launched`. Returns once it is ready."""
    reading, writing = os.pipe()
    with os.fdopen(reading) as news:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(writing)],
            stdin=subprocess.PIPE,
            pass_fds=[writing],
            cwd=settings.home,
            **options,
        )
        os.close(writing)
        assert child.stdin is not None
        try:
            with suppress(BrokenPipeError), child.stdin as orders:
                orders.write(settings.model_dump_json().encode())
            outcome = json.loads(news.readline() or "{}")
        except KeyboardInterrupt:
            child.terminate()
            child.wait()
            raise
    if "url" in outcome:
        child.returncode = 0  # Or subprocess would collect it, behind the caller's back.
        return Running(**outcome)
    child.wait()
    raise StartupError(outcome.get("error", f"The platform ended while starting; see {log}."))


def be_launched(main: Main) -> None:
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)

    def tell(news: dict[str, object]) -> None:
        with suppress(BrokenPipeError):
            os.write(descriptor, f"{json.dumps(news)}\n".encode())

    try:
        main(Settings.model_validate_json(sys.stdin.read()), lambda running: tell(asdict(running)))
    except (LuminalError, OSError) as error:
        tell({"error": str(named(error))})
        sys.exit(1)
