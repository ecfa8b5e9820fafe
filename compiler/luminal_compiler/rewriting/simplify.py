"""Stage 1: fold constants and drop what does nothing. Interning has shared common terms already."""

from collections.abc import Sequence

import numpy as np

from luminal.errors import InputError
from luminal.ir import dims, interpreter
from luminal.ir import primitives as p
from luminal.ir.conditions import sizes_in
from luminal.ir.dtypes import DType
from luminal.ir.node import Node, intern, toposort
from luminal.ir.ops import POINTWISE, VIEWS, Op
from luminal_compiler.rewriting.blocks import BlockProduct, holds_codes
from luminal_compiler.rewriting.enlarged import enlarge_last
from luminal_compiler.rewriting.repeats import merge_taps

# A fold may make a constant as large as its sources, or this large.
_SMALL_BYTES = 1 << 20
# A fold may visit this many elements more than its constants hold; the rest is left to run time.
_SPARE_WORK = 1 << 26

_NEVER_FOLDED = frozenset({Op.INPUT, Op.PARAMETER, Op.SCAN, Op.RESULT, Op.EXPAND, Op.WINDOW})
_WORTH_A_TABLE = frozenset({Op.EXP, Op.EXP2, Op.LOG, Op.LOG2, Op.SIN, Op.COS, Op.POW, Op.SQRT})


def simplify(roots: Sequence[Node], gpu: bool = False) -> list[Node]:
    """Nodes with the values of `roots`."""
    simpler: dict[Node, Node] = {}
    # For nodes that no input affects: the bytes of constants that it takes to compute them.
    known: dict[Node, int] = {}
    # A scatter narrows its updates itself, so that what computes them stays like its siblings.
    updates = {node.sources[1] for node in toposort(roots) if node.op is Op.SCATTER}
    roots = p.rewritten(roots, lambda old, node: node if old in updates else _narrowed_early(node))
    roots = p.rewritten(roots, _by_blocks)
    roots = p.rewritten(roots, lambda _, node: enlarge_last(merge_taps(node)))
    for node in toposort(roots):
        new = _drop_identity(p.with_sources(node, [simpler[source] for source in node.sources]))
        if new not in known and _is_known(new, known):
            new = _fold(new, max((known[source] for source in new.sources), default=0))
            held = max((known[source] for source in new.sources), default=0)
            known[new] = _nbytes(new) if new.op is Op.CONSTANT else held
        simpler[node] = new if gpu else _hold_padding(new)
    return [simpler[root] for root in roots]


def _by_blocks(_: Node, node: Node) -> Node:
    found = BlockProduct.find(node)
    return found.exact() if found else node


def _narrowed_early(node: Node) -> Node:
    """A narrowing cast goes below movement, where it can be the epilogue of what it narrows."""
    view = node.sources[0] if node.op is Op.CAST else node
    if view.op is Op.CAST and view.dtype is DType.FLOAT32 and node.dtype.is_float:
        narrow = view.sources[0]
        return narrow if narrow.dtype is node.dtype and node.dtype.itemsize == 2 else node
    if (
        view.op not in (Op.RESHAPE, Op.PERMUTE, Op.PAD)
        or node.dtype.itemsize >= view.dtype.itemsize
    ):
        return node
    below = _narrowed_early(p.cast(view.sources[0], node.dtype))
    return intern(view.op, [below], view.shape, node.dtype, view.arg)


def _is_known(node: Node, known: dict[Node, int]) -> bool:
    if holds_codes(node):  # Nothing is folded over them, so that they stay as small as they are.
        return False
    if node.op in (Op.INPUT, Op.PARAMETER, Op.SCAN) or dims.names(*sizes_in(node)):
        return False
    return all(source in known for source in node.sources)


def _drop_identity(node: Node) -> Node:
    if node.op is not Op.SCAN and 0 in node.shape:
        return p.full(node.shape, 0, node.dtype)
    if node.op is Op.CONSTANT and node.size == 1:
        return p.full(node.shape, node.arg.data.item(), node.dtype)
    values = [source.arg if source.op is Op.FULL else None for source in node.sources]
    match node.op, values:
        case op, [value] if op in VIEWS and op is not Op.PAD and value is not None:
            return p.full(node.shape, value, node.dtype)
        case Op.SELECT, [bool() as condition, _, _]:
            return node.sources[1 if condition else 2]
        case (Op.MUL | Op.DIV, [_, 1]) | (Op.AND, [_, True]) if _is_neutral(node):
            return node.sources[0]
        case (Op.MUL, [1, _]) | (Op.AND, [True, _]) if _is_neutral(node):
            return node.sources[1]
        case op, _ if op in POINTWISE and None not in values:
            scalars = [p.full((), source.arg, source.dtype) for source in node.sources]
            (value,) = interpreter.evaluate([intern(op, scalars, (), node.dtype)], {}, {})
            return p.full(node.shape, value.item(), node.dtype)
    return node


def _is_neutral(node: Node) -> bool:
    return node.op is not Op.AND or node.dtype.kind == "bool"


def _fold(node: Node, held: int) -> Node:
    """`node` as a constant, where that saves work and costs little memory.

    What is plain arithmetic on indices stays as it is, so that masks can become loop bounds.
    """
    if not node.sources or node.op in _NEVER_FOLDED or not (held or node.op in _WORTH_A_TABLE):
        return node
    if node.op in VIEWS and node.sources[0].op is not Op.CONSTANT:
        return node
    if _nbytes(node) > max(held, _SMALL_BYTES) or _broadcasts_only(node) or _widens_weight(node):
        return node
    if sum(_elements(below) for below in toposort([node])) > 8 * held + _SPARE_WORK:
        return node
    try:
        (data,) = interpreter.evaluate([node], {}, {})
    except InputError:
        return node  # A bad index is for each call to report.
    return _drop_identity(p.constant(np.asarray(data)))


def _widens_weight(node: Node) -> bool:
    """Kernels read a matrix as narrow as it is stored."""
    is_matrix = node.op is Op.CAST and sum(size != 1 for size in node.shape) > 1
    return (
        is_matrix
        and node.sources[0].dtype.itemsize < min(node.dtype.itemsize, 4)
        and node.sources[0].dtype.kind != "bool"
    )


def _broadcasts_only(node: Node) -> bool:
    """Whether `node` repeats itself along an axis, which a constant would spell out."""
    if node.op not in POINTWISE:
        return False
    return all(source.op in (Op.EXPAND, Op.FULL) for source in node.sources) and any(
        all(source.op is Op.FULL or source.sources[0].shape[axis] == 1 for source in node.sources)
        for axis, size in enumerate(node.shape)
        if size != 1
    )


def _hold_padding(node: Node) -> Node:
    """Windows read each element many times, so they get their zeros from memory, not from tests.

    A GPU's copies can fill in zeros for free.
    """
    source = node.sources[0] if node.op is Op.WINDOW else node
    below = padded = source.sources[0] if source.op is Op.CAST else source
    if node.op is not Op.WINDOW or padded.op is not Op.PAD or padded.arg[0] < node.arg[0]:
        return node
    while below.op in VIEWS:
        if below.op in (Op.WINDOW, Op.EXPAND):
            return node
        below = below.sources[0]
    return p.with_sources(node, [p.cast(p.contiguous(padded), node.dtype)])


def _elements(node: Node) -> int:
    return dims.evaluate(node.size, {})


def _nbytes(node: Node) -> int:
    return _elements(node) * node.dtype.itemsize
