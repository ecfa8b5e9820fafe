"""Nodes to terms: give the axes names, and share them as widely as the graph allows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from luminal.ir import dims
from luminal.ir.dims import Dim, Name
from luminal.ir.dtypes import DType
from luminal.ir.node import Node, toposort
from luminal.ir.ops import REDUCTIONS, VIEWS, Op
from luminal_compiler.rewriting.axes import AxisGraph, Read, Value
from luminal_compiler.terms import (
    Axis,
    Form,
    Reduction,
    Scatter,
    Term,
    View,
    as_index,
    extent,
    fits,
)

_SPLITTING_ROUNDS = 4


def name_axes(roots: Sequence[Node], renaming: Mapping[Name, Dim]) -> list[Term]:
    """A DENSE term for each root, with the dynamic sizes renamed."""
    graph = AxisGraph(cache(lambda size: dims.substitute(size, renaming)))
    for node in toposort(roots):
        if node.op not in VIEWS:
            graph.add(node)
    results = [graph.dense(root) for root in roots]
    for _ in range(_SPLITTING_ROUNDS):
        graph.unify()
        if not graph.split():
            break
    graph.unify()
    terms = _Terms(graph.rename)
    for value in graph.values:
        terms.add(value)
    return [terms.of[result] for result in results]


class _Terms:
    """Builds the terms, once each, and folds integer arithmetic on indices into the indices."""

    def __init__(self, rename: Callable[[Dim], Dim]) -> None:
        self.of: dict[Value, Term] = {}
        self._rename = rename
        self._interned: dict[object, Term] = {}

    def add(self, value: Value) -> None:
        order = (*value.axes, *value.inner)
        operands = [self._read(read, order) for read in value.reads]
        operands += [self.of[whole] for whole in value.whole]
        self.of[value] = self._build(value, tuple(operands))

    def _build(self, value: Value, operands: tuple[Term, ...]) -> Term:
        node, axes, inner = value.node, tuple(value.axes), tuple(value.inner)
        used = tuple(axis for axis in axes if any(axis in operand.axes for operand in operands))
        match value.op:
            case Op.FULL:
                return self._term(Op.FULL, (), (), node.dtype, node.arg)
            case Op.IOTA:
                start, step = node.arg
                return self._index(self._rename(start) + step * value.point[0], axes, node.dtype)
            case Form.SOURCE:
                return Term(Form.SOURCE, (), axes, node.dtype, node)
            case Op.SCATTER:
                return Term(Op.SCATTER, operands, axes, node.dtype, Scatter(node.arg, inner))
            case Form.DENSE:
                return Term(Form.DENSE, operands, axes, node.dtype)
            case Op.SORT | Op.SCAN | Op.RESULT:
                return Term(value.op, operands, axes, node.dtype, node.arg)
            case Op.GATHER:
                return self._term(Op.GATHER, operands, used, node.dtype, inner)
            case op if op in REDUCTIONS:
                over = tuple(axis for axis in inner if extent(axis) != 1)
                if not over:
                    return operands[0]
                reduction = Reduction(REDUCTIONS[node.op], over)
                return self._term(Form.REDUCE, operands, used, node.dtype, reduction)
        return self._pointwise(node.op, operands, used, node.dtype)

    def _pointwise(
        self, op: Op, operands: tuple[Term, ...], axes: tuple[Axis, ...], dtype: DType
    ) -> Term:
        indices = [index for operand in operands if (index := as_index(operand)) is not None]
        folded: Dim | None = None
        match op, indices if len(indices) == len(operands) else None:
            case Op.CAST, [a]:
                folded = a
            case Op.ADD, [a, b]:
                folded = a + b
            case Op.MUL, [a, b] if any(len(dims.terms(x)) < 2 for x in (a, b)) and (
                not all(operand.axes for operand in operands)
            ):
                folded = a * b
            case ((Op.DIV | Op.MOD), [a, int(b)]) if b > 0 and dims.at_most(0, a):
                folded = a // b if op is Op.DIV else a % b
            case ((Op.LESS_THAN | Op.EQUAL), [a, b]) if fits(a, DType.INT32) and fits(
                b, DType.INT32
            ):
                operands = (self._index(a, axes, DType.INT32), self._index(b, axes, DType.INT32))
        if folded is not None and dtype in (DType.INT32, DType.INT64) and fits(folded, dtype):
            return self._index(folded, axes, dtype)
        return self._term(op, operands, axes, dtype)

    def _read(self, read: Read, order: Sequence[Axis]) -> Term:
        term, at = self.of[read.value], dict(zip(read.value.axes, read.index, strict=True))
        if term.op is Op.IOTA:
            term, at = self._index(dims.substitute(term.arg, at), order, term.dtype), {}
        index = tuple((axis, at.get(axis, dims.lift(axis))) for axis in term.axes)
        if not read.guards and all(dims.as_name(to) == axis for axis, to in index):
            return term
        used = dims.names(*(to for _, to in index), *read.guards)
        axes = tuple(axis for axis in order if axis in used)
        return self._term(Form.VIEW, (term,), axes, term.dtype, View(index, tuple(read.guards)))

    def _index(self, value: Dim, order: Sequence[Axis], dtype: DType) -> Term:
        axes = tuple(axis for axis in order if axis in dims.names(value))
        return self._term(Op.FULL if isinstance(value, int) else Op.IOTA, (), axes, dtype, value)

    def _term(
        self,
        op: Op | Form,
        operands: tuple[Term, ...],
        axes: tuple[Axis, ...],
        dtype: DType,
        arg: Any = None,
    ) -> Term:
        key = (op, operands, dtype, repr(arg) if op is Op.FULL else arg)
        return self._interned.setdefault(key, Term(op, operands, axes, dtype, arg))
