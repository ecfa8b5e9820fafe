"""Attention, written as its formula: the compiler derives the one-pass form."""

import math

from luminal.errors import ShapeError, UnsupportedError
from luminal.ir.dtypes import DType
from luminal.nn.linear import Linear, linear
from luminal.nn.module import Module, Parameter, optional
from luminal.tensor.arithmetic import where
from luminal.tensor.joining import positions
from luminal.tensor.promotion import widened
from luminal.tensor.reductions import peak
from luminal.tensor.tensor import Tensor


@widened
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """A bool mask is true where a query may look, and a float mask is added to the scores."""
    if dropout_p:
        raise UnsupportedError(f"dropout_p is {dropout_p}, but graphs are not random; pass 0.")
    key, value = key.to(query.dtype), value.to(query.dtype)
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    return attend(attention_scores(query, key, attn_mask, is_causal, scale), value)


def attention_scores(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    width = query.size(-1)
    if query.ndim < 2 or key.ndim < 2 or key.size(-1) != width:
        raise ShapeError(f"Queries of {list(query.shape)} do not fit keys of {list(key.shape)}.")
    if scale is None and isinstance(width, int):
        scale = max(width, 1) ** -0.5
    scores = query @ key.mT * (query.new_full((), width).rsqrt() if scale is None else scale)
    if is_causal:
        rows, columns = (positions(scores, scores.ndim - back) for back in (2, 1))
        scores = _masked(scores, columns <= rows)
    return _masked(scores, mask)


def attend(scores: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    return _weights(_masked(scores, mask)) @ value


def _masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return scores
    if mask.dtype is DType.BOOL:
        return where(mask, scores, -math.inf)
    return scores + mask.to(scores.dtype)


def _weights(scores: Tensor) -> Tensor:
    """A softmax, except that a query that may look nowhere gets zeros."""
    weights = (scores - peak(scores, -1)).exp()
    total = weights.sum(-1, keepdim=True)
    return weights * where(total == 0, 0, total.reciprocal())


class MultiheadAttention(Module):
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise ShapeError(f"A width of {embed_dim} does not divide into {num_heads} heads.")
        self.heads, self.batch_first = num_heads, batch_first
        self.in_proj_weight = Parameter(3 * embed_dim, embed_dim, spread=embed_dim**-0.5)
        self.in_proj_bias = Parameter(3 * embed_dim) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Here, as in PyTorch, a bool mask is true where a query may not look."""
        time = -2 if self.batch_first else 0
        q, k, v = (self._project(x.movedim(time, -2), i) for i, x in enumerate((query, key, value)))
        scores = attention_scores(q, k, None, is_causal)
        if attn_mask is not None and attn_mask.ndim == 3:
            attn_mask = attn_mask.unflatten(0, scores.shape[:-2])
        if key_padding_mask is not None:
            scores = _masked(scores, _allowed(key_padding_mask[..., None, None, :]))
        weights = _weights(scores if attn_mask is None else _masked(scores, _allowed(attn_mask)))
        mixed = self.out_proj((weights @ v).transpose(-3, -2).flatten(-2)).movedim(-2, time)
        if not need_weights:
            return mixed, None
        return mixed, weights.mean(-3) if average_attn_weights else weights

    def _project(self, x: Tensor, part: int) -> Tensor:
        weight, bias = self.in_proj_weight.like(x), optional(self.in_proj_bias, x)
        x = linear(x, weight.chunk(3)[part], None if bias is None else bias.chunk(3)[part])
        return x.unflatten(-1, (self.heads, -1)).transpose(-3, -2)


def _allowed(forbidden: Tensor) -> Tensor:
    return ~forbidden if forbidden.dtype is DType.BOOL else forbidden
