"""Toolchains work in the background, and do each distinct job once in a process's life."""

import os
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from luminal_executors import host

T = TypeVar("T")

_REMEMBERED = 2048

_jobs: dict[Hashable, Future[Any]] = {}


def once(key: Hashable, work: Callable[[], T]) -> Future[T]:
    """Work that failed is tried again."""
    job = _jobs.get(key)
    if job is None or (job.done() and job.exception()):
        if len(_jobs) >= _REMEMBERED:
            _jobs.clear()
        job = _jobs[key] = _workers(os.getpid()).submit(work)
    return job


@cache
def _workers(process: int) -> ThreadPoolExecutor:
    """By process, since threads do not survive a fork."""
    return ThreadPoolExecutor(host.cores(), "toolchain")
