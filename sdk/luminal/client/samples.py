"""Real inputs, on which the precision `fast` judges its error, as one safetensors file."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from luminal.errors import FormatError
from luminal.ir.dtypes import Array
from luminal.tensorfile import read_tensors, write_tensors


def write_samples(path: Path, samples: Sequence[Mapping[str, ArrayLike]]) -> None:
    """Input `x` of sample 0 is the tensor `0/x`."""
    tensors = {
        f"{number}/{name}": np.asarray(value)
        for number, sample in enumerate(samples)
        for name, value in sample.items()
    }
    write_tensors(path, tensors, {})


def read_samples(path: Path) -> list[dict[str, Array]]:
    samples: dict[str, dict[str, Array]] = {}
    for key, array in read_tensors(path)[0].items():
        number, _, name = key.partition("/")
        samples.setdefault(number, {})[name] = array
    return list(samples.values())


def read_npz(path: Path) -> dict[str, Array]:
    """One sample, as `numpy.savez(path, x=...)` writes it."""
    with path.open("rb") as file:
        try:
            return dict(np.lib.npyio.NpzFile(file))
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise FormatError(
                f"Cannot read {path} ({error}). Write it with numpy.savez(path, NAME=array, ...)."
            ) from None
