"""A dot of narrow operands takes several of them at once, as one 32-bit word for each lane."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from luminal.ir import dims
from luminal.ir.dtypes import DType
from luminal.ir.ops import Op
from luminal_compiler import tiles
from luminal_compiler.lowering.formulas import apply, cast, literal
from luminal_compiler.lowering.frame import Frame
from luminal_compiler.slopes import slope
from luminal_compiler.terms import Axis, Form, Term, extent, new_axis
from luminal_compiler.tiles import Kind, Reduce, Value, Words
from luminal_compiler.weights import Packed

_FORMATS = {
    (DType.BFLOAT16, DType.BFLOAT16, DType.FLOAT32): (Words.BF16,),
    (DType.FLOAT16, DType.FLOAT16, DType.FLOAT32): (Words.F16,),
    (DType.INT16, DType.INT16, DType.INT32): (Words.INT16,),
    (DType.UINT8, DType.INT8, DType.INT32): (Words.INT8, Words.INT4, Words.INT7),
    (DType.INT8, DType.INT8, DType.INT32): (Words.SIGNED,),
}


def in_words(
    dot: Reduce, term: Term, vector: Axis | None, frame: Frame, available: Collection[Words]
) -> Reduce:
    """`dot`, which is `term`, on words: if it has packed weights and a row in order."""
    narrow = [x.operands[0] for x in dot.operands if x.op is Op.CAST]
    loads = [part for part in tiles.parts(narrow) if part.op is Kind.LOAD]
    rows = [load for load in loads if not load.arg.constant]
    if len(narrow) < 2 or vector is None or len(rows) != 1 or vector in rows[0].names:
        return dot
    (row,) = rows
    # The unsigned one goes first, and else the weight.
    narrow.sort(key=lambda x: (x.dtype is not DType.UINT8, x is row))
    formats = _FORMATS.get((narrow[0].dtype, narrow[1].dtype, dot.dtype), ())
    words = next((x for x in formats if x in available and _in_range(x, narrow[0], term)), None)
    depth = next((axis for axis in dot.over[::-1] if slope(row.index, axis) == 1), None)
    run = 4 // narrow[0].dtype.itemsize
    if words is None or depth is None or extent(depth) % run != 0:
        return dot
    word = new_axis(f"{depth}w", extent(depth) // run)
    loaded = {load: _word_load(load, vector, depth, word, run, frame) for load in loads}
    a, b = (_wordwise(x, loaded, depth) for x in narrow)
    if a is None or b is None:
        return dot
    over = tuple(word if axis == depth else axis for axis in dot.over)
    return Reduce(Op.ADD, over, (a, b), dot.dtype, words)


def _word_load(
    load: Value, vector: Axis, depth: Axis, word: Axis, run: int, frame: Frame
) -> Value | None:
    """The load of each `run` of elements along `depth`. A weight is packed anew to have them."""
    memory, lanes = load.arg, 1
    if memory.constant and not frame.machine.gpu:
        packed = next(key for key, known in frame.arguments.items() if known == memory)
        if not isinstance(packed, Packed) or not packed.lanes or packed.depth % run != 0:
            return None
        memory, lanes = frame.argument(replace(packed, run=run), load.dtype), packed.lanes
    lane = dims.lift(vector) % lanes
    start = dims.substitute(load.index - lane, {depth: run * dims.lift(word)})
    whole = slope(load.index, depth) == lanes and start % (run * lanes) == 0
    if not whole or load.guards or load.operands or load.dtype.itemsize * run != 4:
        return None
    return tiles.value(Kind.LOAD, DType.UINT32, arg=memory, index=start // run + lane)


def _wordwise(x: Value, loaded: Mapping[Value, Value | None], depth: Axis) -> Value | None:
    """What does to a word what `x` does to each of its bytes, if anything does."""
    if x in loaded or x.dtype not in (DType.INT8, DType.UINT8):
        return loaded.get(x)
    operands: list[Value | None]
    match x.op, x.operands:
        case Op.CAST, [source]:
            return _wordwise(source, loaded, depth)
        case Kind.LITERAL, _:
            return literal(x.arg % 256 * 0x01010101, DType.UINT32)
        case Op.AND, [Value(Op.SHIFT_RIGHT, [source, count], DType.UINT8), mask]:
            # The mask must drop the bits that come in from the next byte.
            moved = _shifted(Op.SHIFT_RIGHT, _wordwise(source, loaded, depth), count, mask, depth)
            operands = [moved, _wordwise(mask, loaded, depth)]
        case Op.SHIFT_LEFT, [source, count]:
            return _shifted(Op.SHIFT_LEFT, _wordwise(source, loaded, depth), count, source, depth)
        case ((Op.AND | Op.OR | Op.XOR), _):
            operands = [_wordwise(operand, loaded, depth) for operand in x.operands]
        case _:
            return None
    a, b = operands
    return a and b and apply(Op(x.op), a, b)


def _shifted(op: Op, word: Value | None, count: Value, field: Value, depth: Axis) -> Value | None:
    """`word` shifted, if a `field` that is `count` bits up still lies within its byte."""
    low, high = dims.bounds(count.arg if count.op is Kind.LITERAL else count.index)
    plain = count.op in (Kind.LITERAL, Kind.INDEX) and depth not in count.names
    if word is None or not plain or low < 0 or high + _bits(field) > 8:
        return None
    return apply(op, word, cast(count, word.dtype))


def _bits(x: Value) -> int:
    """How many of a byte's bits `x` can have set."""
    match x.op, x.operands:
        case Kind.LITERAL, _:
            return int(x.arg % 256).bit_length()
        case Op.AND, _:
            return min(map(_bits, x.operands))
        case Op.OR, _:
            return max(map(_bits, x.operands))
        case Op.SHIFT_LEFT, [field, Value(Kind.LITERAL, arg=int(count))]:
            return min(_bits(field) + count % 256, 8)
    return 8


def _in_range(words: Words, first: Value, term: Term) -> bool:
    """Whether the operands keep to what the format asks of them."""
    if words is Words.INT7:
        return _bits(first) < 8
    if words is Words.INT4:
        return _bits(first) <= 4 and dims.at_most(dims.product(map(extent, term.arg.over)), 32)
    return words is not Words.SIGNED or any(map(_is_clamped, term.operands))


def _is_clamped(term: Term) -> bool:
    """Whether `term` was a float of at least -127 before it became a byte."""
    while term.op in (Form.VIEW, Op.CAST) and term.dtype.is_integer:
        is_byte, (term,) = term.dtype is DType.INT8, term.operands
        if is_byte and term.op is Op.MAX and term.dtype.is_float:
            return any(x.op is Op.FULL and x.arg >= -127 for x in term.operands)
    return False
