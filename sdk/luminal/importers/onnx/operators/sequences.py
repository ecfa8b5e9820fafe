"""Sequences whose length is the same in every call. They exist only during the import."""

from luminal.errors import ShapeError, UnsupportedError
from luminal.graph import Graph
from luminal.importers.onnx import extent, folding
from luminal.importers.onnx.operators.registry import lowers
from luminal.importers.onnx.operators.shapes import concat
from luminal.tensor.tensor import Tensor


@lowers("SequenceEmpty")
def empty(*, dtype: int = 0) -> list[Tensor]:
    return []


@lowers("SequenceConstruct")
def construct(*items: Tensor) -> list[Tensor]:
    return list(items)


@lowers("SequenceLength")
def length(items: list[Tensor], *, graph: Graph) -> Tensor:
    return graph.full((), len(items))


@lowers("SequenceAt")
def item(items: list[Tensor], position: Tensor) -> Tensor:
    return items[_place(items, position, len(items) - 1)]


@lowers("SequenceInsert")
def insert(items: list[Tensor], new: Tensor, position: Tensor | None = None) -> list[Tensor]:
    place = _place(items, position, len(items))
    return [*items[:place], new, *items[place:]]


@lowers("SequenceErase")
def erase(items: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    place = _place(items, position, len(items) - 1)
    return items[:place] + items[place + 1 :]


@lowers("SplitToSequence")
def split(
    x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if sizes is not None and sizes.ndim:
        return list(x.split(folding.sizes(sizes), axis))
    each, whole = 1 if sizes is None else folding.size(sizes), x.size(axis)
    if isinstance(each, int) and isinstance(whole, int) and whole > each * extent.MAX_SEQUENCE > 0:
        raise UnsupportedError(f"It makes over {extent.MAX_SEQUENCE:,} tensors; use a Scan.")
    return list(x.unbind(axis) if sizes is None and not keepdims else x.split(each, axis))


@lowers("ConcatFromSequence")
def join(items: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return concat(*(x.unsqueeze(axis) if new_axis else x for x in items), axis=axis)


def _place(items: list[Tensor], position: Tensor | None, last: int) -> int:
    place = last if position is None else folding.integer(position)
    if not -len(items) <= place <= last:
        raise ShapeError(f"A sequence of {len(items)} has no position {place}.")
    return place + len(items) if place < 0 else place
