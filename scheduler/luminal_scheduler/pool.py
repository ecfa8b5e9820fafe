"""One device type's executors on Ray Serve, which starts them, checks them and replaces them.

Each is an application of one replica, since Serve would not let us choose which replica of
several goes. Batches do not pass through its router, which is slow and does not know where a
model is loaded: each replica opens channels. Calls to Ray block, so they are made in threads.
"""

import asyncio
import gc
import itertools
import logging
import socket
import threading
from collections.abc import Iterable
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.context import _get_global_client
from ray.serve.exceptions import RayServeException

from luminal_infra.settings import Settings
from luminal_scheduler.cluster import held_device
from luminal_scheduler.devices import DeviceType
from luminal_scheduler.executor import Executor
from luminal_scheduler.remote import Introduction, RemoteExecutor

RAY_FAULTS = (RayError, RayServeException, TimeoutError)
_ANSWER_SECONDS = 5.0
_HEALTH_SECONDS = 30.0
_DRAIN_SECONDS = 3600.0
_log = logging.getLogger(__name__)


class Replica:
    def __init__(self, device: DeviceType, settings: Settings) -> None:
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        self._executor = Executor(device, held_device(device), settings)
        self._gateways: set[socket.socket] = set()
        self._introduction = Introduction.of(self._executor, host, self._gateways, _on_head())
        threading.Thread(target=self._executor.keep_tidy, daemon=True).start()
        gc.freeze()  # Or each full collection would walk all of Ray's imports between two steps.

    async def introduce(self) -> tuple[Any, Introduction]:
        return ray.get_runtime_context().current_actor, self._introduction

    async def vacate(self) -> None:
        await asyncio.to_thread(self._executor.vacate)

    async def __del__(self) -> None:
        """Serve awaits this before it ends a replica. Gateways hang up once they are done."""
        self._executor.leaving = True
        while self._gateways:
            await asyncio.sleep(0.1)


class Pool:
    """It adopts the executors that there are, whichever gateway asked for them."""

    def __init__(self, device: DeviceType, settings: Settings) -> None:
        self.device = device.name
        self.names: set[str] = set()
        """As of the last roll call, with those that wait for a machine, without those leaving."""
        self.running: set[str] = set()
        self.failed: dict[str, str] = {}
        """Why each could not start, of those that Serve has given up."""
        self._type = device
        self._settings = settings
        self._taken: set[str] = set()
        self._calling = asyncio.Lock()

    async def call_roll(self) -> bool:
        """Whether Serve answered."""
        async with self._calling:
            try:
                applications = await asyncio.to_thread(_applications)
            except RAY_FAULTS as error:
                _log.warning("Cannot list the executors: %s", error)
                return False
        ours = {n: app for n, app in applications.items() if n.startswith(f"{self.device}-")}
        self._taken = set(ours)
        self.names = {name for name, app in ours.items() if app["status"] != "DELETING"}
        self.failed = {
            n: app["message"] for n, app in ours.items() if app["status"] == "DEPLOY_FAILED"
        }
        self.running = {
            name
            for name in self.names
            for deployment in ours[name]["deployments"].values()
            if any(replica["state"] == "RUNNING" for replica in deployment["replicas"])
        }
        return True

    async def add(self, count: int) -> None:
        """One that finds no room stays pending, which makes Ray's autoscaler start a machine."""
        names = (f"{self.device}-{number}" for number in itertools.count())
        free = itertools.islice((name for name in names if name not in self._taken), count)
        targets = [serve.RunTarget(self._application(), name, route_prefix=None) for name in free]
        await asyncio.to_thread(serve.run_many, targets, wait_for_applications_running=False)

    async def remove(self, names: Iterable[str]) -> None:
        """They drain first."""
        for name in names:
            await asyncio.to_thread(serve.delete, name, _blocking=False)

    async def introduce(self, name: str) -> RemoteExecutor | None:
        if not (answer := await self._call(name, "introduce", _ANSWER_SECONDS)):
            return None
        actor, introduction = answer
        return RemoteExecutor(
            name,
            introduction,
            lambda: threading.Thread(target=ray.kill, args=[actor], daemon=True).start(),
        )

    async def vacate(self) -> None:
        """Have the executors give up their idle models, for a compile job that lacks memory."""
        seconds = self._settings.executor_timeout_seconds
        await asyncio.gather(*(self._call(name, "vacate", seconds) for name in self.running))

    async def _call(self, name: str, method: str, seconds: float) -> Any:
        """None if it has died, or does not answer."""

        def send() -> Any:
            return serve.get_app_handle(name).broadcast(method)

        try:
            calls = await asyncio.to_thread(send)
            answers = await calls.results_async(timeout_s=seconds, return_exceptions=True)
        except RAY_FAULTS:
            return None
        return next((answer for answer in answers if not isinstance(answer, BaseException)), None)

    def _application(self) -> serve.Application:
        deployment = serve.deployment(
            Replica,
            name="executor",
            ray_actor_options=self._type.executor_options,
            health_check_period_s=2,
            health_check_timeout_s=_HEALTH_SECONDS,
            graceful_shutdown_wait_loop_s=0.1,
            graceful_shutdown_timeout_s=_DRAIN_SECONDS,
            logging_config={"enable_access_log": False},
        )
        return deployment.bind(self._type, self._settings)


def _applications() -> Any:
    """`serve.status` would pickle a class for each, and so hold up all requests for 25 ms."""
    client = _get_global_client(raise_if_no_controller_running=False)
    return client.get_serve_details()["applications"] if client else {}


def _on_head() -> bool:
    here = ray.get_runtime_context().get_node_id()
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return any(n["NodeID"] == here and "node:__internal_head__" in n["Resources"] for n in nodes)
