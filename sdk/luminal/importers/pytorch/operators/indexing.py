"""Reading and writing at indices that are data."""

from collections.abc import Sequence
from typing import Any

from luminal.errors import UnsupportedError
from luminal.importers.pytorch.operators.table import Table, methods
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
    return [
        F.embedding_bag(
            ids,
            weight,
            offsets,
            mode=("sum", "mean", "max")[mode],
            per_sample_weights=per_sample_weights,
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
        )
    ]


def _searchsorted(
    boundaries: Tensor, x: Any, out_int32: bool = False, right: bool = False, side: str = "left"
) -> Tensor:
    return searchsorted(boundaries, x, right=right or side == "right")


OPERATORS: Table = {
    **methods("index_copy index_fill index_select masked_scatter scatter_add scatter_reduce"),
    "bucketize": lambda x, boundaries, **options: _searchsorted(boundaries, x, **options),
    "embedding": lambda weight, ids, *_training: F.embedding(ids, weight),
    "embedding_bag": _embedding_bag,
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
