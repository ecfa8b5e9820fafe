"""Run generated code. These are called in the child process, so that a crash costs only that."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from luminal_executors import BadInputError, Device
from luminal_executors.devices import Model
from luminal_executors.signature import Array

Tensors: TypeAlias = Mapping[str, Array]

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 200
_HOPELESS = 3
_SLOW_NS = 500_000_000

_kept: list[Model] = []


def keep(device: Callable[[], Device], folder: Path, manifest: Mapping[str, Any]) -> None:
    """Until `release`, later drafts find their weights on the device already."""
    if not _kept:
        _kept.append(device().load_draft(folder, manifest))


def release() -> None:
    while _kept:
        _kept.pop().close()


def outputs(
    device: Callable[[], Device],
    folder: Path,
    manifest: Mapping[str, Any],
    plan: int,
    calls: Sequence[Tensors],
) -> list[dict[str, Array]] | None:
    """Those of some calls in a row to one plan. None if it refuses the inputs."""
    with closing(device().load_draft(folder, manifest)) as model, suppress(BadInputError):
        return [model.run(inputs, plan=plan).outputs for inputs in calls]
    return None


def times(
    device: Callable[[], Device],
    folder: Path,
    entrants: Sequence[tuple[Mapping[str, Any], int]],
    inputs: Tensors,
    kernels: int,
    seconds: float,
) -> Array:
    """Nanoseconds by round, entrant and kernel. An entrant is a manifest and one of its plans.

    They take turns, so that noise meets them alike, and each kernel finds the caches as a real call
    leaves them. One that takes three times as long as the best keeps its first result.
    """

    def timed(model: Model, plan: int) -> Array:
        kernel_ns = np.zeros(kernels, np.int64)
        with suppress(BadInputError):  # Made-up indices may be out of range. That takes no time.
            model.run(inputs, plan=plan, kernel_ns=kernel_ns)
        return kernel_ns

    with ExitStack() as stack:
        runs = [
            (stack.enter_context(closing(device().load_draft(folder, manifest))), plan)
            for manifest, plan in entrants
        ]
        cold = [timed(*run) for run in runs]
        limit = _HOPELESS * min(ns.sum() for ns in cold) + 10_000_000
        rounds: list[list[Array]] = []
        end = time.monotonic() + seconds
        fewest = _FEWEST_ROUNDS if limit < _HOPELESS * _SLOW_NS else 1
        while len(rounds) < fewest or (time.monotonic() < end and len(rounds) < _MOST_ROUNDS):
            pairs = zip(runs, cold, strict=True)
            rounds.append([timed(*run) if ns.sum() <= limit else ns for run, ns in pairs])
        return np.array(rounds)
