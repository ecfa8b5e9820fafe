"""Block-quantised matrices, written in primitives. The compiler keeps them quantised in memory."""

from dataclasses import dataclass

import numpy as np

from luminal.ir import primitives as p
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node
from luminal.ir.ops import Op


@dataclass(frozen=True, eq=False)
class Quantized:
    """A matrix whose rows are cut into blocks. An element is `code * scale + offset`."""

    codes: Array
    """`(rows, blocks, width)`. Each int8 is a code. Each uint8 is two codes plus `zero`: the low
    halves of a block's bytes are its first half, and the high halves its second."""
    scales: Array
    """`(rows, blocks)`, in any float."""
    offsets: Array | None = None
    zero: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        rows, blocks, width = self.codes.shape
        return rows, blocks * width * (2 if self.codes.dtype == np.uint8 else 1)

    def node(self, name: str | None = None) -> Node:
        """The matrix in float32. The arrays are not copied, and may be views of a file."""
        codes = p.constant(self.codes, name)
        if codes.dtype is DType.UINT8:
            codes = _unpacked(codes, self.zero)

        def per_block(data: Array, part: str) -> Node:
            wide = p.cast(p.constant(data, name and f"{name}.{part}"), DType.FLOAT32)
            return p.expand(p.reshape(wide, (*data.shape, 1)), codes.shape)

        matrix = p.elementwise(
            Op.MUL, p.cast(codes, DType.FLOAT32), per_block(self.scales, "scales")
        )
        if self.offsets is not None:
            matrix = p.elementwise(Op.ADD, matrix, per_block(self.offsets, "offsets"))
        return p.reshape(matrix, self.shape)


def _unpacked(pairs: Node, zero: int) -> Node:
    rows, blocks, half = pairs.shape
    shape = rows, blocks, 2, half
    shifts = p.expand(p.reshape(p.cast(p.iota(2, step=4), DType.UINT8), (1, 1, 2, 1)), shape)
    both = p.expand(p.reshape(pairs, (rows, blocks, 1, half)), shape)
    shifted = p.elementwise(Op.SHIFT_RIGHT, both, shifts)
    codes = p.cast(p.elementwise(Op.AND, shifted, p.full(shape, 15, DType.UINT8)), DType.INT8)
    if zero:
        codes = p.elementwise(Op.ADD, codes, p.full(shape, -zero, DType.INT8))
    return p.reshape(codes, (rows, blocks, 2 * half))
