"""Marks say where a value came from, in cases where its primitives cannot.

`relu(x)`, `x.clamp(min=0)` and `maximum(x, 0)` are one primitive, and `x.detach()` is none. A mark
is a reshape that moves nothing, so whatever does not look for it passes through. It lasts only
while a graph is built: a program has none.
"""

from collections.abc import Sequence
from enum import StrEnum, auto

from luminal.ir import primitives as p
from luminal.ir.node import Node, intern
from luminal.ir.ops import Op


class Mark(StrEnum):
    DETACHED = auto()  # The value counts as given, whatever computed it.
    FIRST = auto()  # Of an extreme: among equal candidates, it is the first.
    LAST = auto()  # Of an extreme of two operands: if they are equal, it is the second.


def marked(x: Node, mark: Mark) -> Node:
    """Only floats take a mark."""
    return intern(Op.RESHAPE, (x,), x.shape, x.dtype, mark) if x.dtype.is_float else x


def mark_of(node: Node) -> Mark | None:
    return node.arg if isinstance(node.arg, Mark) else None


def erased(roots: Sequence[Node]) -> list[Node]:
    """`roots` with no marks under them, in the bodies of scans either."""
    return p.rewritten(
        roots, lambda old, node: node.sources[0] if mark_of(old) else node, into_loops=True
    )
