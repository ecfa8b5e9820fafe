"""A private Ray on this machine that talks to nothing but itself."""

import logging
import os
import secrets
import shutil
import site
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from luminal_infra.settings import MIB, Settings

ACCELERATOR_LABEL = "ray.io/accelerator-type"

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",  # Ray reports even that reports are off.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_SERVE_LOG_TO_STDERR": "0",
}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # It works on Linux too.
# A model's threads wait for each other, so whatever takes a core from one of them slows them all.
_UNOBTRUSIVE = {
    "RAY_worker_niceness": "0",  # Or every other process would go before an executor.
    "RAY_enable_metrics_collection": "0",  # Nothing reads Ray's own metrics.
    "RAY_task_events_report_interval_ms": "0",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.3",
    "REPORTER_UPDATE_INTERVAL_MS": "3600000",
}


def accelerator_resource(gpu_type: str) -> str:
    return f"accelerator_type:{gpu_type.upper()}"


def private_environment(home: Path) -> dict[str, str]:
    """For all processes of a Ray on loopback. They get this folder as their HOME."""
    home.mkdir(exist_ok=True)
    # Without this file in its HOME, a Ray head probes cloud metadata addresses at every start.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # What is found by way of the user's HOME stays where it is.
    found = {
        "PYTHONUSERBASE": site.getuserbase(),
        "AWS_CONFIG_FILE": str(Path.home() / ".aws/config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(Path.home() / ".aws/credentials"),
    }
    kept = {name: os.environ.get(name) or path for name, path in found.items()}
    # A Serve replica listens on every interface.
    guarded = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    return QUIET | LOOPBACK_ONLY | _UNOBTRUSIVE | kept | guarded | {"HOME": str(home)}


@contextmanager
def local_ray(
    settings: Settings, gpus: Mapping[str, Sequence[str]]
) -> Iterator[Callable[[], bool]]:
    """Start Ray and Serve, and give a check that Ray lives. This changes our environment.

    A node of Ray's has one type of GPU. The head takes the first, and each other gets a node.
    """
    assert "ray" not in sys.modules, "Ray reads its environment when it is imported."
    os.environ.update(private_environment(settings.home / "ray"))
    import ray

    # Ray's sockets live here, and a socket's path may have only 107 bytes.
    session = Path(tempfile.mkdtemp(prefix="luminal-", dir="/tmp"))
    (settings.run_folder / "ray").symlink_to(session)
    (first, ids), *others = gpus.items() or [(None, ())]
    with ExitStack() as ending:
        ending.callback(clear_session, settings)
        ending.callback(ray.shutdown)
        ray.init(
            address="local",
            # Ray starts a worker per logical CPU. Serve's controller and the executor need two.
            num_cpus=2,
            object_store_memory=512 * MIB,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _temp_dir=str(session),
            **_hand_over(first, ids),
        )
        nodes = [ray._private.worker._global_node]
        nodes += (ending.enter_context(_node(session, *other)) for other in others)
        start_serve()
        yield lambda: not any(map(_has_died, nodes))


def start_serve() -> None:
    """Or join the one that runs."""
    from ray import serve

    # Serve would talk on the terminal. Let it join the platform's log.
    logging.getLogger("ray.serve").handlers = logging.getLogger().handlers.copy()
    try:
        serve.start(proxy_location="Disabled")
    except ValueError:  # Another gateway took the controller's name just then.
        serve.start(proxy_location="Disabled")


def _has_died(node: Any) -> bool:
    return any(kind in ("gcs_server", "raylet") for kind, _ in node.dead_processes())


def _hand_over(gpu_type: str | None, ids: Sequence[str]) -> dict[str, Any]:
    """Give these GPUs to the node that starts next, with the options that this returns."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(ids)
    # Of a TPU that it detected, Ray would ask a cloud's metadata server for the type.
    resources = {"TPU": 0} | ({accelerator_resource(gpu_type): 1} if gpu_type else {})
    labels = {ACCELERATOR_LABEL: gpu_type.upper()} if gpu_type else {}
    return {"num_gpus": len(ids), "resources": resources, "labels": labels}


@contextmanager
def _node(session: Path, gpu_type: str, ids: Sequence[str]) -> Iterator[Any]:
    """Started as `ray.cluster_utils` does it, since `ray start` cannot join a Ray on loopback."""
    import ray
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    options = RayParams(
        gcs_address=ray.get_runtime_context().gcs_address,
        temp_dir=str(session),
        num_cpus=0,
        object_store_memory=128 * MIB,
        dashboard_agent_listen_port=0,
        **_hand_over(gpu_type, ids),
    )
    node = Node(options, head=False, shutdown_at_exit=False)
    try:
        yield node
    finally:
        node.kill_all_processes(check_alive=False, allow_graceful=True)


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
            with suppress(OSError):  # A full disk must not keep the platform from stopping.
                shutil.copytree(logs, kept, symlinks=True)
        shutil.rmtree(session, ignore_errors=True)
    link.unlink()
