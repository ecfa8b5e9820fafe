"""Rewrite a float32 contraction with a weight so that its products are taken in a narrow format.

The result is an ordinary graph with explicit casts, which the interpreter can run. Integer formats
scale each row of the input, at run time, and each column of the weight by its largest magnitude.
A weight that is quantised already stays as it is, and the input takes a scale for each block.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from luminal.ir import dims, elements, interpreter
from luminal.ir import primitives as p
from luminal.ir.dtypes import DType
from luminal.ir.node import Node, intern, toposort
from luminal.ir.ops import VIEWS, Op
from luminal.ir.program import Program
from luminal_compiler.rewriting import indexing
from luminal_compiler.rewriting.blocks import BlockProduct
from luminal_compiler.terms import new_axis
from luminal_compiler.tiles import Words

_LEAST_DEPTH, _LEAST_COLUMNS = 32, 16
_TINY = 1e-30
_HALVES = {Words.BF16: DType.BFLOAT16, Words.F16: DType.FLOAT16}


@dataclass(frozen=True)
class _Operand:
    """One side of the product: `views`, innermost first, of `base`."""

    base: Node
    views: tuple[Node, ...]

    @classmethod
    def of(cls, node: Node, whole: bool) -> _Operand:
        """Unless `whole`, only from the first view that repeats elements: padding stays below."""
        views: list[Node] = []
        while node.op in VIEWS:
            views.insert(0, node)
            node = node.sources[0]
        while views and not whole and views[0].op not in (Op.EXPAND, Op.WINDOW):
            node = views.pop(0)
        return cls(node, tuple(views))

    def over(self, base: Node) -> Node:
        for view in self.views:
            base = intern(view.op, [base], view.shape, base.dtype, view.arg)
        return base

    def summed_axes(self, axes: Sequence[int]) -> tuple[int, ...]:
        """The axes of `base` that vary along the product's `axes`."""
        top = self.over(p.contiguous(self.base))
        point = [new_axis(f"_{n}", size) for n, size in enumerate(top.shape)]
        index, _ = indexing.trace(top, [*map(dims.lift, point)], lambda size: size)
        return tuple(n for n, at in enumerate(index) if dims.names(at) & {point[a] for a in axes})

    def per_result(self, kept: Node, axes: Sequence[int]) -> Node:
        """`kept`, which is `base` with its summed axes cut to 1, for each element of the sum."""
        spread = self.over(p.expand(kept, self.base.shape))
        shape = tuple(size for n, size in enumerate(spread.shape) if n not in axes)
        for axis in axes:
            spread = p.slice(spread, axis, 0, 1)
        return p.reshape(spread, shape)


@dataclass(frozen=True)
class Contraction:
    axes: tuple[int, ...]
    x: _Operand
    weight: _Operand
    depth: int

    @classmethod
    def find(cls, node: Node) -> Contraction | None:
        """`node`, if it is a contraction that narrow products would speed up."""
        if node.op is not Op.SUM_REDUCE or node.dtype is not DType.FLOAT32:
            return None
        (product,) = node.sources
        depth = dims.product(product.shape[axis] for axis in node.arg)
        if product.op is not Op.MUL or not isinstance(depth, int) or depth < _LEAST_DEPTH:
            return None
        for a, b in (product.sources, product.sources[::-1]):
            x, weight = _Operand.of(a, whole=False), _Operand.of(b, whole=True)
            stored = weight.base.sources[0] if weight.base.op is Op.CAST else weight.base
            plain = all(view.op is not Op.PAD for view in (*x.views, *weight.views))
            wide = dims.at_most(depth * _LEAST_COLUMNS, weight.base.size)
            if stored.op is Op.CONSTANT and plain and wide and depth % 4 == 0 and x.views:
                return cls(node.arg, x, weight, depth)
        return None

    def narrowed(self, words: Words) -> Node:
        base = self.weight.base
        (data,) = interpreter.evaluate([base.sources[0] if base.op is Op.CAST else base], {}, {})
        if dtype := _HALVES.get(words):
            stored = base.op is Op.CAST and base.sources[0].dtype is dtype
            half = base.sources[0] if stored else p.constant(elements.convert(data, dtype))
            return self._sum(p.cast(self.x.base, dtype), half, DType.FLOAT32)
        data = elements.convert(data, DType.FLOAT32)
        # With this many levels, no sum can overflow 32 bits.
        levels = 127 if words is Words.INT8 else math.isqrt((2**31 - 1) // self.depth)
        x, x_step = _quantised(self.x.base, self.x.summed_axes(self.axes), levels)
        columns = self.weight.summed_axes(self.axes)
        step = np.maximum(np.abs(data).max(columns, keepdims=True), np.float32(_TINY)) / levels
        weight = np.rint(data / step).astype(np.int8 if words is Words.INT8 else np.int16)
        if words is Words.INT16:
            total = self._sum(p.cast(x, DType.INT16), p.constant(weight), DType.INT32)
        else:  # The instruction takes its input unsigned, so 128 is added and taken back.
            unsigned = p.cast(p.with_number(Op.ADD, x, 128), DType.UINT8)
            excess = p.constant(-128 * weight.sum(columns, np.int32, keepdims=True))
            total = self._sum(unsigned, p.constant(weight), DType.INT32)
            total = p.elementwise(Op.ADD, total, self.weight.per_result(excess, self.axes))
        scaled = p.cast(total, DType.FLOAT32)
        for side, factor in ((self.x, x_step), (self.weight, p.constant(step))):
            scaled = p.elementwise(Op.MUL, scaled, side.per_result(factor, self.axes))
        return scaled

    def with_weight(self, weight: Node) -> Node:
        """The same float32 arithmetic, on a weight that is stored in another dtype."""
        return self._sum(self.x.base, weight, DType.FLOAT32)

    def _sum(self, x: Node, weight: Node, dtype: DType) -> Node:
        sides = self.x.over(p.cast(x, dtype)), self.weight.over(p.cast(weight, dtype))
        return p.reduce(Op.SUM_REDUCE, p.elementwise(Op.MUL, *sides), self.axes)


def takes_bytes(product: BlockProduct, words: Collection[Words]) -> bool:
    """Whether any of `words` can multiply its codes by an input in int8."""
    if product.has_fields:
        return Words.INT8 in words or Words.INT7 in words
    plain = product.codes.op is Op.CONSTANT and product.codes.dtype is DType.INT8
    return plain and (Words.INT8 in words or Words.SIGNED in words)


def in_bytes(product: BlockProduct, words: Collection[Words]) -> Node:
    """`product` with each block of its input rounded to int8."""
    codes, zero = product.codes, product.zero
    if not product.has_fields and Words.INT8 in words:  # The instruction takes these unsigned.
        codes, zero = p.with_number(Op.XOR, p.cast(codes, DType.UINT8), 128), 128
    rounded, steps = _quantised(product.x, (2,), 127)
    x = p.cast(p.cast(p.with_number(Op.MAX, rounded, -127), DType.INT8), DType.INT32)
    partial, sums = (
        product.by_block(x, p.cast(codes, DType.INT32)),
        p.reduce(Op.SUM_REDUCE, x, (2,)),
    )
    if zero:
        partial = p.elementwise(
            Op.ADD, partial, product.each_row(p.with_number(Op.MUL, sums, -zero))
        )
    return product.total(p.cast(partial, DType.FLOAT32), p.cast(sums, DType.FLOAT32), steps)


def residuals(program: Program) -> dict[Node, DType]:
    """The results that a contraction reads in 16 bits, and something else in float32."""
    nodes, halves, wide = toposort(program.roots), dict[Node, DType](), set[Node]()
    for node in (node for node in nodes if node.op not in VIEWS):
        for base in (_Operand.of(source, whole=True).base for source in node.sources):
            if node.op is Op.CAST and node.dtype in _HALVES.values():
                halves[base] = node.dtype
            elif base.dtype is DType.FLOAT32 and base.sources:
                wide.add(base)
    return {node: dtype for node, dtype in halves.items() if node in wide}


def with_narrow_residuals(program: Program) -> Program:
    """With each of its `residuals` stored only once, in 16 bits."""
    found = residuals(program)
    return program.rewritten(
        lambda old, node: p.cast(p.cast(node, found[old]), node.dtype) if old in found else node
    )


def float32_dots(program: Program) -> int:
    return sum(bool(_float32_sides(node)) for node in toposort(program.roots))


def in_tf32(program: Program) -> Program:
    """What tf32 would make of its float32 dots, spelled so that the interpreter can judge it."""

    def rounded(x: Node) -> Node:
        """To 11 bits, by Veltkamp's splitting."""
        spread = p.with_number(Op.MUL, x, 2**13 + 1)
        lost = p.elementwise(Op.ADD, x, p.with_number(Op.MUL, spread, -1))
        return p.elementwise(Op.ADD, spread, lost)

    def narrowed(_: Node, node: Node) -> Node:
        sides = [side.over(rounded(side.base)) for side in _float32_sides(node)]
        return p.reduce(Op.SUM_REDUCE, p.elementwise(Op.MUL, *sides), node.arg) if sides else node

    return program.rewritten(narrowed)


def _float32_sides(node: Node) -> list[_Operand]:
    """Those of a dot that reuses both, unless they were in 16 bits already."""
    if node.op is not Op.SUM_REDUCE or node.dtype is not DType.FLOAT32:
        return []
    (product,) = node.sources
    sides = [_Operand.of(side, whole=False) for side in product.sources]
    if product.op is not Op.MUL or not all(side.views for side in sides):
        return []
    bases = (_Operand.of(side, whole=True).base for side in product.sources)
    halves = all(x.op is Op.CAST and x.sources[0].dtype in _HALVES.values() for x in bases)
    return [] if halves else sides


def _quantised(x: Node, axes: tuple[int, ...], levels: int) -> tuple[Node, Node]:
    """Whole numbers within ±`levels`, and the step between them for each row."""
    magnitude = p.elementwise(Op.MAX, x, p.with_number(Op.MUL, x, -1))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    largest = p.reshape(p.reduce(Op.MAX_REDUCE, magnitude, axes), kept)
    step = p.with_number(Op.MUL, p.with_number(Op.MAX, largest, _TINY), 1 / levels)
    scaled = p.elementwise(Op.MUL, x, p.expand(p.elementwise(Op.RECIP, step), x.shape))
    return p.elementwise(Op.ROUND, scaled), step
