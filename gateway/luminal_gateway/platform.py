"""`luminal up` and `luminal down`. The process of `up` is a keeper, and the gateway its child.

A Ray driver cannot outlive its cluster or join a second one. So when the gateway loses Ray it ends,
as it does when it is killed, and the keeper starts another.
"""

import itertools
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from luminal_gateway.launching import Running, be_launched, launch
from luminal_infra.errors import StartupError
from luminal_infra.local_ray import clear_session
from luminal_infra.processes import Family
from luminal_infra.settings import Settings

__all__ = ["Running", "Settings", "run", "start", "stop"]

_PAUSES = (0.5, 1, 2, 4)


def run(settings: Settings, on_ready: Callable[[Running], None]) -> None:
    """Be the platform until a signal comes. This takes over the process and its children."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    family = Family(settings.run_folder)
    with suppress(KeyboardInterrupt), family.lead():
        running = _launch_gateway(settings, family)
        settings = settings.model_copy(update={"port": running.port})
        try:
            on_ready(running)
            while code := family.wait_for(running.pid):
                _say(f"The gateway ended with the code {code}, and is started again.")
                running = _relaunch_gateway(settings, family)
        except KeyboardInterrupt:
            with suppress(ChildProcessError):
                if os.waitpid(running.pid, os.WNOHANG) == (0, 0):
                    os.kill(running.pid, signal.SIGTERM)
                    family.wait_for(running.pid)


def start(settings: Settings) -> Running:
    """Run the platform in a process of its own, and return when it is ready."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    settings.log_file.parent.mkdir(exist_ok=True)
    console = settings.log_file.with_name("console.log")
    with console.open("ab") as output:
        detached = {"stdout": output, "stderr": output, "start_new_session": True}
        return launch(__name__, settings, str(console), **detached)


def stop(settings: Settings) -> bool:
    """End the platform, or what a killed one left. Returns whether anything was running."""
    return Family(settings.run_folder).stop(then=lambda: clear_session(settings))


def _launch_gateway(settings: Settings, family: Family) -> Running:
    # In a group of its own: Ray kills its driver's group, and Ctrl-C must reach it only once.
    logs = str(settings.log_file.parent)
    running = launch("luminal_gateway.startup", settings, logs, process_group=0)
    family.record()
    return running


def _relaunch_gateway(settings: Settings, family: Family) -> Running:
    """What it needs was there once, so wait for that to return, however long it takes."""
    pauses = itertools.chain(_PAUSES, itertools.repeat(_PAUSES[-1]))
    while True:
        family.end_descendants()
        family.record()
        time.sleep(next(pauses))
        try:
            return _launch_gateway(settings, family)
        except StartupError as error:
            _say(f"{error} Trying again.")


def _say(message: str) -> None:
    with suppress(OSError):
        print(time.strftime("%FT%TZ", time.gmtime()), message, file=sys.stderr, flush=True)


if __name__ == "__main__":
    be_launched(run)
