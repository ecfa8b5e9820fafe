"""Packed batches: sequences laid end to end on one token axis, with no padding.

Sequence `r` holds tokens `offsets[r]` to `offsets[r + 1]`, the end excluded. The offsets start at
0, rise strictly, and end at the number of tokens. A graph that reads them only through the nodes
of a `Packing` can be proved to keep its sequences apart, and the compiler turns the masks here
into loop bounds.
"""

from dataclasses import dataclass
from functools import cached_property

from luminal.errors import GraphError
from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.ir.node import Node
from luminal.ir.ops import Op


@dataclass(frozen=True)
class Packing:
    offsets: Node
    """An int32 input of shape `(rows + 1,)`."""
    tokens: Dim
    longest: int
    """The most tokens that one sequence may have."""

    def __post_init__(self) -> None:
        node = self.offsets
        fits = (node.op, node.dtype, node.rank) == (Op.INPUT, DType.INT32, 1) and self.longest > 0
        if not (fits and dims.as_name(self.rows) and dims.as_name(self.tokens)):
            raise GraphError(
                "A packed batch needs int32 offsets of shape (rows + 1,) as an input, dynamic "
                f"rows and tokens, and a positive longest sequence; got {self}."
            )

    @property
    def rows(self) -> Dim:
        return self.offsets.shape[0] - 1

    @cached_property
    def starts(self) -> Node:
        """`(rows,)`: each sequence's first token."""
        return p.slice(self.offsets, 0, 0, self.rows)

    @cached_property
    def ends(self) -> Node:
        """`(rows,)`: one past each sequence's last token."""
        return p.slice(self.offsets, 0, 1, self.rows)

    @cached_property
    def lengths(self) -> Node:
        """`(rows,)`: each sequence's number of tokens."""
        return _minus(self.ends, self.starts)

    @cached_property
    def row_of_token(self) -> Node:
        """`(tokens,)`: the sequence that each token is in."""
        shape = (self.rows, self.tokens)
        ended = _at_most(_columnwise(self.ends, shape), _rowwise(self._token, shape))
        return p.reduce(Op.SUM_REDUCE, p.cast(ended, DType.INT32), (0,))

    @cached_property
    def positions(self) -> Node:
        """`(tokens,)`: each token's place in its own sequence, from 0."""
        return _minus(self._token, p.gather(self.starts, (self.row_of_token,)))

    @cached_property
    def same_sequence(self) -> Node:
        """`(tokens, tokens)`: whether two tokens are in one sequence. The attention mask."""
        start, end = (p.gather(edge, (self.row_of_token,)) for edge in (self.starts, self.ends))
        return self._between(start, end)

    @cached_property
    def members(self) -> Node:
        """`(rows, tokens)`: whether a sequence holds a token. The pooling mask."""
        return self._between(self.starts, self.ends)

    @property
    def _token(self) -> Node:
        return p.iota(self.tokens, dtype=DType.INT32)

    def _between(self, start: Node, end: Node) -> Node:
        shape = (start.shape[0], self.tokens)
        token = _rowwise(self._token, shape)
        before_end = p.elementwise(Op.LESS_THAN, token, _columnwise(end, shape))
        return p.elementwise(Op.AND, _at_most(_columnwise(start, shape), token), before_end)


def _minus(a: Node, b: Node) -> Node:
    return p.elementwise(Op.ADD, a, p.elementwise(Op.MUL, b, p.full(b.shape, -1, b.dtype)))


def _at_most(a: Node, b: Node) -> Node:
    greater = p.elementwise(Op.LESS_THAN, b, a)
    return p.elementwise(Op.XOR, greater, p.full(a.shape, True, DType.BOOL))


def _rowwise(x: Node, shape: tuple[Dim, Dim]) -> Node:
    return p.expand(p.reshape(x, (1, shape[1])), shape)


def _columnwise(x: Node, shape: tuple[Dim, Dim]) -> Node:
    return p.expand(p.reshape(x, (shape[0], 1)), shape)
