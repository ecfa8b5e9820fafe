"""The modules of sentence-transformers that follow the encoder: Pooling, Dense and Normalize."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, Field, PositiveInt, model_validator

from luminal import nn
from luminal.errors import UnsupportedError
from luminal.ir.dtypes import DType
from luminal.models.folder import Folder
from luminal.nn import functional as F
from luminal.tensor.arithmetic import where
from luminal.tensor.joining import cat
from luminal.tensor.packed import PackedBatch
from luminal.tensor.tensor import Tensor

Mode: TypeAlias = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]

# Older saves have one flag for each mode, and join the results in this order.
_FLAGS: Mapping[str, Mode] = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS: Mapping[str, Callable[[Tensor], Tensor]] = {
    "torch.nn.modules.linear.Identity": lambda x: x,
    "torch.nn.modules.activation.Tanh": F.tanh,
    "torch.nn.modules.activation.ReLU": F.relu,
    "torch.nn.modules.activation.GELU": F.gelu,
    "torch.nn.modules.activation.SiLU": F.silu,
    "torch.nn.modules.activation.Sigmoid": F.sigmoid,
}


class Pooling(BaseModel, extra="forbid"):
    """From `(tokens, width)` to one vector for each sequence."""

    pooling_mode: list[Mode] = Field(default=["mean"], min_length=1)
    embedding_dimension: int | None = None
    word_embedding_dimension: int | None = None
    include_prompt: bool = True  # No prompt is ever added, so either value is honoured.

    @model_validator(mode="before")
    @classmethod
    def _either_layout(cls, saved: Any) -> Any:
        if not isinstance(saved, dict):
            return saved
        flagged = [mode for flag, mode in _FLAGS.items() if saved.get(flag)]
        modes = saved.get("pooling_mode", flagged or "mean")
        rest = {key: value for key, value in saved.items() if key not in _FLAGS}
        return rest | {"pooling_mode": [modes] if isinstance(modes, str) else modes}

    def __call__(self, states: Tensor, batch: PackedBatch) -> Tensor:
        return cat([_pooled(mode, states, batch) for mode in self.pooling_mode], 1)


def _pooled(mode: Mode, states: Tensor, batch: PackedBatch) -> Tensor:
    members, lengths = batch.members.unsqueeze(2), batch.lengths.float().unsqueeze(1)

    def total(values: Tensor) -> Tensor:
        return where(members, values, 0).sum(1)

    match mode:
        case "cls":
            return states.index_select(0, batch.starts)
        case "lasttoken":
            return states.index_select(0, batch.ends - 1)
        case "max":
            return where(members, states, -math.inf).amax(1)
        case "mean":
            return total(states) / lengths
        case "mean_sqrt_len_tokens":
            return total(states) / lengths.sqrt()
        case "weightedmean":
            weights = (batch.positions + 1).float().unsqueeze(1)
            return total(states * weights) / total(weights)


class _NormalizeConfig(BaseModel, extra="forbid"):
    module_input_name: Literal["sentence_embedding"] = "sentence_embedding"
    module_output_name: Literal["sentence_embedding", None] = None


class _DenseConfig(_NormalizeConfig):
    in_features: PositiveInt
    out_features: PositiveInt
    bias: bool = True
    activation_function: str = "torch.nn.modules.activation.Tanh"
    use_residual: bool = False


class _Dense(nn.Module):
    def __init__(self, config: _DenseConfig) -> None:
        sizes = config.in_features, config.out_features
        self.config, self.linear = config, nn.Linear(*sizes, config.bias)
        resizes = config.use_residual and sizes[0] != sizes[1]
        self.residual = nn.Linear(*sizes, bias=False) if resizes else None

    def forward(self, x: Tensor) -> Tensor:
        y = _ACTIVATIONS[self.config.activation_function](self.linear(x))
        if not self.config.use_residual:
            return y
        return y + (x if self.residual is None else self.residual(x))


def dense(folder: Folder, weights: DType | None) -> Callable[[Tensor], Tensor]:
    config = folder.settings("config.json", _DenseConfig)
    if config.activation_function not in _ACTIVATIONS:
        raise UnsupportedError(
            f"{folder.name} uses the activation {config.activation_function!r}; Luminal has "
            f"{', '.join(name.rpartition('.')[2] for name in _ACTIVATIONS)}."
        )
    layer = _Dense(config)
    folder.fill(layer, folder.tensors(), weights)
    return layer


def normalize(folder: Folder, weights: DType | None) -> Callable[[Tensor], Tensor]:
    folder.settings("config.json", _NormalizeConfig, optional=True)
    return F.normalize
