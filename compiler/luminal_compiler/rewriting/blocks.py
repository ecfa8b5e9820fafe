"""Products with a block-quantised weight: sum the codes of each block first, then scale the sum.

The weight is then never computed, only read as it is stored.
"""

from __future__ import annotations

from dataclasses import dataclass

from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dims import Shape
from luminal.ir.dtypes import DType
from luminal.ir.node import Node, toposort
from luminal.ir.ops import Op

_WIDTHS = (16, 32, 64)


@dataclass(frozen=True)
class BlockProduct:
    """`x` times the transpose of a matrix that is spelled as `nn.Quantized` spells it."""

    x: Node
    """`(rows, blocks, width)`."""
    codes: Node
    """`(columns, blocks, ...)`, with one axis or more for a block's `width`."""
    zero: int
    """What each code is too large by."""
    scales: Node
    offsets: Node | None
    """This and `scales` are `(columns, blocks, 1)`."""
    shape: Shape

    @classmethod
    def find(cls, node: Node) -> BlockProduct | None:
        if node.op is not Op.SUM_REDUCE or node.dtype is not DType.FLOAT32:
            return None
        (product,) = node.sources
        if product.op is not Op.MUL or node.arg != (product.rank - 1,) or product.rank < 2:
            return None
        x, weight = (_below(side, Op.EXPAND) for side in product.sources)
        matrix, offsets = _below(weight, Op.RESHAPE), None
        if matrix.op is Op.ADD:
            matrix, offsets = matrix.sources[0], _below(matrix.sources[1], Op.EXPAND)
        if matrix.op is not Op.MUL or matrix.rank != 3 or matrix.sources[0].op is not Op.CAST:
            return None
        codes, scales = matrix.sources[0].sources[0], _below(matrix.sources[1], Op.EXPAND)
        columns, blocks, width = matrix.shape
        fits = (
            width in _WIDTHS
            and codes.dtype in (DType.INT8, DType.UINT8)
            and weight.shape == (*[1] * (product.rank - 2), columns, blocks * width)
            and x.shape[-2:] == (1, blocks * width)
            and all(part.shape == (columns, blocks, 1) for part in (scales, offsets or scales))
            and all(below.op not in (Op.INPUT, Op.PARAMETER) for below in toposort([weight]))
        )
        if not fits or x.shape[:-2] != node.shape[:-1]:
            return None
        x = p.reshape(x, (dims.product(x.shape[:-1]), blocks, width))
        return cls(x, *(_nibbles(codes) or (codes, 0)), scales, offsets, node.shape)

    @property
    def has_nibbles(self) -> bool:
        return _are_nibbles(self.codes)

    def exact(self) -> Node:
        codes, sums = self.codes, p.reduce(Op.SUM_REDUCE, self.x, (2,))
        if self.has_nibbles:  # Few CPUs can shift single bytes.
            parts = (p.cast(part, DType.INT32) for part in codes.sources[0].sources)
            codes = with_number(Op.AND, p.elementwise(Op.SHIFT_RIGHT, *parts), 15)
            codes = with_number(Op.ADD, codes, -self.zero) if self.zero else codes
        return self.total(self.by_block(self.x, p.cast(codes, DType.FLOAT32)), sums)

    def by_block(self, x: Node, codes: Node) -> Node:
        """`(rows, columns, blocks)`: the sums of the products within each block."""
        shape = (x.shape[0], *codes.shape)
        x = p.reshape(x, (shape[0], 1, *shape[2:]))
        sides = p.expand(x, shape), p.expand(p.reshape(codes, (1, *codes.shape)), shape)
        return p.reduce(Op.SUM_REDUCE, p.elementwise(Op.MUL, *sides), range(3, len(shape)))

    def total(self, partial: Node, sums: Node, steps: Node | None = None) -> Node:
        """The product, given `by_block` and the `sums` of the blocks of x, in units of `steps`."""
        terms = p.elementwise(Op.MUL, partial, self.each_column(self.scales))
        if steps is not None:
            terms = p.elementwise(Op.MUL, terms, self.each_row(steps))
            sums = p.elementwise(Op.MUL, sums, p.reshape(steps, sums.shape))
        total = p.reduce(Op.SUM_REDUCE, terms, (2,))
        if self.offsets is not None:
            shifts = p.elementwise(Op.MUL, self.each_row(sums), self.each_column(self.offsets))
            total = p.elementwise(Op.ADD, total, p.reduce(Op.SUM_REDUCE, shifts, (2,)))
        return p.reshape(total, self.shape)

    def each_row(self, per_block: Node) -> Node:
        rows, blocks, _ = self.x.shape
        return p.expand(p.reshape(per_block, (rows, 1, blocks)), (rows, *self.codes.shape[:2]))

    def each_column(self, per_block: Node) -> Node:
        shape = self.codes.shape[:2]
        return p.expand(p.reshape(per_block, (1, *shape)), (self.x.shape[0], *shape))


def holds_codes(node: Node) -> bool:
    """Whether `node` is a constant with a byte, or half of one, for each element of some blocks."""
    is_bytes = node.op is Op.CONSTANT and node.dtype in (DType.INT8, DType.UINT8)
    return is_bytes and node.rank == 3 and node.shape[2] in (_WIDTHS[0] // 2, *_WIDTHS)


def with_number(op: Op, x: Node, number: float) -> Node:
    return p.elementwise(op, x, p.full(x.shape, number, x.dtype))


def _nibbles(codes: Node) -> tuple[Node, int] | None:
    """The halves of bytes that `codes` are made from, and the zero that was taken from those."""
    signed, zero = _below(codes, Op.RESHAPE), 0
    if signed.op is Op.ADD and signed.sources[1].op is Op.FULL:
        signed, zero = signed.sources[0], -signed.sources[1].arg
    fits = signed.op is Op.CAST and signed.shape[:2] == codes.shape[:2] and 0 <= zero < 16
    return (signed.sources[0], zero) if fits and _are_nibbles(signed.sources[0]) else None


def _are_nibbles(node: Node) -> bool:
    match node:
        case Node(Op.AND, [Node(Op.SHIFT_RIGHT), Node(Op.FULL, arg=15)], _, DType.UINT8):
            return True
    return False


def _below(node: Node, op: Op) -> Node:
    while node.op is op:
        (node,) = node.sources
    return node
