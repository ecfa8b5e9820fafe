"""Code that was compiled without a GPU carries trials, and must pass them before it serves."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from luminal_executors import distances
from luminal_executors.devices import Model
from luminal_executors.errors import BadInputError, VerificationError
from luminal_executors.signature import Array, numpy_dtype

Tensors: TypeAlias = Mapping[str, Array]

_FILE = "trials.bin"


@dataclass(frozen=True)
class Trial:
    """Calls in a row to one plan, from new states, and what the reference gave for each."""

    plan: int
    calls: Sequence[Tensors]
    expected: Sequence[Tensors]
    limits: Sequence[Mapping[str, float]]
    """How far each output of each call may be off."""
    measure: Literal["of_range", "of_norm", "divergence"] = "of_range"
    """A function of `distances`."""


def store(folder: Path, checks: Sequence[Sequence[Trial]]) -> list[Any]:
    """Write the tensors, and give the manifest's `trials`.

    A check is passed if any one of its trials is, since a rare tie may fall either way.
    """
    offsets: dict[bytes, int] = {}
    with (folder / _FILE).open("wb") as file:

        def stored(array: Array) -> dict[str, Any]:
            data = array.tobytes()
            if (key := hashlib.sha256(data).digest()) not in offsets:
                offsets[key] = file.tell()
                file.write(data)
            return {"offset": offsets[key], "dtype": array.dtype.name, "shape": list(array.shape)}

        def entry(trial: Trial) -> dict[str, Any]:
            calls = [
                {
                    "inputs": {name: stored(array) for name, array in inputs.items()},
                    "outputs": {name: stored(array) for name, array in outputs.items()},
                    "limits": {name: float(limits[name]) for name in outputs},
                }
                for inputs, outputs, limits in zip(
                    trial.calls, trial.expected, trial.limits, strict=True
                )
            ]
            return {"plan": trial.plan, "measure": trial.measure, "calls": calls}

        return [[entry(trial) for trial in check] for check in checks]


def verify(model: Model, reset: Callable[[], None], folder: Path, checks: Sequence[Any]) -> None:
    """`reset` makes the model's states new, and they are left so."""

    def read(tensors: Mapping[str, Any]) -> dict[str, Array]:
        return {name: _read(folder / _FILE, **where) for name, where in tensors.items()}

    def faults(trial: Mapping[str, Any]) -> Iterator[str]:
        for call in trial["calls"]:
            try:
                actual = model.run(read(call["inputs"]), plan=trial["plan"]).outputs
            except BadInputError as error:
                yield f"it refused inputs that the reference takes ({error})"
                return
            for name, expected in read(call["outputs"]).items():
                distance = getattr(distances, trial["measure"])(actual[name], expected)
                if not distance <= (limit := call["limits"][name]):  # Nor may it be NaN.
                    yield f"output {name!r} is off by {distance:.3g}, where {limit:.3g} is allowed"

    for check in checks:
        for trial in check:
            fault = next(faults(trial), None)
            reset()
            if fault is None:
                break
        else:
            raise VerificationError(
                f"The compiled code failed its first run on this GPU: {fault}. This is a bug in "
                "Luminal; please report it with the graph."
            )


def _read(path: Path, offset: int, dtype: str, shape: list[int]) -> Array:
    array = np.empty(shape, numpy_dtype(dtype))
    with path.open("rb") as file:
        file.seek(offset)
        file.readinto(array.reshape(-1).view(np.uint8).data)
    return array
