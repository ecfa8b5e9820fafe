"""Views, copies, joins and padding."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from luminal.importers.pytorch.operators.table import Table, methods
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.nn import functional as F
from luminal.tensor.joining import cat, stack
from luminal.tensor.shapes import axis_of
from luminal.tensor.tensor import Tensor

_TO_THE_END = 2**63 - 1


def _same(x: Tensor, dtype: DType | None = None) -> Tensor:
    return x


def _span(start: Dim | None, end: Dim | None, step: int) -> slice:
    return slice(start, None if end == _TO_THE_END else end, step)


def _slice(x: Tensor, dim: int, *span: Any) -> Tensor:
    return x[(*[slice(None)] * axis_of(x.shape, dim), _span(*span))]


def _squeeze(x: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    return x if dim == [] else x.squeeze(dim)


OPERATORS: Table = {
    **methods(
        """diagonal flip permute repeat select select_scatter slice_scatter t transpose tril triu
        unbind unfold unsqueeze view.default"""
    ),
    **dict.fromkeys(("alias", "clone", "detach", "lift_fresh_copy", "_to_copy"), _same),
    "_local_scalar_dense": lambda x: x.reshape(()).to("float64" if x.dtype.is_float else "int64"),
    "_unsafe_view": Tensor.reshape,
    "cat": cat,
    "copy": lambda x, source, _non_blocking: source.expand_as(x),
    "expand": lambda x, size, implicit=False: x.expand(size),
    "pixel_shuffle": F.pixel_shuffle,
    "pixel_unshuffle": F.pixel_unshuffle,
    "repeat_interleave.self_int": lambda x, n, dim, output_size=None: x.repeat_interleave(n, dim),
    "roll": lambda x, shifts, dims: x.roll(shifts, dims) if dims else x.roll(shifts),
    "slice": _slice,
    "split.Tensor": Tensor.split,
    "split_with_sizes": Tensor.split,
    "squeeze": _squeeze,
    "stack": stack,
    "sym_size.int": Tensor.size,
    "pad": F.pad,
    "constant_pad_nd": lambda x, pad, value: F.pad(x, pad, value=value),
    **{f"reflection_pad{n}d": partial(F.pad, mode="reflect") for n in (1, 2, 3)},
    **{f"replication_pad{n}d": partial(F.pad, mode="replicate") for n in (1, 2, 3)},
}
