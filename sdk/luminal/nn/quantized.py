"""Block-quantised matrices, written in primitives. The compiler keeps them quantised in memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from luminal.ir import primitives as p
from luminal.ir.dims import Shape
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node
from luminal.ir.ops import Op


@dataclass(frozen=True, eq=False)
class Quantized:
    """A matrix whose rows are cut into blocks. An element is `code * scale + offset`."""

    codes: Array
    """`(rows, blocks, width)`. Each int8 is a code. Each uint8 is two codes plus `zero`: the low
    halves of a block's bytes are its first half, and the high halves its second."""
    scales: Array | Quantized
    """`(rows, blocks)`, in any float or quantised in turn."""
    offsets: Array | Quantized | None = None
    zero: int = 0
    high: Array | None = None
    """`(rows, blocks / 2, width)` of uint8: two more bits for each half of a byte in `codes`.
    From its lowest, a byte has those for the two halves in one block, then in the next."""

    @classmethod
    def pack(
        cls,
        codes: Array,
        bits: int,
        scales: Array | Quantized,
        offsets: Array | Quantized | None = None,
        zero: int = 0,
    ) -> Quantized:
        """From blocks in which each uint8 is one code of at most six `bits`, plus `zero`."""
        rows, blocks, width = codes.shape
        if bits > 4 and blocks % 2:
            return cls(codes.view(np.int8) - np.int8(zero), scales, offsets)
        first, second = np.split(codes & 15, 2, axis=-1)
        packed = cls(first | second << 4, scales, offsets, zero)
        if bits <= 4:
            return packed
        a, b, c, d = np.moveaxis((codes >> 4).reshape(rows, blocks // 2, 4, width // 2), 2, 0)
        return replace(packed, high=a | b << 2 | c << 4 | d << 6)

    @property
    def shape(self) -> tuple[int, int]:
        rows, blocks, width = self.codes.shape
        return rows, blocks * width * (2 if self.codes.dtype == np.uint8 else 1)

    @property
    def arrays(self) -> list[Array]:
        """In the order in which `map` meets them."""
        parts = self._parts().values()
        return [y for x in parts for y in (x.arrays if isinstance(x, Quantized) else [x])]

    def map(self, change: Callable[[Array], Array]) -> Quantized:
        """With each of its arrays changed. The first axis of all of them is the rows."""
        parts: dict[str, Any] = {
            name: x.map(change) if isinstance(x, Quantized) else change(x)
            for name, x in self._parts().items()
        }
        return replace(self, **parts)

    def node(self, name: str | None = None) -> Node:
        """The matrix in float32. The arrays are not copied, and may be views of a file."""
        codes = p.constant(self.codes, name)
        if codes.dtype is DType.UINT8:
            codes = self._unpacked(codes, name)

        def per_block(data: Array | Quantized, part: str) -> Node:
            named = name and f"{name}.{part}"
            stored = data.node(named) if isinstance(data, Quantized) else p.constant(data, named)
            return p.expand(p.reshape(p.cast(stored, DType.FLOAT32), (*data.shape, 1)), codes.shape)

        wide = p.cast(codes, DType.FLOAT32)
        matrix = p.elementwise(Op.MUL, wide, per_block(self.scales, "scales"))
        if self.offsets is not None:
            matrix = p.elementwise(Op.ADD, matrix, per_block(self.offsets, "offsets"))
        return p.reshape(matrix, self.shape)

    def _parts(self) -> dict[str, Array | Quantized]:
        return {k: x for k, x in vars(self).items() if isinstance(x, np.ndarray | Quantized)}

    def _unpacked(self, pairs: Node, name: str | None) -> Node:
        rows, blocks, half = pairs.shape
        shape = rows, blocks, 2, half
        codes = _fields(pairs, 4, shape)
        if self.high is not None:
            high = _fields(p.constant(self.high, name and f"{name}.high"), 2, shape)
            codes = p.elementwise(Op.OR, codes, p.with_number(Op.SHIFT_LEFT, high, 4))
        codes = p.cast(codes, DType.INT8)
        codes = p.with_number(Op.ADD, codes, -self.zero) if self.zero else codes
        return p.reshape(codes, (rows, blocks, 2 * half))


def _fields(data: Node, bits: int, shape: Shape) -> Node:
    """For each run of bytes, their lowest so many `bits`, then their next, and so on."""
    (rows, runs, length), count = data.shape, 8 // bits
    repeated = p.expand(p.reshape(data, (rows, runs, 1, length)), (rows, runs, count, length))
    shifts = p.with_number(Op.MOD, p.iota(runs * count, step=bits), 8)
    shifts = p.expand(p.reshape(p.cast(shifts, DType.UINT8), (1, *shape[1:3], 1)), shape)
    shifted = p.elementwise(Op.SHIFT_RIGHT, p.reshape(repeated, shape), shifts)
    return p.with_number(Op.AND, shifted, (1 << bits) - 1)
