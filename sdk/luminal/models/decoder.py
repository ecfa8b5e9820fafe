"""The decoder that Llama, Mistral, Qwen and Phi-3 share, under the names of their checkpoints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from luminal import nn
from luminal.graph import Graph
from luminal.nn import functional as F
from luminal.tensor.tensor import Tensor

Rotate: TypeAlias = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    context: int
    width: int
    inner: int
    heads: int
    kv_heads: int
    head_width: int
    windows: Sequence[int | None]
    """For each layer, how many tokens it sees, if not all."""
    frequencies: Sequence[float]
    """Of the rotary embedding: one for each pair of a head's channels."""
    amplitude: float | Sequence[float] = 1.0
    eps: float = 1e-6
    qkv_bias: bool = False
    qk_norm: bool = False
    tied: bool = False


class Attention(nn.Module):
    def __init__(self, a: Architecture, window: int | None) -> None:
        self.head_width, self.window = a.head_width, window
        self.q_proj = nn.Linear(a.width, a.heads * a.head_width, a.qkv_bias)
        self.k_proj = nn.Linear(a.width, a.kv_heads * a.head_width, a.qkv_bias)
        self.v_proj = nn.Linear(a.width, a.kv_heads * a.head_width, a.qkv_bias)
        self.o_proj = nn.Linear(a.heads * a.head_width, a.width, bias=False)
        self.q_norm = nn.RMSNorm(a.head_width, a.eps) if a.qk_norm else None
        self.k_norm = nn.RMSNorm(a.head_width, a.eps) if a.qk_norm else None

    def forward(self, x: Tensor, step: nn.PagedStep, rotate: Rotate) -> Tensor:
        projections = self.q_proj, self.k_proj, self.v_proj
        q, k, v = (project(x).unflatten(1, (-1, self.head_width)) for project in projections)
        if self.q_norm and self.k_norm:
            q, k = self.q_norm(q), self.k_norm(k)
        mixed = step.attend(rotate(q), rotate(k), v, self.head_width**-0.5, self.window)
        return self.o_proj(mixed.flatten(1))


class FeedForward(nn.Module):
    def __init__(self, a: Architecture) -> None:
        self.gate_proj = nn.Linear(a.width, a.inner, bias=False)
        self.up_proj = nn.Linear(a.width, a.inner, bias=False)
        self.down_proj = nn.Linear(a.inner, a.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, a: Architecture, window: int | None) -> None:
        self.input_layernorm = nn.RMSNorm(a.width, a.eps)
        self.self_attn = Attention(a, window)
        self.post_attention_layernorm = nn.RMSNorm(a.width, a.eps)
        self.mlp = FeedForward(a)

    def forward(self, x: Tensor, step: nn.PagedStep, rotate: Rotate) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), step, rotate)
        return x + self.mlp(self.post_attention_layernorm(x))


class Decoder(nn.Module):
    def __init__(self, a: Architecture) -> None:
        self.architecture = a
        self.embed_tokens = nn.Embedding(a.vocabulary, a.width)
        self.layers = nn.ModuleList(Layer(a, window) for window in a.windows)
        self.norm = nn.RMSNorm(a.width, a.eps)
        self.lm_head = None if a.tied else nn.Linear(a.width, a.vocabulary, bias=False)

    def forward(self, step: nn.PagedStep) -> Tensor:
        """The logits of the wanted tokens."""
        x = self.embed_tokens(step.ids).float().contiguous(barrier=True)
        rotate = _rotary(self.architecture, step.positions)
        for layer in self.layers:
            x = layer(x, step, rotate)
        x = self.norm(F.embedding(step.wanted, x))
        return F.linear(x, (self.lm_head or self.embed_tokens).weight.like(x))

    def graph(self, name: str | None = None) -> Graph:
        graph = Graph(name)
        self(nn.PagedStep(graph, self.architecture.context)).retrieve("logits")
        return graph


def _rotary(a: Architecture, positions: Tensor) -> Rotate:
    """Channel `i` of a head's first half turns with channel `i` of its second."""
    constant = positions.graph.constant
    angles = positions.float()[:, None, None, None] * constant(a.frequencies, "float32")
    amplitude = constant(a.amplitude) if isinstance(a.amplitude, Sequence) else a.amplitude
    cos, sin = angles.cos() * amplitude, angles.sin() * constant([[-1.0], [1.0]]) * amplitude

    def rotate(x: Tensor) -> Tensor:
        halves = x.unflatten(2, (2, -1))
        return (halves * cos + halves.flip(2) * sin).flatten(2)

    return rotate
