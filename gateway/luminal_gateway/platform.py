"""Starting and stopping the whole platform on this machine: `luminal up` and `luminal down`."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass

from luminal.client.login import Login, save_login, saved_logins
from luminal.errors import LuminalError
from luminal_billing.prices import PriceList
from luminal_gateway.accounts import Accounts
from luminal_gateway.listener import Listener, listen
from luminal_infra.database import Database
from luminal_infra.errors import AuthenticationError, ConflictError, StartupError
from luminal_infra.local_gpus import local_gpus
from luminal_infra.local_ray import clear_session, local_ray
from luminal_infra.logs import configure_logging
from luminal_infra.processes import Family
from luminal_infra.settings import Settings

__all__ = ["Running", "Settings", "run", "start", "stop"]

_FIRST_ORG = "default"
_log = logging.getLogger("luminal_gateway.platform")


@dataclass(frozen=True)
class Running:
    url: str
    pid: int
    home: str
    log: str
    devices: list[str]
    warnings: list[str]


def run(settings: Settings, on_ready: Callable[[Running], None]) -> None:
    """Be the platform until a signal comes. This takes over the process and its children."""
    from luminal_compiler import check_toolchain

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    family = Family(settings.run_folder)
    with suppress(KeyboardInterrupt), family.lead():
        check_toolchain()
        gpus = local_gpus(settings.gpus)
        listener = listen(settings)
        configure_logging(settings)
        clear_session(settings)
        shutil.rmtree(settings.scratch_folder, ignore_errors=True)
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # The cores are the executor's.

        def announce() -> None:
            family.record()
            _log.info("Ready at %s", listener.url)
            for warning in cluster.warnings:
                _log.warning(warning)
            paths = str(settings.home), str(settings.log_file)
            devices = list(cluster.offers), list(cluster.warnings)
            on_ready(Running(listener.url, os.getpid(), *paths, *devices))

        with closing(listener.socket), closing(Database(settings.database)) as database:
            database.migrate()
            PriceList(database).price_new_devices()
            _log_in_operator(Accounts(database), listener, settings)
            with local_ray(settings, gpus.ids):
                from luminal_gateway.server import serve  # These import Ray.
                from luminal_scheduler.cluster import survey

                try:
                    family.record()
                    cluster = survey(settings.default_device, gpus.warnings)
                    serve(settings, listener, database, cluster, announce)
                finally:
                    family.record()  # Once Ray is gone, its workers are nobody's children.
                    _log.info("Stopping")


def start(settings: Settings) -> Running:
    """Run the platform in a process of its own, and return when it is ready."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    settings.log_file.parent.mkdir(exist_ok=True)
    console = settings.log_file.with_name("console.log")
    reading, writing = os.pipe()
    with console.open("ab") as output, os.fdopen(reading) as news:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(writing)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[writing],
            cwd=settings.home,
            start_new_session=True,
        )
        os.close(writing)
        assert child.stdin is not None
        try:
            with child.stdin as orders:
                orders.write(settings.model_dump_json().encode())
            outcome = json.loads(news.readline() or "{}")
        except KeyboardInterrupt:
            child.terminate()
            child.wait()
            raise
    if "url" in outcome:
        return Running(**outcome)
    child.wait()
    raise StartupError(outcome.get("error", f"The platform ended while starting; see {console}."))


def stop(settings: Settings) -> bool:
    """End the platform, or what a killed one left. Returns whether anything was running."""
    return Family(settings.run_folder).stop(then=lambda: clear_session(settings))


def _log_in_operator(accounts: Accounts, listener: Listener, settings: Settings) -> None:
    """Whoever can start the platform can read its database, and so is its operator."""
    for login in saved_logins(settings.home).by_url.values():
        with suppress(AuthenticationError):
            if accounts.authenticate(secret := login.api_key).has("operator"):
                break
    else:
        with suppress(ConflictError):
            accounts.create_org(_FIRST_ORG)
        secret = accounts.create_key(accounts.org_id(_FIRST_ORG), "operator", "luminal up").key
    trusted = None if settings.tls_cert else listener.certificate
    save_login(Login(listener.local_url, secret, trusted), settings.home)


def _run_detached(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)

    def tell(news: dict[str, object]) -> None:
        with suppress(BrokenPipeError):
            os.write(descriptor, f"{json.dumps(news)}\n".encode())

    try:
        run(Settings.model_validate_json(sys.stdin.read()), lambda running: tell(asdict(running)))
    except LuminalError as error:
        tell({"error": str(error)})
        sys.exit(1)


if __name__ == "__main__":
    _run_detached(int(sys.argv[1]))
