"""Tensors that are made from attributes and from sizes."""

from collections.abc import Sequence

from luminal.errors import GraphError
from luminal.graph import Graph
from luminal.importers.onnx import folding
from luminal.importers.onnx.files import dtype_of
from luminal.importers.onnx.operators.registry import lowers
from luminal.ir import dims
from luminal.ir.dtypes import DType
from luminal.tensor.joining import positions
from luminal.tensor.tensor import Tensor


@lowers("Constant")
def constant(
    *,
    graph: Graph,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    for tensor in (value, sparse_value):
        if tensor is not None:
            return tensor
    for number in (value_float, value_floats):
        if number is not None:
            return graph.constant(number, DType.FLOAT32)
    if value_int is None and value_ints is None:
        raise GraphError("It has no value.")
    return graph.constant(value_ints if value_int is None else value_int, DType.INT64)


@lowers("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    element = shape.graph.zeros(()) if value is None else folding.folded(value.reshape(()))
    return element.expand(folding.sizes(shape))


@lowers("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    graph, dtype = start.graph, start.dtype
    if not dtype.is_float:
        return graph.arange(folding.size(start), folding.size(limit), folding.integer(delta), dtype)
    wide = dtype if dtype.wide is dtype else dtype_of(stash_type)
    start, limit, delta = (x.reshape(()).to(wide) for x in (start, limit, delta))
    count = dims.maximum(folding.size(((limit.double() - start) / delta).ceil()), 0)
    return (graph.arange(count, dtype=wide) * delta + start).to(dtype)


@lowers("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    return (positions(x, 0) + k == positions(x, 1)).to(dtype_of(dtype) if dtype else x.dtype)


@lowers("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return folding.from_sizes(x.graph, x.shape[start:end])


@lowers("Size")
def size_of(x: Tensor) -> Tensor:
    return x.graph.full((), x.numel(), DType.INT64)
