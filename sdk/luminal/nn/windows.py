"""Sliding windows over the last axes: what convolution and pooling have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from luminal.errors import ShapeError
from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dims import Dim
from luminal.tensor.joining import pad_axis
from luminal.tensor.tensor import Tensor

T = TypeVar("T")

Ints: TypeAlias = int | Sequence[int]
Sides: TypeAlias = "tuple[Dim, Dim]"
Padding: TypeAlias = "int | Sequence[Dim | Sides]"
"""An amount for every axis, or for each axis either an amount or `(before, after)`."""


def per_axis(value: T | Sequence[T], count: int, what: str) -> tuple[T, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    if len(values) not in (1, count):
        raise ShapeError(f"{what} is {value}; give one value, or one for each of {count} axes.")
    return values * count if len(values) == 1 else values


def sides(padding: Padding, count: int) -> list[Sides]:
    listed = padding if isinstance(padding, Sequence) else [padding]
    amounts: Sequence[Dim | Sides] = per_axis(listed, count, "padding")
    return [amount if isinstance(amount, tuple) else (amount, amount) for amount in amounts]


def check_rank(x: Tensor, count: int) -> None:
    if x.ndim - count not in (1, 2):
        raise ShapeError(
            f"Expected channels and {count} more axes, with or without a batch axis before them, "
            f"not {list(x.shape)}."
        )


def padded(x: Tensor, padding: Sequence[Sides], value: float = 0) -> Tensor:
    for axis, (before, after) in enumerate(padding, x.ndim - len(padding)):
        x = pad_axis(x, axis, before, after, value)
    return x


def windows(
    x: Tensor, kernel: Sequence[Dim], stride: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """From `(..., *sizes)` to `(..., *places, *kernel)`."""
    node = x.node
    settings = zip(kernel, stride, dilation, strict=True)
    for axis, (size, step, gap) in enumerate(settings, x.ndim - len(kernel)):
        if dims.at_most(x.shape[axis], gap * (size - 1)):
            raise ShapeError(
                f"A kernel of {list(kernel)} with dilation {list(dilation)} is larger than the "
                f"padded input, {list(x.shape)}."
            )
        node = p.window(node, axis, size, step, gap)
    return x.wrap(node)
