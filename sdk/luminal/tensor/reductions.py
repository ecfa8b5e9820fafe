"""Sums, extremes and statistics along axes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from luminal.errors import DTypeError, ShapeError
from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.ir.marks import Mark, marked
from luminal.ir.ops import Op
from luminal.tensor.promotion import DTypeLike, widened
from luminal.tensor.shapes import Axes, axes_of

if TYPE_CHECKING:
    from luminal.tensor.tensor import Tensor


def reduce(op: Op, x: Tensor, dim: Axes, keepdim: bool = False, tie: Mark | None = None) -> Tensor:
    axes = axes_of(x.shape, dim)
    node = p.reduce(op, x.node, axes)
    result = x.wrap(marked(node, tie) if tie and axes else node)
    if keepdim:
        return result.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return result


def total(
    x: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    return reduce(Op.SUM_REDUCE, x.to(dtype or total_type(x.dtype)), dim, keepdim)


def prod(
    x: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    return reduce(Op.PRODUCT_REDUCE, x.to(dtype or total_type(x.dtype)), dim, keepdim)


def total_type(dtype: DType) -> DType:
    return dtype if dtype.is_float else DType.INT64


def mean(
    x: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    x = x.to(dtype or x.dtype)
    if not x.dtype.is_float:
        raise DTypeError(f"mean does not take {x.dtype}; cast it with float().")
    return (total(x, dim, keepdim, dtype=x.dtype.wide) / _count(x, dim)).to(x.dtype)


@widened
def var(
    x: Tensor,
    dim: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float = 1,
) -> Tensor:
    # Two passes: E[x²] - E[x]² cancels to nothing when the mean is large.
    centred = x - mean(x, dim, keepdim=True)
    count, spent = _count(x, dim), correction if unbiased else 0
    if isinstance(count, int):
        return total(centred * centred, dim, keepdim) / max(count - spent, 0)
    return total(centred * centred, dim, keepdim) / (x.new_full((), count) - spent).relu()


@widened
def std(
    x: Tensor,
    dim: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float = 1,
) -> Tensor:
    return _root(var(x, dim, unbiased, keepdim, correction=correction), 2)


@widened
def norm(x: Tensor, p: float = 2, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The vector `p`-norm."""
    if p == 0:
        return total(x != 0, dim, keepdim, dtype=x.dtype)
    if math.isinf(p):
        return (amax if p > 0 else amin)(x.abs(), dim, keepdim)
    return _root(total((x if p == 2 else x.abs()) ** p, dim, keepdim), p)


def amax(x: Tensor, dim: Axes = None, keepdim: bool = False, *, tie: Mark | None = None) -> Tensor:
    """A dynamic axis that turns out empty gives the dtype's lowest value."""
    if _count(x, dim) == 0:
        raise ShapeError(f"An empty axis of shape {list(x.shape)} has no extreme.")
    return reduce(Op.MAX_REDUCE, x, dim, keepdim, tie)


def amin(x: Tensor, dim: Axes = None, keepdim: bool = False, *, tie: Mark | None = None) -> Tensor:
    return mirrored(amax(mirrored(x), dim, keepdim, tie=tie))


def mirrored(x: Tensor) -> Tensor:
    """Values in the opposite order. Negating would not do for the lowest or unsigned integers."""
    return -x if x.dtype.is_float else ~x


def any_true(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    return reduce(Op.MAX_REDUCE, x.bool(), dim, keepdim)


def all_true(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    return ~any_true(~x.bool(), dim, keepdim)


def count_nonzero(x: Tensor, dim: Axes = None) -> Tensor:
    return total(x.bool(), dim)


def peak(x: Tensor, dim: Axes) -> Tensor:
    """The maximum to subtract before `exp`. It is never -inf, as -inf minus -inf is NaN.

    Any other number would give the same result, so it is detached.
    """
    return reduce(Op.MAX_REDUCE, x, dim, keepdim=True).maximum(x.dtype.finite_range[0]).detach()


@widened
def softmax(x: Tensor, dim: int) -> Tensor:
    weights = (x - peak(x, dim)).exp()
    return weights * total(weights, dim, keepdim=True).reciprocal()


@widened
def log_softmax(x: Tensor, dim: int) -> Tensor:
    shifted = x - peak(x, dim)
    return shifted - total(shifted.exp(), dim, keepdim=True).log()


@widened
def logsumexp(x: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    shift = peak(x, dim).minimum(x.dtype.finite_range[1])
    result = total((x - shift).exp(), dim, keepdim=True).log() + shift
    return result if keepdim else result.squeeze(dim)


def _root(x: Tensor, degree: float) -> Tensor:
    """At zero, where it has no slope, it is a constant."""
    return (x ** (1 / degree)).masked_fill(x == 0, 0 if degree > 0 else math.inf)


def _count(x: Tensor, dim: Axes) -> Dim:
    return dims.product(x.shape[axis] for axis in axes_of(x.shape, dim))
