"""Whisper's encoder and decoder, under the names of their checkpoints."""

from typing import Literal

from pydantic import BaseModel, Field, PositiveInt, model_validator

from luminal import nn
from luminal.graph import Graph
from luminal.models.mel import HOP, log_mel
from luminal.nn import functional as F
from luminal.tensor.joining import cat
from luminal.tensor.tensor import Tensor

_STRIDE = 2


class Config(BaseModel):
    """`config.json`."""

    vocab_size: PositiveInt
    num_mel_bins: int = Field(ge=1, le=1024)
    d_model: PositiveInt
    encoder_layers: int = Field(ge=1, le=1024)
    decoder_layers: int = Field(ge=1, le=1024)
    encoder_attention_heads: PositiveInt
    decoder_attention_heads: PositiveInt
    encoder_ffn_dim: PositiveInt
    decoder_ffn_dim: PositiveInt
    max_source_positions: int = Field(ge=2)
    max_target_positions: PositiveInt
    activation_function: Literal["gelu"] = "gelu"
    scale_embedding: Literal[False] = False
    quantization_config: None = None
    auto_map: None = None

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> "Config":
        for heads in (self.encoder_attention_heads, self.decoder_attention_heads):
            if self.d_model % heads:
                raise ValueError(f"it divides a width of {self.d_model} among {heads} heads")
        return self

    @property
    def window_samples(self) -> int:
        return self.max_source_positions * _STRIDE * HOP


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.heads, self.scale = heads, (width // heads) ** -0.5
        self.q_proj, self.k_proj = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.v_proj, self.out_proj = nn.Linear(width, width), nn.Linear(width, width)

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1))

    def project(self, x: Tensor) -> list[Tensor]:
        return [self.split(each(x)) for each in (self.q_proj, self.k_proj, self.v_proj)]


class Layer(nn.Module):
    """What the layers of both halves have."""

    def __init__(self, width: int, heads: int, inner: int) -> None:
        self.self_attn_layer_norm, self.self_attn = nn.LayerNorm(width), Attention(width, heads)
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, inner), nn.Linear(inner, width)

    def feed_forward(self, x: Tensor) -> Tensor:
        return x + self.fc2(F.gelu(self.fc1(self.final_layer_norm(x))))


class EncoderLayer(Layer):
    def forward(self, x: Tensor) -> Tensor:
        own = self.self_attn
        q, k, v = (each.transpose(0, 1) for each in own.project(self.self_attn_layer_norm(x)))
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(0, 1)
        return self.feed_forward(x + own.out_proj(mixed.flatten(1)))


class DecoderLayer(Layer):
    def __init__(self, width: int, heads: int, inner: int) -> None:
        super().__init__(width, heads, inner)
        self.encoder_attn_layer_norm = nn.LayerNorm(width)
        self.encoder_attn = Attention(width, heads)

    def forward(self, x: Tensor, step: nn.PagedStep, source: Tensor) -> Tensor:
        own, cross = self.self_attn, self.encoder_attn
        q, k, v = own.project(self.self_attn_layer_norm(x))
        cache = step.cache(k, v, cross.split(source))
        x = x + own.out_proj(step.look_back(q, cache, own.scale).flatten(1))
        q = cross.split(cross.q_proj(self.encoder_attn_layer_norm(x)))
        x = x + cross.out_proj(step.look_at_source(q, cache, cross.scale).flatten(1))
        return self.feed_forward(x)


class Encoder(nn.Module):
    def __init__(self, c: Config) -> None:
        width, sizes = c.d_model, (c.encoder_attention_heads, c.encoder_ffn_dim)
        self.conv1 = nn.Conv1d(c.num_mel_bins, width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=_STRIDE, padding=1)
        self.embed_positions = nn.Embedding(c.max_source_positions, width)
        self.layers = nn.ModuleList(EncoderLayer(width, *sizes) for _ in range(c.encoder_layers))
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, mel: Tensor) -> Tensor:
        x = F.gelu(self.conv2(F.gelu(self.conv1(mel.T)))).T + self.embed_positions.weight.like(mel)
        for layer in self.layers:
            x = layer(x)
        return self.layer_norm(x)


class Decoder(nn.Module):
    def __init__(self, c: Config) -> None:
        width, sizes = c.d_model, (c.decoder_attention_heads, c.decoder_ffn_dim)
        self.embed_tokens = nn.Embedding(c.vocab_size, width)
        self.embed_positions = nn.Embedding(c.max_target_positions, width)
        self.layers = nn.ModuleList(DecoderLayer(width, *sizes) for _ in range(c.decoder_layers))
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, step: nn.PagedStep) -> Tensor:
        # The steps that a compiler makes up may be longer than any sequence can be.
        positions = step.positions.clamp(max=self.embed_positions.weight.shape[0] - 1)
        x = self.embed_tokens(step.ids).float() + self.embed_positions(positions).float()
        for number, layer in enumerate(self.layers):
            x = layer(x, step, step.source.unflatten(1, (len(self.layers), 2, -1))[:, number])
        return self.layer_norm(F.embedding(step.wanted, x))


class Whisper(nn.Module):
    def __init__(self, config: Config, tied: bool = True) -> None:
        self.config, self.encoder, self.decoder = config, Encoder(config), Decoder(config)
        self.proj_out = None if tied else nn.Linear(config.d_model, config.vocab_size, bias=False)

    def encoder_graph(self) -> Graph:
        """From a window of sound to the keys and values that each layer of the decoder looks at."""
        graph, config = Graph(), self.config
        samples = graph.input("samples", (config.window_samples,))
        x = self.encoder(log_mel(samples, config.num_mel_bins))
        crosses = [layer.encoder_attn for layer in self.decoder.layers]
        parts = [part for cross in crosses for part in (cross.k_proj, cross.v_proj)]
        weight = cat([x.wrap(part.weight.node) for part in parts]).float()
        bias = cat([p.bias.like(x) if p.bias else graph.zeros(x.shape[1:]) for p in parts])
        F.linear(x, weight, bias).retrieve("source")
        return graph

    def decoder_graph(self) -> Graph:
        graph, config = Graph(), self.config
        source = config.max_source_positions, config.decoder_layers * 2 * config.d_model
        x = self.decoder(nn.PagedStep(graph, config.max_target_positions, source))
        F.linear(x, (self.proj_out or self.decoder.embed_tokens).weight.like(x)).retrieve("logits")
        return graph
