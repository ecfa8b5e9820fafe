"""A Ray Serve deployment of executors.

Serve starts the replicas, checks them and replaces them. Batches do not pass through its router,
which is slow and could not choose where a model is loaded: each replica opens channels.
"""

import asyncio
import gc
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray import serve
from ray.serve.exceptions import DeploymentUnavailableError

from luminal.ir.dtypes import Array
from luminal_infra.settings import Settings
from luminal_scheduler.channel import Channel, Invitation, answering, listen
from luminal_scheduler.cluster import held_device
from luminal_scheduler.devices import DeviceType, Offer
from luminal_scheduler.executor import Execution, Executor, ExecutorLostError
from luminal_scheduler.orders import ORDERS

_ROLL_CALL_SECONDS = 2.0


class Replica:
    def __init__(self, device: DeviceType, settings: Settings) -> None:
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        executor = self._executor = Executor(device, held_device(device), settings)
        self._batches = listen(host, answering(executor.run))
        self._streams = listen(host, lambda frame, send: executor.obey(ORDERS.decode(frame), send))
        gc.freeze()  # Or each full collection would walk all of Ray's imports between two steps.

    async def introduce(self) -> tuple[str, Any, Invitation, Invitation]:
        context = ray.get_runtime_context()
        return str(context.get_actor_id()), context.current_actor, self._batches, self._streams

    async def vacate(self) -> None:
        await asyncio.to_thread(self._executor.vacate)


@dataclass(frozen=True, eq=False)
class RemoteExecutor:
    id: str
    actor: Any
    batches: Channel
    streams: Channel
    timeout: float

    async def run(self, org_id: int, artifact: str, inputs: Mapping[str, Array]) -> Execution:
        try:
            async with asyncio.timeout(self.timeout):
                return await self.batches.run(org_id, artifact, inputs)
        except TimeoutError:
            self.kill()
            raise ExecutorLostError(f"The model ran for over {self.timeout:g} s.") from None
        except OSError:
            raise ExecutorLostError("The executor died while it ran this request.") from None

    @property
    def gone(self) -> bool:
        return self.batches.closed or self.streams.closed

    def kill(self) -> None:
        ray.kill(self.actor)

    def dismiss(self) -> None:
        self.batches.close()
        self.streams.close()


class Pool:
    def __init__(self, offer: Offer, settings: Settings) -> None:
        """Blocks until each device has its executor."""
        self.size = offer.count
        self._device = offer.device
        self._settings = settings
        self._timeout = settings.executor_timeout_seconds
        if self.size:
            self._deploy(self.size, wait=True)

    async def start(self) -> None:
        """Ask for a first executor, for which the autoscaler will start a machine."""
        await asyncio.to_thread(self._deploy, 1, wait=False)
        self.size = 1

    async def vacate(self) -> None:
        """Have the executors give up their idle models, for a compile job that lacks memory."""
        await self._call_all("vacate", self._timeout)

    async def newcomers(self, known: Container[str]) -> list[RemoteExecutor]:
        """Connect to the executors that answer a roll call, but for those whose id is `known`."""
        found = []
        for name, actor, *invitations in await self._call_all("introduce", _ROLL_CALL_SECONDS):
            if name not in known:
                with suppress(OSError):  # It has died since.
                    batches, streams = [await Channel.open(each) for each in invitations]
                    found.append(RemoteExecutor(name, actor, batches, streams, self._timeout))
        return found

    async def _call_all(self, method: str, seconds: float) -> list[Any]:
        if not self.size:
            return []
        try:
            answers = await self._handle.broadcast(method).results_async(
                timeout_s=seconds, return_exceptions=True
            )
        except (TimeoutError, DeploymentUnavailableError):
            return []
        return [answer for answer in answers if not isinstance(answer, BaseException)]

    def _deploy(self, replicas: int, *, wait: bool) -> None:
        deployment = serve.deployment(
            Replica,
            name="executor",
            num_replicas=replicas,
            ray_actor_options=self._device.executor_options,
            health_check_period_s=2,
            health_check_timeout_s=self._timeout,
            logging_config={"enable_access_log": False},
        )
        application = deployment.bind(self._device, self._settings)
        target = serve.RunTarget(application, self._device.name, route_prefix=None)
        (self._handle,) = serve.run_many([target], wait_for_applications_running=wait)
