"""What the `config.json` of each family of chat models means for the shared decoder."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from luminal.models.decoder import Architecture
from luminal.models.rope import Rope

Family: TypeAlias = Literal["llama", "mistral", "qwen2", "qwen3", "phi3"]

_Count: TypeAlias = Annotated[int, Field(gt=0, le=1024)]

# What transformers takes for a setting that a file leaves out.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    },
    "qwen2": {"sliding_window": 4096},
    "qwen3": {"sliding_window": 4096, "head_dim": 128},
    "phi3": {
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    },
}
_ROPE_AT_THE_TOP = ("rope_theta", "partial_rotary_factor")


class Config(BaseModel, allow_inf_nan=False):
    model_type: Family
    vocab_size: PositiveInt
    hidden_size: int = Field(gt=0, le=2**20)
    intermediate_size: PositiveInt
    num_hidden_layers: _Count
    num_attention_heads: _Count
    num_key_value_heads: _Count | None = None
    head_dim: _Count | None = None
    max_position_embeddings: int = Field(default=32768, gt=1, le=2**40)
    rms_norm_eps: PositiveFloat = 1e-6
    rope_parameters: Rope
    tie_word_embeddings: bool = False
    eos_token_id: int | list[int] | None = None
    sliding_window: NonNegativeInt | None = None
    use_sliding_window: bool | None = False
    max_window_layers: int = 28
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None

    hidden_act: Literal["silu", "swish"] = "silu"
    attention_bias: Literal[False, None] = False
    mlp_bias: Literal[False, None] = False
    rope_interleaved: Literal[False] = False
    is_causal: Literal[True] = True
    quantization_config: None = None
    per_layer_config: None = None

    @model_validator(mode="before")
    @classmethod
    def _standardized(cls, given: Any) -> Any:
        """Earlier releases spread the rotary settings about, and had other names for them."""
        if not isinstance(given, dict):
            return given
        config = _DEFAULTS.get(str(given.get("model_type")), {}) | given
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        if isinstance(rope, dict):
            rope = {key: config.get(key) for key in _ROPE_AT_THE_TOP} | rope
            rope.setdefault("rope_type", rope.pop("type", None))
            if config.get("model_type") == "phi3" and rope["rope_type"] in ("su", "yarn"):
                rope["rope_type"] = "longrope"
            if trained := config.get("original_max_position_embeddings"):
                rope["original_max_position_embeddings"] = trained
            rope = {key: value for key, value in rope.items() if value is not None}
        return config | {"rope_parameters": rope}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.num_attention_heads % (self.num_key_value_heads or 1):
            raise ValueError("num_attention_heads is no multiple of num_key_value_heads")
        if self.layer_types is not None and len(self.layer_types) != self.num_hidden_layers:
            raise ValueError("layer_types does not list num_hidden_layers layers")
        if self.rope_parameters.partial_rotary_factor < 1 and self.model_type != "phi3":
            raise ValueError(f"a {self.model_type} model has no partial_rotary_factor")
        return self

    @property
    def head_width(self) -> int:
        return self.head_dim or max(self.hidden_size // self.num_attention_heads, 1)

    def architecture(self) -> Architecture:
        rope, positions = self.rope_parameters, self.max_position_embeddings
        context = rope.context(positions)
        return Architecture(
            vocabulary=self.vocab_size,
            context=context,
            width=self.hidden_size,
            inner=self.intermediate_size,
            heads=self.num_attention_heads,
            kv_heads=self.num_key_value_heads or self.num_attention_heads,
            head_width=self.head_width,
            windows=[self._window(layer, context) for layer in range(self.num_hidden_layers)],
            frequencies=rope.frequencies(self.head_width, positions).tolist(),
            amplitude=rope.amplitude(positions),
            eps=self.rms_norm_eps,
            qkv_bias=self.model_type == "qwen2",
            qk_norm=self.model_type == "qwen3",
            tied=self.tie_word_embeddings,
        )

    def _window(self, layer: int, context: int) -> int | None:
        qwen = self.model_type.startswith("qwen")
        if self.model_type == "llama" or (qwen and not self.use_sliding_window):
            return None
        if self.layer_types is not None:
            slides = self.layer_types[layer] == "sliding_attention"
        else:
            slides = not qwen or layer >= self.max_window_layers
        return self.sliding_window if slides and 0 < (self.sliding_window or 0) < context else None
