"""Compile a graph and run it in this process, with no platform."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from luminal import server
from luminal.errors import DeviceError, InputError
from luminal.graph import Graph
from luminal.ir import signature
from luminal.ir.dtypes import Array
from luminal.ir.program import Program


class CompiledModel:
    """Call it with the inputs by name. It keeps the graph's state from call to call."""

    def __init__(self, program: Program, options: "server.compiler.Options") -> None:
        self._program = program
        self._scratch = tempfile.TemporaryDirectory(prefix="luminal-", ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)
        """The artifact, for as long as this object lives."""
        with server.device_errors():
            device = server.executors.open_device(options.device, options.threads)
            artifact = server.compiler.compile_program(program, self.folder, options)
            self._model = device.load(artifact)

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs, in the graph's order."""
        if not isinstance(inputs, Mapping):
            raise InputError(
                f"Pass the inputs by name, as a dict with {list(self._program.inputs)}."
            )
        arrays = {name: self._array(name, value) for name, value in inputs.items()}
        if self._program.packing is not None:
            signature.bind(self._program, arrays)
        try:
            return self._model.run(arrays).outputs
        except server.executors.BadInputError as error:
            signature.bind(self._program, arrays)  # It explains a misfit better.
            raise InputError(str(error)) from None
        except server.executors.ExecutorError as error:
            raise DeviceError(str(error)) from error

    def state_dict(self) -> dict[str, Array]:
        """A copy of each state, as the last call left it."""
        with server.device_errors():
            pairs = zip(self._program.states.items(), self._model.states(), strict=True)
        return {
            name: data.view(state.initial.dtype).reshape(state.initial.shape)
            for (name, state), data in pairs
        }

    def _array(self, name: str, value: Any) -> Array:
        """Lists and numbers take the input's dtype, if it can hold them. Arrays must have it."""
        node = self._program.inputs.get(name)
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"Input {name!r} is not an array: {error}") from None
        if node is None or hasattr(value, "dtype") or array.dtype.kind not in "biuf":
            return array
        converted = array.astype(node.dtype.numpy)
        return converted if node.dtype.is_float or (converted == array).all() else array


def compile(
    graph: Graph,
    device: str = "cpu",
    budget: float = 60,
    precision: str = "exact",
    threads: int | None = None,
    *,
    samples: Sequence[Mapping[str, Array]] = (),
) -> CompiledModel:
    """Search for up to `budget` seconds for the fastest kernels. 0 takes the default schedules.

    `device` is "cpu", or the type of this machine's GPU, such as "h100". `samples` are real
    inputs, on which the precision "fast" judges its error.
    """
    options = server.compiler.Options(device.lower(), budget, precision, threads, samples)
    return CompiledModel(graph.bundle().main, options)
