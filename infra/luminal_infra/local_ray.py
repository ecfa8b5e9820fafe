"""A private Ray on this machine that talks to nothing but itself."""

import logging
import os
import secrets
import shutil
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from luminal_infra.settings import MIB, Settings

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",  # Ray reports even that reports are off.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps a single node on 127.0.0.1, on Linux too.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",  # A Serve replica listens on every interface.
    "RAY_SERVE_LOG_TO_STDERR": "0",
}
# A model's threads wait for each other, so whatever takes a core from one of them slows them all.
_UNOBTRUSIVE = {
    "RAY_worker_niceness": "0",  # Or every other process would go before an executor.
    "RAY_enable_metrics_collection": "0",  # Nothing reads Ray's own metrics.
    "RAY_task_events_report_interval_ms": "0",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.3",
    "REPORTER_UPDATE_INTERVAL_MS": "3600000",
}


@contextmanager
def local_ray(settings: Settings) -> Iterator[None]:
    """Start Ray and Serve. This changes the environment of the process, its HOME included."""
    assert "ray" not in sys.modules, "Ray reads its environment when it is imported."
    home = settings.home / "ray"
    home.mkdir(exist_ok=True)
    # Without this file in its HOME, a Ray head probes cloud metadata addresses at every start.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(_QUIET | _UNOBTRUSIVE, HOME=str(home), PYTHONUSERBASE=_user_packages())
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    import ray
    from ray import serve

    # Serve would talk on the terminal. Let it join the platform's log.
    serve_log = logging.getLogger("ray.serve")
    serve_log.handlers = logging.getLogger().handlers.copy()

    # Ray's sockets live here, and a socket's path may have only 107 bytes.
    session = Path(tempfile.mkdtemp(prefix="luminal-", dir="/tmp"))
    (settings.run_folder / "ray").symlink_to(session)
    try:
        ray.init(
            address="local",
            # Ray starts a worker per logical CPU. Serve's controller and the executor need two.
            num_cpus=2,
            object_store_memory=512 * MIB,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _temp_dir=str(session),
        )
        serve.start(proxy_location="Disabled")
        yield
    finally:
        ray.shutdown()
        clear_session(settings)


def clear_session(settings: Settings) -> None:
    """Remove the folder of a Ray that has ended, and keep its logs beside ours."""
    link = settings.run_folder / "ray"
    if not link.is_symlink():
        return
    session = link.readlink()
    # After a reboot the name is free for any user to take.
    if session.exists() and session.lstat().st_uid == os.getuid():
        if (logs := session / "session_latest" / "logs").is_dir():
            kept = settings.log_file.with_name("ray")
            shutil.rmtree(kept, ignore_errors=True)
            shutil.copytree(logs, kept, symlinks=True)
        shutil.rmtree(session, ignore_errors=True)
    link.unlink()


def _user_packages() -> str:
    """Where `pip install --user` puts packages, which workers could not tell from their HOME."""
    return os.environ.get("PYTHONUSERBASE") or site.getuserbase()
