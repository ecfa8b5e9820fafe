"""The one node type. Build nodes with `luminal.ir.primitives`, which checks them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from luminal.ir.dims import Dim, Shape, product
from luminal.ir.dtypes import Array, DType
from luminal.ir.ops import VIEWS, Op

T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A tensor, as the operation that makes it.

    Nodes are interned: two that are built alike are one object, so common terms are shared from
    the start and identity is equality. The function that builds an `op` documents its `arg`.
    """

    op: Op
    sources: tuple[Node, ...]
    shape: Shape
    dtype: DType
    arg: Any = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{list(self.shape)}>"


@dataclass(frozen=True, eq=False)
class Weight:
    """The data of a constant. It compares by identity, and is never written to."""

    data: Array
    name: str | None = None


@dataclass(frozen=True)
class Loop:
    """The body of a scan: a closed function from `parameters` to `results`.

    The parameters are the step number (an int64 scalar), then one for each source of the scan.
    The first `carried` sources are initial values, which the first `carried` results replace at
    each step. The other sources stay as they are, and the other results are stacked.
    """

    count: Dim
    carried: int
    parameters: tuple[Node, ...]
    results: tuple[Node, ...]


_interned: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def intern(op: Op, sources: Sequence[Node], shape: Shape, dtype: DType, arg: Any = None) -> Node:
    # `repr` tells 0.0 from -0.0, and lets NaN equal itself.
    key = (op, tuple(map(id, sources)), shape, dtype, repr(arg) if op is Op.FULL else arg)
    return _interned.setdefault(key, Node(op, tuple(sources), shape, dtype, arg))


def beneath(node: Node) -> Node:
    """The node whose elements `node` shows, through any number of views."""
    while node.op in VIEWS:
        node = node.sources[0]
    return node


def postorder(roots: Iterable[T], children: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything under `roots`, once each and children first, however deep it is."""
    order: list[T] = []
    seen: set[T] = set()
    stack: list[tuple[T | None, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        for child in stack[-1][1]:
            if child not in seen:
                seen.add(child)
                stack.append((child, iter(children(child))))
                break
        else:
            if (done := stack.pop()[0]) is not None:
                order.append(done)
    return order


def toposort(roots: Iterable[Node], *, into_loops: bool = False) -> list[Node]:
    """The nodes that `roots` depend on, sources first."""

    def children(node: Node) -> tuple[Node, ...]:
        if into_loops and node.op is Op.SCAN:
            return (*node.sources, *node.arg.parameters, *node.arg.results)
        return node.sources

    return postorder(roots, children)
