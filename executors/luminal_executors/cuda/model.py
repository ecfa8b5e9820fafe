"""An artifact on a GPU. A call is one upload, a replay of its bucket's graph, and one download."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from luminal_executors import host
from luminal_executors.cuda.buckets import Buckets, Sizes, named
from luminal_executors.cuda.driver import Handle, Span
from luminal_executors.cuda.layout import Layout
from luminal_executors.cuda.manifest import Manifest
from luminal_executors.cuda.memory import Allocation, starts
from luminal_executors.cuda.recording import Recording
from luminal_executors.cuda.sampling import Needs, Sampler
from luminal_executors.cuda.transfer import Transfer
from luminal_executors.devices import Draw, Drawn, Run
from luminal_executors.errors import BadInputError, ExecutorError, OutOfMemoryError
from luminal_executors.signature import Array, Signature, evaluate

if TYPE_CHECKING:
    from luminal_executors.cuda.device import CudaDevice

T = TypeVar("T")

MOST_GRAPHS = 256
"""For one model. Those that were used longest ago make way."""

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)


@dataclass(frozen=True)
class _Resident:
    """All that a model holds on the device."""

    kernels: Mapping[str, Handle]
    sampler: Sampler | None
    weights: Allocation
    states: Allocation


class CudaModel:
    def __init__(
        self, device: CudaDevice, folder: Path, manifest: Manifest, share_states: bool
    ) -> None:
        self._device, self._folder, self._manifest = device, folder, manifest
        self._signature, self._buckets = Signature(manifest["signature"]), Buckets(manifest)
        lengths = [state["bytes"] for state in manifest["states"]]
        *offsets, nbytes = starts(lengths)
        kernels, sampler = device.insist(self._load_code)
        weights = device.weights(folder / manifest["weights"])
        states = device.shared_states(weights, nbytes) if share_states else device.allocate(nbytes)
        self._states = list(map(states.span.part, offsets, lengths))
        self._resident: _Resident | None = _Resident(kernels, sampler, weights, states)
        self._layouts = lru_cache(4 * MOST_GRAPHS)(partial(Layout, manifest))
        self._call_bytes = device.memory_bytes - weights.span.nbytes - nbytes
        self._staged_bytes = host.memory_bytes() // 4
        self.reset()

    def run(
        self, inputs: Mapping[str, Array], *, plan: int = -1, kernel_ns: Array | None = None
    ) -> Run:
        arrays = self._signature.arrays(inputs)
        binding = self._signature.bind(tuple(array.shape for array in arrays))

        def attempt(layout: Layout) -> Run:
            transfer, recording = self._start(layout, binding.sizes, arrays, kernel_ns is not None)
            dtypes = self._signature.outputs
            ports = list(zip(layout.outputs, binding.output_shapes, dtypes.values(), strict=True))
            transfer.fetch(span.part(0, math.prod(shape) * x.itemsize) for span, shape, x in ports)
            if kernel_ns is not None:
                recording.add_times(kernel_ns, named(binding.sizes))
            outputs = {name: transfer.take(*port) for name, port in zip(dtypes, ports, strict=True)}
            return Run(outputs, recording.execution_ns())

        return self._call(attempt, plan, binding.sizes, sampled=False)

    def sample(self, inputs: Mapping[str, Array], draws: Sequence[Draw | None]) -> Drawn:
        if (sampler := self._open().sampler) is None:
            run = self.run(inputs)
            return Drawn(list(run.outputs["logits"]), run.execution_ns)
        arrays = self._signature.arrays(inputs)
        binding = self._signature.bind(tuple(array.shape for array in arrays))
        ((count, vocabulary),) = binding.output_shapes
        assert count == len(draws)

        def attempt(layout: Layout) -> Drawn:
            def row(number: int) -> Span:
                return layout.outputs[0].part(number * sampler.row_bytes, sampler.row_bytes)

            packed = sampler.pack(draws)
            transfer, recording = self._start(layout, binding.sizes, arrays, False, packed)
            whole = [number for number, draw in enumerate(draws) if draw is None]
            transfer.fetch([*map(row, whole), layout.tokens])
            rows = transfer.take(layout.tokens, (count,), _INT32).tolist()
            if failed := [number for number, token in enumerate(rows) if token < 0]:
                transfer.fetch(map(row, failed))
            for number in (*whole, *failed):
                rows[number] = transfer.take(row(number), (vocabulary,), _FLOAT32)
            return Drawn(rows, recording.execution_ns())

        return self._call(attempt, -1, binding.sizes, sampled=True)

    def reset(self) -> None:
        """Make the states as they were at first."""
        device, manifest = self._device, self._manifest
        with device.turn():
            device.driver.zero(self._open().states.span)
            device.driver.synchronize()
        for span, state in zip(self._states, manifest["states"], strict=True):
            if state["offset"] is not None:
                device.upload(span, self._folder / manifest["weights"], state["offset"])

    def states(self) -> list[Array]:
        driver = self._device.driver
        with self._device.turn():
            self._open()
            copies = [driver.pin(max(span.nbytes, 1))[: span.nbytes] for span in self._states]
            for copy, span in zip(copies, self._states, strict=True):
                driver.download(copy, span)
            driver.synchronize()
        return [copy.copy() for copy in copies]

    def close(self) -> None:
        memory = self._device.memory
        with self._device.lock:  # Not a turn, which a lost device would refuse.
            memory.recordings.pop(self, None)
            self._resident = None
            memory.trim()
            memory.sweep()

    def _open(self) -> _Resident:
        if self._resident is None:
            raise ExecutorError("The model was closed; load it again.")
        return self._resident

    def _load_code(self) -> tuple[dict[str, Handle], Sampler | None]:
        driver, folder, manifest = self._device.driver, self._folder, self._manifest
        kernels = {
            name: driver.load(name, folder / x["cubin"], folder / x["source"], x["shared_bytes"])
            for name, x in manifest["kernels"].items()
        }
        if "sampler" not in manifest or self._signature.outputs["logits"] != _FLOAT32:
            return kernels, None
        (logits,) = manifest["signature"]["outputs"]
        return kernels, Sampler(driver, folder, manifest["sampler"], logits["shape"][1])

    def _call(self, attempt: Callable[[Layout], T], plan: int, sizes: Sizes, sampled: bool) -> T:
        """In its bucket, or, if only the rounding makes it too large, at its own sizes."""
        device = self._device
        plan = self._buckets.plan(sizes) if plan < 0 else plan
        largest = sizes if device.exact_buckets else self._buckets.largest(sizes)
        layout = self._layout(plan, largest, sampled)
        if largest != sizes:
            if self._refusal(layout) is None:
                with suppress(OutOfMemoryError), device.turn():
                    return attempt(layout)
            layout = self._layout(plan, sizes, sampled)
        if refusal := self._refusal(layout):
            raise BadInputError(f"These inputs need {refusal}; send smaller inputs.")
        return device.insist(partial(attempt, layout))

    def _layout(self, plan: int, sizes: Sizes, sampled: bool) -> Layout:
        if not sampled or (sampler := self._open().sampler) is None:
            return self._layouts(plan, sizes, Needs())
        logits_bytes = evaluate(self._manifest["port_bytes"][-1], named(sizes))
        return self._layouts(plan, sizes, sampler.needs(logits_bytes // sampler.row_bytes))

    def _refusal(self, layout: Layout) -> str | None:
        for needed, most, where in (
            (layout.nbytes, self._call_bytes, "the GPU's memory"),
            (layout.staged_bytes, self._staged_bytes, "the host's memory"),
        ):
            if needed > most:
                return (
                    f"{needed / 1e9:.3g} GB of {where}, and one call may take {most / 1e9:.3g} GB"
                )
        return None if layout.countable else "a tensor of over 2 billion elements"

    def _start(
        self, layout: Layout, sizes: Sizes, arrays: list[Array], timed: bool, draws: bytes = b""
    ) -> tuple[Transfer, Recording]:
        driver, memory, resident = self._device.driver, self._device.memory, self._open()
        transfer = Transfer(driver, memory, layout)
        arena = transfer.arena
        recordings = memory.recordings.setdefault(self, OrderedDict())
        if (key := (layout, timed)) not in recordings:
            if len(recordings) >= MOST_GRAPHS:
                recordings.popitem(last=False)
            work = layout.work(resident.kernels, arena, resident.weights.span, self._states)
            if draws and resident.sampler:
                used = layout.call, layout.scratch, layout.draws, *layout.outputs, layout.tokens
                work += resident.sampler.work(*(arena.part(*span) for span in used))
            recordings[key] = Recording(driver, work, timed=timed)
        recordings.move_to_end(key)
        transfer.send(sizes, draws, arrays)
        recordings[key].replay(named(sizes))
        return transfer, recordings[key]
