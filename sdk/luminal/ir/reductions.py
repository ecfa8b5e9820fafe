"""Pointwise results that exist only block by block, and the reductions that consume them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from luminal.ir import elements
from luminal.ir.blocks import Block, blocks, compact, spread, within
from luminal.ir.dtypes import Array, DType
from luminal.ir.ops import Op, identity

BLOCK = 1 << 15  # Elements. A few float64 temporaries of this size stay in the cache.
MATRIX = 1 << 22  # Elements in one operand or result of a matrix product.


@dataclass(frozen=True)
class Deferred:
    """A pointwise result that has not been computed."""

    op: Op
    operands: Sequence[Array | Deferred]
    dtype: DType
    shape: tuple[int, ...]
    stored: tuple[int, ...]
    """`shape`, with 1 for the axes along which every operand repeats."""
    depth: int

    @classmethod
    def of(cls, op: Op, operands: Sequence[Array | Deferred], dtype: DType) -> Deferred:
        stored = np.broadcast_shapes(*map(stored_shape, operands))
        depth = 1 + max(x.depth if isinstance(x, Deferred) else 0 for x in operands)
        return cls(op, operands, dtype, operands[0].shape, stored, depth)

    def block(self, block: Block) -> Array:
        return elements.apply(self.op, [_take(x, block) for x in self.operands], self.dtype)

    def compute(self) -> Array:
        result = np.empty(self.stored, self.dtype.numpy)
        for block in blocks(self.stored, BLOCK):
            result[block] = self.block(block)
        return spread(result, self.shape)


def stored_shape(x: Array | Deferred) -> tuple[int, ...]:
    return x.stored if isinstance(x, Deferred) else compact(x).shape


def reduce(combine: Op, x: Array | Deferred, axes: tuple[int, ...], dtype: DType) -> Array:
    function = elements.FUNCTIONS[combine]
    shape = tuple(x.shape[i] if i in axes else size for i, size in enumerate(stored_shape(x)))
    total = _accumulator(combine, shape, axes, dtype)
    for block in blocks(shape, BLOCK):
        extent = tuple(len(range(size)[cut]) for size, cut in zip(shape, block, strict=True))
        part = spread(elements.widen(_take(x, block)), extent)
        target = total[within(total.shape, block)]
        function(target, function.reduce(part, axes, total.dtype, keepdims=True), out=target)
    return _finish(total, x.shape, axes, dtype)


def contract(
    a: Array | Deferred, b: Array | Deferred, axes: tuple[int, ...], dtype: DType
) -> Array:
    """The sum of `a * b` over `axes`, as matrix products. The products are not rounded."""
    if isinstance(a, Deferred) or isinstance(b, Deferred):
        wide = DType.FLOAT64 if dtype.is_float else dtype
        factors = [Deferred.of(Op.CAST, [x], wide) for x in (a, b)]
        return reduce(Op.ADD, Deferred.of(Op.MUL, factors, wide), axes, dtype)
    full = a.shape
    a, b = compact(a, keep=axes), compact(b, keep=axes)
    total = _accumulator(Op.ADD, np.broadcast_shapes(a.shape, b.shape), axes, dtype)
    pending = [(a, b, total)] if a.size and b.size else []
    while pending:
        parts = pending.pop()
        largest = max(parts, key=np.size)
        if largest.size <= MATRIX:
            _add_product(*parts, axes)
            continue
        axis = int(np.argmax(largest.shape))
        middle = largest.shape[axis] // 2
        for half in (slice(middle, None), slice(middle)):
            block = tuple(half if i == axis else slice(None) for i in range(a.ndim))
            left, right, target = (x[within(x.shape, block)] for x in parts)
            pending.append((left, right, target))
    return _finish(total, full, axes, dtype)


def _add_product(a: Array, b: Array, total: Array, axes: tuple[int, ...]) -> None:
    kept = [i for i in range(a.ndim) if i not in axes]
    batch = [i for i in kept if a.shape[i] == b.shape[i]]
    rows = [i for i in kept if a.shape[i] > b.shape[i]]
    columns = [i for i in kept if a.shape[i] < b.shape[i]]

    def matrices(x: Array, own: list[int], other: list[int]) -> Array:
        shape = [math.prod(x.shape[i] for i in group) for group in (batch, own, axes)]
        ordered = x.transpose(*batch, *other, *own, *axes)
        return ordered.astype(total.dtype, copy=False).reshape(shape)

    left, right = matrices(a, rows, columns), matrices(b, columns, rows)
    if total.dtype.kind in "iu" and _magnitude(left) * _magnitude(right) * left.shape[2] < 2**53:
        # NumPy has no fast product of integers, and floats hold these sums exactly.
        exact = left.astype(np.float64) @ right.astype(np.float64).swapaxes(1, 2)
        product = exact.astype(np.int64).astype(total.dtype)
    elif np.isfinite(left).all() and np.isfinite(right).all():
        product = left @ right.swapaxes(1, 2)
    else:  # A BLAS may skip zeros, but 0 * inf is NaN.
        product = np.einsum("bmk,bnk->bmn", left, right)
    target = total.transpose(*batch, *rows, *columns, *axes)
    target += product.reshape(target.shape)


def _magnitude(x: Array) -> int:
    return max(-int(x.min()), int(x.max()))


def _take(x: Array | Deferred, block: Block) -> Array:
    if isinstance(x, Deferred):
        return x.block(block)
    x = compact(x)
    return x[within(x.shape, block)] if x.ndim else x


def _accumulator(combine: Op, shape: Sequence[int], axes: tuple[int, ...], dtype: DType) -> Array:
    kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return np.full(kept, identity(combine, dtype), np.float64 if dtype.is_float else dtype.numpy)


def _finish(total: Array, shape: Sequence[int], axes: tuple[int, ...], dtype: DType) -> Array:
    kept = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    return spread(elements.convert(total, dtype).squeeze(axes), kept)
