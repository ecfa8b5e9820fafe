"""Terms as rows of the `given-` tables of `rules/`, numbered so that the answers can be traced."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from luminal.ir import dims
from luminal.ir.dtypes import DType
from luminal.ir.ops import ELEMENTWISE, Op
from luminal_compiler import weights
from luminal_compiler.rewriting.egraph import Row
from luminal_compiler.terms import (
    POINTWISE,
    Axis,
    Form,
    Limit,
    Term,
    as_index,
    beneath,
    fits,
    toposort,
)

_UNPACKING = frozenset({Op.CAST, Op.ADD, Op.AND, Op.OR, Op.XOR, Op.SHIFT_LEFT, Op.SHIFT_RIGHT})


class Facts:
    def __init__(self, roots: Sequence[Term]) -> None:
        self.terms = toposort(roots)
        self.limits: list[Limit] = []
        self.axes: dict[Axis, int] = {}
        self.axis_sets: dict[tuple[int, ...], int] = {}
        self.tables: dict[str, list[Row]] = defaultdict(list)
        self.numbers = {term: number for number, term in enumerate(self.terms)}
        newest_max: dict[Term, int] = {}
        for term, number in self.numbers.items():
            is_max = term.op is Form.REDUCE and term.arg.combine is Op.MAX
            below = max((newest_max[operand] for operand in term.operands), default=0)
            newest_max[term] = number + 1 if is_max else below
            self.tables["given-term"].append((number, self._set(term.axes), newest_max[term]))
            for table, *cells in self._describe(term):
                self.tables[f"given-{table}"].append((number, *cells))

    def _describe(self, term: Term) -> Iterator[Row]:
        operands = [self.numbers[operand] for operand in term.operands]
        yield from (("read", operand) for operand in operands)
        yield from (("trait", trait) for trait in _traits(term))
        if term.op is Op.FULL and float(term.arg) == term.arg:
            yield "number", float(term.arg) + 0.0
        elif term.op is Form.REDUCE:
            yield "reduce", term.arg.combine, self._set(term.arg.over), *operands
        elif term.op is Op.SELECT:
            yield "select", *operands
        elif term.op in ELEMENTWISE or term.op is Op.CAST:
            yield "unary" if len(operands) == 1 else "binary", term.op, *operands
        if term.op is Op.LESS_THAN:
            for axis, bound, offset, true_below in _thresholds(term):
                for below in (True, False):
                    self.tables["given-limit"].append((len(self.limits), self.axes[axis]))
                    yield "mask", float(below == true_below), len(self.limits)
                    self.limits.append(Limit(axis, below, bound, offset))

    def _set(self, axes: Iterable[Axis]) -> int:
        numbers = sorted(self.axes.setdefault(axis, len(self.axes)) for axis in axes)
        return self.axis_sets.setdefault(tuple(numbers), len(self.axis_sets))


def _traits(term: Term) -> Iterator[str]:
    if term.op in POINTWISE:
        yield "pointwise"
    if term.op is Form.VIEW:
        yield "view"
    if term.dtype is DType.BOOL:
        yield "bool"
    if term.dtype.is_float:
        yield "float"
    if term.dtype not in (DType.FLOAT16, DType.BFLOAT16):
        yield "wide"
    if term.op is Op.FULL and term.arg == term.dtype.finite_range[1]:
        yield "highest"
    if term.op is Op.CAST and term.dtype.itemsize > term.operands[0].dtype.itemsize:
        yield "widens"
    if term.op in (_UNPACKING if term.dtype.is_integer else (Op.CAST, Op.MUL)):
        yield "unpacks"
    if term.op in (Op.FULL, Op.IOTA) or (weights.is_constant(term) and term.dtype.itemsize < 4):
        yield "narrow"
    if term.op is Op.GATHER and beneath(term.operands[0]).op is Op.SCATTER:
        yield "cached"
    if term.op is Op.GATHER and all(index.op is Op.IOTA for index in term.operands[1:]):
        yield "regular"
    if term.dtype in (DType.FLOAT32, DType.FLOAT64) and weights.is_plain(term):
        data = weights.values(term, term.axes)
        # A matrix is taken on trust: only scales and shifts are distributed over sums.
        if len(term.axes) > 1 or np.isfinite(data).all():
            yield "weight"


def _thresholds(test: Term) -> Iterator[tuple[Axis, Term, int, bool]]:
    """Each way to read `a < b` as `axis < bound + offset` (true below) or as its opposite."""
    (a, b), axes = test.operands, test.axes
    left, right = as_index(a), as_index(b)
    # The comparison holds where `margin`, plus the side that is data if one is, is positive.
    margin = (0 if right is None else right) - (0 if left is None else left)
    data = [term for term, index in ((a, left), (b, right)) if index is None]
    for axis in axes:
        for slope in (1, -1):
            rest = margin - slope * dims.lift(axis)
            if axis in dims.names(rest) or any(axis in term.axes for term in data):
                continue
            edge = 1 - rest if slope == 1 else rest
            if not data and fits(edge, DType.INT64):
                used = tuple(other for other in axes if other in dims.names(edge))
                dtype = DType.INT32 if fits(edge, DType.INT32) else DType.INT64
                yield axis, Term(Op.IOTA, (), used, dtype, edge), 0, slope == -1
            elif data == [a if slope == 1 else b] and isinstance(edge, int) and abs(edge) < 2**31:
                yield axis, data[0], edge, slope == -1
