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
        return cls(x, *_unsigned(codes), scales, offsets, node.shape)

    @property
    def has_fields(self) -> bool:
        """Whether the codes are parts of bytes, and so below 128."""
        return _bits(self.codes) < 8

    def exact(self) -> Node:
        codes, sums = self.codes, p.reduce(Op.SUM_REDUCE, self.x, (2,))
        codes = _widened(codes) if self.has_fields else codes
        codes = p.with_number(Op.ADD, codes, -self.zero) if self.zero else codes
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
    """Whether `node` is a constant of bytes in the shape of blocks."""
    is_bytes = node.op is Op.CONSTANT and node.dtype in (DType.INT8, DType.UINT8)
    return is_bytes and node.rank == 3 and node.shape[2] in (_WIDTHS[0] // 2, *_WIDTHS)


def _unsigned(codes: Node) -> tuple[Node, int]:
    """The fields of bytes that `codes` are made from, if any, and the zero taken from those."""
    signed, zero = _below(codes, Op.RESHAPE), 0
    if signed.op is Op.ADD and signed.sources[1].op is Op.FULL:
        signed, zero = signed.sources[0], -signed.sources[1].arg
    fits = signed.op is Op.CAST and signed.shape[:2] == codes.shape[:2] and 0 <= zero < 128
    return (signed.sources[0], zero) if fits and _bits(signed.sources[0]) < 8 else (codes, 0)


def _bits(node: Node) -> int:
    """How many bits `node` has at most, if it joins fields of bytes. Otherwise eight or more."""
    match node.op, node.sources, node.dtype:
        case Op.AND, [Node(Op.SHIFT_RIGHT), Node(Op.FULL, arg=int(mask))], DType.UINT8:
            return mask.bit_length()
        case Op.SHIFT_LEFT, [field, Node(Op.FULL, arg=int(count))], DType.UINT8:
            return _bits(field) + count
        case Op.OR, [low, high], DType.UINT8:
            return max(_bits(low), _bits(high))
    return 8


def _widened(node: Node) -> Node:
    """Fields, taken in int32: few CPUs can shift single bytes."""
    if node.op in (Op.AND, Op.OR, Op.SHIFT_LEFT):
        return p.elementwise(node.op, *map(_widened, node.sources))
    if node.op is Op.SHIFT_RIGHT:
        return p.elementwise(node.op, *(p.cast(source, DType.INT32) for source in node.sources))
    return p.cast(node, DType.INT32)


def _below(node: Node, op: Op) -> Node:
    while node.op is op:
        (node,) = node.sources
    return node
