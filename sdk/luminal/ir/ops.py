"""The primitive operations. Their names are part of the `.lmg` format: add, never rename."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

from luminal.ir.dtypes import DType, Kind, Scalar


class Op(StrEnum):
    # Sources
    INPUT = auto()
    PARAMETER = auto()
    CONSTANT = auto()
    FULL = auto()
    IOTA = auto()
    # Views: index maps, never copies
    RESHAPE = auto()
    PERMUTE = auto()
    EXPAND = auto()
    SLICE = auto()
    PAD = auto()
    WINDOW = auto()
    # Rows of `ELEMENTWISE`
    LOG2 = auto()
    EXP2 = auto()
    LOG = auto()
    EXP = auto()
    LOG1P = auto()
    EXPM1 = auto()
    SIN = auto()
    COS = auto()
    ATAN = auto()
    TANH = auto()
    ERF = auto()
    SQRT = auto()
    RECIP = auto()
    FLOOR = auto()
    ROUND = auto()
    ADD = auto()
    MUL = auto()
    DIV = auto()
    MOD = auto()
    POW = auto()
    MAX = auto()
    MIN = auto()
    LESS_THAN = auto()
    EQUAL = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    # Other operations on single elements
    CAST = auto()
    SELECT = auto()
    CONTIGUOUS = auto()
    # Rows of `REDUCTIONS`
    SUM_REDUCE = auto()
    MAX_REDUCE = auto()
    PRODUCT_REDUCE = auto()
    # Data-dependent movement and loops
    GATHER = auto()
    SCATTER = auto()
    SORT = auto()
    SCAN = auto()
    RESULT = auto()


@dataclass(frozen=True)
class Row:
    """An elementwise operation. Its operands share one shape and one dtype, of one of `kinds`."""

    arity: int
    kinds: tuple[Kind, ...]
    compares: bool = False


_FLOATS: tuple[Kind, ...] = ("float",)
_INTEGERS: tuple[Kind, ...] = ("int", "uint")
_NUMBERS = _FLOATS + _INTEGERS
_BITS: tuple[Kind, ...] = ("bool", *_INTEGERS)
_ALL = _FLOATS + _BITS

# Floats follow IEEE 754 and C's functions of the same names. Integers wrap, and nothing traps.
ELEMENTWISE: Mapping[Op, Row] = {
    Op.LOG2: Row(1, _FLOATS),
    Op.EXP2: Row(1, _FLOATS),
    Op.LOG: Row(1, _FLOATS),
    Op.EXP: Row(1, _FLOATS),
    Op.LOG1P: Row(1, _FLOATS),
    Op.EXPM1: Row(1, _FLOATS),
    Op.SIN: Row(1, _FLOATS),
    Op.COS: Row(1, _FLOATS),
    Op.ATAN: Row(1, _FLOATS),
    Op.TANH: Row(1, _FLOATS),
    Op.ERF: Row(1, _FLOATS),
    Op.SQRT: Row(1, _FLOATS),
    Op.RECIP: Row(1, _FLOATS),
    Op.FLOOR: Row(1, _FLOATS),
    Op.ROUND: Row(1, _FLOATS),  # Halves go to the even neighbour.
    Op.ADD: Row(2, _NUMBERS),
    Op.MUL: Row(2, _NUMBERS),
    Op.DIV: Row(2, _NUMBERS),  # Integers round toward zero, and x / 0 is 0.
    Op.MOD: Row(2, _NUMBERS),  # Has the dividend's sign. For integers x % 0 is 0.
    Op.POW: Row(2, _FLOATS),
    Op.MAX: Row(2, _ALL),  # NaN wins, here and in MIN and MAX_REDUCE.
    Op.MIN: Row(2, _ALL),
    Op.LESS_THAN: Row(2, _ALL, compares=True),
    Op.EQUAL: Row(2, _ALL, compares=True),
    Op.AND: Row(2, _BITS),
    Op.OR: Row(2, _BITS),
    Op.XOR: Row(2, _BITS),
    Op.SHIFT_LEFT: Row(2, _INTEGERS),  # A count outside 0..bits-1 shifts every bit out.
    Op.SHIFT_RIGHT: Row(2, _INTEGERS),  # Signed integers shift their sign in.
}

REDUCTIONS: Mapping[Op, Op] = {
    Op.SUM_REDUCE: Op.ADD,
    Op.MAX_REDUCE: Op.MAX,
    Op.PRODUCT_REDUCE: Op.MUL,
}

VIEWS = frozenset({Op.RESHAPE, Op.PERMUTE, Op.EXPAND, Op.SLICE, Op.PAD, Op.WINDOW})
POINTWISE = frozenset({*ELEMENTWISE, Op.CAST, Op.SELECT, Op.CONTIGUOUS})


def identity(combine: Op, dtype: DType) -> Scalar:
    """What reducing no elements with `combine` gives."""
    return dtype.lowest if combine is Op.MAX else dtype.scalar(int(combine is Op.MUL))
