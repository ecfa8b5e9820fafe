"""BERT (Devlin et al., 2018) over a packed batch, with RoBERTa, DistilBERT, ELECTRA and MPNet."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal

from pydantic import AliasChoices, BaseModel, Field, NonNegativeInt, PositiveInt

from luminal import nn
from luminal.errors import FormatError
from luminal.ir.dtypes import Array
from luminal.models.relative import RelativeBias
from luminal.nn import functional as F
from luminal.nn.attention import attend, attention_scores
from luminal.tensor.arithmetic import where
from luminal.tensor.packed import PackedBatch
from luminal.tensor.tensor import Tensor

_ACTIVATIONS: Mapping[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}


class Config(BaseModel):
    """`config.json`. DistilBERT has names of its own for most settings."""

    model_type: Literal[
        "bert", "distilbert", "roberta", "xlm-roberta", "camembert", "electra", "mpnet"
    ]
    architectures: list[str] | None = None
    vocab_size: PositiveInt
    max_position_embeddings: PositiveInt
    type_vocab_size: PositiveInt = 2
    pad_token_id: NonNegativeInt | None = 1
    layer_norm_eps: float = 1e-12
    width: PositiveInt = Field(validation_alias=AliasChoices("hidden_size", "dim"))
    embedding_size: PositiveInt | None = None
    inner: PositiveInt = Field(validation_alias=AliasChoices("intermediate_size", "hidden_dim"))
    heads: PositiveInt = Field(validation_alias=AliasChoices("num_attention_heads", "n_heads"))
    layers: int = Field(
        ge=0, le=1024, validation_alias=AliasChoices("num_hidden_layers", "n_layers")
    )
    activation: Literal["gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu"] = Field(
        default="gelu", validation_alias=AliasChoices("hidden_act", "activation")
    )
    position_embedding_type: Literal["absolute"] = "absolute"
    relative_attention_num_buckets: Literal[32] = 32
    is_decoder: Literal[False] = False
    add_cross_attention: Literal[False] = False
    pruned_heads: dict[str, object] = Field(default={}, max_length=0)
    quantization_config: None = None
    auto_map: None = None

    @property
    def first_position(self) -> int:
        """RoBERTa keeps the positions up to its padding id for padding."""
        from_zero = self.model_type in ("bert", "distilbert", "electra")
        return 0 if from_zero else (self.pad_token_id or 0) + 1


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        width, inner, eps = config.width, config.inner, config.layer_norm_eps
        if width % config.heads:
            raise FormatError(f"config.json divides a width of {width} among {config.heads} heads.")
        self.heads, self.activation = config.heads, _ACTIVATIONS[config.activation]
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, inner), nn.Linear(inner, width)
        self.attention_norm, self.output_norm = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)

    def forward(self, x: Tensor, mask: Tensor, bias: Tensor | None) -> Tensor:
        q, k, v = (
            project(x).unflatten(1, (self.heads, -1)).transpose(0, 1)
            for project in (self.query, self.key, self.value)
        )
        attended = attend(attention_scores(q, k, bias), v, mask)
        x = self.attention_norm(x + self.output(attended.transpose(0, 1).flatten(1)))
        return self.output_norm(x + self.down(self.activation(self.up(x))))


class Bert(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        width = (config.model_type == "electra" and config.embedding_size) or config.width
        self.words = nn.Embedding(config.vocab_size, width)
        self.positions = nn.Embedding(config.max_position_embeddings, width)
        has_segments = config.model_type not in ("distilbert", "mpnet")
        self.segments = nn.Parameter(config.type_vocab_size, width) if has_segments else None
        self.norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.widen = nn.Identity() if width == config.width else nn.Linear(width, config.width)
        places = config.max_position_embeddings
        self.bias = RelativeBias(config.heads, places) if config.model_type == "mpnet" else None
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))

    def forward(self, ids: Tensor, batch: PackedBatch, segments: Tensor | None = None) -> Tensor:
        """From `(tokens,)` ids to `(tokens, width)` float32 states. `segments` default to 0."""
        x = self.words(ids).float()
        if self.segments is not None:
            x = x + self.segments.like(x)[0 if segments is None else segments]
        x = self.widen(self.norm(x + self.positions(self._places(ids, batch)).float()))
        bias = None if self.bias is None else self.bias(batch.positions)
        for layer in self.layers:
            x = layer(x, batch.same_sequence, bias)
        return x

    def _places(self, ids: Tensor, batch: PackedBatch) -> Tensor:
        if not self.config.first_position:
            return batch.positions
        # RoBERTa does not count its padding token, even one that a text spells out.
        padding = self.config.first_position - 1
        counted = (ids != padding) & (batch.positions <= batch.positions.unsqueeze(1))
        count = where(batch.same_sequence, counted.int(), 0).sum(1, dtype="int32")
        return where(ids == padding, padding, count + padding)


# From the names in checkpoints to those above, applied in order.
_RENAMES = (
    (r"^(bert|roberta|distilbert|electra|mpnet)\.", ""),
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
    (r"^embeddings\.word_embeddings", "words"),
    (r"^embeddings\.position_embeddings", "positions"),
    (r"^embeddings\.token_type_embeddings\.weight", "segments"),
    (r"^embeddings\.LayerNorm", "norm"),
    (r"^embeddings_project", "widen"),
    (r"^encoder\.relative_attention_bias", "bias"),
    (r"^(encoder|transformer)\.layer", "layers"),
    (r"attention\.(self\.query|q_lin|attn\.q)", "query"),
    (r"attention\.(self\.key|k_lin|attn\.k)", "key"),
    (r"attention\.(self\.value|v_lin|attn\.v)", "value"),
    (r"attention\.(output\.dense|out_lin|attn\.o)", "output"),
    (r"attention\.(output\.)?LayerNorm|sa_layer_norm", "attention_norm"),
    (r"intermediate\.dense|ffn\.lin1", "up"),
    (r"output\.dense|ffn\.lin2", "down"),
    (r"output\.LayerNorm|output_layer_norm", "output_norm"),
)
# What a checkpoint holds beside the encoder: heads, and buffers of ids.
_LEFTOVERS = re.compile(
    r"(pooler|cls|lm_head|\w*classifier|(vocab|generator|discriminator)_\w+)\.|embeddings\.\w+_ids$"
)


def encoder_weights(checkpoint: Mapping[str, Array]) -> dict[str, Array]:
    weights = {}
    for name, tensor in checkpoint.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        if not _LEFTOVERS.match(name):
            weights[name] = tensor
    return weights
