"""Quantised tensors: integers, with a scale and a zero point."""

from typing import Any

from luminal.importers.onnx.files import dtype_of
from luminal.importers.onnx.operators.convolution import conv
from luminal.importers.onnx.operators.matrices import matmul
from luminal.importers.onnx.operators.registry import lowers
from luminal.ir.dtypes import DType
from luminal.tensor.shapes import axis_of
from luminal.tensor.tensor import Tensor


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points for the tensor, an axis or blocks, to broadcast against `x`."""
    if values.numel() == 1:
        return values.reshape(())
    if block_size:
        return values.repeat_interleave(block_size, axis).narrow(axis, 0, x.size(axis))
    if values.ndim > 1:
        return values
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis_of(x.shape, axis)))


def _centred(x: Tensor, zero: Tensor | None, axis: int, block_size: int = 0) -> Tensor:
    return x.int() if zero is None else x.int() - _spread(zero, x, axis, block_size).int()


def _rounded(x: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """The cast saturates."""
    whole = x.to(x.dtype.wide).round()
    return (whole if zero is None else whole + zero).to(dtype)


@lowers("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else DType.UINT8 if zero is None else zero.dtype
    working = dtype_of(precision) if precision else scale.dtype
    scaled = x.to(working) / _spread(scale, x, axis, block_size).to(working)
    return _rounded(scaled, None if zero is None else _spread(zero, x, axis, block_size), dtype)


@lowers("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    centred = _centred(x, zero, axis, block_size).to(dtype.wide)
    return (centred * _spread(scale, x, axis, block_size)).to(dtype)


@lowers("MatMulInteger")
def integer_matmul(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@lowers("QLinearMatMul")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    y = integer_matmul(a, b, a_zero, b_zero)
    scale = _spread(a_scale, y, -2).float() * _spread(b_scale, y, -1) / _spread(y_scale, y, -2)
    return _rounded(y * scale, _spread(y_zero, y, -2), y_zero.dtype)


@lowers("ConvInteger")
def integer_conv(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    **options: Any,
) -> Tensor:
    return conv(_centred(x, x_zero, 1), _centred(weight, weight_zero, 0), **options)


@lowers("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **options: Any,
) -> Tensor:
    y = conv(_centred(x, x_zero, 1), _centred(weight, weight_zero, 0), bias, **options)
    scale = x_scale * _spread(weight_scale, y, 1) / y_scale
    return _rounded(y * scale, y_zero, y_zero.dtype)
