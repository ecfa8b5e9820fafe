"""Attention, and the fused kernels that PyTorch's own layers call when no gradient is wanted."""

import math
from typing import Any

from luminal.importers.pytorch.operators.table import Table
from luminal.nn import functional as F
from luminal.nn.attention import attention_scores
from luminal.tensor.tensor import Tensor

_KEY_PADDING = 1  # The other types of mask broadcast against the scores as they are.


def _flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> list[Tensor]:
    """The backward pass also needs the logarithm of each query's normaliser."""
    k, v = (x.repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    wide = q.dtype.wide
    total = attention_scores(q.to(wide), k.to(wide), attn_mask, is_causal, scale).logsumexp(-1)
    return [
        F.scaled_dot_product_attention(q, k, v, attn_mask, dropout_p, is_causal, scale),
        total.masked_fill(total == -math.inf, 0),
    ]


def _multi_head(query: Tensor, key: Tensor, value: Tensor, *settings: Any) -> list[Tensor]:
    width, heads, weight, bias, out_weight, out_bias, mask, wanted, average, mask_type = settings
    q, k, v = (
        F.linear(_with_width(x, width), *projection).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, *projection in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _KEY_PADDING else mask
        scores = scores.masked_fill(mask.bool(), -math.inf)
    weights = scores.softmax(-1)
    mixed = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return [mixed, weights.mean(1) if average else weights] if wanted else [mixed]


def _encoder_layer(x: Tensor, *settings: Any) -> Tensor:
    attention, (use_gelu, norm_first, eps) = settings[:6], settings[6:9]
    first, second, up, down, (mask, mask_type) = zip(settings[9::2], settings[10::2], strict=True)

    def attend(x: Tensor) -> Tensor:
        return _multi_head(x, x, x, *attention, mask, False, False, mask_type)[0]

    def feed(x: Tensor) -> Tensor:
        return F.linear((F.gelu if use_gelu else F.relu)(F.linear(x, *up)), *down)

    x = _with_width(x, attention[0])
    for block, (weight, bias) in ((attend, first), (feed, second)):
        if norm_first:
            x = x + block(F.layer_norm(x, x.shape[-1], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), x.shape[-1], weight, bias, eps)
    return x


def _with_width(x: Tensor, width: int) -> Tensor:
    """Tracing these kernels does not tell PyTorch that a dynamic width is that of the weights."""
    return x.reshape(*x.shape[:-1], width)


OPERATORS: Table = {
    "scaled_dot_product_attention": F.scaled_dot_product_attention,
    "_scaled_dot_product_flash_attention_for_cpu": _flash,
    "_native_multi_head_attention": _multi_head,
    "_transformer_encoder_layer_fwd": _encoder_layer,
}
