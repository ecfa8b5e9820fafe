"""Joining a Ray cluster that the operator runs, and that other gateways may be using."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from luminal_infra.errors import StartupError
from luminal_infra.local_ray import LOOPBACK_ONLY, QUIET, start_serve

_SILENCE_SECONDS = 20


@contextmanager
def shared_ray(address: str) -> Iterator[Callable[[], bool]]:
    """Gives a blocking check that the cluster is still there. Leaving it stops no executor."""
    defaults = dict(QUIET)
    if address != "auto":
        host, _, port = address.rpartition(":")
        _knock(host, int(port))
        if host in ("localhost", "127.0.0.1"):  # Or Ray would look for a route to the internet.
            defaults |= LOOPBACK_ONLY
    os.environ.update(defaults | dict(os.environ))
    import ray
    from ray.exceptions import AuthenticationError, RayError

    try:
        ray.init(address, namespace="luminal", log_to_driver=False, logging_level=logging.ERROR)
    except AuthenticationError:
        raise StartupError(
            f"Ray at {address} refused us. Set RAY_AUTH_MODE and RAY_AUTH_TOKEN as on its head."
        ) from None
    except (ConnectionError, RuntimeError) as error:
        raise StartupError(
            f"Cannot join Ray at {address}: {str(error).splitlines()[0].rstrip('.')}. This machine "
            f"must be one of its nodes: ray start --address {address} --num-cpus 0 --num-gpus 0."
        ) from None
    head = ray._private.worker.global_worker.gcs_client  # type: ignore[attr-defined]
    here = ray.NodeID.from_hex(ray.get_runtime_context().get_node_id())
    heard = time.monotonic()

    def lives() -> bool:
        """A head that returns soon, with its state, is still the same cluster."""
        nonlocal heard
        with suppress(RayError):
            (alive,), heard = head.check_alive([here], timeout=5), time.monotonic()
            return bool(alive)
        return time.monotonic() - heard < _SILENCE_SECONDS

    try:
        start_serve()
        yield lives
    finally:
        ray.shutdown()


def _knock(host: str, port: int) -> None:
    """Ray itself would wait for minutes."""
    try:
        socket.create_connection((host.strip("[]"), port), timeout=5).close()
    except (OSError, OverflowError) as error:
        raise StartupError(
            f"No Ray head answers at {host}:{port} ({error}). Start it, or correct --ray-address."
        ) from None
