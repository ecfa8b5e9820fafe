"""Reductions, running totals, sorting and products of matrices."""

from collections.abc import Callable, Sequence
from string import ascii_lowercase
from typing import Any

from luminal.importers.pytorch.operators.table import Table, methods
from luminal.ir.dtypes import DType
from luminal.nn import functional as F
from luminal.tensor.contraction import einsum
from luminal.tensor.shapes import Axes
from luminal.tensor.tensor import Tensor


def _var(x: Tensor, dim: Axes, correction: float = 1, keepdim: bool = False) -> Tensor:
    return x.var(dim, keepdim=keepdim, correction=correction)


def _in_dtype(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For an operator whose last argument is a dtype to compute in."""
    return lambda x, dim, dtype: method(x.to(dtype or x.dtype), dim)


def _norm(x: Tensor, p: float, dim: Axes, keepdim: bool, dtype: DType | None = None) -> Tensor:
    return x.to(dtype or x.dtype).norm(p, dim, keepdim)


def _einsum(equation: str, operands: Sequence[Tensor], path: Any = None) -> Tensor:
    return einsum(equation, *operands)


def _trilinear(a: Tensor, b: Tensor, c: Tensor, *settings: Any) -> Tensor:
    """Each operand gains some axes, and their product is summed over others."""
    *gained, summed, _unroll = settings
    letters = ascii_lowercase[: a.ndim + len(gained[0])]
    *terms, result = (
        "".join(letter for axis, letter in enumerate(letters) if axis not in absent)
        for absent in (*gained, summed)
    )
    return einsum(f"{','.join(terms)}->{result}", a, b, c)


def _distances(a: Tensor, b: Tensor, p: float, _compute_mode: int | None) -> Tensor:
    return (a.unsqueeze(-2) - b.unsqueeze(-3)).norm(p, -1)


OPERATORS: Table = {
    **methods(
        """addmm all amax amin any argmax argmin baddbmm bmm cummax cummin cumprod cumsum dot
        logcumsumexp logsumexp matmul max.default max.dim mean median min.default
        min.dim mm mv prod sum topk"""
    ),
    "_cdist_forward": _distances,
    "_log_softmax": lambda x, dim, widen: (x.float() if widen else x).log_softmax(dim),
    "_softmax": lambda x, dim, widen: (x.float() if widen else x).softmax(dim),
    "log_softmax.int": _in_dtype(Tensor.log_softmax),
    "softmax.int": _in_dtype(Tensor.softmax),
    "_trilinear": _trilinear,
    "bilinear": F.bilinear,
    "einsum": _einsum,
    "linalg_vector_norm": _norm,
    "linear": F.linear,
    "sort": lambda x, dim=-1, descending=False, stable=True: x.sort(dim, descending),
    "var.correction": _var,
    "var_mean.correction": lambda x, dim, correction=1, keepdim=False: [
        _var(x, dim, correction, keepdim),
        x.mean(dim, keepdim),
    ],
}
