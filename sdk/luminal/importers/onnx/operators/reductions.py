"""Reductions, running totals and ordering."""

from collections.abc import Callable, Sequence
from functools import partial

from luminal.importers.onnx import folding
from luminal.importers.onnx.matching import NeverEmpty
from luminal.importers.onnx.operators.registry import lowers
from luminal.ir import dims
from luminal.ir.ops import Op
from luminal.tensor.joining import pad_axis
from luminal.tensor.reductions import mirrored, reduce
from luminal.tensor.shapes import axis_of
from luminal.tensor.tensor import Tensor

Reducer = Callable[[Tensor, Sequence[int], bool], Tensor]

_sum: Reducer = partial(reduce, Op.SUM_REDUCE)


def _real(x: Tensor) -> Tensor:
    return x.to(x.dtype.wide) if x.dtype.is_float else x.double()


def _mean(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    if x.dtype.is_float:
        return x.mean(axes, keep)
    return x.sum(axes, keep).div(dims.product(map(x.size, axes)), rounding_mode="trunc")


# `amax` and `amin` refuse an empty axis, for which ONNX has a result.
_REDUCERS: dict[str, Reducer] = {
    "ReduceL1": lambda x, axes, keep: _sum(x.abs(), axes, keep),
    "ReduceL2": lambda x, axes, keep: _real(x).norm(2, axes, keep),
    "ReduceLogSum": lambda x, axes, keep: _sum(_real(x), axes, keep).log(),
    "ReduceLogSumExp": lambda x, axes, keep: _real(x).logsumexp(axes, keep),
    "ReduceMax": partial(reduce, Op.MAX_REDUCE),
    "ReduceMean": _mean,
    "ReduceMin": lambda x, axes, keep: mirrored(reduce(Op.MAX_REDUCE, mirrored(x), axes, keep)),
    "ReduceProd": partial(reduce, Op.PRODUCT_REDUCE),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes, keep: _sum(x * x, axes, keep),
}


def _reduction(reducer: Reducer) -> Callable[..., Tensor]:
    def lower(
        x: Tensor,
        axes: Tensor | Sequence[int] | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        listed = [] if axes is None else folding.integers(axes)
        if not listed and (noop_with_empty_axes or not x.ndim):  # The other steps still apply.
            return reducer(x.unsqueeze(-1), [-1], False).to(x.dtype)
        chosen = sorted({axis_of(x.shape, axis) for axis in listed or range(x.ndim)})
        return reducer(x, chosen, bool(keepdims)).to(x.dtype)

    return lower


def _search(find: Callable[[Tensor, int, bool], Tensor]) -> Callable[..., Tensor]:
    def lower(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if (name := dims.as_name(x.size(axis))) and name.low == 0:
            raise NeverEmpty(name)
        last = x.size(axis) - 1
        place = find(x.flip(axis) if select_last_index else x, axis, bool(keepdims))
        # The clamp changes no value, but shows that an index made from it stays in its row.
        return (last - place if select_last_index else place).clamp(0, last)

    return lower


def _running(accumulate: Callable[[Tensor, int], Tensor], start: int) -> Callable[..., Tensor]:
    def lower(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        along = axis_of(x.shape, folding.integer(axis))
        flipped = [along] if reverse else []
        totals = accumulate(x.flip(flipped), along).to(x.dtype)
        return (pad_axis(totals, along, 1, -1, start) if exclusive else totals).flip(flipped)

    return lower


for _name, _reducer in _REDUCERS.items():
    lowers(_name)(_reduction(_reducer))
lowers("ArgMax")(_search(Tensor.argmax))
lowers("ArgMin")(_search(Tensor.argmin))
lowers("CumSum")(_running(Tensor.cumsum, 0))
lowers("CumProd")(_running(Tensor.cumprod, 1))


@lowers("TopK")
def top_k(
    x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    return x.topk(folding.size(k), axis, bool(largest))
