"""A Ray Serve deployment of executors, and the short way to each of them.

Serve starts the replicas, checks them and replaces them. Batches do not pass through its router,
which would double the cost of the hop and could not choose where a model is loaded.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayActorError, RayTaskError

from luminal.errors import LuminalError
from luminal.ir.dtypes import Array
from luminal_infra.errors import UnavailableError
from luminal_infra.settings import Settings
from luminal_scheduler.devices import DeviceType
from luminal_scheduler.executor import Execution, Executor

_ROLL_CALL_SECONDS = 2.0


class ExecutorLostError(UnavailableError):
    """The executor is gone, and the batch with it."""


class Replica:
    def __init__(self, device: str, settings: Settings) -> None:
        self.executor = Executor(device, settings)

    async def introduce(self) -> tuple[str, Any]:
        context = ray.get_runtime_context()
        return str(context.get_actor_id()), context.current_actor


def _run_in_replica(_: object, *batch: Any) -> Execution:
    # This blocks the actor's event loop, which is what keeps the device to one call at a time.
    replica: Any = serve.get_replica_context().servable_object
    execution: Execution = replica.executor.run(*batch)
    return execution


@dataclass(frozen=True)
class RemoteExecutor:
    id: str
    actor: Any = field(compare=False)
    timeout: float

    async def run(self, org_id: int, artifact: str, inputs: Mapping[str, Array]) -> Execution:
        try:
            async with asyncio.timeout(self.timeout):
                call = self.actor.__ray_call__.remote(_run_in_replica, org_id, artifact, inputs)
                execution: Execution = await call
                return execution
        except RayTaskError as error:
            raise error.cause if isinstance(error.cause, LuminalError) else error from None
        except RayActorError:
            raise ExecutorLostError("The executor died while it ran this request.") from None
        except TimeoutError:
            ray.kill(self.actor)
            raise ExecutorLostError(f"The model ran for over {self.timeout:g} s.") from None


class Pool:
    def __init__(self, device: DeviceType, settings: Settings) -> None:
        """Blocks until an executor is running."""
        self.size = device.executors_per_machine
        self._timeout = settings.executor_timeout_seconds
        deployment = serve.deployment(
            Replica,
            name="executor",
            num_replicas=self.size,
            max_replicas_per_node=device.executors_per_machine,
            ray_actor_options=dict(device.executor_options),
            health_check_period_s=2,
            health_check_timeout_s=self._timeout,
            logging_config={"enable_access_log": False},
        )
        application = deployment.bind(device.name, settings)
        self._handle = serve.run(application, name=device.name, route_prefix=None)

    async def roll_call(self) -> list[RemoteExecutor]:
        """The executors that answer. One in the middle of a long batch may not."""
        try:
            answers = await self._handle.broadcast("introduce").results_async(
                timeout_s=_ROLL_CALL_SECONDS, return_exceptions=True
            )
        except TimeoutError:
            return []
        present = (answer for answer in answers if not isinstance(answer, BaseException))
        return [RemoteExecutor(name, actor, self._timeout) for name, actor in present]
