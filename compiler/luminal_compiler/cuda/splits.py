"""Share one long reduction among blocks. The last to finish merges the totals of all their parts.

Attention split so is Flash Decoding: the merge corrects each sum as the one-pass loop would have.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.ops import Op
from luminal_compiler import tiles
from luminal_compiler.lowering.one_pass import ratio
from luminal_compiler.terms import Axis, Sizes, new_axis, volume
from luminal_compiler.tiles import Kernel, Kind, Memory, Reduce, Step, Value


@dataclass(frozen=True)
class Split:
    part: Axis
    kernel: Kernel
    """What each part runs. It ends by storing its totals."""
    merge: tuple[Step, ...]
    totals: tuple[Memory, ...]
    """Each holds those of all the parts of one tile."""


def splittable(kernel: Kernel, sizes: Sizes) -> Axis | None:
    """The axis that `kernel` can be split along."""
    if kernel.stream:
        private = all(step.target.arg.size is not None for step in (*kernel.head, *kernel.loop))
        return kernel.stream if private and not kernel.checks else None
    if len(kernel.head) > 1 or kernel.bounds:
        return None
    over = (axis for step in kernel.head for axis in step.over)
    return max(over, key=lambda axis: volume([axis], sizes), default=None)


def split(kernel: Kernel, parts: int) -> Split:
    part = new_axis("part", parts)
    return _in_one_pass(kernel, part) if kernel.stream else _in_one_step(kernel, part)


def _in_one_step(kernel: Kernel, part: Axis) -> Split:
    (step,) = kernel.head
    assert step.reduce is not None
    offset: Dim = 0
    size: Dim = 1
    for axis in sorted(step.axes, key=lambda axis: axis == step.vector):
        length = dims.lift(tiles.tile(axis))
        offset = offset * length + dims.lift(axis) - dims.lift(tiles.first(axis))
        size *= length
    dtype = step.reduce.dtype
    theirs = _of_each(part, "p0", tiles.load(Memory("", dtype, size=size), offset))
    merge = replace(step, reduce=Reduce(step.reduce.combine, (part,), (theirs,), dtype))
    own = replace(step, target=theirs, value=tiles.value(Kind.TOTAL, dtype))
    return Split(part, replace(kernel, head=(own,)), (merge,), (theirs.arg,))


def _in_one_pass(kernel: Kernel, part: Axis) -> Split:
    theirs = {x.total: _of_each(part, f"p{n}", x.total) for n, x in enumerate(kernel.carries)}
    stores, merges = [], []
    for carry in kernel.carries:
        total, vector = carry.total, carry.axes[-1] if carry.axes else None
        operands: tuple[Value, ...] = (theirs[total],)
        if carry.peak:
            operands += (ratio(theirs[carry.peak], carry.peak, carry.floor, carry.rate),)
        reduce = Reduce(Op.ADD if carry.peak else carry.combine, (part,), operands, total.dtype)
        stores.append(Step(carry.axes, vector, theirs[total], total))
        merges.append(Step(carry.axes, vector, total, tiles.value(Kind.TOTAL, total.dtype), reduce))
    totals = tuple(load.arg for load in theirs.values())
    return Split(part, replace(kernel, tail=tuple(stores)), (*merges, *kernel.tail), totals)


def _of_each(part: Axis, name: str, total: Value) -> Value:
    size = total.arg.size
    memory = Memory(name, total.dtype, size=size * (part.high + 1))
    return tiles.load(memory, dims.lift(part) * size + total.index)
