"""Runs one device type's compile jobs as Ray tasks, and takes their artifacts live."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from sqlalchemy.exc import SQLAlchemyError

from luminal.client.records import Progress
from luminal.errors import CompileError, LuminalError
from luminal.ir.dtypes import Array
from luminal_billing.shares import Spent
from luminal_executors import ExecutorError, OutOfMemoryError
from luminal_executors.generation import Request
from luminal_infra import metrics
from luminal_infra.errors import UnavailableError
from luminal_infra.settings import Settings
from luminal_scheduler.compile_task import Built, Job, compile_task
from luminal_scheduler.devices import DeviceType
from luminal_scheduler.dispatcher import Dispatcher
from luminal_scheduler.graphs import Graphs
from luminal_scheduler.jobs import Jobs
from luminal_scheduler.orders import ChatModel
from luminal_scheduler.queueing import Runnable
from luminal_scheduler.timing import Timing, measure
from luminal_scheduler.token_timing import TRIAL_PROMPT_TOKENS, TokenTiming, measure_tokens

# First compiles have lanes of their own, so that going live never waits for someone's search.
_LANES = {"first compile": 2, "search": 1}
_MOST_CRASHES = 3
_IDLE_SECONDS = 10.0
_log = logging.getLogger(__name__)


class Builder:
    def __init__(
        self,
        device: DeviceType,
        jobs: Jobs,
        graphs: Graphs,
        dispatcher: Dispatcher,
        settings: Settings,
        on_swap: Callable[[], None],
    ) -> None:
        self._device = device.name
        self._jobs = jobs
        self._graphs = graphs
        self._dispatcher = dispatcher
        self._settings = settings
        self._on_swap = on_swap
        self._task: Any = ray.remote(max_calls=1, max_retries=0, **device.compile_options)(
            compile_task
        )
        self._news = asyncio.Event()

    def wake(self) -> None:
        """There may be a job to take."""
        self._news.set()
        self._news = asyncio.Event()

    async def work(self) -> None:
        async with asyncio.TaskGroup() as lanes:
            for kind, count in _LANES.items():
                for _ in range(count):
                    lanes.create_task(self._lane(search=kind == "search"))

    async def _lane(self, *, search: bool) -> None:
        while True:
            news = self._news
            try:
                if job := await asyncio.to_thread(self._jobs.claim, self._device, search=search):
                    await self._build(job)
                    self.wake()
                    continue
            except SQLAlchemyError:
                _log.exception("Cannot read or write the compile jobs")
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), _IDLE_SECONDS)

    async def _build(self, job: Job) -> None:
        _log.info("Compile job %d starts with a budget of %g s", job.id, job.budget)
        try:
            built = await self._compile(job)
            await asyncio.to_thread(self._jobs.report, job, Progress(stage="load", fraction=0))
            timing = await self._try_out(job, built.artifact)
        except Exception as error:
            await self._recover(job, error.cause if isinstance(error, RayTaskError) else error)
            return
        await asyncio.to_thread(self._jobs.succeed, job, built, timing)
        self._on_swap()
        metrics.compile_jobs.labels(self._device, "succeeded").inc()
        _log.info("Compile job %d made artifact %s", job.id, built.artifact)

    async def _compile(self, job: Job) -> Built:
        built = None
        async for reference in self._task.remote(job, self._settings):
            if isinstance(news := await reference, Built):
                built = news
            else:
                await asyncio.to_thread(self._jobs.report, job, news)
        assert built is not None
        return built

    async def _try_out(self, job: Job, artifact: str) -> Timing | TokenTiming | None:
        """These runs queue like the organisation's own, but they get no receipt and are free."""
        graph = await asyncio.to_thread(self._graphs.served, job.org_id, job.graph_id)
        if job.allotment:
            model = ChatModel(job.org_id, artifact, job.graph_id, job.allotment.context)
            return await measure_tokens(graph.limits(job.allotment), partial(self._generate, model))

        async def run(inputs: Mapping[str, Array]) -> int:
            answer = await self._dispatcher.run(Runnable(job.org_id, artifact), inputs, {})
            return answer.share.execution_ns

        return await measure(graph, run, self._settings)

    async def _generate(self, model: ChatModel, request: Request) -> Spent:
        stream = self._dispatcher.streams.open(model, [request], prompt_tokens=TRIAL_PROMPT_TOKENS)
        try:
            async for _ in stream:
                pass
        finally:
            spent = await stream.close()
        return spent

    async def _recover(self, job: Job, error: BaseException) -> None:
        """A lost process or a full device may be bad luck. Anything else would happen again."""
        _log.error("Compile job %d failed", job.id, exc_info=error)
        if isinstance(error, OutOfMemoryError) and job.budget:  # Serving comes before searching.
            error = CompileError(
                "The GPU has no room for a search beside the models that it serves, so the default "
                "schedule stays. Use a larger GPU to search, or deploy with --budget 0."
            )
        passing = isinstance(error, RayError | UnavailableError | OutOfMemoryError)
        if passing and job.crashes + 1 < _MOST_CRASHES:
            if isinstance(error, OutOfMemoryError):
                await self._dispatcher.pool.vacate()
            await asyncio.to_thread(self._jobs.retry, job)
            return
        if isinstance(error, LuminalError | ExecutorError):
            message = str(error)
        elif isinstance(error, RayError):
            message = f"The compiler's process died {_MOST_CRASHES} times; it may lack memory."
        else:
            message = f"An internal error ({type(error).__name__}); the platform's log has more."
        await asyncio.to_thread(self._jobs.fail, job, message)
        metrics.compile_jobs.labels(self._device, "failed").inc()
