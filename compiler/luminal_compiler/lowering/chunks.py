"""On a CPU, sum a deep product of two transposed operands a chunk of its depth at a time.

A weight's gradient is one. Each step of its sum leaps to far rows of both operands, so they must
be copied to stay in the cache. Copies of a whole depth would leave room only for small tiles, and
would be made anew for each.
"""

from collections.abc import Sequence
from dataclasses import replace

from luminal.ir.ops import Op
from luminal_compiler import tiles
from luminal_compiler.lowering import loops
from luminal_compiler.lowering.formulas import apply, literal
from luminal_compiler.lowering.frame import Frame
from luminal_compiler.slopes import lane_slope
from luminal_compiler.terms import Axis, Sizes, volume
from luminal_compiler.tiles import Kernel, Kind, Step, Value

# The least depth, reuse of an element, and elements of both operands, for which copies pay.
_DEEP, _REUSE, _LARGE = 128, 16, 3 << 16
_SKEW = 16  # A line of the cache, so that the rows of a tile do not crowd into a few of its sets.


def in_chunks(
    steps: Sequence[Step], grid: tuple[Axis, ...], frame: Frame, sizes: Sizes
) -> Kernel | None:
    """None unless the first step is such a product, and the rest go element by element with it."""
    dot, rest = loops.with_rows(steps[0], sizes, frame.singles), steps[1:]
    if any(step.reduce for step in rest) or any(set(step.axes) != set(grid) for step in steps):
        return None
    if frame.machine.gpu or not _is_worthwhile(dot, frame.machine.lanes, sizes):
        return None
    dot = loops.merge_depth(dot)
    assert dot.reduce and dot.rows and dot.vector
    (stream,), dtype = dot.over, dot.reduce.dtype
    frame.tiled = (*grid, stream)
    copies = []
    for position, operand in enumerate(dot.reduce.operands):
        along = dot.vector if dot.vector in operand.names else dot.rows
        axes = (*(x for x in dot.axes if x in operand.names and x != along), stream, along)
        copies.append(Step(axes, along, frame.whole((dot, position), dtype, axes, _SKEW), operand))
    order = (*(axis for axis in dot.axes if axis != dot.vector), dot.vector)
    chunk, total = tiles.value(Kind.TOTAL, dtype), frame.whole(dot, dtype, order, _SKEW)
    reduce = replace(dot.reduce, operands=tuple(copy.target for copy in copies))
    add = replace(dot, target=total, value=apply(Op.ADD, total, chunk), reduce=reduce)
    clear = Step(order, dot.vector, total, literal(0, dtype))
    finish = Step(order, dot.vector, dot.target, tiles.substitute(dot.value, chunk, total))
    return Kernel(grid, (clear,), stream, (*copies, add), (finish, *rest))


def _is_worthwhile(dot: Step, lanes: int, sizes: Sizes) -> bool:
    if not (dot.reduce and dot.is_dot and dot.rows and dot.vector and dot.vector in dot.axes):
        return False
    if dot.nested or dot.reduce.words or volume(dot.over, sizes) < _DEEP:
        return False

    def lies_along(x: Value, axis: Axis, reusing: Axis) -> bool:
        reused = reusing not in x.names and volume([reusing], sizes) >= _REUSE
        plain = x.op is Kind.LOAD and not x.arg.constant
        return reused and plain and lane_slope(x.index, axis, lanes) == 1

    rows, vector = dot.rows, dot.vector
    left, right = sorted(dot.reduce.operands, key=lambda x: vector in x.names)
    elements = sum(volume(x.names & {*dot.axes, *dot.over}, sizes) for x in (left, right))
    return elements >= _LARGE and lies_along(left, rows, vector) and lies_along(right, vector, rows)
