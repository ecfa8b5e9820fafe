"""Cut a step where its tests on an axis change their answer, so that each piece needs none.

A concatenation is a choice among padded operands. Cut at its seams, it is plain copies.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.ir.ops import Op
from luminal_compiler import tiles
from luminal_compiler.lowering.formulas import literal
from luminal_compiler.terms import Axis, Sizes, extent, new_axis, volume
from luminal_compiler.tiles import Kind, Step, Value

_MOST_PIECES = 8
_WORTH_A_LAUNCH = 8192


def cut_at_seams(step: Step, sizes: Sizes) -> list[Step]:
    """For a step that has its kernel to itself. What is in its place already is left out."""
    for axis in step.axes if step.reduce is None else ():
        end = extent(axis)
        if not isinstance(end, int):
            continue
        seams = sorted({seam for seam in _seams(step, axis) if 0 < seam < end})
        if 0 < len(seams) < min(_MOST_PIECES, volume(step.axes, sizes) // _WORTH_A_LAUNCH):
            pieces = (_piece(step, axis, *span) for span in pairwise([0, *seams, end]))
            return [part for piece in pieces for part in cut_at_seams(piece, sizes)]
    return [] if step.value is step.target else [step]


def _seams(step: Step, axis: Axis) -> Iterator[int]:
    for margin in map(_margin, step.parts):
        if margin is not None and isinstance(seam := margin + 1 + dims.lift(axis), int):
            yield seam


def _margin(test: Value) -> Dim | None:
    """For a comparison of indices, what is negative exactly where it is false."""
    if test.op is not Op.LESS_THAN or not test.operands[0].dtype.is_integer:
        return None
    if any(x.op not in (Kind.INDEX, Kind.LITERAL) or x.operands for x in test.operands):
        return None
    low, high = (x.index if x.op is Kind.INDEX else int(x.arg) for x in test.operands)
    return high - low - 1


def _piece(step: Step, axis: Axis, start: int, end: int) -> Step:
    part = new_axis(axis.name, end - start)
    step = step.with_indices(lambda index: dims.substitute(index, {axis: dims.lift(part) + start}))
    settled: dict[Value, Value] = {}
    for old in step.parts:
        settled[old] = _settle(old, [settled[operand] for operand in old.operands])
    return replace(
        step,
        axes=tuple(part if other == axis else other for other in step.axes),
        vector=part if step.vector == axis else step.vector,
        value=settled[step.value],
    )


def _settle(old: Value, operands: list[Value]) -> Value:
    """`old` over new operands, without what the ranges of the axes now decide."""
    margin, guards = _margin(old), tuple(x for x in old.guards if not dims.at_most(0, x))
    if margin is not None and (dims.at_most(0, margin) or dims.at_most(margin, -1)):
        return literal(dims.at_most(0, margin), DType.BOOL)
    if old.op is Op.SELECT and operands[0].op is Kind.LITERAL:
        return operands[1 if operands[0].arg else 2]
    if old.op is Kind.GUARD and not guards and len(operands) == 1:
        return operands[0]
    return tiles.value(old.op, old.dtype, *operands, arg=old.arg, index=old.index, guards=guards)
