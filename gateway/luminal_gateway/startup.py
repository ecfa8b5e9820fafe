"""The gateway's process from its start: the port, the database, the store, Ray, and then HTTP."""

import logging
import os
import shutil
import signal
from collections.abc import Callable
from contextlib import closing, suppress

from luminal.client.login import Login, save_login, saved_logins
from luminal_billing.prices import PriceList
from luminal_compiler import check_toolchain
from luminal_gateway.accounts import Accounts
from luminal_gateway.launching import Running, be_launched
from luminal_gateway.listener import Listener, listen
from luminal_infra.database import Database
from luminal_infra.errors import AuthenticationError, ConflictError
from luminal_infra.local_gpus import LocalGpus, local_gpus
from luminal_infra.local_ray import clear_session, local_ray
from luminal_infra.logs import configure_logging
from luminal_infra.settings import Settings
from luminal_infra.shared_ray import shared_ray
from luminal_infra.store import open_store

_FIRST_ORG = "default"
_log = logging.getLogger("luminal_gateway.startup")


def run_gateway(settings: Settings, on_ready: Callable[[Running], None]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if settings.ray_address:  # Its nodes compile, and Ray knows their GPUs.
            gpus = LocalGpus()
            ray = shared_ray(settings.ray_address)
        else:
            check_toolchain()
            gpus = local_gpus(settings.gpus)
            ray = local_ray(settings, gpus.ids)
        listener = listen(settings)
        configure_logging(settings)
        clear_session(settings)
        shutil.rmtree(settings.scratch_folder, ignore_errors=True)
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # The cores are the executor's.

        def announce() -> None:
            _log.info("Ready at %s", listener.url)
            for warning in cluster.warnings:
                _log.warning(warning)
            paths = str(settings.home), str(settings.log_file)
            devices = list(cluster.offers), list(cluster.warnings)
            port = listener.socket.getsockname()[1]
            on_ready(Running(listener.url, port, os.getpid(), *paths, *devices))

        with closing(listener.socket), closing(Database(settings.database)) as database:
            database.migrate()
            open_store(settings).check()
            PriceList(database).price_new_devices()
            _log_in_operator(Accounts(database), listener, settings)
            with ray as ray_lives:
                from luminal_gateway.server import serve  # These import Ray.
                from luminal_scheduler.cluster import Cluster

                cluster = Cluster(settings, gpus.warnings)
                serve(settings, listener, database, cluster, ray_lives, announce)
                _log.info("Stopping")


def _log_in_operator(accounts: Accounts, listener: Listener, settings: Settings) -> None:
    """Whoever can start the platform can read its database, and so is its operator."""
    saved = [login.api_key for login in saved_logins(settings.home).by_url.values()]
    for secret in [settings.operator_key] if settings.operator_key else saved:
        with suppress(AuthenticationError):
            if accounts.authenticate(secret).has("operator"):
                break
    else:
        with suppress(ConflictError):
            accounts.create_org(_FIRST_ORG)
        org_id = accounts.org_id(_FIRST_ORG)
        if settings.operator_key:
            accounts.adopt_operator_key(org_id, secret := settings.operator_key)
        else:
            secret = accounts.create_key(org_id, "operator", "luminal up").key
    trusted = None if settings.tls_cert else listener.certificate
    save_login(Login(listener.local_url, secret, trusted), settings.home)


if __name__ == "__main__":
    be_launched(run_gateway)
