"""Stage 4d: reshape one step's loops for the registers: merge axes, pick rows, pack operands."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from luminal.ir import dims
from luminal.ir.ops import Op
from luminal_compiler.lowering.frame import Frame
from luminal_compiler.slopes import divisions, lane_slope, slope
from luminal_compiler.terms import Axis, Sizes, extent, new_axis, volume
from luminal_compiler.tiles import Kernel, Kind, Step, Value

# The most elements of a packed operand for each point of the grid.
_PACKED_DEPTH = 1 << 14
_REUSE_TO_PACK = 4
# Rows this far apart fall into a few sets of the cache, so they are worth copying for this reuse.
_FAR_APART, _REUSE_TO_COPY = 256, 64


def merge_axes(step: Step) -> Step:
    """Fewer, longer loops. For a step that has its kernel to itself."""
    for outer, inner in (*pairwise(step.axes), *pairwise(step.over)):
        if min(dims.bounds(extent(axis))[1] for axis in (outer, inner)) < 1:
            continue
        merged = _merge(step, outer, inner)
        if step.vector == outer:
            continue
        # The rows of a dot find their places once, outside its inner loops.
        free = step.vector in step.axes and {outer, inner} <= set(_reusing(step))
        if free or set(divisions(merged)) <= set(divisions(step)):
            return merge_axes(merged)
    return step


def merge_depth(step: Step) -> Step:
    """With one loop for all that it reduces along, whatever divisions that takes."""
    return merge_depth(_merge(step, *step.over[:2])) if len(step.over) > 1 else step


def _merge(step: Step, outer: Axis, inner: Axis) -> Step:
    both = new_axis(f"{outer}{inner}", extent(outer) * extent(inner))
    parts = {outer: dims.lift(both) // extent(inner), inner: dims.lift(both) % extent(inner)}

    def merged(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(both if axis == inner else axis for axis in axes if axis != outer)

    step = step.with_indices(lambda index: dims.substitute(index, parts))
    return replace(
        step,
        axes=merged(step.axes),
        vector=both if step.vector == inner else step.vector,
        reduce=step.reduce and replace(step.reduce, over=merged(step.over)),
    )


def one_at_a_time(kernel: Kernel, singles: Axis) -> Kernel:
    """A tile can be cut between sequences only if no vector runs across them.

    Where each head has keys of its own, its running totals have no other axis to lie along.
    """

    def scalar(steps: tuple[Step, ...]) -> tuple[Step, ...]:
        across = {step for step in steps if step.vector == singles and not step.reduce}
        return tuple(replace(step, vector=None) if step in across else step for step in steps)

    head, loop, tail = map(scalar, (kernel.head, kernel.loop, kernel.tail))
    return replace(kernel, head=head, loop=loop, tail=tail)


def _reusing(step: Step) -> list[Axis]:
    """The axes along which a dot reads the same vectors again."""
    if step.reduce is None or not step.is_dot:
        return []
    operands = step.nested.operands if step.nested else step.reduce.operands
    vectors = [operand for operand in operands if step.vector in operand.names]
    others = (axis for axis in step.axes if axis != step.vector)
    return [axis for axis in others if all(axis not in operand.names for operand in vectors)]


def with_rows(step: Step, sizes: Sizes, singles: Axis | None) -> Step:
    if step.reduce is None:
        return step
    others = [
        axis for axis in step.axes if axis not in (step.vector, singles) and extent(axis) != 1
    ]
    if reusing := [axis for axis in _reusing(step) if axis in others]:
        return replace(step, rows=max(reusing[::-1], key=lambda axis: volume([axis], sizes)))
    return replace(step, rows=others[-1] if others and not (singles and step.is_dot) else None)


def blocked(step: Step, frame: Frame, sizes: Sizes, alone: bool) -> Iterator[Step]:
    """`step` with its rows chosen, after any steps that copy a dot's awkward operands to tiles."""
    step = with_rows(step, sizes, frame.singles)
    plain = step.is_dot and step.vector in step.axes and not step.nested
    if step.reduce is None or not plain or frame.machine.gpu:
        yield step
        return
    operands = list(step.reduce.operands)
    for position, operand in enumerate(operands):
        outer = [a for a in step.axes if a in operand.names and a != step.vector]
        along = [axis for axis in step.axes if axis == step.vector and axis in operand.names]
        axes = (*outer, *(axis for axis in step.over if axis in operand.names), *along)
        # A single token's heads share its keys in registers, if at all.
        reuse = 1 if frame.singles and along else volume(set(step.axes) - operand.names, sizes)
        if not axes or volume(set(axes).difference(frame.tiled), sizes) > _PACKED_DEPTH:
            continue
        if reuse >= _reuse_to_pack(operand, axes, step, frame.machine.lanes, sizes, alone):
            operands[position] = frame.whole((step, position), operand.dtype, axes)
            yield Step(axes, axes[-1], operands[position], operand)
    yield replace(step, reduce=replace(step.reduce, operands=tuple(operands)))


def _reuse_to_pack(
    operand: Value, axes: tuple[Axis, ...], step: Step, lanes: int, sizes: Sizes, alone: bool
) -> float:
    if operand.op is Op.CAST and getattr(operand.operands[0].arg, "constant", False):
        (operand,) = operand.operands  # Reading a narrow weight is worth its conversion.
    if operand.op is not Kind.LOAD or operand.guards or operand.operands:
        return _REUSE_TO_PACK
    depth = slope(operand.index, step.over[-1])
    if axes[-1] != step.vector:
        return _REUSE_TO_PACK * lanes if depth is None else float("inf")
    if lane_slope(operand.index, axes[-1], lanes) != 1:
        return _REUSE_TO_PACK
    plain = depth is not None and all(name.name in sizes for name in dims.names(depth))
    far = depth is not None and plain and dims.evaluate(depth, sizes) >= _FAR_APART
    return _REUSE_TO_COPY if far and alone else float("inf")
