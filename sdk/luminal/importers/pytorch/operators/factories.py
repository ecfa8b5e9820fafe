"""Operators that make a tensor. Each lowering first gets a scalar zero of the result's dtype."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from luminal.errors import UnsupportedError
from luminal.importers.pytorch.operators.table import Table
from luminal.ir.dims import Dim
from luminal.tensor.arithmetic import as_tensor
from luminal.tensor.tensor import Tensor


def _full(zero: Tensor, size: list[Dim], value: Any) -> Tensor:
    return as_tensor(value, zero, zero.dtype).expand(size)


def _whole(number: Any) -> Any:
    """`arange(0.0, n)` has a dynamic end, which only a range of integers may."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _arange(zero: Tensor, start: Any, end: Any, step: Any = 1) -> Tensor:
    return zero.graph.arange(_whole(start), _whole(end), _whole(step), zero.dtype)


def _triangle(
    indices: Callable[..., Any], zero: Tensor, rows: Dim, columns: Dim, offset: int
) -> Tensor:
    if not isinstance(rows, int) or not isinstance(columns, int):
        raise UnsupportedError("The indices of a triangle need fixed sizes; use a mask instead.")
    return zero.graph.constant(np.stack(indices(rows, offset, columns)))


FACTORIES: Table = {
    "arange.default": lambda zero, end: _arange(zero, 0, end),
    "arange.start": _arange,
    "arange.start_step": _arange,
    "empty": lambda zero, size: zero.expand(size),
    "empty_like": lambda zero, x: zero.expand_as(x),
    "empty_permuted": lambda zero, size, _order: zero.expand(size),
    "empty_strided": lambda zero, size, _strides: zero.expand(size),
    "eye": lambda zero, n, m=None: zero.graph.eye(n, m),
    "full": _full,
    "full_like": lambda zero, x, value: _full(zero, x.shape, value),
    "tril_indices": partial(_triangle, np.tril_indices),
    "triu_indices": partial(_triangle, np.triu_indices),
    "scalar_tensor": lambda zero, value: _full(zero, [], value),
}
