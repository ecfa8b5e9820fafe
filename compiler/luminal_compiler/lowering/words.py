"""A dot of narrow operands takes several of them at once, as one 32-bit word for each lane."""

from collections.abc import Collection
from dataclasses import replace

from luminal.ir import dims
from luminal.ir.dtypes import DType
from luminal.ir.ops import Op
from luminal_compiler import tiles
from luminal_compiler.lowering.frame import Frame
from luminal_compiler.terms import extent, new_axis
from luminal_compiler.tiles import Kind, Reduce, Step, Value, Words
from luminal_compiler.weights import Packed

_FORMATS = {
    (DType.BFLOAT16, DType.BFLOAT16, DType.FLOAT32): Words.BF16,
    (DType.INT16, DType.INT16, DType.INT32): Words.INT16,
    (DType.UINT8, DType.INT8, DType.INT32): Words.INT8,
}


def in_words(step: Step, frame: Frame, available: Collection[Words]) -> Step:
    """`step` on words, if it is a dot of a row that lies in order with a packed weight."""
    if step.reduce is None or step.vector is None or not step.is_dot or not step.over:
        return step
    loads = [x.operands[0] for x in step.reduce.operands if x.op is Op.CAST]
    if len(loads) < 2 or any(x.op is not Kind.LOAD or x.guards or x.operands for x in loads):
        return step
    row, weight = sorted(loads, key=lambda load: load.arg.constant)
    words = _FORMATS.get((row.dtype, weight.dtype, step.reduce.dtype))
    packed = next((key for key, memory in frame.arguments.items() if memory == weight.arg), None)
    if words not in available or not isinstance(packed, Packed) or not packed.lanes:
        return step
    depth, run = step.over[-1], 4 // row.dtype.itemsize
    word = new_axis(f"{depth}w", extent(depth) // run)
    lane = dims.lift(step.vector) % packed.lanes
    indices = [
        dims.substitute(x, {depth: run * dims.lift(word)}) for x in (row.index, weight.index - lane)
    ]
    in_order = (tiles.slope(row.index, depth), tiles.slope(weight.index, depth)) == (
        1,
        packed.lanes,
    )
    whole = [extent(depth) % run, indices[0] % run, indices[1] % (run * packed.lanes)] == [0, 0, 0]
    if not in_order or not whole or step.vector in row.names or packed.depth % run:
        return step

    def load(memory: tiles.Memory, index: dims.Dim) -> Value:
        return tiles.value(Kind.LOAD, DType.UINT32, arg=memory, index=index)

    interleaved = frame.argument(replace(packed, run=run), weight.dtype)
    operands = load(row.arg, indices[0] // run), load(interleaved, indices[1] // run + lane)
    return replace(
        step, reduce=Reduce(Op.ADD, (*step.over[:-1], word), operands, step.reduce.dtype, words)
    )
