"""Runs one device type's compile jobs as Ray tasks, and takes their artifacts live."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayTaskError

from luminal.client.records import Progress
from luminal_executors import OutOfMemoryError
from luminal_infra import metrics
from luminal_infra.database import DatabaseUnavailableError
from luminal_infra.membership import Membership
from luminal_infra.settings import Settings
from luminal_scheduler.compile_task import Built, Job, compile_task
from luminal_scheduler.devices import DeviceType
from luminal_scheduler.jobs import Jobs
from luminal_scheduler.setbacks import judge
from luminal_scheduler.trials import Trials

# First compiles have lanes of their own, so that going live never waits for someone's search.
_LANES = {"first compile": 2, "search": 1}
_IDLE_SECONDS = 2.0
_POSTPONE_SECONDS = 10.0
_log = logging.getLogger(__name__)


class _DisownedError(Exception):
    """The job was called off, or has gone to another gateway."""


class Builder:
    def __init__(
        self,
        device: DeviceType,
        jobs: Jobs,
        trials: Trials,
        membership: Membership,
        settings: Settings,
        on_swap: Callable[[], None],
    ) -> None:
        self._device = device.name
        self._jobs = jobs
        self._trials = trials
        self._membership = membership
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
                for number in range(count):
                    lane = f"{self._device} {kind} {number}"
                    lanes.create_task(self._lane(lane, search=kind == "search"))

    async def _lane(self, lane: str, *, search: bool) -> None:
        claim = partial(self._jobs.claim, self._device, lane, search=search)
        while True:
            news = self._news
            try:
                # Without a heartbeat, the other gateways would take the job away again.
                if self._membership.in_touch and (job := await asyncio.to_thread(claim)):
                    await self._build(job)
                    self.wake()
                    continue
            except DatabaseUnavailableError:
                pass  # The next claim puts back whatever this lane held.
            except Exception:
                _log.exception("Cannot read or write the compile jobs")
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), _IDLE_SECONDS)

    async def _build(self, job: Job) -> None:
        _log.info("Compile job %d starts with a budget of %g s", job.id, job.budget)
        try:
            built = await self._compile(job)
            await self._report(job, Progress(stage="load", fraction=0), log=False)
            timing = await self._trials.time(
                job.org_id, job.graph_id, built.artifact, job.allotment
            )
        except _DisownedError:
            _log.info("Compile job %d is no longer this gateway's", job.id)
            return
        except Exception as error:
            await self._recover(job, error.cause if isinstance(error, RayTaskError) else error)
            return
        await _until_recorded(partial(self._jobs.succeed, job, built, timing))
        self._on_swap()
        metrics.compile_jobs.labels(self._device, "succeeded").inc()
        _log.info("Compile job %d made artifact %s", job.id, built.artifact)

    async def _compile(self, job: Job) -> Built:
        built, stages = None, set[str]()
        task = await asyncio.to_thread(self._task.remote, job, self._settings)
        try:
            async for reference in task:
                if isinstance(news := await reference, Built):
                    built = news
                else:
                    await self._report(job, news, log=news.stage not in stages)
                    stages.add(news.stage)
        except _DisownedError:
            await asyncio.to_thread(ray.cancel, task, force=True)
            raise
        assert built is not None
        return built

    async def _report(self, job: Job, progress: Progress, *, log: bool) -> None:
        with suppress(DatabaseUnavailableError):  # The compiler has no need of it.
            if not await asyncio.to_thread(self._jobs.report, job, progress, log=log):
                raise _DisownedError

    async def _recover(self, job: Job, error: BaseException) -> None:
        _log.error("Compile job %d did not finish", job.id, exc_info=error)
        verdict = judge(job, error)
        if verdict.action == "postpone":
            await asyncio.to_thread(self._jobs.postpone, job, verdict.why, _POSTPONE_SECONDS)
        elif verdict.action == "retry":
            if isinstance(error, OutOfMemoryError):
                await self._trials.make_room()
            await asyncio.to_thread(self._jobs.retry, job, verdict.why)
        else:
            await asyncio.to_thread(self._jobs.fail, job, verdict.why)
            metrics.compile_jobs.labels(self._device, "failed").inc()


async def _until_recorded(write: Callable[[], None]) -> None:
    """An hour's search is not to be lost to a moment without the database."""
    while True:
        with suppress(DatabaseUnavailableError):
            return await asyncio.to_thread(write)
        await asyncio.sleep(_IDLE_SECONDS)
