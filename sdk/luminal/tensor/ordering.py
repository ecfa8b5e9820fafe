"""Sorting, and finding extremes with their places. Ties keep their order; NaN is greatest."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, overload

from luminal.errors import ShapeError
from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.ir.marks import Mark
from luminal.tensor.arithmetic import as_tensor, where
from luminal.tensor.joining import positions
from luminal.tensor.promotion import Operand, is_tensor, result_type
from luminal.tensor.reductions import mirrored
from luminal.tensor.shapes import axis_of

if TYPE_CHECKING:
    from luminal.tensor.tensor import Tensor


class Found(NamedTuple):
    values: Tensor
    indices: Tensor


def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim is None or not x.ndim:
        return argmax(x.flatten(), dim or 0).reshape((1,) * x.ndim if keepdim else ())
    axis = axis_of(x.shape, dim)
    greatest = x == x.amax(axis, keepdim=True)
    if x.dtype.is_float:
        greatest |= x.isnan()
    return where(greatest, positions(x, axis), DType.INT64.finite_range[1]).amin(axis, keepdim)


def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return argmax(mirrored(x), dim, keepdim)


@overload
def greatest(x: Tensor, dim: Tensor | None = None, keepdim: bool = False) -> Tensor: ...
@overload
def greatest(x: Tensor, dim: int, keepdim: bool = False) -> Found: ...
def greatest(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Tensor | Found:
    if is_tensor(dim):
        return x.maximum(dim)
    if dim is None:
        return x.amax(keepdim=keepdim)
    return Found(x.amax(dim, keepdim, tie=Mark.FIRST), argmax(x, dim, keepdim))


@overload
def least(x: Tensor, dim: Tensor | None = None, keepdim: bool = False) -> Tensor: ...
@overload
def least(x: Tensor, dim: int, keepdim: bool = False) -> Found: ...
def least(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Tensor | Found:
    if is_tensor(dim):
        return x.minimum(dim)
    if dim is None:
        return x.amin(keepdim=keepdim)
    return Found(x.amin(dim, keepdim, tie=Mark.FIRST), argmin(x, dim, keepdim))


@overload
def median(x: Tensor, dim: None = None, keepdim: bool = False) -> Tensor: ...
@overload
def median(x: Tensor, dim: int, keepdim: bool = False) -> Found: ...
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Found:
    """The lower of the two middle elements, or the first NaN."""
    if dim is None:
        # With no index to name one of them, it is all the elements of that value alike.
        return x.masked_fill(x > median(x.flatten(), 0).values, x.dtype.lowest).amax()
    middle = argsort(x, dim).narrow(dim, (x.size(dim) - 1) // 2, 1)
    index = where(x.isnan().any(dim, True), argmax(x.isnan(), dim, True), middle)
    found = x.gather(dim, index), index
    return Found(*(part if keepdim else part.squeeze(dim) for part in found))


def searchsorted(sorted_sequence: Tensor, values: Operand, *, right: bool = False) -> Tensor:
    """Where each value would go. Every element is compared, so keep the sequence short."""
    values = as_tensor(values, sorted_sequence, result_type(sorted_sequence, values)).unsqueeze(-1)
    row = sorted_sequence if sorted_sequence.ndim == 1 else sorted_sequence.unsqueeze(-2)
    return (~(row > values if right else row >= values)).sum(-1)


def argsort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Tensor:
    """The sort is stable whatever `stable` says."""
    if not x.ndim:
        return x.graph.full((), 0)
    return x.wrap(p.sort(x.movedim(dim, -1).node, descending=descending)).movedim(-1, dim)


def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Found:
    indices = argsort(x, dim, descending)
    return Found(x.gather(dim, indices) if x.ndim else x, indices)


def topk(x: Tensor, k: Dim, dim: int = -1, largest: bool = True, sorted: bool = True) -> Found:
    """The result is sorted whatever `sorted` says."""
    if dims.at_most(x.size(dim) + 1, k):
        raise ShapeError(f"Axis {dim} of {list(x.shape)} has fewer than {k} elements.")
    indices = argsort(x, dim, largest).narrow(dim, 0, k)
    return Found(x.gather(dim, indices), indices)
