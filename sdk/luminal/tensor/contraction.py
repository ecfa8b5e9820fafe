"""Sums of products. Each is one multiplication of two views directly under one sum."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from luminal.errors import ShapeError
from luminal.ir.dims import Dim
from luminal.ir.ops import Op
from luminal.tensor.arithmetic import apply, promoted
from luminal.tensor.promotion import Operand, result_type
from luminal.tensor.reductions import reduce
from luminal.tensor.shapes import broadcast_shapes, common_size

if TYPE_CHECKING:
    from luminal.tensor.tensor import Tensor

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def contract(a: Tensor, b: Tensor, count: int = 1) -> Tensor:
    """The product of `a` and `b`, broadcast, and summed over its last `count` axes."""
    product = apply(Op.MUL, a, b)
    return reduce(Op.SUM_REDUCE, product, range(-count, 0)) if count else product


def matmul(a: Operand, b: Operand) -> Tensor:
    a, b = promoted(result_type(a, b), a, b)
    fault = f"Shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied as matrices"
    if not a.ndim or not b.ndim:
        raise ShapeError(f"{fault}: one is a scalar; use *.")
    columns, rows = a.shape[-1], b.shape[-min(b.ndim, 2)]
    if common_size(columns, rows) is None:
        raise ShapeError(f"{fault}: {columns} columns meet {rows} rows.")
    try:
        broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ShapeError:
        raise ShapeError(f"{fault}: their batch axes do not broadcast.") from None
    if b.ndim == 1:
        return contract(a, b)
    return contract(a, b.mT) if a.ndim == 1 else contract(a.unsqueeze(-2), b.mT.unsqueeze(-3))


def addmm(x: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * x + alpha * (a @ b)`. With a `beta` of 0, not even a NaN in `x` counts."""
    product = matmul(a, b) if alpha == 1 else matmul(a, b) * alpha
    return product if beta == 0 else product.add(x.expand_as(product), alpha=beta)


def outer(a: Tensor, b: Tensor) -> Tensor:
    return einsum("i,j->ij", a, b)


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Operands are contracted in pairs, from left to right."""
    terms, output = _parse(equation, operands)
    tensors = promoted(result_type(*operands), *operands)
    labelled = [_diagonals(x, term) for x, term in zip(tensors, terms, strict=True)]
    x, labels = labelled[0]
    for done, (y, others) in enumerate(labelled[1:], 2):
        needed = set(output).union(*terms[done:])
        present = list(dict.fromkeys(labels + others))
        kept = [label for label in present if label in needed]
        order = kept + [label for label in present if label not in needed]
        x = contract(
            _arranged(x, labels, order), _arranged(y, others, order), len(order) - len(kept)
        )
        labels = kept
    summed = [label for label in labels if label not in output]
    x = _arranged(x, labels, output + summed)
    return reduce(Op.SUM_REDUCE, x, range(-len(summed), 0)) if summed else x


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each operand and of the output. Those under `...` are numbers."""
    fault = f"einsum {equation!r} does not fit {' and '.join(str(list(x.shape)) for x in operands)}"

    def labels(term: str, rank: int, *, spare: int | None = None) -> list[str]:
        if not (match := _TERM.fullmatch(term)):
            raise ShapeError(f"{fault}: {term!r} is not letters with at most one '...'.")
        head, dots, tail = match.groups()
        hidden = (rank - len(head + tail) if spare is None else spare) if dots else 0
        return [*head, *map(str, range(hidden, 0, -1)), *tail]

    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [labels(term, x.ndim) for term, x in zip(left.split(","), operands, strict=False)]
    if left.count(",") + 1 != len(operands) or list(map(len, terms)) != [x.ndim for x in operands]:
        raise ShapeError(f"{fault}: it needs one term for each operand and one letter per axis.")
    sizes: dict[str, Dim] = {}
    for term, x in zip(terms, operands, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            if size != 1 and common_size(sizes.setdefault(label, size), size) is None:
                raise ShapeError(f"{fault}: one label has the sizes {sizes[label]} and {size}.")
    uses = Counter(label for term in terms for label in term)
    if not arrow:
        right = "..." + "".join(sorted(c for c in uses if c.isalpha() and uses[c] == 1))
    output = labels(right, 0, spare=sum(map(str.isdigit, uses)))
    if len(set(output)) < len(output) or not set(output) <= uses.keys():
        raise ShapeError(f"{fault}: the output repeats a letter, or has one that no operand has.")
    return terms, output


def _diagonals(x: Tensor, labels: list[str]) -> tuple[Tensor, list[str]]:
    """`x` with one axis for each label that it repeats."""
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            rest = [other for axis, other in enumerate(labels) if axis not in (first, second)]
            return _diagonals(x.diagonal(0, first, second), [*rest, label])
    return x, labels


def _arranged(x: Tensor, labels: list[str], order: list[str]) -> Tensor:
    """`x` with an axis for each label of `order`, of size 1 where it has none."""
    sizes = dict(zip(labels, x.shape, strict=True))
    x = x.permute([labels.index(label) for label in order if label in sizes])
    return x.reshape([sizes.get(label, 1) for label in order])
