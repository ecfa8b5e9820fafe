"""A dot of narrow operands takes several of them at once, as one 32-bit word for each lane."""

from collections.abc import Collection
from dataclasses import replace

from luminal.ir import dims
from luminal.ir.dtypes import DType
from luminal.ir.ops import Op
from luminal_compiler import tiles
from luminal_compiler.lowering.formulas import apply, cast, literal
from luminal_compiler.lowering.frame import Frame
from luminal_compiler.terms import Axis, Form, Term, extent, new_axis
from luminal_compiler.tiles import Kind, Reduce, Value, Words
from luminal_compiler.weights import Packed

_FORMATS = {
    (DType.BFLOAT16, DType.BFLOAT16, DType.FLOAT32): (Words.BF16,),
    (DType.INT16, DType.INT16, DType.INT32): (Words.INT16,),
    (DType.UINT8, DType.INT8, DType.INT32): (Words.INT8, Words.INT7),
    (DType.INT8, DType.INT8, DType.INT32): (Words.SIGNED,),
}


def in_words(
    dot: Reduce, term: Term, vector: Axis | None, frame: Frame, available: Collection[Words]
) -> Reduce:
    """`dot`, which is `term`, on words: if it has a packed weight and a row in order."""
    narrow = [x.operands[0] for x in dot.operands if x.op is Op.CAST]
    loads = [_only_load(x) for x in narrow]
    if len(narrow) < 2 or vector is None or not dot.over or not loads[0] or not loads[1]:
        return dot
    row, weight = sorted((loads[0], loads[1]), key=lambda load: load.arg.constant)
    # The unsigned one goes first, and else the weight.
    narrow.sort(key=lambda x: (x.dtype is not DType.UINT8, x is row))
    formats = _FORMATS.get((narrow[0].dtype, narrow[1].dtype, dot.dtype), ())
    usable = (x for x in formats if x in available and _in_range(x, narrow[0], term))
    packed = next((key for key, memory in frame.arguments.items() if memory == weight.arg), None)
    depth = next((axis for axis in dot.over[::-1] if tiles.slope(row.index, axis) == 1), None)
    words = next(usable, None)
    if not words or not depth or not isinstance(packed, Packed) or not packed.lanes:
        return dot
    run, lane = 4 // row.dtype.itemsize, dims.lift(vector) % packed.lanes
    word = new_axis(f"{depth}w", extent(depth) // run)
    starts = [
        dims.substitute(x, {depth: run * dims.lift(word)}) for x in (row.index, weight.index - lane)
    ]
    rests = extent(depth) % run, packed.depth % run, starts[0] % run
    whole = all(rest == 0 for rest in (*rests, starts[1] % (run * packed.lanes)))
    if not whole or tiles.slope(weight.index, depth) != packed.lanes or vector in row.names:
        return dot
    places = {
        row: (row.arg, starts[0] // run),
        weight: (frame.argument(replace(packed, run=run), weight.dtype), starts[1] // run + lane),
    }
    loaded = {
        old: tiles.value(Kind.LOAD, DType.UINT32, arg=memory, index=index)
        for old, (memory, index) in places.items()
    }
    a, b = (_wordwise(x, loaded, depth) for x in narrow)
    if a is None or b is None:
        return dot
    over = tuple(word if axis == depth else axis for axis in dot.over)
    return Reduce(Op.ADD, over, (a, b), dot.dtype, words)


def _only_load(x: Value) -> Value | None:
    match [part for part in tiles.parts([x]) if part.op is Kind.LOAD]:
        case [load] if not load.guards and not load.operands:
            return load if load.dtype.itemsize == x.dtype.itemsize else None
    return None


def _wordwise(x: Value, loaded: dict[Value, Value], depth: Axis) -> Value | None:
    """What does to a word what `x` does to each of its bytes, if anything does."""
    if x in loaded or x.dtype not in (DType.INT8, DType.UINT8):
        return loaded.get(x)
    match x.op, x.operands:
        case Op.CAST, [source]:
            return _wordwise(source, loaded, depth)
        case (Op.AND | Op.XOR) as op, [source, Value(op=Kind.LITERAL, arg=mask)]:
            shift = None
            if (op, source.op, x.dtype) == (Op.AND, Op.SHIFT_RIGHT, DType.UINT8):
                source, shift = source.operands
                low, high = dims.bounds(shift.index)
                # The mask must drop the bits that come in from the next byte.
                plain = shift.op is Kind.INDEX and depth not in shift.names
                if not plain or low < 0 or high + mask.bit_length() > 8:
                    return None
            if (word := _wordwise(source, loaded, depth)) is not None:
                word = apply(Op.SHIFT_RIGHT, word, cast(shift, word.dtype)) if shift else word
                return apply(op, word, literal(mask % 256 * 0x01010101, word.dtype))
    return None


def _in_range(words: Words, first: Value, term: Term) -> bool:
    """Whether the operands keep to what the format asks of them."""
    if words is Words.INT7:
        mask = first.operands[1] if first.op is Op.AND else first
        return mask.op is Kind.LITERAL and mask.arg < 128
    return words is not Words.SIGNED or any(map(_is_clamped, term.operands))


def _is_clamped(term: Term) -> bool:
    """Whether `term` was a float of at least -127 before it became a byte."""
    while term.op in (Form.VIEW, Op.CAST) and term.dtype.is_integer:
        is_byte, (term,) = term.dtype is DType.INT8, term.operands
        if is_byte and term.op is Op.MAX and term.dtype.is_float:
            return any(x.op is Op.FULL and x.arg >= -127 for x in term.operands)
    return False
