"""Reading and writing at indices that are data."""

from collections.abc import Sequence
from typing import Any

from luminal.errors import UnsupportedError
from luminal.importers.pytorch.operators.table import Table, methods
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.ir.ops import Op
from luminal.nn import functional as F
from luminal.tensor.ordering import searchsorted
from luminal.tensor.tensor import Tensor


def _subscript(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    def item(index: Tensor | None) -> Any:
        if index is None:
            return slice(None)
        fixed_mask = index.dtype is DType.BOOL and index.node.op is Op.CONSTANT
        return index.node.arg.data if fixed_mask else index

    return tuple(map(item, indices))


def _index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    *skipped, last = indices
    only_last = all(index is None for index in skipped)
    if only_last and last is not None and last.dtype is DType.BOOL and values.numel() == 1:
        mask = last.expand(x.shape[: len(skipped) + last.ndim])
        return x.index_put(mask, values.reshape(()), accumulate)
    return x.index_put(_subscript(indices), values, accumulate)


def _scatter(x: Tensor, dim: int, index: Tensor, src: Any, reduce: str | None = None) -> Tensor:
    if reduce is None:
        return x.scatter(dim, index, src)
    return x.scatter_reduce(dim, index, src, "sum" if reduce == "add" else "prod")


def _diagonal_scatter(x: Tensor, src: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    steps, moved = x.graph.arange(src.shape[-1]), x.movedim((dim1, dim2), (-2, -1))
    place = (..., steps + max(-offset, 0), steps + max(offset, 0))
    return moved.index_put(place, src).movedim((-2, -1), (dim1, dim2))


def _strided(x: Tensor, size: Sequence[Dim], stride: Sequence[Dim], offset: Any) -> Tensor:
    """Where each element of a strided view lies in `x`, which the walk has found to be dense."""
    places = x.graph.full((), offset or 0)
    for count, step in zip(size, stride, strict=True):
        places = places.unsqueeze(-1) + x.graph.arange(count) * step
    return places


def _strided_scatter(x: Tensor, src: Tensor, *view: Any) -> Tensor:
    return x.flatten().index_put(_strided(x, *view), src).reshape_as(x)


def _one_hot(ids: Tensor, classes: int) -> Tensor:
    if classes == -1:
        raise UnsupportedError("The shape of its result depends on data; give num_classes.")
    return F.one_hot(ids, classes)


def _embedding_bag(
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor,
    _scale_grad_by_freq: bool,
    mode: int,
    _sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> list[Tensor]:
    starts: Tensor | None = offsets
    if offsets.node.op is Op.IOTA and offsets.node.arg[0] == 0 and not include_last_offset:
        # PyTorch flattens rows of ids into bags, which hides that they stay apart.
        rows = offsets.shape[0], offsets.node.arg[1]
        if rows[0] * rows[1] == ids.numel():
            ids, starts = ids.reshape(rows), None
    bags = F.embedding_bag(
        ids,
        weight,
        starts,
        mode=("sum", "mean", "max")[mode],
        per_sample_weights=None if per_sample_weights is None else per_sample_weights.view_as(ids),
        include_last_offset=include_last_offset,
        padding_idx=None if padding_idx == -1 else padding_idx,
    )
    return [bags]


def _searchsorted(
    boundaries: Tensor, x: Any, out_int32: bool = False, right: bool = False, side: str = "left"
) -> Tensor:
    return searchsorted(boundaries, x, right=right or side == "right")


OPERATORS: Table = {
    **methods("index_copy index_fill index_select masked_scatter scatter_add scatter_reduce"),
    "as_strided": lambda x, *view: x.flatten()[_strided(x, *view)],
    "as_strided_scatter": _strided_scatter,
    "diagonal_scatter": _diagonal_scatter,
    "bucketize": lambda x, boundaries, **options: _searchsorted(boundaries, x, **options),
    "embedding": lambda weight, ids, *_training: F.embedding(ids, weight),
    "embedding_bag": _embedding_bag,
    "_embedding_bag": _embedding_bag,
    "_embedding_bag_forward_only": _embedding_bag,
    "gather": lambda x, dim, index, sparse_grad=False: x.gather(dim, index),
    "index.Tensor": lambda x, indices: x[_subscript(indices)],
    "_unsafe_index.Tensor": lambda x, indices: x[_subscript(indices)],
    "index_add": lambda x, dim, index, source, alpha=1: x.index_add(dim, index, source * alpha),
    "index_put": _index_put,
    "_unsafe_index_put": _index_put,
    "one_hot": _one_hot,
    "scatter": _scatter,
    "searchsorted": _searchsorted,
}
